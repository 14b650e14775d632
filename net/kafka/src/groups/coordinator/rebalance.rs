//! From one generation to the next: all members join, the leader assigns, and each gets its part.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::assigned::{Assigned, Present};
use super::event::{Answer, Joined, Sender, Ticket};
use super::group::{Group, Member, State, Step};

/// How long an empty group waits after each new member for another, so that consumers that start
/// together rebalance once, and how long in all.
const GATHERING: Duration = Duration::from_millis(300);
const MOST_GATHERING: Duration = Duration::from_secs(3);

/// What a member says in a sync.
#[derive(Debug, Default)]
pub struct Plan {
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member. Only the leader's count.
    pub assignments: HashMap<String, Bytes>,
    /// The topics that it has to assign.
    pub topics: Present,
}

impl Group {
    /// Has all members join again, unless they are doing so.
    pub(super) fn rebalance(&mut self, step: &mut Step) {
        if matches!(self.state, State::Syncing { .. } | State::Stable) {
            let refusal = Answer::Refused(ResponseError::RebalanceInProgress);
            self.members.values_mut().for_each(|it| it.answer(step, refusal.clone()));
            self.state = State::Joining { earliest: None, deadline: self.deadline(step.now) };
        }
    }

    /// Holds a first generation back for a moment, since a new member has come.
    pub(super) fn wait_for_more(&mut self, now: Instant) {
        let deadline = match self.state {
            State::Empty { .. } => self.deadline(now).min(now + MOST_GATHERING),
            State::Joining { earliest: Some(_), deadline } => deadline,
            _ => return,
        };
        self.state = State::Joining { earliest: Some(now + GATHERING), deadline };
    }

    /// Gives the answer if there is one at once. Otherwise `ticket` gets it later.
    pub(super) fn sync(
        &mut self,
        sender: Sender,
        mut plan: Plan,
        ticket: Ticket,
        step: &mut Step,
    ) -> Result<Option<Answer>, ResponseError> {
        let state = self.hear(sender, step.now)?;
        if plan.protocol_type.is_some_and(|it| it != self.protocol_type)
            || plan.protocol.is_some_and(|it| it != self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
        let assigned = |member: &Member| Answer::Assigned {
            protocol_type: protocol_type.clone(),
            protocol: protocol.clone(),
            assignment: member.assignment.clone(),
        };
        match state {
            State::Empty { .. } | State::Joining { .. } => {
                return Err(ResponseError::RebalanceInProgress);
            }
            State::Syncing { .. } if sender.member == self.leader => {
                plan.assignments.retain(|id, _| self.members.contains_key(id));
                let topics = self
                    .assigned
                    .next(plan.topics)
                    .ok_or_else(|| self.dissolve(ResponseError::UnknownMemberId, step))?;
                let bytes = plan.assignments.values().map(Bytes::len).sum::<usize>();
                if bytes + topics.weight() > step.room.bytes + self.assigned.weight() {
                    self.leave(sender.member, None, step)?;
                    return Err(ResponseError::GroupMaxSizeReached);
                }
                for (id, member) in &mut self.members {
                    member.assignment = plan.assignments.remove(id).unwrap_or_default();
                    member.answer(step, assigned(member));
                }
                (self.state, self.assigned) = (State::Stable, topics);
            }
            State::Syncing { .. } => {
                if let Some(member) = self.members.get_mut(sender.member) {
                    member.answer(step, Answer::Refused(ResponseError::RebalanceInProgress));
                    member.waiting = Some(ticket);
                    return Ok(None);
                }
            }
            State::Stable => {}
        }
        Ok(Some(assigned(self.find(sender.member, None)?)))
    }

    /// Does all that is due, and says when more may be. Only a heartbeat needs no call of this.
    pub(super) fn advance(&mut self, step: &mut Step) -> Option<Instant> {
        let (now, state, count) = (step.now, self.state, self.members.len());
        self.invited.retain(|_, until| *until > now);
        let is_late = |member: &Member| match state {
            // A static member that is restarting keeps its place for its session.
            State::Joining { deadline, .. } => deadline <= now && member.profile.instance.is_none(),
            State::Syncing { deadline } => deadline <= now,
            State::Empty { .. } | State::Stable => false,
        };
        self.members.retain(|_, it| it.waiting.is_some() || it.expires > now && !is_late(it));
        if self.members.len() < count {
            self.rebalance(step);
        }

        if let State::Joining { earliest, deadline } = self.state {
            let joined = self.members.values().filter(|it| it.waiting.is_some()).count();
            let earliest = earliest.filter(|&earliest| earliest > now);
            if self.members.is_empty() {
                (self.state, self.assigned) = (State::Empty { since: now }, Assigned::default());
            } else if joined == self.members.len() && earliest.is_none()
                || joined > 0 && deadline <= now
            {
                self.begin_generation(step);
            } else {
                let deadline = if deadline > now { deadline } else { self.deadline(now) };
                self.state = State::Joining { earliest, deadline };
            }
        }

        let own = match self.state {
            State::Joining { earliest, deadline } => {
                Some(earliest.unwrap_or(deadline).min(deadline))
            }
            State::Syncing { deadline } => Some(deadline),
            State::Empty { .. } | State::Stable => None,
        };
        let sessions = self.members.values().filter(|it| it.waiting.is_none()).map(|it| it.expires);
        sessions.chain(self.invited.values().copied()).chain(own).min()
    }

    fn begin_generation(&mut self, step: &mut Step) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        let joined = self.members.iter().filter(|(_, it)| it.waiting.is_some());
        let joined: Vec<_> = joined.map(|(id, _)| id.clone()).collect();
        if !joined.contains(&self.leader) {
            self.leader = joined.first().cloned().unwrap_or_default();
        }
        self.members.values_mut().for_each(|it| it.assignment = Bytes::new());
        for id in joined {
            let answer = Answer::Joined(self.joined(&id));
            if let Some(member) = self.members.get_mut(&id) {
                member.answer(step, answer);
            }
        }
        self.state = State::Syncing { deadline: self.deadline(step.now) };
    }

    /// Of the protocols that all members know, the one that most put first.
    fn elect_protocol(&self) -> String {
        let profiles = || self.members.values().map(|it| &it.profile);
        let known = profiles().take(1).flat_map(|it| &it.protocols).map(|it| it.name.as_str());
        let shared = known.filter(|name| profiles().all(|it| it.metadata(name).is_some()));
        let mut votes: Vec<(&str, usize)> = shared.map(|name| (name, 0)).collect();
        for profile in profiles() {
            let place = |name: &str| votes.iter().position(|it| it.0 == name);
            if let Some(choice) = profile.protocols.iter().find_map(|it| place(&it.name)) {
                votes[choice].1 += 1;
            }
        }
        votes.iter().rev().max_by_key(|it| it.1).map(|it| it.0.to_owned()).unwrap_or_default()
    }

    pub(super) fn joined(&self, id: &str) -> Joined {
        Joined {
            member: id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            skip_assignment: false,
            members: if id == self.leader { self.views(Some(&self.protocol)) } else { Vec::new() },
        }
    }

    /// By when even the slowest member has to take the next step of a rebalance.
    fn deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|it| it.profile.rebalance_timeout).max().unwrap_or_default()
    }
}
