//! The records that are out and whose key's next one has not been scanned, by their offsets.
//!
//! Nearly every record passes through here, in rising order. So the offset
//! itself picks a place in an array, and only those that collide are hashed.

use strandlog_model::Offset;

use crate::cache::Map;

/// The most places in the array.
const PLACES: usize = 1 << 15;

/// Names a delivery that is out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OutRef {
    pub holder: u32,
    pub slot: u32,
}

/// The offset of a place that holds nothing.
const VACANT: Offset = Offset(u64::MAX);

#[derive(Debug, Default)]
pub(super) struct Tails {
    /// Its length is a power of two, or 0.
    near: Vec<(Offset, OutRef)>,
    far: Map<Offset, OutRef>,
    len: usize,
}

impl Tails {
    /// Adds `offset`, which is not here.
    #[inline]
    pub fn insert(&mut self, offset: Offset, out: OutRef) {
        debug_assert!(self.remove(offset).is_none());
        self.len += 1;
        if 2 * self.len > self.near.len() && self.near.len() < PLACES {
            self.grow();
        }
        self.place(offset, out);
    }

    #[inline]
    pub fn remove(&mut self, offset: Offset) -> Option<OutRef> {
        let at = self.place_of(offset);
        let out = match self.near.get_mut(at)? {
            (there, out) if *there == offset => {
                *there = VACANT;
                *out
            }
            _ if self.far.is_empty() => return None,
            _ => self.far.remove(&offset)?,
        };
        self.len -= 1;
        Some(out)
    }

    #[inline]
    fn place_of(&self, offset: Offset) -> usize {
        offset.0 as usize & self.near.len().wrapping_sub(1)
    }

    /// The newcomer gets the place, since one that has been out for long may well stay.
    #[inline]
    fn place(&mut self, offset: Offset, out: OutRef) {
        let at = self.place_of(offset);
        let (former, out) = std::mem::replace(&mut self.near[at], (offset, out));
        if former != VACANT {
            self.far.insert(former, out);
        }
    }

    #[cold]
    fn grow(&mut self) {
        let vacant = (VACANT, OutRef { holder: 0, slot: 0 });
        let doubled = vec![vacant; (2 * self.near.len()).max(16)];
        let former = std::mem::replace(&mut self.near, doubled);
        former.into_iter().filter(|it| it.0 != VACANT).for_each(|it| self.place(it.0, it.1));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_a_map_would_however_the_offsets_collide() {
        for (seed, stride) in [(1, 1), (2, 7), (3, 64), (4, PLACES as u64)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut tails, mut model) = (Tails::default(), BTreeMap::new());
            for slot in 0..20_000 {
                let (offset, out) =
                    (Offset(stride * random.u64(..3000)), OutRef { holder: 0, slot });
                assert_eq!(tails.remove(offset), model.remove(&offset), "seed {seed}");
                if random.u8(..4) > 0 {
                    tails.insert(offset, out);
                    model.insert(offset, out);
                }
            }
            assert_eq!(tails.len, model.len());
        }
    }
}
