//! Making room: the task that takes deleted topics out of the log, and keeps the reserve whole.
//!
//! Only a segment that a checkpoint has passed can be rewritten. So a round first
//! cleans those, and then ends the open segment and has a checkpoint pass it too.
//! On a full disk the same round wins back the padding of the acks that used the reserve.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{ErrorKind, GroupId, Offset, Result, TopicId};

use crate::Shard;
use crate::log::{Owners, SegmentId};
use crate::shard::{Parts, stopping};

/// How often it looks for room while the reserve is short.
const POLL: Duration = Duration::from_secs(1);
/// The wait before a round that failed rewrites segments again, unless another topic is deleted.
const BACKOFF: Duration = Duration::from_secs(30);
/// About what the log adds to a record's body.
const RECORD_OVERHEAD: u64 = 24;

#[derive(Default)]
pub(crate) struct Cleaning {
    /// The topics whose records are still to go, with their number and bytes.
    deleted: RefCell<BTreeMap<TopicId, (Offset, u64)>>,
    /// What they take of the log.
    garbage: Cell<u64>,
    /// The uptime before which they are left alone.
    not_before: Cell<Duration>,
    /// Acks are waiting for a round.
    wanted: Cell<bool>,
    begun: Cell<u64>,
    ended: Cell<u64>,
}

/// About what a topic's records take of the log.
pub(crate) fn log_bytes(records: Offset, bytes: u64) -> u64 {
    records.0.saturating_mul(RECORD_OVERHEAD).saturating_add(bytes)
}

impl Cleaning {
    /// Notes that the deleted `topic` has `records`, and `bytes` more than was known.
    pub fn note(&self, topic: TopicId, records: Offset, bytes: u64) {
        let mut deleted = self.deleted.borrow_mut();
        let known = deleted.entry(topic).or_default();
        let more = log_bytes(Offset(records.0.saturating_sub(known.0.0)), bytes);
        *known = (known.0.max(records), known.1.saturating_add(bytes));
        self.garbage.set(self.garbage.get().saturating_add(more));
        self.not_before.take();
    }

    /// The deleted topics, which a checkpoint lists so that a restart goes on with them.
    pub fn topics(&self) -> Vec<(TopicId, Offset, u64)> {
        self.deleted.borrow().iter().map(|(&id, &(records, bytes))| (id, records, bytes)).collect()
    }

    fn forget(&self, topics: &[(TopicId, Offset, u64)]) {
        for &(id, records, bytes) in topics {
            self.deleted.borrow_mut().remove(&id);
            self.garbage.set(self.garbage.get().saturating_sub(log_bytes(records, bytes)));
        }
    }
}

impl Owners for Shard {
    fn has_topic(&self, topic: TopicId) -> bool {
        self.topics.borrow().contains_key(&topic)
    }

    fn has_group(&self, group: GroupId) -> bool {
        self.groups.borrow().contains_key(&group)
    }
}

impl Parts {
    /// Waits for a whole round, after acks have found no room.
    pub(crate) async fn relief(&self) {
        let (cleaning, changed) = (&self.upkeep.cleaning, &self.upkeep.changed);
        let round = cleaning.begun.get() + 1;
        cleaning.wanted.set(true);
        changed.notify();
        changed.until(|| cleaning.ended.get() >= round || self.stopping.get()).await;
    }
}

impl Shard {
    /// Makes room whenever there is a reason to, until the shard stops.
    pub(crate) async fn keep_room(&self) -> Result<()> {
        let (cleaning, reserve) = (&self.upkeep.cleaning, &self.files.reserve);
        let mut reported = None;
        loop {
            let is_urgent =
                || cleaning.wanted.get() || self.is_cleaning_due() || self.stopping.get();
            let poll = async {
                reserve.changed.until(|| reserve.is_short() || self.has_garbage()).await;
                self.runtime().sleep(POLL).await;
            };
            or(self.upkeep.changed.until(is_urgent), poll).await;
            if self.stopping.get() {
                return Ok(());
            }
            cleaning.wanted.set(false);
            cleaning.begun.set(cleaning.begun.get() + 1);
            let error = self.make_room().await.err().filter(|_| !self.stopping.get());
            if let Some(error) = error.as_ref().filter(|_| error != reported) {
                tracing::warn!("cannot make room for now, and will keep trying: {error}");
            }
            reported = error.or(reported);
            cleaning.ended.set(cleaning.begun.get());
            self.upkeep.changed.notify();
        }
    }

    fn has_garbage(&self) -> bool {
        let least = if self.files.reserve.is_tight() { 1 } else { self.log.least_gain().into() };
        self.upkeep.cleaning.garbage.get() >= least
    }

    fn is_cleaning_due(&self) -> bool {
        self.has_garbage() && self.runtime().uptime() >= self.upkeep.cleaning.not_before.get()
    }

    async fn make_room(&self) -> Result<()> {
        let (cleaning, _licence) = (&self.upkeep.cleaning, self.files.reserve.licence());
        let doomed = self.is_cleaning_due().then(|| cleaning.topics());
        if doomed.is_some() {
            cleaning.not_before.set(self.runtime().uptime() + BACKOFF);
        }
        self.log.refill().await?;
        let outcome = match doomed {
            Some(doomed) => self.clean_log().await.map(|()| {
                cleaning.forget(&doomed);
                cleaning.not_before.take();
                self.upkeep.want();
            }),
            None if self.files.reserve.is_short() && self.log.has_padding_to_gain() => {
                self.pass_log().await
            }
            None => Ok(()),
        };
        outcome.and(self.log.refill().await)
    }

    async fn clean_log(&self) -> Result<()> {
        let tidied = self.upkeep.tidied.get().0 + 1;
        let mut too_large = self.clean(1..tidied).await?;
        self.pass_log().await?;
        too_large.extend(self.clean(tidied..self.upkeep.tidied.get().0 + 1).await?);
        // The others have made room for these.
        for segment in too_large {
            self.log.clean(segment, self, self.files.reserve.is_tight()).await?;
        }
        Ok(())
    }

    /// Cleans `segments`, and gives those whose other records found no room.
    async fn clean(&self, segments: Range<u32>) -> Result<Vec<SegmentId>> {
        let (mut too_large, is_tight) = (Vec::new(), self.files.reserve.is_tight());
        // A map must be durable before the file that it replaced is removed.
        self.files.sync_directory().await?;
        for segment in self.log.sealed(SegmentId(segments.start)..SegmentId(segments.end)) {
            self.check_running()?;
            if let Some(tier) = &self.files.tier {
                tier.catch_up().await;
            }
            match self.log.clean(segment, self, is_tight).await {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::DiskFull => too_large.push(segment),
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!("segment {} keeps its deleted records: {error}", segment.0);
                }
                Err(error) => return Err(error),
            }
            // Before appends take what was freed.
            self.log.refill().await?;
            self.runtime().pause().await;
        }
        Ok(too_large)
    }

    /// Waits until a checkpoint has passed every segment that is worth rewriting, and they are tidied.
    pub(crate) async fn pass_log(&self) -> Result<()> {
        self.log.seal_if_wasteful(self).await?;
        let (upkeep, open) = (&self.upkeep, self.log.segment());
        loop {
            if upkeep.saved.get() < open {
                upkeep.want();
            }
            let is_done = || upkeep.tidied.get().0 + 1 >= open.0;
            let done = upkeep.changed.until(|| is_done() || self.stopping.get());
            // Long enough for a task that had failed to try again, now that it may use the reserve.
            or(done, self.runtime().sleep(3 * POLL)).await;
            match upkeep.trouble() {
                _ if is_done() => return Ok(()),
                _ if self.stopping.get() => return Err(stopping()),
                Some(error) => return Err(error),
                None => {}
            }
        }
    }
}
