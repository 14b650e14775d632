//! One filter in memory over the keys of several runs, so that a new key need not ask each.
//!
//! The oldest run has about half of all keys, and is left to its own filter: a
//! sieve over it would take as much memory again to save one probe. The runs
//! found at a start have no sieve either, until they are merged.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::cache::{Cache, Loan};
use crate::entry::Digest;
use crate::table::FilterBuilder;

/// A stranger that passes costs only the probes that the sieve would have saved.
const BITS_PER_KEY: usize = 12;

pub(crate) struct Sieve {
    filter: RefCell<FilterBuilder>,
    room: Cell<usize>,
    _memory: Loan,
}

impl Sieve {
    /// A sieve for `wanted` keys, or for as many as the cache can spare if that is at least `least`.
    pub fn new(cache: &mut Cache, least: usize, wanted: usize) -> Option<Rc<Self>> {
        let keys = wanted.min(cache.lendable() * 8 / BITS_PER_KEY);
        (keys >= least.max(1)).then(|| {
            Rc::new(Self {
                _memory: cache.lend(keys * BITS_PER_KEY / 8),
                filter: RefCell::new(FilterBuilder::new(keys, BITS_PER_KEY)),
                room: Cell::new(keys),
            })
        })
    }

    pub fn has_room(&self, keys: usize) -> bool {
        keys <= self.room.get()
    }

    /// A key that is already there takes no room.
    pub fn add(&self, digests: &[Digest]) {
        let mut filter = self.filter.borrow_mut();
        digests.iter().for_each(|&digest| _ = filter.probe(digest));
        let new = digests.iter().filter(|&&digest| filter.add(digest)).count();
        self.room.set(self.room.get().saturating_sub(new));
    }

    /// Starts to bring what [`Sieve::passes`] reads into the processor's cache.
    #[inline]
    pub fn prefetch(&self, digest: Digest) {
        self.filter.borrow().probe(digest);
    }

    /// Whether one of its runs may hold the key.
    #[inline]
    pub fn passes(&self, digest: Digest) -> bool {
        self.filter.borrow().probe(digest).passes()
    }
}
