//! The part of an append that only one that waits for groups has.
//!
//! A record that its groups would never get is refused by itself, as one with a
//! conflict is, so that it takes no other append down with it.

use std::ops::Range;
use std::rc::Rc;

use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::Reader;
use strandlog_model::wait::check_group_count;
use strandlog_model::{Epoch, Error, GroupId, Offset, Result, TenantId};

use super::check::Checked;
use super::{Batch, Prepared, Receipt};
use crate::topic::Topic;
use crate::{Group, Shard, Wait};

/// The most that the reasons for refusals take in a batch's answer.
pub(super) const REFUSAL_BYTES: usize = 1 << 20;

/// The groups that a batch's records wait for.
#[derive(Clone, Copy, Debug)]
pub enum WaitFor<'a> {
    /// The topic's commit group, if it has one.
    CommitGroup,
    /// These in its place, which may be none.
    Groups(&'a [String]),
}

/// How the stored records and the duplicates of a batch wait.
pub struct Pending {
    /// The groups. The id is 0 for one that was deleted before a resend.
    pub groups: Vec<(GroupId, String)>,
    /// The shard's epoch, which taking the wait up again needs.
    pub epoch: Epoch,
    /// The wait for the records that were stored just now, in their order. Duplicates, and
    /// the records of a resend, wait through [`Shard::resume_wait`].
    pub wait: Option<Wait>,
}

/// A batch's groups as they are now, and the records that cannot wait for them.
pub(super) struct Vetted {
    names: Vec<String>,
    groups: Vec<Rc<Group>>,
    /// The numbers of those records, rising, each with its encoded outcome.
    refusals: Vec<(Range<usize>, Vec<u8>)>,
}

impl Shard {
    /// Like [`Shard::try_append`], for a batch that may wait for groups.
    pub fn try_append_waiting(
        &self,
        batch: &Batch<'_>,
        wait_for: WaitFor<'_>,
    ) -> Option<Result<(Receipt, Option<Pending>)>> {
        let mut prepared = Prepared { wait_for: Some(wait_for), ..Prepared::default() };
        Some(self.try_prepared(batch, &mut prepared)?.map(|receipt| (receipt, prepared.pending)))
    }

    /// Like [`Shard::append`], for a batch that may wait for groups. Nobody may be told a
    /// verdict before the receipt. The future must run to its end.
    pub async fn append_waiting(
        &self,
        batch: &Batch<'_>,
        wait_for: WaitFor<'_>,
    ) -> Result<(Receipt, Option<Pending>)> {
        let mut prepared = Prepared { wait_for: Some(wait_for), ..Prepared::default() };
        Ok((self.append_prepared(batch, &mut prepared).await?, prepared.pending))
    }

    /// Finds the groups that `records` wait for, if there are any.
    pub(super) fn vet(
        &self,
        topic: &Topic,
        records: &Checked<'_>,
        wait_for: WaitFor<'_>,
    ) -> Result<Option<Vetted>> {
        let names = names(Some(topic), wait_for)?;
        if names.is_empty() {
            return Ok(None);
        }
        let count = records.each().len();
        let found = names.iter().map(|name| self.group_to_wait_for(topic, name, wait_for));
        let found = found
            .collect::<Result<Vec<_>>>()
            .and_then(|groups| self.shares.waits.check_room(count * groups.len()).map(|()| groups));
        let infos: Vec<_> = found.iter().flatten().map(|group| group.info()).collect();
        let fault = |number: usize| {
            let key = records.key(number);
            let other = infos.iter().find(|info| !info.pattern.matches(key))?;
            let (key, name, pattern) = (String::from_utf8_lossy(key), &other.name, &other.pattern);
            Some(Error::bad_input(format!(
                "{key} does not match {pattern}, so the group {name:?} would never acknowledge \
                 it; wait for another group, or for none"
            )))
        };
        let (mut refusals, mut bytes) = (Vec::new(), 0);
        for run in records.runs() {
            let Some(error) = found.as_ref().err().cloned().or_else(|| run.clone().find_map(fault))
            else {
                continue;
            };
            let mut outcome = Vec::new();
            Outcome::Refused(error.clone()).encode(&mut outcome);
            bytes += outcome.len() * run.len();
            if bytes > REFUSAL_BYTES {
                return Err(error);
            }
            refusals.push((run, outcome));
        }
        Ok(Some(Vetted { names, groups: found.unwrap_or_default(), refusals }))
    }

    fn group_to_wait_for(&self, topic: &Topic, name: &str, by: WaitFor<'_>) -> Result<Rc<Group>> {
        let group = self.group(topic.tenant, name).map_err(|error| match by {
            WaitFor::CommitGroup => {
                error.at(format_args!("the commit group of {}", topic.info().name))
            }
            WaitFor::Groups(_) => error,
        })?;
        if !group.has_begun() {
            return Err(Error::bad_input(format!(
                "the group {name:?} starts in the future, so it would never acknowledge this \
                 record; reset it, or do not wait for it"
            )));
        }
        Ok(group)
    }

    /// Has the records that were just `stored` wait.
    pub(super) fn begin_wait(&self, vetted: Vetted, stored: Range<Offset>) -> Option<Pending> {
        let Vetted { names, groups, .. } = Some(vetted).filter(|it| !it.groups.is_empty())?;
        let named = groups.iter().map(|group| group.id()).zip(names).collect();
        let wait = (!stored.is_empty()).then(|| {
            let (groups, count) = (groups.into_iter().map(Some), stored.end.0 - stored.start.0);
            let mut wait = Wait::new(self.parts.clone(), groups.collect(), count as usize);
            wait.watch_new(stored);
            wait
        });
        Some(Pending { groups: named, epoch: self.log.epoch.get(), wait })
    }

    /// What a resend waits for, which had `outcomes` the first time.
    pub(super) fn pending_again(
        &self,
        batch: &Batch<'_>,
        (topic, wait_for): (Option<&Topic>, WaitFor<'_>),
        outcomes: &[u8],
    ) -> Option<Pending> {
        let names = names(topic, wait_for).ok().filter(|names| !names.is_empty())?;
        let id = |name: &str| self.group_of_all(batch.tenant, name, batch.records, outcomes);
        let groups = names.into_iter().map(|name| (id(&name).unwrap_or_default(), name)).collect();
        Some(Pending { groups, epoch: self.log.epoch.get(), wait: None })
    }

    /// The group `name`, unless another has taken the name that does not match all that was stored.
    fn group_of_all(
        &self,
        tenant: TenantId,
        name: &str,
        records: &[u8],
        outcomes: &[u8],
    ) -> Option<GroupId> {
        let info = self.group(tenant, name).ok()?.info();
        let (mut records, mut outcomes) = (Reader::new(records), Reader::new(outcomes));
        while let (Ok(item), Ok(outcome)) =
            (Item::decode(&mut records), Outcome::decode(&mut outcomes))
        {
            let waits = matches!(outcome, Outcome::Stored(_) | Outcome::Duplicate(_));
            if waits && !info.pattern.matches(item.body.key) {
                return None;
            }
        }
        Some(info.id)
    }
}

fn names(topic: Option<&Topic>, wait_for: WaitFor<'_>) -> Result<Vec<String>> {
    match wait_for {
        WaitFor::CommitGroup => Ok(topic
            .and_then(|topic| topic.info().settings.commit_group.clone())
            .into_iter()
            .collect()),
        WaitFor::Groups(names) => check_group_count(names.len()).map(|()| names.to_vec()),
    }
}

impl Vetted {
    /// `records` without the refused ones, if there are any.
    pub fn sift<'a>(&self, records: &Checked<'a>) -> Option<Checked<'a>> {
        (!self.refusals.is_empty()).then(|| records.without(self.refused()))
    }

    /// The numbers of the refused records, rising.
    pub fn refused(&self) -> impl Iterator<Item = Range<usize>> {
        self.refusals.iter().map(|(run, _)| run.clone())
    }

    pub fn refusal_bytes(&self) -> usize {
        self.refusals.iter().map(|(run, outcome)| run.len() * outcome.len()).sum()
    }

    /// Puts the refusals at their places among the `outcomes` of the other records.
    pub fn add_refusals(&self, outcomes: &mut Vec<u8>) {
        if self.refusals.is_empty() {
            return;
        }
        let others = std::mem::take(outcomes);
        let (mut others, mut done) = (Reader::new(&others), 0);
        for (run, refusal) in &self.refusals {
            let before = others.rest();
            (done..run.start).for_each(|_| _ = Outcome::decode(&mut others));
            outcomes.extend_from_slice(&before[..before.len() - others.rest().len()]);
            run.clone().for_each(|_| outcomes.extend_from_slice(refusal));
            done = run.end;
        }
        outcomes.extend_from_slice(others.rest());
    }
}
