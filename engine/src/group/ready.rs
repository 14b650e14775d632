//! The heads that may be delivered.
//!
//! Most are delivered straight after the scan that found them, so those wait in a
//! short queue, and never touch the bitmap that has the others.

use std::collections::VecDeque;
use std::ops::Range;

use roaring::RoaringTreemap;
use strandlog_model::Offset;

/// The most heads in the queue.
const FRESH: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Ready {
    /// Rising. None of them is in `others`.
    fresh: VecDeque<Offset>,
    others: RoaringTreemap,
}

impl Ready {
    /// Adds a head that the scan has just come to.
    #[inline]
    pub fn push(&mut self, head: Offset) {
        if self.fresh.len() < FRESH && self.fresh.back().is_none_or(|&last| last < head) {
            debug_assert!(!self.others.contains(head.0));
            self.fresh.push_back(head);
        } else {
            self.insert(head);
        }
    }

    pub fn insert(&mut self, head: Offset) {
        if self.place_of(head).is_none() {
            self.others.insert(head.0);
        }
    }

    pub fn contains(&self, head: Offset) -> bool {
        self.place_of(head).is_some() || self.others.contains(head.0)
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.others.is_empty()
    }

    /// The oldest `count`, in order.
    pub fn oldest(&self, count: usize) -> Vec<Offset> {
        let mut heads: Vec<_> = self.others.iter().take(count).map(Offset).collect();
        heads.extend(self.fresh.iter().take(count));
        // It finds the two runs, and merges them.
        heads.sort();
        heads.truncate(count);
        heads
    }

    /// Says whether `head` was there.
    pub fn remove(&mut self, head: Offset) -> bool {
        self.remove_fresh(head) || self.others.remove(head.0)
    }

    /// Removes the rising `heads`, all of which are there.
    pub fn remove_all(&mut self, heads: &[Offset]) {
        let others: Vec<_> = heads.iter().filter(|&&head| !self.remove_fresh(head)).collect();
        match others[..] {
            [first, .., last]
                if self.others.range_cardinality(first.0..=last.0) == others.len() as u64 =>
            {
                self.others.remove_range(first.0..=last.0);
            }
            _ => others.iter().for_each(|head| _ = self.others.remove(head.0)),
        }
    }

    pub fn remove_range(&mut self, range: Range<Offset>) {
        let place = |offset| self.fresh.partition_point(|&head| head < offset);
        self.fresh.drain(place(range.start)..place(range.end));
        self.others.remove_range(range.start.0..range.end.0);
    }

    /// Gives back the queue's memory.
    pub fn rest(&mut self) {
        self.others.extend(std::mem::take(&mut self.fresh).into_iter().map(|head| head.0));
    }

    #[inline]
    fn remove_fresh(&mut self, head: Offset) -> bool {
        self.fresh.pop_front_if(|first| *first == head).is_some()
            || self.place_of(head).and_then(|place| self.fresh.remove(place)).is_some()
    }

    #[inline]
    fn place_of(&self, head: Offset) -> Option<usize> {
        self.fresh.front().filter(|&&first| first <= head)?;
        self.fresh.binary_search(&head).ok()
    }
}

impl FromIterator<Offset> for Ready {
    fn from_iter<I: IntoIterator<Item = Offset>>(heads: I) -> Self {
        Self { others: heads.into_iter().map(|head| head.0).collect(), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_set_would() {
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ready, mut model, mut cursor) = (Ready::default(), BTreeSet::new(), 1_u64);
            for _ in 0..300 {
                let near = Offset(cursor.saturating_sub(random.u64(1..40)));
                match random.u8(..12) {
                    0..3 => {
                        for _ in 0..[1, 30, 30, FRESH + 9][random.usize(..4)] {
                            ready.push(Offset(cursor));
                            model.insert(Offset(cursor));
                            cursor += random.u64(1..3);
                        }
                    }
                    3..5 => _ = (ready.insert(near), model.insert(near)),
                    5..7 => assert_eq!(ready.remove(near), model.remove(&near)),
                    7 => {
                        let range = near..Offset(near.0 + random.u64(..9));
                        model.retain(|head| !range.contains(head));
                        ready.remove_range(range);
                    }
                    8 => ready.rest(),
                    _ => {
                        let count = random.usize(..3 * FRESH);
                        let mut heads = ready.oldest(count);
                        assert!(heads.iter().eq(model.iter().take(count)), "seed {seed}");
                        let skips = random.bool();
                        heads.retain(|head| !(skips && head.0 % 50 == 0) && model.remove(head));
                        ready.remove_all(&heads);
                    }
                }
                assert_eq!(ready.contains(near), model.contains(&near), "seed {seed}");
                assert_eq!(ready.is_empty(), model.is_empty(), "seed {seed}");
            }
        }
    }
}
