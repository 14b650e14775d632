//! What the pipeline does about refused batches, moved topics and a lost server.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use strandlog_model::{Error, ErrorKind, Result, ShardId, TopicInfo};

use super::{Offer, Pipeline, Route, Topic, behind, not_total};
use crate::append::batch::{Batch, Kin};

/// How often records may be turned away for no cause that the client can mend.
const BOUNCES: u32 = 16;

/// What has failed on one shard in one recovery, each with its first error.
type Failed = HashMap<Kin, Error>;

impl Pipeline {
    /// Once a shard has answered everything, decides on each batch that it refused.
    pub(super) fn recover(&mut self, shard: ShardId) {
        if !self.lane(shard).has_only_refusals() {
            return;
        }
        let refused = self.lane(shard).take_sent();
        let queued = self.lane(shard).queue.take_all().into_iter().map(|batch| (batch, None));
        let mut failed = Failed::default();
        for (index, (mut batch, refusal)) in refused.into_iter().chain(queued).enumerate() {
            let name = batch.topic.name.clone();
            batch.bounces += u32::from(index == 0);
            let mendable = |error: &Error| match error.kind() {
                _ if batch.bounces > BOUNCES => false,
                ErrorKind::Moved => !batch.is_relayed(),
                kind => kind == ErrorKind::EarlierBatchFailed,
            };
            match (refusal, failed.get(&batch.kin())) {
                (Some(error), _) if !mendable(&error) => self.fail(batch, error, &mut failed),
                (_, Some(cause)) => self.fail(batch, behind(cause), &mut failed),
                (refusal, None) => {
                    if refusal.is_some_and(|error| error.kind() == ErrorKind::Moved) {
                        self.begin_move(&name);
                    }
                    match self.parked(&name).filter(|_| !batch.is_relayed()) {
                        Some(parked) => parked.push((shard, batch)),
                        None => self.lane(shard).queue.push(batch),
                    }
                }
            }
        }
        self.fail_parked(shard, failed);
    }

    /// Notes that `shard` is out of reach, and gives up if that has outlasted `patience`.
    pub fn unreachable(&mut self, shard: ShardId, patience: Duration, error: &Error) {
        if self.lane(shard).has_stalled_for(patience) {
            self.give_up(shard, error);
        }
    }

    /// Fails every batch of `shard`, which has no connection.
    pub fn give_up(&mut self, shard: ShardId, error: &Error) {
        let mut failed = Failed::default();
        for (batch, _) in self.lane(shard).take_sent() {
            let message = format!("the append may or may not be stored: {error}");
            self.fail(batch, Error::new(ErrorKind::OutcomeUnknown, message), &mut failed);
        }
        for batch in self.lane(shard).queue.take_all() {
            self.fail(batch, error.clone(), &mut failed);
        }
        self.fail_parked(shard, failed);
    }

    fn fail(&mut self, batch: Batch, error: Error, failed: &mut Failed) {
        let cause = failed.entry(batch.kin()).or_insert_with(|| error.clone());
        if let (name, None) = batch.kin() {
            self.failures += 1;
            self.topics.entry(name).or_default().failure = Some((self.failures, cause.clone()));
        }
        batch.fail(error);
        self.retire(batch);
    }

    /// Fails the batches that left `shard`'s queue with a move, from behind ones that failed.
    fn fail_parked(&mut self, shard: ShardId, mut failed: Failed) {
        for (kin, cause) in failed.clone() {
            let Some(parked) = self.parked(&kin.0) else { continue };
            let doomed = parked.extract_if(.., |parked| parked.0 == shard && parked.1.kin() == kin);
            let doomed: Vec<_> = doomed.collect();
            for (_, batch) in doomed {
                self.fail(batch, behind(&cause), &mut failed);
            }
        }
    }

    /// How many batches and lookups have failed so far.
    pub(in crate::append) fn failures(&self) -> u64 {
        self.failures
    }

    /// Refuses a `send` that has waited since `failures`, if an earlier one failed meanwhile.
    pub(in crate::append) fn check_since(&self, failures: u64, topic: &str) -> Result<()> {
        if failures == self.failures {
            return Ok(());
        }
        let own = self.topics.get(topic).and_then(|topic| topic.failure.as_ref());
        match (own, &self.outage) {
            (Some((count, cause)), _) if *count > failures => Err(behind(cause)),
            (_, Some((count, cause))) if *count > failures => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    pub(in crate::append) fn lookup_failed(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable {
            self.failures += 1;
            self.outage = Some((self.failures, error.clone()));
        }
    }

    /// Stops sending a topic's batches, on every shard, until it has been looked up again.
    pub(super) fn begin_move(&mut self, name: &Arc<str>) {
        if self.parked(name).is_some() {
            return;
        }
        let mut parked = Vec::new();
        for (shard, lane) in (0..).map(ShardId).zip(&mut self.lanes) {
            for batch in lane.queue.take_all() {
                if batch.topic.name == *name && !batch.is_relayed() {
                    parked.push((shard, batch));
                } else {
                    lane.queue.push(batch);
                }
            }
        }
        self.topics.entry(name.clone()).or_default().route = Route::Moving(parked);
        self.moved.push(name.clone());
    }

    fn parked(&mut self, name: &str) -> Option<&mut Vec<(ShardId, Batch)>> {
        match self.topics.get_mut(name) {
            Some(Topic { route: Route::Moving(parked), .. }) => Some(parked),
            _ => None,
        }
    }

    /// The topics that somebody now has to look up and pass to [`Pipeline::finish_move`].
    pub fn take_moved(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.moved)
    }

    /// Whether any shard has yet to answer a batch of `topic`.
    pub(in crate::append) fn has_sent(&self, topic: &str) -> bool {
        self.lanes.iter().any(|lane| lane.has_sent(topic))
    }

    /// Routes a moving topic's records again, in the order in which they came.
    pub(in crate::append) fn finish_move(&mut self, name: &Arc<str>, found: Result<TopicInfo>) {
        let mut parked = self.parked(name).map(std::mem::take).unwrap_or_default();
        parked.sort_by_key(|(_, batch)| batch.serial);
        self.topics.entry(name.clone()).or_default().route =
            found.clone().map_or(Route::Unknown, Route::Known);
        let bounces = parked.iter().map(|(_, batch)| batch.bounces).max().unwrap_or(0);
        let mut failed = Failed::default();
        for (_, batch) in parked {
            if let Err(error) = &found {
                self.fail(batch, error.clone(), &mut failed);
                continue;
            }
            batch.forward(|unit, sender| match self.place(unit, sender, bounces) {
                Offer::Taken(taken) => Ok(taken.ticket),
                Offer::Wait | Offer::LookUp => Err(not_total(name)),
            });
            self.retire(batch);
        }
    }
}
