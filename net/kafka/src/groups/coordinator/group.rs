//! One group: its members, and what they may do in each of its states.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::assigned::Assigned;
use super::event::{Answer, MemberView, Profile, Sender, Ticket, Usage};
use crate::groups::reach::Topics;

/// What a group, and an id that it has given out, cost at most, with their names.
const GROUP_BYTES: usize = 2048;
pub(super) const INVITATION_BYTES: usize = 512;

/// One change of a group: its time, by how much it may grow, and where its answers go.
pub(super) struct Step<'a> {
    pub now: Instant,
    pub room: Usage,
    pub most_members: usize,
    pub answers: &'a mut Vec<(Ticket, Answer)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Empty {
        since: Instant,
    },
    /// Members are joining. It ends once all have, but not before `earliest`, or else at `deadline`.
    Joining {
        earliest: Option<Instant>,
        deadline: Instant,
    },
    /// The leader is working out the assignments.
    Syncing {
        deadline: Instant,
    },
    Stable,
}

#[derive(Debug)]
pub(super) struct Member {
    pub profile: Profile,
    /// That of its profile.
    pub weight: usize,
    pub assignment: Bytes,
    /// When its session ends, unless it is waiting.
    pub expires: Instant,
    /// Its join while the group is joining, and its sync while that is syncing.
    pub waiting: Option<Ticket>,
}

impl Member {
    /// Answers its waiting request, if it has one. Its session begins anew with that.
    pub fn answer(&mut self, step: &mut Step, answer: Answer) {
        if let Some(ticket) = self.waiting.take() {
            step.answers.push((ticket, answer));
            self.touch(step.now);
        }
    }

    pub fn touch(&mut self, now: Instant) {
        self.expires = now + self.profile.session_timeout;
    }
}

/// A group. Each member's token may read all that any member subscribes to, and at least one
/// protocol is known to all of them.
#[derive(Debug)]
pub struct Group {
    pub(super) state: State,
    pub(super) generation: i32,
    pub(super) protocol_type: String,
    pub(super) protocol: String,
    pub(super) leader: String,
    /// The topics that its members may hold offsets of, as they were when last assigned.
    pub(super) assigned: Assigned,
    pub(super) members: BTreeMap<String, Member>,
    /// Ids that were given out, and until when they may join.
    pub(super) invited: BTreeMap<String, Instant>,
}

impl Group {
    /// Kafka's words for the states.
    pub const STATES: [&str; 4] = ["Empty", "PreparingRebalance", "CompletingRebalance", "Stable"];
    pub(super) const BARE: Usage = Usage { groups: 1, members: 0, bytes: GROUP_BYTES };

    pub(super) fn new(now: Instant) -> Self {
        Self {
            state: State::Empty { since: now },
            generation: 0,
            protocol_type: String::new(),
            protocol: String::new(),
            leader: String::new(),
            assigned: Assigned::default(),
            members: BTreeMap::new(),
            invited: BTreeMap::new(),
        }
    }

    /// One of [`Group::STATES`].
    pub fn state(&self) -> &'static str {
        let [empty, joining, syncing, stable] = Self::STATES;
        match self.state {
            State::Empty { .. } => empty,
            State::Joining { .. } => joining,
            State::Syncing { .. } => syncing,
            State::Stable => stable,
        }
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// The protocol that its assignments follow, while those hold.
    pub fn stable_protocol(&self) -> Option<&str> {
        (self.state == State::Stable).then_some(&self.protocol)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether `reach` covers all that its members subscribe to.
    pub fn is_within(&self, reach: &Topics) -> bool {
        *reach == Topics::All
            || self.members.values().all(|it| reach.covers(&it.profile.subscription))
    }

    /// Whether a member subscribes to `topic`, or may do so.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.members.values().any(|it| it.profile.subscription.has(topic))
    }

    /// The topics that `member` has to assign now, which are none unless it leads.
    pub fn topics_to_assign(&self, member: &str) -> BTreeSet<String> {
        let is_due = matches!(self.state, State::Syncing { .. }) && member == self.leader;
        let names: BTreeSet<_> = self.subscriptions().filter(|_| is_due).flatten().collect();
        names.into_iter().cloned().collect()
    }

    fn subscriptions(&self) -> impl Iterator<Item = &BTreeSet<String>> {
        self.members.values().filter_map(|member| match &member.profile.subscription {
            Topics::Only(names) => Some(names),
            Topics::All => None,
        })
    }

    /// Its members, with their metadata and assignments under `protocol` if that is given.
    pub fn views(&self, protocol: Option<&str>) -> Vec<MemberView> {
        let view = |(id, member): (&String, &Member)| MemberView {
            id: id.clone(),
            instance: member.profile.instance.clone(),
            client_id: member.profile.client_id.clone(),
            host: member.profile.host.clone(),
            metadata: protocol
                .and_then(|it| member.profile.metadata(it).cloned())
                .unwrap_or_default(),
            assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        };
        self.members.iter().map(view).collect()
    }

    pub(super) fn usage(&self) -> Usage {
        let members: usize = self.members.values().map(|it| it.weight + it.assignment.len()).sum();
        Usage {
            groups: 1,
            members: self.members.len() + self.invited.len(),
            bytes: GROUP_BYTES
                + self.assigned.weight()
                + members
                + self.invited.len() * INVITATION_BYTES,
        }
    }

    /// The id of the member that is `instance` now.
    pub(super) fn holder_of(&self, instance: &str) -> Option<&String> {
        let is_it = |it: &Member| it.profile.instance.as_deref() == Some(instance);
        self.members.iter().find_map(|(id, member)| is_it(member).then_some(id))
    }

    /// The member `id`, if that has not lost `instance` to another.
    pub(super) fn find(&self, id: &str, instance: Option<&str>) -> Result<&Member, ResponseError> {
        match (self.members.get(id), instance) {
            (Some(member), None) => Ok(member),
            (Some(member), _) if member.profile.instance.as_deref() == instance => Ok(member),
            (_, Some(it)) if self.holder_of(it).is_some() => Err(ResponseError::FencedInstanceId),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Checks that `sender` is a member of this generation, and renews its session.
    pub(super) fn hear(&mut self, sender: Sender, now: Instant) -> Result<State, ResponseError> {
        // The first test spares a heartbeat the walk over all members.
        let member = self.find(sender.member, sender.instance);
        if !member.is_ok_and(|it| sender.reach.covers(&it.profile.reach))
            && !self.is_within(sender.reach)
        {
            return Err(ResponseError::GroupAuthorizationFailed);
        }
        member?;
        if sender.generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members.get_mut(sender.member).into_iter().for_each(|member| member.touch(now));
        Ok(self.state)
    }

    /// Takes a member out, by its id, its instance or both.
    pub(super) fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        step: &mut Step,
    ) -> Result<(), ResponseError> {
        if self.invited.remove(id).is_some() {
            return Ok(());
        }
        let by_instance = instance.filter(|_| id.is_empty()).and_then(|it| self.holder_of(it));
        let id = by_instance.map_or(id, String::as_str).to_owned();
        self.find(&id, instance)?;
        self.remove(&id, ResponseError::UnknownMemberId, step);
        self.rebalance(step);
        Ok(())
    }

    /// Takes all members out, tells those who wait `why`, and gives that. It makes them drop their
    /// offsets, which a cooperative consumer would keep through a mere rebalance.
    pub(super) fn dissolve(&mut self, why: ResponseError, step: &mut Step) -> ResponseError {
        for mut member in std::mem::take(&mut self.members).into_values() {
            member.answer(step, Answer::Refused(why));
        }
        self.rebalance(step);
        why
    }

    /// Takes the member `id` out, and tells any request of it that waits `why`.
    pub(super) fn remove(
        &mut self,
        id: &str,
        why: ResponseError,
        step: &mut Step,
    ) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.answer(step, Answer::Refused(why));
        Some(member)
    }
}
