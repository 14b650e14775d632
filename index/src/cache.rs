//! The block cache: second-chance eviction, with a class that data cannot push out.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use crate::TableId;

/// The checked contents of a block.
pub(crate) type Block = Rc<[u8]>;

/// What a block costs beyond its contents: allocation, map entry and queue entry.
const OVERHEAD: usize = 192;
/// Data keeps one part in this many, however much the other blocks want.
const DATA_SHARE: usize = 8;

/// A block of a table, numbered within its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Root,
    Filter(u32),
    Fence(u32),
    Data(u32),
}

type Name = (TableId, Part);

struct Cached {
    block: Block,
    used: Cell<bool>,
}

struct Class {
    blocks: HashMap<Name, Cached, FixedState>,
    /// In order of arrival. It may also name blocks that were removed.
    queue: VecDeque<Name>,
    bytes: usize,
}

impl Class {
    fn new() -> Self {
        Self { blocks: HashMap::default(), queue: VecDeque::new(), bytes: 0 }
    }

    fn remove(&mut self, name: Name) {
        if let Some(cached) = self.blocks.remove(&name) {
            self.bytes -= cached.block.len() + OVERHEAD;
        }
    }

    fn evict_one(&mut self) {
        while let Some(name) = self.queue.pop_front() {
            match self.blocks.get(&name) {
                Some(cached) if cached.used.replace(false) => self.queue.push_back(name),
                Some(_) => return self.remove(name),
                None => {}
            }
        }
    }
}

/// Memory that the cache goes without until this is dropped.
pub(crate) struct Loan {
    bytes: usize,
    lent: Rc<Cell<usize>>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lent.set(self.lent.get() - self.bytes);
    }
}

pub(crate) struct Cache {
    budget: usize,
    lent: Rc<Cell<usize>>,
    /// Roots, fences and filters, each of which saves many reads of data.
    guides: Class,
    data: Class,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self { budget, lent: Rc::default(), guides: Class::new(), data: Class::new() }
    }

    pub fn memory(&self) -> usize {
        self.guides.bytes + self.data.bytes + self.lent.get()
    }

    /// The largest loan that it would give: a third of its budget, and half to all together.
    pub fn lendable(&self) -> usize {
        (self.budget / 3).min(self.budget / 2 - self.lent.get())
    }

    pub fn lend(&mut self, bytes: usize) -> Loan {
        debug_assert!(bytes <= self.lendable());
        self.lent.set(self.lent.get() + bytes);
        self.shrink();
        Loan { bytes, lent: self.lent.clone() }
    }

    pub fn has_room(&self, len: usize) -> bool {
        self.memory() + len + OVERHEAD <= self.budget
    }

    #[inline]
    pub fn get(&self, table: TableId, part: Part) -> Option<&Block> {
        let class = if matches!(part, Part::Data(_)) { &self.data } else { &self.guides };
        let cached = class.blocks.get(&(table, part))?;
        cached.used.set(true);
        Some(&cached.block)
    }

    pub fn insert(&mut self, table: TableId, part: Part, block: Block) {
        // One huge value must not flush out everything else.
        if block.len() > (self.budget / DATA_SHARE).max(8 << 10) {
            return;
        }
        let (class, len) = (self.class(part), block.len());
        if class.blocks.try_insert((table, part), Cached { block, used: Cell::new(false) }).is_err()
        {
            return;
        }
        class.queue.push_back((table, part));
        class.bytes += len + OVERHEAD;
        self.shrink();
    }

    fn shrink(&mut self) {
        while self.memory() > self.budget {
            let spare_data = self.data.bytes > self.budget / DATA_SHARE;
            if spare_data { self.data.evict_one() } else { self.guides.evict_one() }
        }
    }

    /// Drops the blocks of a table that is gone.
    pub fn forget(&mut self, table: TableId, parts: impl Iterator<Item = Part>) {
        for part in parts {
            self.class(part).remove((table, part));
        }
        for class in [&mut self.guides, &mut self.data] {
            if class.queue.len() > 2 * class.blocks.len() {
                class.queue.retain(|name| class.blocks.contains_key(name));
            }
        }
    }

    #[inline]
    fn class(&mut self, part: Part) -> &mut Class {
        if matches!(part, Part::Data(_)) { &mut self.data } else { &mut self.guides }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_pushes_out_neither_filters_nor_data_in_use() {
        let (mut cache, table) = (Cache::new(64 << 10), TableId(1));
        let block = Block::from([0; 4096]);
        cache.insert(table, Part::Filter(0), block.clone());
        for number in 0..1000 {
            cache.insert(table, Part::Data(number), block.clone());
            assert!(cache.get(table, Part::Data(0)).is_some());
            assert!(cache.memory() <= 64 << 10);
        }
        assert!(cache.get(table, Part::Filter(0)).is_some());
        assert!(cache.get(table, Part::Data(1)).is_none());
    }
}
