//! Merges memtables and runs into one ascending stream with each key's newest entry.

use std::cmp::{Ordering, Reverse};

use strandlog_model::{Error, Result};

use crate::memtable::MemtableCursor;
use crate::run::RunCursor;

/// A cursor that stands on an entry.
pub(crate) enum Source {
    Memtable(MemtableCursor),
    Run(Box<RunCursor>),
}

impl Source {
    #[inline]
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Memtable(cursor) => cursor.key(),
            Self::Run(cursor) => cursor.at.key(),
        }
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        match self {
            Self::Memtable(cursor) => cursor.value(),
            Self::Run(cursor) => cursor.at.value(),
        }
    }

    /// Names the table from which the entry came.
    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::Memtable(_) => error,
            Self::Run(cursor) => cursor.at.table.blame(error),
        }
    }
}

/// After an error or a dropped await it is of no more use.
pub(crate) struct Merge {
    /// Newest first.
    sources: Vec<Source>,
    /// The sources that have an entry, by key and then by age, with the least at the end.
    order: Vec<usize>,
    /// The key that is being left behind.
    passed: Vec<u8>,
}

impl Merge {
    /// `sources` come newest first.
    pub fn new(sources: Vec<Source>) -> Self {
        let mut order: Vec<_> = (0..sources.len()).collect();
        order.sort_unstable_by_key(|&age| Reverse((sources[age].key(), age)));
        Self { sources, order, passed: Vec::new() }
    }

    /// The source with the newest entry for the least key.
    #[inline]
    pub fn current(&self) -> Option<&Source> {
        self.order.last().map(|&age| &self.sources[age])
    }

    /// Moves past the current key in every source. The next key is greater.
    #[inline]
    pub async fn advance(&mut self) -> Result<()> {
        let Some(&age) = self.order.last() else { return Ok(()) };
        self.sources[age].key().clone_into(&mut self.passed);
        while let Some(age) = self.order.pop() {
            let has_entry = match &mut self.sources[age] {
                Source::Memtable(cursor) => cursor.advance(),
                Source::Run(cursor) => match cursor.try_advance()? {
                    Some(has_entry) => has_entry,
                    None => Box::pin(cursor.advance()).await?,
                },
            };
            if has_entry {
                let moved = (self.sources[age].key(), age);
                let place = self.order.partition_point(|&o| (self.sources[o].key(), o) > moved);
                self.order.insert(place, age);
            }
            let Some(next) = self.current() else { break };
            match next.key().cmp(&self.passed) {
                Ordering::Greater => break,
                Ordering::Equal => {}
                Ordering::Less => {
                    return Err(next.blame(Error::damaged("its keys are out of order")));
                }
            }
        }
        Ok(())
    }
}
