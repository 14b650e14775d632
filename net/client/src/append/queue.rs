//! The batches that wait to be sent to one shard, oldest first.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::batch::{Batch, Owner};

#[derive(Debug, Default)]
pub(super) struct Queue {
    batches: VecDeque<Batch>,
    /// Where each owner's newest batch is, counting those that have left. Only it may grow.
    newest: HashMap<Owner, usize>,
    left: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.batches.len()
    }

    pub fn front(&mut self) -> Option<&mut Batch> {
        self.batches.front_mut()
    }

    #[inline]
    pub fn newest(&mut self, owner: Owner) -> Option<&mut Batch> {
        if self.batches.back()?.owner() == owner {
            return self.batches.back_mut();
        }
        self.batches.get_mut(self.newest.get(&owner)? - self.left)
    }

    pub fn push(&mut self, batch: Batch) {
        self.newest.insert(batch.owner(), self.left + self.batches.len());
        self.batches.push_back(batch);
    }

    pub fn pop(&mut self) -> Option<Batch> {
        let batch = self.batches.pop_front()?;
        if self.newest.get(&batch.owner()) == Some(&self.left) {
            self.newest.remove(&batch.owner());
        }
        self.left += 1;
        Some(batch)
    }

    pub fn take_all(&mut self) -> VecDeque<Batch> {
        std::mem::take(self).batches
    }
}
