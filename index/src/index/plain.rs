//! Reads and writes of the plain trees.

use strandlog_model::Result;

use crate::entry::Digest;
use crate::scan::Entries;
use crate::{Index, Scan, Tree};

/// The most bytes in a key of a plain tree.
pub const PLAIN_KEY_BYTES: usize = 4 << 10;
/// The most bytes in a value of a plain tree.
pub const PLAIN_VALUE_BYTES: usize = 4 << 20;

impl Index {
    /// Sets the value of `key`.
    ///
    /// # Panics
    ///
    /// Beyond [`PLAIN_KEY_BYTES`] or [`PLAIN_VALUE_BYTES`]. Like all that take a
    /// [`Tree`], also if its number is not from 16 to 63.
    pub fn put(&self, tree: Tree, key: &[u8], value: &[u8]) {
        assert_plain(tree);
        assert!(key.len() <= PLAIN_KEY_BYTES && value.len() <= PLAIN_VALUE_BYTES);
        self.state.borrow().active.insert(tree, key, Some(value));
    }

    /// Removes `key`, if it is there.
    pub fn delete(&self, tree: Tree, key: &[u8]) {
        assert_plain(tree);
        let state = self.state.borrow();
        // A tombstone with nothing beneath it would only slow down scans.
        let may_be_older = tree == Tree::IDS
            || state.forest[tree.number()].cover(key)
            || state.frozen.iter().any(|frozen| frozen.plain.borrow().get(tree, key).is_some());
        if may_be_older && key.len() <= PLAIN_KEY_BYTES {
            state.active.insert(tree, key, None);
        } else {
            state.active.plain.borrow_mut().remove(tree, key);
        }
    }

    /// The value of `key`, without I/O. The outer `None` means that only a read can tell.
    pub fn try_get(&self, tree: Tree, key: &[u8]) -> Option<Option<Vec<u8>>> {
        self.get_unflushed(tree, key).or_else(|| {
            let value = self.runs(tree).try_get(
                &self.store.cache.borrow(),
                key,
                Digest::of_plain(key),
                copy,
            )?;
            self.count_lookup();
            Some(value)
        })
    }

    /// The value of `key`, as of the call's start or later.
    pub async fn get(&self, tree: Tree, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.get_unflushed(tree, key) {
            return Ok(value);
        }
        self.count_lookup();
        self.runs(tree).get(key, Digest::of_plain(key), copy).await
    }

    /// The entries whose keys start with `prefix` and are at least `from`, in order.
    ///
    /// It sees all that was written before this call, and may or may not see later changes.
    pub fn scan(&self, tree: Tree, prefix: &[u8], from: &[u8]) -> Scan {
        assert_plain(tree);
        Scan(Entries::new(self.clone(), tree, prefix, from))
    }

    fn get_unflushed(&self, tree: Tree, key: &[u8]) -> Option<Option<Vec<u8>>> {
        assert_plain(tree);
        self.state.borrow().memtables().find_map(|memtable| memtable.get(tree, key))
    }
}

pub(super) fn assert_plain(tree: Tree) {
    assert!(tree.is_plain(), "{tree:?} is not a plain tree");
}

fn copy(value: &[u8]) -> Result<Vec<u8>> {
    Ok(value.to_vec())
}
