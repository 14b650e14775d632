//! The head cache: the slots of the memtables that were flushed last.
//!
//! A key's newest slot has its true head. Only the oldest generation ever loses
//! keys, so a lookup that goes from new to old cannot meet a stale one first.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::Slots;

/// A new key pays a probe for each.
const MAX_GENERATIONS: usize = 4;

#[derive(Default)]
pub(crate) struct Generations(VecDeque<Rc<RefCell<Slots>>>);

impl Generations {
    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = &Rc<RefCell<Slots>>> {
        self.0.iter()
    }

    pub fn memory(&self) -> usize {
        self.iter().map(|slots| slots.borrow().memory()).sum()
    }

    pub fn push(&mut self, slots: Rc<RefCell<Slots>>, budget: usize) {
        if slots.borrow().len() == 0 {
            return;
        }
        self.0.push_front(slots);
        self.0.truncate(MAX_GENERATIONS);
        while let excess @ 1.. = self.memory().saturating_sub(budget) {
            // A scan may still be moving through it, and then needs all of its slots.
            let oldest = self.0.back_mut().and_then(Rc::get_mut);
            if !oldest.is_some_and(|slots| slots.get_mut().evict(excess)) {
                self.0.pop_back();
            }
        }
    }
}
