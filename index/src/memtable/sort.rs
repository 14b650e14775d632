//! Sorts slots by key, in steps short enough to pause between.
//!
//! Keys share long prefixes and lie all over memory. So each slot is paired
//! with the first eight bytes in which the keys of its group differ, and the
//! pairs are sorted as numbers. Only ties go back to the keys.

use std::cell::RefCell;
use std::ops::Range;

use super::Slot;
use crate::Storage;
use crate::entry::shared_len;
use crate::store::Pace;

/// How many pairs are handled without a pause.
const STEP: usize = 2048;

/// Slots with keys, no two of which are the same.
pub(super) trait Keyed {
    fn key(&self, slot: Slot) -> &[u8];

    /// The slots from `from` on, which is a slot or was once the end of them, oldest first.
    fn since(&self, from: Slot) -> impl Iterator<Item = Slot>;
}

/// A group of pairs whose keys agree in their first `depth` bytes.
struct Group {
    range: Range<usize>,
    depth: usize,
    /// Whether the pairs hold the eight bytes at `depth`.
    is_loaded: bool,
}

struct Sorter<'a, K> {
    slots: &'a RefCell<K>,
    storage: &'a dyn Storage,
    pairs: Vec<(u64, Slot)>,
    groups: Vec<Group>,
    pace: Pace,
}

/// The `count` slots from `from` on, in the order of their keys.
pub(super) async fn sort(
    slots: &RefCell<impl Keyed>,
    mut from: Slot,
    count: usize,
    storage: &dyn Storage,
) -> Vec<Slot> {
    let mut pairs = Vec::with_capacity(count);
    while pairs.len() < count {
        {
            let slots = slots.borrow();
            let mut rest = slots.since(from);
            pairs.extend(rest.by_ref().take(STEP.min(count - pairs.len())).map(|slot| (0, slot)));
            from = rest.next().unwrap_or(from);
        }
        storage.pause().await;
    }
    let groups = vec![Group { range: 0..count, depth: 0, is_loaded: false }];
    let mut sorter = Sorter { slots, storage, pairs, groups, pace: Pace::default() };
    while let Some(Group { range, depth, is_loaded }) = sorter.groups.pop() {
        match range.len() {
            0 | 1 => {}
            _ if !is_loaded => sorter.load(range, depth).await,
            ..=STEP => sorter.finish(range, depth).await,
            _ => sorter.split(range, depth).await,
        }
    }
    let mut sorted = Vec::with_capacity(count);
    for pairs in sorter.pairs.chunks(16 * STEP) {
        sorted.extend(pairs.iter().map(|pair| pair.1));
        storage.pause().await;
    }
    sorted
}

impl<K: Keyed> Sorter<'_, K> {
    async fn load(&mut self, range: Range<usize>, known: usize) {
        let (mut depth, mut have_ended) = (usize::MAX, true);
        for step in steps(&range) {
            {
                let slots = self.slots.borrow();
                let rest = |slot| slots.key(slot).get(known..).unwrap_or_default();
                let first = rest(self.pairs[range.start].1);
                for pair in &self.pairs[step.clone()] {
                    let rest = rest(pair.1);
                    depth = depth.min(known + shared_len(first, rest));
                    have_ended &= rest.is_empty();
                }
            }
            self.spend(20 * step.len()).await;
        }
        for step in steps(&range) {
            {
                let slots = self.slots.borrow();
                for pair in &mut self.pairs[step.clone()] {
                    let key = slots.key(pair.1);
                    // Keys that tie to their ends differ only in how many zeros those have.
                    pair.0 = if have_ended { key.len() as u64 } else { word_at(key, depth) };
                }
            }
            self.spend(20 * step.len()).await;
        }
        self.groups.push(Group { range, depth, is_loaded: true });
    }

    /// Parts a group at the middle of its values, which ends within 64 rounds on any input.
    async fn split(&mut self, range: Range<usize>, depth: usize) {
        let (mut least, mut most) = (u64::MAX, 0);
        for step in steps(&range) {
            for pair in &self.pairs[step] {
                (least, most) = (least.min(pair.0), most.max(pair.0));
            }
            self.spend(STEP).await;
        }
        if least == most {
            return self.groups.push(Group { range, depth: depth + 8, is_loaded: false });
        }
        let (pivot, mut low_end) = (least.midpoint(most), range.start);
        for step in steps(&range) {
            let pairs = &mut self.pairs[..];
            for place in step {
                let is_low = pairs[place].0 <= pivot;
                pairs.swap(place, low_end);
                low_end += usize::from(is_low);
            }
            self.spend(2 * STEP).await;
        }
        for range in [range.start..low_end, low_end..range.end] {
            self.groups.push(Group { range, depth, is_loaded: true });
        }
    }

    async fn finish(&mut self, range: Range<usize>, depth: usize) {
        let pairs = &mut self.pairs[range.clone()];
        pairs.sort_unstable_by_key(|pair| pair.0);
        let mut start = range.start;
        for tie in pairs.chunk_by(|a, b| a.0 == b.0) {
            let range = start..start + tie.len();
            start = range.end;
            if tie.len() > 1 {
                self.groups.push(Group { range, depth: depth + 8, is_loaded: false });
            }
        }
        self.spend(25 * range.len()).await;
    }

    async fn spend(&mut self, nanos: usize) {
        if self.pace.work(nanos) {
            self.storage.pause().await;
        }
    }
}

fn steps(range: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    let end = range.end;
    range.clone().step_by(STEP).map(move |start| start..end.min(start + STEP))
}

/// Pads with 0.
#[inline]
fn word_at(key: &[u8], depth: usize) -> u64 {
    let rest = key.get(depth..).unwrap_or_default();
    match rest.first_chunk() {
        Some(word) => u64::from_be_bytes(*word),
        None => (0..8).rev().zip(rest).map(|(place, &byte)| u64::from(byte) << (8 * place)).sum(),
    }
}
