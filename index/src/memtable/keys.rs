//! The memtable of key states and histories.
//!
//! Appends need no order, so it keeps none until a scan asks. It then sorts
//! what is new into a batch, and batches of like size are sorted together. So
//! a scan's cost follows what it returns, not what the memtable holds.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, WeakShared};

use super::slots::{Slot, Slots};
use super::sort::sort;
use super::versions::Versions;
use crate::{Head, Storage};

/// Slots that were made one after another, in the order of their keys.
pub(crate) struct SortedBatch {
    pub slots: Vec<Slot>,
    /// Where the next batch starts.
    end: Slot,
}

pub(crate) struct KeyMemtable {
    /// They outlive the rest, as a generation of the head cache.
    pub slots: Rc<RefCell<Slots>>,
    pub versions: RefCell<Versions>,
    batches: RefCell<Vec<Rc<SortedBatch>>>,
    /// Scans that open together share one sort.
    sorting: RefCell<Option<WeakShared<LocalBoxFuture<'static, ()>>>>,
}

impl KeyMemtable {
    pub fn new(page_bytes: usize, expected_keys: usize) -> Self {
        Self {
            slots: Rc::new(RefCell::new(Slots::new(page_bytes, expected_keys))),
            versions: RefCell::new(Versions::new(page_bytes)),
            batches: RefCell::default(),
            sorting: RefCell::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.borrow().len()
    }

    pub fn memory(&self) -> usize {
        let order = self.sorted_len() * size_of::<Slot>();
        self.slots.borrow().memory() + self.versions.borrow().memory() + order
    }

    /// Adds the version that `next` makes of the head, if any, and gives the former head.
    #[inline]
    pub fn add(&self, slot: Slot, next: impl FnOnce(Option<Head>) -> Option<Head>) -> Option<Head> {
        let mut slots = self.slots.borrow_mut();
        let mut state = slots.get(slot);
        let before = state.head();
        if let Some(next) = next(before) {
            self.versions.borrow_mut().add(slot, &mut state, next);
            slots.set(slot, state);
        }
        before
    }

    /// Leaves the slot with no head and no versions.
    pub fn forget(&self, slot: Slot) {
        let mut slots = self.slots.borrow_mut();
        let mut state = slots.get(slot);
        self.versions.borrow_mut().forget(slot, &mut state);
        slots.set(slot, state);
    }

    /// Every slot, in the order of their keys.
    pub async fn sorted(&self, storage: &dyn Storage) -> Vec<Slot> {
        sort(&self.slots, Slot(0), self.len(), storage).await
    }

    /// Batches that between them hold every slot made before the call.
    pub async fn batches(self: &Rc<Self>, storage: &Rc<dyn Storage>) -> Vec<Rc<SortedBatch>> {
        let wanted = self.len();
        while self.sorted_len() < wanted {
            let under_way = self.sorting.borrow().as_ref().and_then(WeakShared::upgrade);
            let sorting = under_way.unwrap_or_else(|| {
                let sorting = self.clone().sort_batch(storage.clone()).boxed_local().shared();
                self.sorting.replace(sorting.downgrade());
                sorting
            });
            sorting.await;
        }
        self.batches.borrow().clone()
    }

    async fn sort_batch(self: Rc<Self>, storage: Rc<dyn Storage>) {
        let (end, mut count) = (self.slots.borrow().end(), self.len() - self.sorted_len());
        let mut batches = self.batches.borrow().clone();
        while let Some(small) = batches.pop_if(|batch| batch.slots.len() <= 2 * count) {
            count += small.slots.len();
        }
        let from = batches.last().map_or(Slot(0), |batch| batch.end);
        let slots = sort(&self.slots, from, count, &*storage).await;
        batches.push(Rc::new(SortedBatch { slots, end }));
        self.batches.replace(batches);
        self.sorting.take();
    }

    fn sorted_len(&self) -> usize {
        self.batches.borrow().iter().map(|batch| batch.slots.len()).sum()
    }
}
