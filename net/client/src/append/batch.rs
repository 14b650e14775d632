//! The records of one topic and one sender that travel to a shard together.

use std::sync::Arc;

use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::prefetch::prefetch_after;
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Timestamp, TopicId, limits};
use strandlog_wire::FRAME_HEADER;
use strandlog_wire::message::{ArchivedAppend, ArchivedAppended};

use super::tally::Tally;
use super::ticket::{Answer, Fate, Receipt, Ticket};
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

/// A topic as it was known when a batch was begun.
#[derive(Debug)]
pub(super) struct Target {
    pub name: Arc<str>,
    pub id: TopicId,
    pub total: bool,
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
    receipt: Arc<Receipt>,
    tally: Option<Arc<Tally>>,
    /// For a producer's batch, each record's place among its pushes.
    places: Vec<u64>,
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
            receipt: Arc::default(),
            tally: sender.map(|(tally, _)| tally.clone()),
            places: Vec::new(),
        }
    }

    #[inline]
    pub fn owner(&self) -> Owner {
        owner(self.topic.id, self.tally.as_ref())
    }

    #[inline]
    pub fn has_room(&self, unit: &Unit<'_>) -> bool {
        !self.sealed
            && self.items.len() + unit.most_bytes() <= BATCH_TARGET
            && (self.records + unit.records) as usize <= limits::BATCH_RECORDS
    }

    /// Adds `unit`, and gives the ticket of its first record.
    #[inline]
    pub fn add(&mut self, unit: &Unit<'_>, sender: Sender<'_>) -> Ticket {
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
        if self.records == 0 { 0 } else { BATCH_OVERHEAD + self.items.len() }
    }

    /// The size of its frame, which is what it costs in credit.
    pub fn cost(&self) -> u32 {
        let body = self.items.len().next_multiple_of(8) + size_of::<ArchivedAppend<'_>>();
        (FRAME_HEADER + body) as u32
    }

    /// Hands out the server's answer. If that is malformed, the batch is left as it was.
    pub fn answer(&self, answer: &ArchivedAppended<'_>) -> Result<()> {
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
        if let Some(tally) = &self.tally {
            let failed = errors.len() as u64;
            tally.succeed(stored.into(), u64::from(self.records - stored) - failed);
            if let Some(index) = first_failed {
                tally.fail(failed, self.places[index], &errors[0]);
            }
        }
        let time = Timestamp(answer.time.to_native());
        let first_seq = self.topic.total.then(|| answer.first_offset.to_native());
        self.receipt.resolve(Answer::Each { time, first_seq, fates, errors });
        Ok(())
    }

    /// Fails all of its records.
    pub fn fail(&self, error: Error) {
        if let Some((tally, &first)) = self.tally.as_ref().zip(self.places.first()) {
            tally.halt(&error);
            tally.fail(self.records.into(), first, &error);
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
