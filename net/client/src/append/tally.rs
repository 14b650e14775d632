//! Counts what became of one producer's records.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use strandlog_model::sync::lock;
use strandlog_model::{Error, Result};

/// What has become of a [`Producer`](crate::Producer)'s records so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Records that `push` accepted.
    pub pushed: u64,
    /// Those that were stored, and acknowledged by the groups that they waited for.
    pub stored: u64,
    /// Those whose id was known.
    pub duplicates: u64,
    /// Those that failed, or whose outcome is unknown.
    pub failed: u64,
    /// Those of the failed that are stored, and whose wait for a group ended without its ack.
    pub unacknowledged: u64,
    /// The earliest pushed of those: its place among the accepted, from 0, and its error.
    ///
    /// Shards answer apart, so this is final only once nothing is unanswered.
    pub first_failure: Option<(u64, Error)>,
}

impl Progress {
    /// Records that have no result yet.
    pub fn unanswered(&self) -> u64 {
        self.pushed.saturating_sub(self.stored + self.duplicates + self.failed)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    counts: Mutex<Counts>,
    /// A batch failed as a whole, and no flush has told of it.
    halted: AtomicBool,
    /// Its producer's failures and those of the client's other appends do not spread to each other.
    pub is_independent: bool,
}

#[derive(Debug, Default)]
struct Counts {
    progress: Progress,
    /// The earliest failure that no flush has told of.
    untold: Option<(u64, Error)>,
    halted_by: Option<Error>,
}

impl Tally {
    pub fn independent() -> Self {
        Self { is_independent: true, ..Self::default() }
    }

    pub fn succeed(&self, stored: u64, duplicates: u64) {
        let progress = &mut lock(&self.counts).progress;
        progress.stored += stored;
        progress.duplicates += duplicates;
    }

    /// Counts `records` failures, of which the earliest was pushed as `place`.
    pub fn fail(&self, records: u64, place: u64, error: &Error) {
        let counts = &mut *lock(&self.counts);
        counts.progress.failed += records;
        counts.progress.unacknowledged += error.unacknowledged().map_or(0, |_| records);
        for first in [&mut counts.progress.first_failure, &mut counts.untold] {
            if first.as_ref().is_none_or(|first| place < first.0) {
                *first = Some((place, error.clone()));
            }
        }
    }

    pub fn halt(&self, error: &Error) {
        lock(&self.counts).halted_by.get_or_insert_with(|| error.clone());
        self.halted.store(true, Ordering::Release);
    }

    #[inline]
    pub fn halted_by(&self) -> Option<Error> {
        self.halted.load(Ordering::Acquire).then(|| lock(&self.counts).halted_by.clone())?
    }

    pub fn progress(&self, pushed: u64) -> Progress {
        Progress { pushed, ..lock(&self.counts).progress.clone() }
    }

    /// Gives the earliest failure since the last call, and lets the producer go on.
    pub fn tell(&self) -> Result<()> {
        let mut counts = lock(&self.counts);
        counts.halted_by = None;
        self.halted.store(false, Ordering::Release);
        counts.untold.take().map_or(Ok(()), |(_, error)| Err(error))
    }
}
