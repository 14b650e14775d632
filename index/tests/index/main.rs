//! The index through its public interface, on a storage in memory.

mod costs;
mod damage;
mod disk;
mod lifecycle;
mod simulation;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use disk::{Disk, Files};
use futures_lite::future::block_on;
use strandlog_index::{BatchSlots, Budget, Index, Liveness, Slot, Tree};
use strandlog_model::{KeyHash, Offset, Result, Timestamp, TopicId};

const TOPIC: TopicId = TopicId(1);
const TREE: Tree = Tree(16);
const ROOMY: Budget = Budget { memtable: 1 << 20, heads: 1 << 20, cache: 1 << 20 };
const NO_CACHES: Budget = Budget { heads: 0, cache: 0, ..ROOMY };

/// Wants all but topic 13 and values that start with `dead`.
struct Wanted;

impl Liveness for Wanted {
    fn topic(&self, topic: TopicId) -> bool {
        topic != TopicId(13)
    }

    fn entry(&self, _: Tree, _: &[u8], value: &[u8]) -> bool {
        !value.starts_with(b"dead")
    }
}

/// An index, its files, and the steps that an engine would take.
struct Rig {
    index: Index,
    files: Rc<Files>,
}

impl Deref for Rig {
    type Target = Index;

    fn deref(&self) -> &Index {
        &self.index
    }
}

impl Rig {
    fn new(budget: Budget) -> Self {
        Self::open(Rc::default(), budget, None).unwrap()
    }

    fn open(files: Rc<Files>, budget: Budget, manifest: Option<&[u8]>) -> Result<Self> {
        Ok(Self { index: Index::open(Rc::new(Disk(files.clone())), budget, manifest)?, files })
    }

    fn reopen(&self, budget: Budget) -> Self {
        Self::open(self.files.clone(), budget, Some(&self.manifest())).unwrap()
    }

    fn append(&self, topic: TopicId, key: &[u8], offset: u64) {
        let hash = KeyHash::of(key);
        let slot = self.slot(topic, key, hash).unwrap_or_else(|| {
            block_on(self.load(topic, key, hash)).unwrap();
            self.slot(topic, key, hash).unwrap()
        });
        self.push(slot, Offset(offset), Timestamp(offset as i64));
    }

    /// Appends to each of `keys` in batches, as an engine does.
    fn fill_in_batches(&self, keys: impl Iterator<Item = u64>) {
        for batch in Vec::from_iter(keys.map(key)).chunks(1000) {
            for slot in block_on(find_slots(self, TOPIC, batch)).unwrap() {
                let offset = self.head_at(slot).map_or(0, |head| head.offset.0 + 1);
                self.push(slot, Offset(offset), Timestamp(0));
            }
            if self.is_full() {
                self.save();
                self.settle();
            }
        }
    }

    fn save(&self) {
        self.freeze();
        block_on(self.flush()).unwrap();
    }

    fn settle(&self) {
        while self.wants_compaction() {
            block_on(self.compact(&Wanted)).unwrap();
        }
    }

    /// Appends to each of `keys` in turn, flushing and compacting as needed.
    fn fill(&self, keys: impl Iterator<Item = u64>) {
        for (offset, number) in (0..).zip(keys) {
            self.append(TOPIC, &key(number), offset);
            if self.is_full() {
                self.save();
                self.settle();
            }
        }
    }

    fn assert_holds_only_its_manifest(&self) {
        assert_eq!(Vec::from_iter(self.files.held.borrow().iter().copied()), self.tables());
    }
}

async fn find_slots(index: &Index, topic: TopicId, keys: &[Vec<u8>]) -> Result<Vec<Slot>> {
    let mut found = BatchSlots::default();
    loop {
        index.slots(topic, keys.iter().map(|key| (&key[..], KeyHash::of(key))), &mut found);
        if let Some(slots) = found.each().collect() {
            return Ok(slots);
        }
        let missing = keys.iter().zip(found.each()).filter(|(_, slot)| slot.is_none());
        let missing = Vec::from_iter(BTreeSet::from_iter(missing.map(|(key, _)| &key[..])));
        for key in index.load_neighbours(topic, missing).await? {
            index.load(topic, key, KeyHash::of(key)).await?;
        }
    }
}

fn key(number: u64) -> Vec<u8> {
    format!("orders/{number:08}").into_bytes()
}

fn poll<F: Future + ?Sized>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}
