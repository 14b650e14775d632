//! The memtables of the plain trees.

use std::collections::BTreeMap;
use std::ops::Bound;

use smallvec::SmallVec;

use crate::Tree;
use crate::entry::lead;

/// Short keys and values lie in the tree's nodes, which saves a cache miss per comparison.
type Bytes = SmallVec<[u8; 32]>;

/// A key behind its first sixteen bytes as numbers, which settle most comparisons.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key(u64, u64, Bytes);

impl Key {
    fn new(key: &[u8]) -> Self {
        let lead = lead(key, 0);
        Self((lead >> 64) as u64, lead as u64, Bytes::from_slice(key))
    }
}

/// What an entry takes in a tree whose nodes are half full, as ascending keys leave them.
const ENTRY_BYTES: usize = 2 * size_of::<(Key, Option<Bytes>)>();

/// An entry without a value is a tombstone.
pub(crate) struct PlainMemtable {
    trees: [BTreeMap<Key, Option<Bytes>>; Tree::COUNT],
    memory: usize,
}

impl PlainMemtable {
    pub fn new() -> Self {
        Self { trees: std::array::from_fn(|_| BTreeMap::new()), memory: 0 }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn insert(&mut self, tree: Tree, key: &[u8], value: Option<&[u8]>) {
        let (key, value) = (Key::new(key), value.map(Bytes::from_slice));
        let key_bytes = ENTRY_BYTES + spilled(Some(&key.2));
        self.memory += spilled(value.as_ref());
        match self.trees[tree.number()].insert(key, value) {
            Some(old) => self.memory -= spilled(old.as_ref()),
            None => self.memory += key_bytes,
        }
    }

    pub fn remove(&mut self, tree: Tree, key: &[u8]) {
        if let Some((key, value)) = self.trees[tree.number()].remove_entry(&Key::new(key)) {
            self.memory -= ENTRY_BYTES + spilled(Some(&key.2)) + spilled(value.as_ref());
        }
    }

    pub fn get(&self, tree: Tree, key: &[u8]) -> Option<Option<&[u8]>> {
        self.trees[tree.number()].get(&Key::new(key)).map(Option::as_deref)
    }

    /// The entries from `from` on, in order.
    pub fn range<'a>(
        &'a self,
        tree: Tree,
        from: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let entries = self.trees[tree.number()].range((from.map(Key::new), Bound::Unbounded));
        entries.map(|(key, value)| (&key.2[..], value.as_deref()))
    }
}

fn spilled(bytes: Option<&Bytes>) -> usize {
    bytes.filter(|bytes| bytes.spilled()).map_or(0, |bytes| bytes.capacity().next_multiple_of(16))
}
