//! A run of records in the user's hands, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::wait::check_reply;
use strandlog_model::{Result, limits};
use tokio::time::Instant;

use super::membership::Membership;
use super::seat::Seat;
use super::state::Run;
use crate::Record;

/// The next records of one key, which no other consumer gets while this one holds them.
///
/// In an exclusive group on a total topic, they are the topic's next records, of any keys.
///
/// Answers do not wait: they go out in batches, and [`flush`](crate::Consumer::flush)
/// tells when they are durable. Dropping a delivery releases it, or during a panic nacks it.
#[must_use = "a delivery that is dropped goes back to its group"]
pub struct Delivery {
    membership: Arc<Membership>,
    run: Run,
    epoch: Option<u64>,
    ack_wait: Duration,
    /// How many of its records need no further answer.
    settled: AtomicU32,
}

impl Delivery {
    #[inline]
    pub(super) fn new(
        membership: Arc<Membership>,
        run: Run,
        epoch: Option<u64>,
        ack_wait: Duration,
    ) -> Self {
        Self { membership, run, epoch, ack_wait, settled: AtomicU32::new(0) }
    }

    /// Its records in order. There is at least one.
    #[inline]
    pub fn records(&self) -> &[Record] {
        &self.run.records
    }

    /// Those of its records that have not been acknowledged.
    pub fn unacked(&self) -> &[Record] {
        &self.records()[self.settled.load(Ordering::Relaxed) as usize..]
    }

    /// The key of its first record.
    pub fn key(&self) -> &str {
        self.records()[0].key()
    }

    /// Which attempt this is at its first record, from 1. The others are on their first.
    pub fn attempt(&self) -> u32 {
        self.run.attempt
    }

    /// Which attempt this is at the record at `index` of [`records`](Self::records).
    pub fn attempt_at(&self, index: usize) -> u32 {
        if index == 0 { self.run.attempt } else { 1 }
    }

    /// In an exclusive group, the number of the takeover that it came under.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// How long it may be held without an ack or an [`extend`](Self::extend).
    ///
    /// The first wait runs from when the server sent it.
    pub fn ack_wait(&self) -> Duration {
        self.ack_wait
    }

    /// Whether it is known to be no longer this consumer's: its connection was
    /// lost, or the consumer was fenced or closed. A timeout does not show here.
    pub fn is_lost(&self) -> bool {
        lock(&self.membership.state).seat(self.run.shard, self.run.term).is_none()
    }

    /// Acknowledges all of its records.
    #[inline]
    pub fn ack(self) {
        self.ack_first(self.records().len());
    }

    /// Acknowledges its records up to and including `record`, and gives the rest
    /// another ack wait. A record from elsewhere acknowledges nothing.
    pub fn ack_through(&self, record: &Record) {
        if let Some(index) = self.place_of(record) {
            self.ack_first(index + 1);
        }
    }

    /// Like [`ack_through`](Self::ack_through), with a reply for the append that waits for `record`.
    ///
    /// A reply has at most 4,096 bytes. With a longer one it fails, and acknowledges nothing.
    pub fn reply(&self, record: &Record, reply: impl AsRef<[u8]>) -> Result<()> {
        check_reply(reply.as_ref())?;
        if let Some(count) = self.place_of(record).map(|index| index as u32 + 1)
            && self.settled.fetch_max(count, Ordering::Relaxed) < count
        {
            self.answer(true, |seat| seat.reply(self.run.id, count, reply.as_ref()));
        }
        Ok(())
    }

    fn place_of(&self, record: &Record) -> Option<usize> {
        let records = Some(self.records()).filter(|records| records[0].shares_frame(record))?;
        records.binary_search_by_key(&record.offset(), Record::offset).ok()
    }

    /// Acknowledges its first `count` records, and gives the rest another ack wait.
    #[inline]
    pub fn ack_first(&self, count: usize) {
        let count = count.min(self.records().len()) as u32;
        if self.settled.fetch_max(count, Ordering::Relaxed) < count {
            self.answer(true, |seat| seat.ack(self.run.id, count));
        }
    }

    /// Fails its first unacknowledged record, and hands back those after it.
    ///
    /// The key waits for `delay`, or else for the group's backoff; no other key does.
    /// The first 1,024 bytes of `reason` are kept for [`why`](crate::Client::why).
    pub fn nack(mut self, reason: impl AsRef<str>, delay: Option<Duration>) {
        if self.finish() {
            let nanos = delay.map(|delay| delay.min(limits::DURATION).as_nanos() as u64);
            self.answer(true, |seat| seat.nack(self.run.id, reason.as_ref(), nanos));
        }
    }

    /// Asks for another ack wait, counted from now.
    pub fn extend(&self) {
        if !self.unacked().is_empty() {
            self.answer(false, |seat| {
                if seat.extends.last() != Some(&self.run.id) {
                    seat.extends.push(self.run.id);
                }
            });
        }
    }

    /// Hands back its unacknowledged records, at no cost in attempts.
    pub fn release(self) {}

    pub(super) fn received(&self) -> Instant {
        self.run.received
    }

    /// Marks all as settled, and tells whether anything was not.
    #[inline]
    fn finish(&mut self) -> bool {
        let all = self.run.records.len() as u32;
        std::mem::replace(self.settled.get_mut(), all) < all
    }

    /// Queues an answer. One that `counts` is reported as stale if it comes too late.
    #[inline]
    fn answer(&self, counts: bool, put: impl FnOnce(&mut Seat)) {
        let mut state = lock(&self.membership.state);
        let Some(seat) = state.seat(self.run.shard, self.run.term) else {
            state.flushed.stale += u64::from(counts);
            return;
        };
        put(seat);
        if !std::mem::replace(&mut state.dirty, true) {
            drop(state);
            self.membership.work.notify_one();
        }
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        match self.finish() {
            // A record that always causes a panic must run out of attempts.
            true if std::thread::panicking() => {
                self.answer(true, |seat| seat.nack(self.run.id, "the consumer panicked", None));
            }
            true => self.answer(false, |seat| seat.releases.push(self.run.id)),
            false => {}
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("attempt", &self.attempt())
            .field("epoch", &self.epoch)
            .field("records", &self.records())
            .finish_non_exhaustive()
    }
}
