//! What all tables of an index share: the storage, the cache and the counters.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::fast::FixedState;
use futures_util::future::WeakShared;
use hashbrown::HashMap;
use strandlog_model::codec::Coding;

use crate::cache::{Block, Cache, Part};
use crate::{Budget, IndexStats, Io, Storage, TableId};

/// A read under way. It is weak, so that the read ends when nobody waits for it.
type Reading = WeakShared<Io<'static, Block>>;

pub(crate) struct Store {
    pub storage: Rc<dyn Storage>,
    pub coding: Coding,
    pub budget: Budget,
    pub cache: RefCell<Cache>,
    pub reading: RefCell<HashMap<(TableId, Part), Reading, FixedState>>,
    pub next_table: Cell<TableId>,
    counted: RefCell<IndexStats>,
}

impl Store {
    pub fn new(storage: Rc<dyn Storage>, budget: Budget) -> Self {
        Self {
            coding: storage.coding(),
            storage,
            budget,
            cache: RefCell::new(Cache::new(budget.cache)),
            reading: RefCell::default(),
            next_table: Cell::new(TableId(1)),
            counted: RefCell::default(),
        }
    }

    #[inline]
    pub fn count(&self, change: impl FnOnce(&mut IndexStats)) {
        change(&mut self.counted.borrow_mut());
    }

    pub fn counted(&self) -> IndexStats {
        *self.counted.borrow()
    }
}

/// Tells a long job when to pause, by counting its work in place of reading a clock.
#[derive(Default)]
pub(crate) struct Pace(usize);

impl Pace {
    /// About 50 µs, in units of about a nanosecond.
    const STRETCH: usize = 50_000;

    /// Counts the handling of an entry of `bytes`, and says whether to pause now.
    #[inline]
    pub fn entry(&mut self, bytes: usize) -> bool {
        self.work(100 + bytes / 2)
    }

    /// Counts about `nanos` of work, and says whether to pause now.
    #[inline]
    pub fn work(&mut self, nanos: usize) -> bool {
        self.0 += nanos;
        let due = self.0 >= Self::STRETCH;
        if due {
            self.0 = 0;
        }
        due
    }
}
