//! What has been written since the last freeze, and the heads that linger after a flush.

mod cursor;
mod generations;
mod keys;
mod plain;
mod slots;
mod sort;
mod versions;

use std::cell::RefCell;
use std::rc::Rc;

pub(crate) use cursor::MemtableCursor;
pub(crate) use generations::Generations;
pub(crate) use keys::{KeyMemtable, SortedBatch};
use plain::PlainMemtable;
pub use slots::Slot;
pub(crate) use slots::Slots;
pub(crate) use versions::{Chain, NO_STEPS};

/// The memtables of all trees, which are frozen and flushed as one.
pub(crate) struct Memtable {
    pub keys: Rc<KeyMemtable>,
    pub plain: RefCell<PlainMemtable>,
}

impl Memtable {
    pub fn new(budget: usize, expected_keys: usize) -> Self {
        let keys = Rc::new(KeyMemtable::new(budget, expected_keys));
        Self { keys, plain: RefCell::new(PlainMemtable::new()) }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.len() == 0 && self.plain.borrow().memory() == 0
    }

    pub fn memory(&self) -> usize {
        self.keys.memory() + self.plain.borrow().memory()
    }
}
