//! Merges memtables and runs into one ascending stream with each key's newest entry.

use strandlog_model::{Error, Result};

use crate::entry::lead;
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

/// A source that has an entry.
#[derive(Clone, Copy)]
struct Contender {
    /// The first sixteen bytes in which keys can differ, which settle most comparisons.
    lead: u128,
    age: usize,
}

/// After an error or a dropped await it is of no more use.
pub(crate) struct Merge {
    /// Newest first.
    sources: Vec<Source>,
    shared_len: usize,
    /// By key and then by age, with the least at the end.
    order: Vec<Contender>,
}

impl Merge {
    /// `sources` come newest first, and all their keys agree in `shared_len` bytes.
    pub fn new(sources: Vec<Source>, shared_len: usize) -> Self {
        let mut merge = Self { order: Vec::with_capacity(sources.len()), sources, shared_len };
        (0..merge.sources.len()).for_each(|age| merge.enter(age));
        merge
    }

    /// The source with the newest entry for the least key.
    #[inline]
    pub fn current(&self) -> Option<&Source> {
        self.order.last().map(|least| &self.sources[least.age])
    }

    /// Moves past the current key in every source.
    #[inline]
    pub async fn advance(&mut self) -> Result<()> {
        while let Some(least) = self.order.pop() {
            let hides_next = self.order.last().is_some_and(|next| {
                next.lead == least.lead && self.key(next.age) == self.key(least.age)
            });
            let has_entry = match &mut self.sources[least.age] {
                Source::Memtable(cursor) => cursor.advance(),
                Source::Run(cursor) => match cursor.try_advance()? {
                    Some(has_entry) => has_entry,
                    None => Box::pin(cursor.advance()).await?,
                },
            };
            if has_entry {
                self.enter(least.age);
            }
            if !hides_next {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn enter(&mut self, age: usize) {
        let key = self.sources[age].key();
        let new = Contender { lead: lead(key, self.shared_len), age };
        let mut place = self.order.len();
        self.order.push(new);
        while let Some(&other) = self.order[..place].last()
            && (other.lead < new.lead
                || other.lead == new.lead && (self.key(other.age), other.age) < (key, age))
        {
            self.order[place] = other;
            place -= 1;
        }
        self.order[place] = new;
    }

    #[inline]
    fn key(&self, age: usize) -> &[u8] {
        self.sources[age].key()
    }
}
