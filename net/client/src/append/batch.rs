//! The records of one topic and one sender that travel to a shard together.

use std::sync::Arc;

use strandlog_model::batch::{Item, Origin, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::prefetch::prefetch_after;
use strandlog_model::record::Body;
use strandlog_model::wait::Resumption;
use strandlog_model::{Epoch, Error, GroupId, Offset, Result, Timestamp, TopicId, Version, limits};
use strandlog_wire::message::{
    Append, AppendAndWait, ArchivedAppend, ArchivedAppendAndWait, ArchivedAppended,
    ArchivedPending, ArchivedRelayed, ArchivedSnapshot, Relayed, Snapshot,
};
use strandlog_wire::{FRAME_HEADER, encode};
use tokio::time::Instant;

use super::manner::Manner;
use super::relay::Relaying;
use super::tally::Tally;
use super::ticket::{Answer, Fate, Fates, Receipt, Ticket};
use super::waiting::{Entry, Waiting};
use crate::hub::broken;

/// A batch takes no record that would bring it past this size, unless it is empty.
pub(super) const BATCH_TARGET: usize = 256 << 10;
/// The most that an item's flags, lengths, version and time take.
const ITEM_OVERHEAD: usize = 32;
/// What a batch counts for in the append buffer beyond its records.
const BATCH_OVERHEAD: usize = 256;

/// Checked records that share a fate, and so a batch.
pub(super) struct Unit<'a> {
    pub topic: &'a str,
    /// Their key, or `None` if they have several.
    pub key: Option<&'a [u8]>,
    pub records: u32,
    pub manner: Option<&'a Manner>,
    pub content: Content<'a>,
}

pub(super) enum Content<'a> {
    Record(Terms, Body<'a>),
    Items(&'a [u8]),
}

impl Unit<'_> {
    #[inline]
    fn most_bytes(&self) -> usize {
        match &self.content {
            Content::Record(_, body) => {
                let optional = body.id.map_or(0, <[u8]>::len) + body.value.map_or(0, <[u8]>::len);
                ITEM_OVERHEAD + body.key.len() + body.headers.len() + optional
            }
            Content::Items(items) => items.len(),
        }
    }
}

/// Who pushed a unit: a producer, with the unit's place among its pushes, or else a `send`.
pub(super) type Sender<'a> = Option<(&'a Arc<Tally>, u64)>;

/// Tells apart the batches that may grow at the same time on one shard.
pub(super) type Owner = (TopicId, usize);

#[inline]
pub(super) fn owner(topic: TopicId, tally: Option<&Arc<Tally>>) -> Owner {
    (topic, tally.map_or(0, |tally| Arc::as_ptr(tally).addr()))
}

/// What the batches that fail together have in common: a topic, and any independent producer or relay.
pub(super) type Kin = (Arc<str>, Option<usize>);

/// A topic as it was known when a batch was begun.
#[derive(Debug)]
pub(super) struct Target {
    pub name: Arc<str>,
    pub id: TopicId,
    pub total: bool,
    pub has_commit_group: bool,
}

#[derive(Debug)]
pub(super) struct Batch {
    pub topic: Target,
    /// Rises with each batch begun, on any shard.
    pub serial: u64,
    pub items: Vec<u8>,
    /// It takes no more records.
    pub sealed: bool,
    /// How often its records were turned away to be sent again.
    pub bounces: u32,
    records: u32,
    manner: Option<Box<Manner>>,
    /// When its records stop waiting for groups.
    deadline: Option<Instant>,
    receipt: Arc<Receipt>,
    tally: Option<Arc<Tally>>,
    /// For a producer's batch, each record's place among its pushes.
    places: Vec<u64>,
    relaying: Option<Box<Relaying>>,
}

impl Batch {
    pub fn new(topic: Target, serial: u64, sender: Sender<'_>, items: Vec<u8>) -> Self {
        Self {
            topic,
            serial,
            items,
            sealed: false,
            bounces: 0,
            records: 0,
            manner: None,
            deadline: None,
            receipt: Arc::default(),
            tally: sender.map(|(tally, _)| tally.clone()),
            places: Vec::new(),
            relaying: None,
        }
    }

    /// One that its caller has built, with the receipt for all of it.
    pub fn relayed(
        topic: Target,
        (items, records): (Vec<u8>, u32),
        manner: Manner,
        relaying: Relaying,
    ) -> (Self, Arc<Receipt>) {
        let batch = Self {
            sealed: true,
            records,
            deadline: manner.timeout.map(|timeout| Instant::now() + timeout),
            manner: Some(Box::new(manner)),
            relaying: Some(Box::new(relaying)),
            ..Self::new(topic, 0, None, items)
        };
        let receipt = batch.receipt.clone();
        (batch, receipt)
    }

    /// Whether its caller has picked its shard, so that it cannot be routed again.
    pub fn is_relayed(&self) -> bool {
        self.relaying.is_some()
    }

    fn origin(&self) -> Option<Origin> {
        self.relaying.as_ref()?.origin
    }

    #[inline]
    pub fn owner(&self) -> Owner {
        owner(self.topic.id, self.tally.as_ref())
    }

    pub fn kin(&self) -> Kin {
        let tally = self.tally.as_ref().filter(|tally| tally.is_independent);
        let relay = self.relaying.as_ref().map(|it| Arc::as_ptr(&it.halted_by).addr());
        (self.topic.name.clone(), tally.map(|tally| Arc::as_ptr(tally).addr()).or(relay))
    }

    #[inline]
    pub fn has_room(&self, unit: &Unit<'_>, target: usize) -> bool {
        !self.sealed
            && self.manner.as_deref() == unit.manner
            && self.snapshot().is_none()
            && self.items.len() + unit.most_bytes() <= target
            && (self.records + unit.records) as usize <= limits::BATCH_RECORDS
    }

    /// Adds `unit`, and gives the ticket of its first record.
    #[inline]
    pub fn add(&mut self, unit: &Unit<'_>, sender: Sender<'_>) -> Ticket {
        if let Some(manner) = unit.manner {
            self.manner.get_or_insert_with(|| Box::new(manner.clone()));
            self.deadline = manner.timeout.map(|timeout| Instant::now() + timeout);
        }
        let start = self.items.len();
        match &unit.content {
            Content::Record(terms, body) => Item::encode(*terms, body, &mut self.items),
            Content::Items(items) => self.items.extend_from_slice(items),
        }
        // The lock that follows waits for these stores.
        prefetch_after(&self.items[start..]);
        if let Some((_, place)) = sender {
            debug_assert_eq!(unit.records, 1, "a producer pushes one record at a time");
            self.places.push(place);
        }
        let ticket = Ticket::new(self.receipt.clone(), self.records);
        self.records += unit.records;
        ticket
    }

    /// What it counts for in the append buffer.
    #[inline]
    pub fn weight(&self) -> usize {
        if self.records == 0 && !self.is_relayed() { 0 } else { BATCH_OVERHEAD + self.items.len() }
    }

    /// Whether its records wait for groups, as far as the client knows.
    #[inline]
    pub fn waits(&self) -> bool {
        let named = self.manner.as_ref().and_then(|manner| manner.groups.as_ref());
        named.map_or(self.topic.has_commit_group, |groups| !groups.is_empty())
    }

    /// The version that it is a snapshot through, if it is one.
    #[inline]
    fn snapshot(&self) -> Option<Version> {
        self.manner.as_ref()?.snapshot
    }

    /// The groups for its frame, unless a plain `Append` will do.
    fn group_list(&self) -> Option<Vec<u8>> {
        let own = self.manner.as_deref().map(Manner::group_list);
        own.or(self.topic.has_commit_group.then(Vec::new))
    }

    /// The size of its frame, which is what it costs in credit.
    pub fn cost(&self) -> u32 {
        let (groups, fields) = match self.group_list() {
            _ if self.snapshot().is_some() => (0, size_of::<ArchivedSnapshot<'_>>()),
            _ if self.origin().is_some() => (0, size_of::<ArchivedRelayed<'_>>()),
            Some(groups) => (groups.len(), size_of::<ArchivedAppendAndWait<'_>>()),
            None => (0, size_of::<ArchivedAppend<'_>>()),
        };
        (FRAME_HEADER + (self.items.len() + groups).next_multiple_of(8) + fields) as u32
    }

    /// Appends its frame to `out`, and gives the size. Its verdicts are to have the id `wait`.
    pub fn encode(&self, out: &mut Vec<u8>, (id, wait): (u64, u64), append: Append<'_>) -> usize {
        if let Some(through) = self.snapshot() {
            return encode(out, id, &Snapshot { through: through.0, record: append.records });
        }
        let Some(groups) = self.group_list() else { return encode(out, id, &append) };
        let commit_group = self.manner.as_ref().is_none_or(|manner| manner.groups.is_none());
        let batch = AppendAndWait { append, wait, groups: &groups, commit_group };
        let Some(Origin { producer, number, digest }) = self.origin() else {
            return encode(out, id, &batch);
        };
        encode(out, id, &Relayed { batch, producer: producer.0.to_le_bytes(), number, digest })
    }

    /// Hands out the server's answer. If that is malformed, the batch is left as it was.
    pub fn answer(&self, answer: &ArchivedAppended<'_>) -> Result<()> {
        let (fates, stored) = self.read(answer)?;
        if let Some(tally) = &self.tally {
            let failed = fates.errors.len() as u64;
            tally.succeed(stored.into(), u64::from(self.records - stored) - failed);
        }
        self.receipt.resolve(Answer::Each(fates));
        Ok(())
    }

    /// Like [`Batch::answer`], but what is stored has its result only after the wait that this gives.
    pub fn begin_wait(&self, pending: &ArchivedPending<'_>) -> Result<Waiting> {
        if !(1..=limits::WAIT_GROUPS).contains(&pending.groups.len()) {
            return Err(broken("the server has a batch wait for no group, or for too many"));
        }
        let (fates, stored) = self.read(&pending.appended)?;
        let first = pending.appended.first_offset.to_native();
        let offset = |nth: u32| Offset(first.saturating_add(nth.into()));
        let mut entries = Vec::with_capacity(self.records as usize);
        let mut id = None;
        let tickets = self.each_item().enumerate().map(|(index, (item, _))| {
            id = if item.terms.joined { id } else { item.body.id };
            let appended = match fates.result(index) {
                Ok(appended) => appended,
                Err(error) => return Ticket::failed(error),
            };
            let receipt = Arc::new(Receipt::of_stored(appended));
            entries.push(Some(Entry {
                key: String::from_utf8_lossy(item.body.key).into_owned(),
                offset: match fates.each[index] {
                    Fate::Stored { nth, .. } => Some(offset(nth)),
                    _ => None,
                },
                id: id.filter(|_| appended.duplicate).unwrap_or_default().to_vec(),
                appended,
                place: self.places.get(index).copied().unwrap_or_default(),
                receipt: receipt.clone(),
                acks: vec![None; pending.groups.len()],
            }));
            Ticket::new(receipt, 0)
        });
        self.receipt.resolve(Answer::Forwarded(tickets.collect()));
        let call = Resumption {
            topic: self.topic.id,
            epoch: Epoch(pending.epoch.into()),
            end: offset(stored),
            groups: pending.groups.iter().map(|group| GroupId(group.id.into())).collect(),
            records: Vec::new(),
        };
        let groups = pending.groups.iter().map(|group| group.name.to_string()).collect();
        let (deadline, tally, open) = (self.deadline, self.tally.clone(), entries.len());
        Ok(Waiting { call, groups, deadline, tally, entries, open })
    }

    /// What became of each record, and how many were stored. It counts those that failed.
    fn read(&self, answer: &ArchivedAppended<'_>) -> Result<(Fates, u32)> {
        let malformed = |error| broken(format!("the answer to a batch is malformed: {error}"));
        let mut outcomes = Reader::new(&answer.outcomes);
        let mut fates = Vec::with_capacity(self.records as usize);
        let (mut stored, mut errors, mut first_failed) = (0, Vec::new(), None);
        // Only a conflict needs its record, so the items are not walked without one.
        let mut items = self.each_item().enumerate();
        for index in 0..self.records as usize {
            let error = match Outcome::decode(&mut outcomes).map_err(malformed)? {
                Outcome::Stored(version) => {
                    fates.push(Fate::Stored { version, nth: stored });
                    stored += 1;
                    continue;
                }
                Outcome::Duplicate(version) => {
                    fates.push(Fate::Duplicate(version));
                    continue;
                }
                Outcome::Refused(error) => error,
                Outcome::Conflict(current) => {
                    let item = items.find(|item| item.0 == index).map(|(_, (item, _))| item);
                    match (item, errors.last()) {
                        (Some(item), Some(leader)) if item.terms.joined => Error::clone(leader),
                        (item, _) => Error::conflict(
                            &String::from_utf8_lossy(item.map_or(&[], |item| item.body.key)),
                            item.and_then(|item| item.terms.expect).unwrap_or_default(),
                            current,
                        ),
                    }
                }
            };
            first_failed.get_or_insert(index);
            fates.push(Fate::Failed(errors.len() as u32));
            errors.push(error);
        }
        if let Some((tally, index)) = self.tally.as_ref().zip(first_failed) {
            tally.fail(errors.len() as u64, self.places[index], &errors[0]);
        }
        let time = Timestamp(answer.time.to_native());
        let first_seq =
            (self.topic.total || self.is_relayed()).then(|| answer.first_offset.to_native());
        Ok((Fates { time, first_seq, each: fates, errors }, stored))
    }

    /// Fails all of its records.
    pub fn fail(&self, error: Error) {
        if let Some((tally, &first)) = self.tally.as_ref().zip(self.places.first()) {
            tally.halt(&error);
            tally.fail(self.records.into(), first, &error);
        }
        if let Some(relaying) = &self.relaying {
            relaying.halted_by.get_or_init(|| error.clone());
        }
        self.receipt.resolve(Answer::Failed(error));
    }

    /// Gives each of its units to `place`, and points their tickets to where they went.
    pub fn forward(&self, mut place: impl FnMut(&Unit<'_>, Sender<'_>) -> Result<Ticket>) {
        let items: Vec<_> = self.each_item().collect();
        let mut tickets = Vec::with_capacity(items.len());
        let mut start = 0;
        for run in items.chunk_by(|_, (next, _)| next.terms.joined) {
            let (key, end) = (run[0].0.body.key, run[run.len() - 1].1);
            let unit = Unit {
                topic: &self.topic.name,
                key: run.iter().all(|(item, _)| item.body.key == key).then_some(key),
                records: run.len() as u32,
                manner: self.manner.as_deref(),
                content: Content::Items(&self.items[start..end]),
            };
            let sender = self.tally.as_ref().map(|tally| (tally, self.places[tickets.len()]));
            let first = place(&unit, sender).unwrap_or_else(Ticket::failed);
            tickets.extend((0..unit.records).map(|places| first.further(places)));
            start = end;
        }
        self.receipt.resolve(Answer::Forwarded(tickets));
    }

    /// Its items, each with the place where it ends.
    fn each_item(&self) -> impl Iterator<Item = (Item<'_>, usize)> {
        let mut input = Reader::new(&self.items);
        (0..self.records).map_while(move |_| {
            let item = Item::decode(&mut input).ok()?;
            Some((item, self.items.len() - input.rest().len()))
        })
    }
}
