//! Joining: who may, under which id, and whether that needs a rebalance.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};

use super::event::{Answer, Join, Joined, Profile, Ticket};
use super::group::{Group, INVITATION_BYTES, Member, State, Step};

/// How long an id that was given out waits for its join.
const INVITATION: Duration = Duration::from_secs(30);

impl Group {
    /// Gives the answer if there is one at once. Otherwise `ticket` gets it later.
    pub(super) fn join(
        &mut self,
        join: Join,
        ticket: Ticket,
        step: &mut Step,
    ) -> Result<Option<Answer>, ResponseError> {
        let former = self.former_self(&join)?;
        self.check_protocols(&join.profile, former.as_deref())?;
        let Join { member, fresh_id, takes_invitation, can_skip_assignment, profile } = join;
        let is_unnamed = member.is_empty();
        let invites = is_unnamed && takes_invitation && profile.instance.is_none();
        let id = if is_unnamed { fresh_id } else { member };

        let weight = profile.weight();
        let held = match &former {
            Some(former) => Some(self.members[former].weight),
            None => self.invited.contains_key(&id).then_some(INVITATION_BYTES),
        };
        let is_full = self.members.len() + self.invited.len() >= step.most_members;
        if held.is_none() && (is_full || step.room.members == 0)
            || weight > step.room.bytes + held.unwrap_or(0)
        {
            return Err(GroupMaxSizeReached);
        }
        if invites {
            self.invited.insert(id.clone(), step.now + INVITATION);
            return Ok(Some(Answer::Invited(id)));
        }
        self.invited.remove(&id);

        let why = if is_unnamed { FencedInstanceId } else { RebalanceInProgress };
        let before = former.as_ref().and_then(|it| self.remove(it, why, step));
        let has_expelled = self.expel_for(&profile, step);
        let was_leader = former.as_ref() == Some(&self.leader);
        let keeps_generation = !has_expelled
            && before.as_ref().is_some_and(|before| match (self.state, is_unnamed) {
                // A static member is back after a restart, and no longer says what it owns.
                (State::Stable, true) => {
                    profile.subscription == before.profile.subscription
                        && profile.protocol_type == before.profile.protocol_type
                        && profile.metadata(&self.protocol).is_some()
                }
                // A leader joins again when it has seen the topics change.
                (State::Stable, false) if was_leader => false,
                (State::Stable | State::Syncing { .. }, false) => {
                    profile.protocols == before.profile.protocols
                        && profile.protocol_type == before.profile.protocol_type
                }
                _ => false,
            });

        self.protocol_type.clone_from(&profile.protocol_type);
        let member = Member {
            expires: step.now + profile.session_timeout,
            profile,
            weight,
            assignment: before.map(|it| it.assignment).unwrap_or_default(),
            waiting: None,
        };
        self.members.insert(id.clone(), member);
        if keeps_generation {
            // Told of its former self as the leader, it does not assign.
            let as_follower = self.joined(&id);
            if !(was_leader && is_unnamed) {
                return Ok(Some(Answer::Joined(as_follower)));
            }
            self.leader.clone_from(&id);
            let as_leader = || Joined { skip_assignment: true, ..self.joined(&id) };
            let joined = if can_skip_assignment { as_leader() } else { as_follower };
            return Ok(Some(Answer::Joined(joined)));
        }
        if former.is_none() {
            self.wait_for_more(step.now);
        }
        self.rebalance(step);
        self.members.get_mut(&id).into_iter().for_each(|it| it.waiting = Some(ticket));
        Ok(None)
    }

    /// The member whose place `join` takes.
    fn former_self(&self, join: &Join) -> Result<Option<String>, ResponseError> {
        let (reach, instance) = (&join.profile.reach, join.profile.instance.as_deref());
        if !reach.covers(&join.profile.subscription) || !self.is_within(reach) {
            return Err(GroupAuthorizationFailed);
        }
        if join.member.is_empty() {
            return Ok(instance.and_then(|it| self.holder_of(it)).cloned());
        }
        if instance.is_none() && self.invited.contains_key(&join.member) {
            return Ok(None);
        }
        self.find(&join.member, instance).map(|_| Some(join.member.clone()))
    }

    /// Checks that `profile` has a protocol in common with all members but its `former` self.
    fn check_protocols(
        &self,
        profile: &Profile,
        former: Option<&str>,
    ) -> Result<(), ResponseError> {
        let others = || self.members.iter().filter(|(id, _)| Some(id.as_str()) != former);
        let is_shared = |name| others().all(|(_, it)| it.profile.metadata(name).is_some());
        let fits = (others().next().is_none() || profile.protocol_type == self.protocol_type)
            && profile.protocols.iter().any(|it| is_shared(&it.name));
        fits.then_some(()).ok_or(InconsistentGroupProtocol)
    }

    /// Takes out the members that may not read what `profile` subscribes to. As the leader, one of
    /// them would decide who gets those topics.
    fn expel_for(&mut self, profile: &Profile, step: &mut Step) -> bool {
        let is_narrow = |it: &Member| !it.profile.reach.covers(&profile.subscription);
        let narrow = self.members.iter().filter(|(_, it)| is_narrow(it));
        let narrow: Vec<_> = narrow.map(|(id, _)| id.clone()).collect();
        narrow.iter().for_each(|id| _ = self.remove(id, GroupAuthorizationFailed, step));
        !narrow.is_empty()
    }
}
