//! What has been written since the last freeze, and the heads that linger after a flush.

mod buckets;
mod cursor;
mod generations;
mod ids;
mod keys;
mod plain;
mod slots;
mod sort;
mod versions;

use std::cell::RefCell;
use std::rc::Rc;

pub(crate) use cursor::MemtableCursor;
pub(crate) use generations::Generations;
use ids::Ids;
pub(crate) use keys::{KeyMemtable, SortedBatch};
use plain::PlainMemtable;
pub use slots::Slot;
pub(crate) use slots::Slots;
pub(crate) use versions::{Chain, NO_STEPS};

use crate::entry::Digest;
use crate::{Storage, Tree};

/// The memtables of all trees, which are frozen and flushed as one.
pub(crate) struct Memtable {
    pub keys: Rc<KeyMemtable>,
    pub ids: RefCell<Ids>,
    /// All other plain trees.
    pub plain: RefCell<PlainMemtable>,
}

impl Memtable {
    /// Expecting as much as `last` had spares appends the pauses of a growing table.
    pub fn new(budget: usize, last: Option<&Self>) -> Self {
        let page_bytes = (budget / 32).clamp(2 << 10, 64 << 10).next_power_of_two();
        let (keys, ids) = last.map_or((0, 0), |last| (last.keys.len(), last.ids.borrow().len()));
        Self {
            keys: Rc::new(KeyMemtable::new(page_bytes, keys.min(budget / 64))),
            ids: RefCell::new(Ids::new(page_bytes, ids.min(budget / 64))),
            plain: RefCell::new(PlainMemtable::new()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.len() == 0 && self.ids.borrow().len() == 0 && self.plain.borrow().memory() == 0
    }

    pub fn memory(&self) -> usize {
        self.keys.memory() + self.ids.borrow().memory() + self.plain.borrow().memory()
    }

    /// Sets an entry of a plain tree. Without a value it is a tombstone.
    pub fn insert(&self, tree: Tree, key: &[u8], value: Option<&[u8]>) {
        match tree {
            Tree::IDS => self.ids.borrow_mut().insert(key, Digest::of_plain(key), value),
            _ => self.plain.borrow_mut().insert(tree, key, value),
        }
    }

    /// Its entry for a key of a plain tree.
    pub fn get(&self, tree: Tree, key: &[u8]) -> Option<Option<Vec<u8>>> {
        let copy = |value: Option<&[u8]>| value.map(<[u8]>::to_vec);
        match tree {
            Tree::IDS => self.ids.borrow().get(key, Digest::of_plain(key)).map(copy),
            _ => self.plain.borrow().get(tree, key).map(copy),
        }
    }

    /// The slots of its ids, in the order of their keys.
    pub async fn sorted_ids(&self, storage: &dyn Storage) -> Vec<Slot> {
        let count = self.ids.borrow().len();
        sort::sort(&self.ids, Slot(0), count, storage).await
    }
}
