//! All of a client's unanswered appends: routed by topic, and bounded in bytes.
//!
//! Its promise is that no key is stored with a hole. Whatever stands behind a
//! failed batch of the same topic on the same shard fails with it. An independent
//! producer has that promise for its own records alone.

mod recovery;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashMap;
use strandlog_model::{Error, ErrorKind, KeyHash, Order, Result, ShardId, TopicInfo, limits};
use strandlog_wire::call::Welcome;
use strandlog_wire::message::{ArchivedAppended, ArchivedPending};

use super::batch::{BATCH_TARGET, Batch, Sender, Target, Unit, owner};
use super::lane::Lane;
use super::ticket::Ticket;
use super::waiting::Waiting;

/// How many emptied buffers are kept for new batches.
const SPARE_BUFFERS: usize = 32;

#[derive(Debug, Default)]
struct Topic {
    route: Route,
    /// Its latest batch to fail as a whole: the count of failures then, and the error.
    failure: Option<(u64, Error)>,
}

#[derive(Debug, Default)]
enum Route {
    #[default]
    Unknown,
    Known(TopicInfo),
    /// Out of date. These batches, each with its former shard, wait to be routed again.
    Moving(Vec<(ShardId, Batch)>),
}

/// What became of an offer of records.
pub(super) enum Offer {
    Taken(Taken),
    /// The buffer is full, or the topic is moving. Offer again after a change.
    Wait,
    /// Look the topic up, and offer again.
    LookUp,
}

pub(super) struct Taken {
    pub ticket: Ticket,
    pub shard: ShardId,
    pub began: Began,
    /// They will wait for groups.
    pub waits: bool,
}

/// Whether records began a batch. If so, their shard's link has to be told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Began {
    No,
    /// The shard has nothing else to do.
    Alone,
    Behind,
    AfterFull,
}

#[derive(Debug)]
pub(crate) struct Pipeline {
    producer: [u8; 16],
    lanes: Vec<Lane>,
    topics: HashMap<Arc<str>, Topic>,
    /// The weight of all batches, which one unit may take past `limit`.
    weight: usize,
    limit: usize,
    /// The size at which a batch is full.
    batch_target: usize,
    /// The batches that are stored and wait for groups. They have no weight.
    waits: usize,
    serial: u64,
    spare: Vec<Vec<u8>>,
    /// Topics that began moving, and that nobody looks up yet.
    moved: Vec<Arc<str>>,
    failures: u64,
    /// The latest failure to reach the server for a lookup, which concerns every topic.
    outage: Option<(u64, Error)>,
}

impl Pipeline {
    pub fn new(producer: [u8; 16], shards: u16, limit: usize) -> Self {
        Self {
            producer,
            lanes: (0..shards).map(|_| Lane::default()).collect(),
            topics: HashMap::default(),
            weight: 0,
            limit,
            batch_target: BATCH_TARGET,
            waits: 0,
            serial: 0,
            spare: Vec::new(),
            moved: Vec::new(),
            failures: 0,
            outage: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.weight == 0 && self.waits == 0
    }

    pub fn has_work(&self, shard: ShardId) -> bool {
        self.lanes[usize::from(shard.0)].has_work()
    }

    #[inline]
    pub(super) fn offer(&mut self, unit: &Unit<'_>, sender: Sender<'_>) -> Offer {
        if self.has_room() { self.place(unit, sender, 0) } else { Offer::Wait }
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.weight < self.limit
    }

    /// Takes a batch whose caller has picked its shard.
    pub(super) fn relay(&mut self, shard: ShardId, batch: Batch) {
        self.weight += batch.weight();
        self.lane(shard).queue.push(batch);
    }

    #[inline]
    fn place(&mut self, unit: &Unit<'_>, sender: Sender<'_>, bounces: u32) -> Offer {
        let (name, info) = match self.topics.get_key_value(unit.topic) {
            Some((name, Topic { route: Route::Known(info), .. })) => (name, info),
            Some((_, Topic { route: Route::Moving(_), .. })) => return Offer::Wait,
            _ => return Offer::LookUp,
        };
        let total = info.settings.order == Order::Total;
        let shard = match (unit.key, self.lanes.len() as u16) {
            _ if total => info.home,
            (None, _) => return Offer::LookUp,
            (Some(_), 1) => ShardId(0),
            (Some(key), shards) => KeyHash::of(key).shard(shards),
        };
        let lane = &mut self.lanes[usize::from(shard.0)];
        let mut began = if lane.is_quiet() { Began::Alone } else { Began::Behind };
        if let Some(batch) = lane.queue.newest(owner(info.id, sender.map(|sender| sender.0))) {
            if batch.has_room(unit, self.batch_target) {
                let before = batch.weight();
                let ticket = batch.add(unit, sender);
                self.weight += batch.weight() - before;
                return Offer::Taken(Taken {
                    ticket,
                    shard,
                    began: Began::No,
                    waits: batch.waits(),
                });
            }
            began = Began::AfterFull;
        }
        self.serial += 1;
        let has_commit_group = info.settings.commit_group.is_some();
        let target = Target { name: name.clone(), id: info.id, total, has_commit_group };
        let buffer = self.spare.pop().unwrap_or_default();
        let mut batch = Batch::new(target, self.serial, sender, buffer);
        let ticket = batch.add(unit, sender);
        batch.sealed = batch.items.len() >= self.batch_target;
        batch.bounces = bounces;
        self.weight += batch.weight();
        let waits = batch.waits();
        lane.queue.push(batch);
        Offer::Taken(Taken { ticket, shard, began, waits })
    }

    /// Takes in the answer to a lookup.
    pub(super) fn learn(&mut self, name: &str, info: TopicInfo) {
        // Deleted topics would pile up. One that is forgotten is simply looked up again.
        if self.topics.len() > 2 * limits::TOPICS {
            let lanes = &self.lanes;
            if lanes.iter().all(|lane| !lane.has_work()) {
                self.topics.retain(|_, topic| matches!(topic.route, Route::Moving(_)));
            }
        }
        let placement = |info: &TopicInfo| (info.id, info.settings.order, info.home);
        let topic = self.topics.entry(name.into()).or_default();
        match &topic.route {
            Route::Unknown => topic.route = Route::Known(info),
            Route::Known(known) if placement(known) != placement(&info) => {
                self.begin_move(&name.into());
            }
            Route::Known(_) | Route::Moving(_) => {}
        }
    }

    pub fn connected(&mut self, shard: ShardId, welcome: &Welcome) {
        self.batch_target =
            welcome.batch_bytes.map_or(usize::MAX, |it| it as usize).min(BATCH_TARGET);
        self.lane(shard).connected(welcome);
    }

    /// Appends to `out` the frames that `shard` may be sent now.
    pub fn write(&mut self, shard: ShardId, out: &mut Vec<u8>) {
        let producer = self.producer;
        self.lane(shard).write(producer, out);
    }

    /// Gives back the credit and the memory that are not in use.
    pub fn tick(&mut self, shard: ShardId, out: &mut Vec<u8>) {
        self.lane(shard).give_back_idle_credit(out);
        self.spare.truncate(self.spare.len() / 2);
    }

    pub fn granted(&mut self, shard: ShardId, credit: u32) {
        self.lane(shard).credit.granted(credit);
    }

    pub fn answered(
        &mut self,
        shard: ShardId,
        number: u64,
        answer: &ArchivedAppended<'_>,
    ) -> Result<()> {
        let credit = answer.credit.to_native();
        let (batch, ()) = self.lane(shard).answered(number, credit, |it| it.answer(answer))?;
        self.retire(batch);
        self.recover(shard);
        Ok(())
    }

    /// Takes the answer to a batch that now waits. [`Pipeline::wait_ended`] must follow.
    pub fn pending(
        &mut self,
        shard: ShardId,
        number: u64,
        pending: &ArchivedPending<'_>,
    ) -> Result<Waiting> {
        let credit = pending.appended.credit.to_native();
        let (batch, waiting) =
            self.lane(shard).answered(number, credit, |it| it.begin_wait(pending))?;
        self.waits += 1;
        self.retire(batch);
        self.recover(shard);
        Ok(waiting)
    }

    pub fn wait_ended(&mut self) {
        self.waits -= 1;
    }

    pub fn refused(
        &mut self,
        shard: ShardId,
        number: u64,
        credit: u32,
        error: Error,
    ) -> Result<()> {
        self.lane(shard).refused(number, credit, error)?;
        self.recover(shard);
        Ok(())
    }

    fn retire(&mut self, batch: Batch) {
        self.weight -= batch.weight();
        let mut buffer = batch.items;
        if self.spare.len() < SPARE_BUFFERS && buffer.capacity() <= 2 * BATCH_TARGET {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    fn lane(&mut self, shard: ShardId) -> &mut Lane {
        &mut self.lanes[usize::from(shard.0)]
    }
}

/// The error of records that were not sent on because of `cause`.
pub(super) fn behind(cause: &Error) -> Error {
    if cause.kind() == ErrorKind::EarlierBatchFailed {
        return cause.clone();
    }
    let message = format!("not stored, because an earlier append failed: {cause}");
    Error::new(ErrorKind::EarlierBatchFailed, message)
}

pub(super) fn not_total(topic: &str) -> Error {
    Error::bad_input(format!(
        "an atomic append to several keys needs a topic whose order is total, and {topic} is \
         not one; append each key by itself, or create the topic with that order"
    ))
}
