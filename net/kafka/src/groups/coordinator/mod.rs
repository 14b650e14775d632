//! The coordinator of Kafka's classic group protocol: events in, answers out, and no I/O.
//!
//! It keeps nothing across a restart. Ids are never given twice, so a member from before is unknown.

mod admission;
mod assigned;
mod event;
mod group;
mod rebalance;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use strandlog_model::{TenantId, TopicInfo};

pub use self::assigned::Present;
pub use self::event::{Answer, Join, MemberView, Name, Profile, Protocol, Sender, Ticket, Usage};
pub use self::group::Group;
use self::group::{State, Step};
pub use self::rebalance::Plan;
use super::reach::Topics;

/// How long a group without members is still known, while there is plenty of room.
const LINGER: Duration = Duration::from_secs(600);

/// What groups may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub group_members: usize,
    pub tenant: Usage,
    pub server: Usage,
}

/// All groups that have members, or had some a moment ago.
#[derive(Debug)]
pub struct Coordinator {
    limits: Limits,
    groups: BTreeMap<Name, Entry>,
    timers: BTreeSet<(Instant, Name)>,
    tenants: HashMap<TenantId, Usage>,
    total: Usage,
    answers: Vec<(Ticket, Answer)>,
}

#[derive(Debug)]
struct Entry {
    group: Group,
    /// As it is counted in its tenant's.
    usage: Usage,
    /// As it stands in the timers. A heartbeat can only make that too early.
    timer: Instant,
    renew_at: Instant,
}

impl Coordinator {
    pub fn new(limits: Limits) -> Self {
        let (groups, timers, tenants, total, answers) = Default::default();
        Self { limits, groups, timers, tenants, total, answers }
    }

    /// Takes a join. `ticket` is answered once the generation begins.
    pub fn join(&mut self, name: &Name, join: Join, ticket: Ticket, now: Instant) {
        let outcome = match self.groups.contains_key(name) {
            false if !join.member.is_empty() => Err(ResponseError::UnknownMemberId),
            false if !Group::BARE.fits(self.room(name.tenant)) => {
                Err(ResponseError::GroupMaxSizeReached)
            }
            is_known => {
                if !is_known {
                    self.recount(name.tenant, Usage::default(), Group::BARE);
                    let (group, usage) = (Group::new(now), Group::BARE);
                    self.groups
                        .insert(name.clone(), Entry { group, usage, timer: now, renew_at: now });
                }
                self.change(name, now, |group, step| group.join(join, ticket, step))
            }
        };
        self.answer(ticket, outcome);
    }

    /// Takes a sync. `ticket` is answered once the leader has assigned.
    pub fn sync(&mut self, name: &Name, sender: Sender, plan: Plan, ticket: Ticket, now: Instant) {
        let outcome = self.change(name, now, |group, step| group.sync(sender, plan, ticket, step));
        self.answer(ticket, outcome);
    }

    pub fn heartbeat(
        &mut self,
        name: &Name,
        sender: Sender,
        now: Instant,
    ) -> Result<(), ResponseError> {
        match self.entry(name)?.group.hear(sender, now)? {
            State::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Checks that `sender` may commit now. One with no generation may while nobody is a member.
    pub fn fence(
        &mut self,
        name: &Name,
        sender: Sender,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if sender.generation < 0 && self.group(name).is_none_or(Group::is_empty) {
            return Ok(());
        }
        // Members commit before they join again, and have no partitions until they have synced.
        match self.entry(name)?.group.hear(sender, now)? {
            State::Syncing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Checks that a member's offsets of `topic` are not those of a deleted one of that name. If
    /// they may be, all have to join as new members, and so look up where to start.
    pub fn fence_topic(
        &mut self,
        name: &Name,
        topic: &TopicInfo,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if !self.entry(name)?.group.assigned.predates(&topic.name, topic.id) {
            return Ok(());
        }
        self.change(name, now, |group, step| {
            Err(group.dissolve(ResponseError::UnknownMemberId, step))
        })
    }

    /// Takes out `members`, each named by its id, its instance or both, and gives a result for each.
    pub fn leave(
        &mut self,
        name: &Name,
        reach: &Topics,
        members: &[(&str, Option<&str>)],
        now: Instant,
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        if !self.groups.contains_key(name) {
            return Ok(vec![Err(ResponseError::UnknownMemberId); members.len()]);
        }
        self.change(name, now, |group, step| match group.is_within(reach) {
            true => Ok(members.iter().map(|&(id, it)| group.leave(id, it, step)).collect()),
            false => Err(ResponseError::GroupAuthorizationFailed),
        })
    }

    /// Forgets a group if it has no members.
    pub fn forget(&mut self, name: &Name) {
        if self.group(name).is_some_and(Group::is_empty)
            && let Some(entry) = self.groups.remove(name)
        {
            self.timers.remove(&(entry.timer, name.clone()));
            self.recount(name.tenant, entry.usage, Usage::default());
        }
    }

    /// Forgets a group that another coordinator has now, and sends those who wait to look for that.
    pub fn give_up(&mut self, name: &Name, now: Instant) {
        _ = self.change(name, now, |group, step| {
            Ok(group.dissolve(ResponseError::NotCoordinator, step))
        });
        self.forget(name);
    }

    /// Does what is due in one group, and says whether there was such a group.
    pub fn tick(&mut self, now: Instant) -> bool {
        let due = self.timers.first().filter(|it| it.0 <= now).map(|it| it.1.clone());
        due.is_some_and(|name| self.change(&name, now, |_, _| Ok(())).is_ok())
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|it| it.0)
    }

    pub fn take_answers(&mut self) -> Vec<(Ticket, Answer)> {
        std::mem::take(&mut self.answers)
    }

    pub fn group(&self, name: &Name) -> Option<&Group> {
        self.groups.get(name).map(|entry| &entry.group)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.groups.keys()
    }

    pub fn groups_of(&self, tenant: TenantId) -> impl Iterator<Item = (&str, &Group)> {
        let from = self.groups.range(Name { tenant, group: String::new() }..);
        let own = from.take_while(move |(name, _)| name.tenant == tenant);
        own.map(|(name, entry)| (name.group.as_str(), &entry.group))
    }

    /// When the commits of a group that is in use are next to be kept from expiring.
    pub fn renew_at(&mut self, name: &Name) -> Option<&mut Instant> {
        self.groups.get_mut(name).map(|entry| &mut entry.renew_at)
    }

    fn entry(&mut self, name: &Name) -> Result<&mut Entry, ResponseError> {
        self.groups.get_mut(name).ok_or(ResponseError::UnknownMemberId)
    }

    fn answer(&mut self, ticket: Ticket, outcome: Result<Option<Answer>, ResponseError>) {
        let answer = outcome.unwrap_or_else(|error| Some(Answer::Refused(error)));
        self.answers.extend(answer.map(|answer| (ticket, answer)));
    }

    /// Lets `act` change a group, and brings its timer and the counts up to date.
    fn change<T>(
        &mut self,
        name: &Name,
        now: Instant,
        act: impl FnOnce(&mut Group, &mut Step) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let (room, Limits { group_members, tenant, server }) =
            (self.room(name.tenant), self.limits);
        let half = tenant.zip(server, |tenant, server| tenant.min(server) / 2);
        let entry = self.groups.get_mut(name).ok_or(ResponseError::UnknownMemberId)?;
        let mut step = Step { now, room, most_members: group_members, answers: &mut self.answers };
        let outcome = act(&mut entry.group, &mut step);
        let timer = entry.group.advance(&mut step).or_else(|| match entry.group.state {
            State::Empty { since } if entry.group.generation > 0 && half.fits(room) => {
                Some(since + LINGER).filter(|&until| until > now)
            }
            _ => None,
        });

        let (before, after) = (entry.usage, entry.group.usage());
        entry.usage = after;
        if let Some(timer) = timer {
            self.timers.remove(&(std::mem::replace(&mut entry.timer, timer), name.clone()));
            self.timers.insert((timer, name.clone()));
        }
        self.recount(name.tenant, before, after);
        if timer.is_none() {
            self.forget(name);
        }
        outcome
    }

    fn room(&self, tenant: TenantId) -> Usage {
        let used = self.tenants.get(&tenant).copied().unwrap_or_default();
        let own = self.limits.tenant.zip(used, usize::saturating_sub);
        own.zip(self.limits.server.zip(self.total, usize::saturating_sub), usize::min)
    }

    fn recount(&mut self, tenant: TenantId, before: Usage, after: Usage) {
        let used = self.tenants.entry(tenant).or_default();
        for sum in [&mut *used, &mut self.total] {
            *sum = sum.zip(after, |sum, it| sum + it).zip(before, |sum, it| sum - it);
        }
        if used.groups == 0 {
            self.tenants.remove(&tenant);
        }
    }
}
