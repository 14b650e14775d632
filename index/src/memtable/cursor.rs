//! Walks a memtable as if it were a table.
//!
//! A cursor holds its memtable weakly, so that a scan at rest pins none. Whoever
//! moves it must hold the memtable meanwhile.

use std::ops::{Bound, Range};
use std::rc::{Rc, Weak};

use strandlog_model::Version;
use strandlog_model::bytes::Put;

use super::{Memtable, SortedBatch};
use crate::Tree;
use crate::entry::{put_version, split_version};

enum Walk {
    Plain { tree: Tree, prefix: Vec<u8> },
    KeyState { batch: Rc<SortedBatch>, rest: Range<usize> },
    History { batch: Rc<SortedBatch>, rest: Range<usize>, from: Version },
}

/// Stands on a copy of one entry.
pub(crate) struct MemtableCursor {
    memtable: Weak<Memtable>,
    walk: Walk,
    key: Vec<u8>,
    value: Vec<u8>,
    is_tombstone: bool,
}

impl MemtableCursor {
    /// Stands on the first entry of a plain tree from `from` on.
    pub fn plain(memtable: &Rc<Memtable>, tree: Tree, prefix: &[u8], from: &[u8]) -> Option<Self> {
        let mut cursor = Self::new(memtable, Walk::Plain { tree, prefix: prefix.to_vec() }, from);
        cursor.load(true).then_some(cursor)
    }

    /// Stands on the first entry of key state or history from `from` on.
    pub fn keys(
        memtable: &Rc<Memtable>,
        batch: Rc<SortedBatch>,
        tree: Tree,
        prefix: &[u8],
        from: &[u8],
    ) -> Option<Self> {
        let resumed = split_version(from).ok().filter(|_| tree == Tree::HISTORY);
        let (from_key, from_version) = resumed.unwrap_or((from, Version(0)));
        let slots = memtable.keys.slots.borrow();
        let start = batch.slots.partition_point(|&slot| slots.key(slot) < from_key);
        let len = batch.slots[start..].partition_point(|&slot| slots.key(slot).starts_with(prefix));
        let is_resumed = slots.key(*batch.slots.get(start)?) == from_key;
        let (rest, from) = (start..start + len, if is_resumed { from_version } else { Version(0) });
        let walk = match tree {
            Tree::HISTORY => Walk::History { batch, rest, from },
            _ => Walk::KeyState { batch, rest },
        };
        let mut cursor = Self::new(memtable, walk, &[]);
        cursor.load(true).then_some(cursor)
    }

    fn new(memtable: &Rc<Memtable>, walk: Walk, key: &[u8]) -> Self {
        let memtable = Rc::downgrade(memtable);
        Self { memtable, walk, key: key.to_vec(), value: Vec::new(), is_tombstone: false }
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn value(&self) -> Option<&[u8]> {
        (!self.is_tombstone).then_some(&self.value)
    }

    /// Moves on, and says whether there was an entry.
    pub fn advance(&mut self) -> bool {
        self.load(false)
    }

    /// A slot with nothing to show gives a tombstone, so that no one step is long.
    fn load(&mut self, is_first: bool) -> bool {
        let memtable = self.memtable.upgrade().expect("a scan holds its memtables while it moves");
        let (slots, versions) = (memtable.keys.slots.borrow(), memtable.keys.versions.borrow());
        self.value.clear();
        match &mut self.walk {
            Walk::Plain { tree, prefix } => {
                let plain = memtable.plain.borrow();
                let bound = if is_first { Bound::Included } else { Bound::Excluded };
                let next = plain.range(*tree, bound(&self.key[..])).next();
                let Some((key, value)) = next.filter(|(key, _)| key.starts_with(prefix)) else {
                    return false;
                };
                key.clone_into(&mut self.key);
                self.value.put(value.unwrap_or_default());
                self.is_tombstone = value.is_none();
            }
            Walk::KeyState { batch, rest } => {
                let Some(slot) = rest.next().map(|place| batch.slots[place]) else { return false };
                slots.key(slot).clone_into(&mut self.key);
                let head = slots.get(slot).head();
                head.inspect(|head| head.encode(&mut self.value));
                self.is_tombstone = head.is_none();
            }
            Walk::History { batch, rest, from } => {
                let Some(&slot) = batch.slots[rest.clone()].first() else { return false };
                slots.key(slot).clone_into(&mut self.key);
                let found = versions.chain(slot, &slots.get(slot), *from);
                // No run ends at version 0, so the tombstone hides none.
                put_version(&mut self.key, found.map_or(Version(0), |(chain, _)| chain.last));
                found.inspect(|&(chain, _)| versions.encode(chain, &mut self.value));
                self.is_tombstone = found.is_none();
                match found {
                    Some((chain, false)) => *from = chain.last.next(),
                    _ => (rest.start, *from) = (rest.start + 1, Version(0)),
                }
            }
        }
        true
    }
}
