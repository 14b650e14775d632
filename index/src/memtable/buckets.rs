//! The hash table of a memtable, from digests to slots.
//!
//! A bucket holds half the digest, so a key that is not there touches one place
//! in memory, and growing the table touches no slot.

use strandlog_model::prefetch::prefetch;

use super::Slot;
use crate::entry::Digest;

const MIN_BUCKETS: usize = 16;

pub(super) struct Buckets {
    /// The digest's top half over the slot's number plus one, or 0. Probed linearly.
    buckets: Vec<u64>,
    len: usize,
}

impl Buckets {
    pub fn new(expected_keys: usize) -> Self {
        let buckets = (expected_keys * 4 / 3).next_power_of_two().max(MIN_BUCKETS);
        Self { buckets: vec![0; buckets], len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory(&self) -> usize {
        size_of_val(&*self.buckets)
    }

    /// The first slot with the same half of a digest of which `is_it` holds.
    #[inline]
    pub fn find(&self, digest: Digest, is_it: impl Fn(Slot) -> bool) -> Option<Slot> {
        self.position(digest, is_it).map(|place| slot_in(self.buckets[place]))
    }

    /// Adds a key that is not here.
    #[inline]
    pub fn insert(&mut self, digest: Digest, slot: Slot) {
        self.len += 1;
        if self.len > self.buckets.len() / 4 * 3 {
            self.grow();
        }
        self.place(bucket(digest, slot));
    }

    /// Puts `slot` in the place of the one that [`Buckets::find`] would give, and gives that.
    #[inline]
    pub fn replace(
        &mut self,
        digest: Digest,
        slot: Slot,
        is_it: impl Fn(Slot) -> bool,
    ) -> Option<Slot> {
        let Some(place) = self.position(digest, is_it) else {
            self.insert(digest, slot);
            return None;
        };
        Some(slot_in(std::mem::replace(&mut self.buckets[place], bucket(digest, slot))))
    }

    /// Starts to bring the key's bucket into the processor's cache.
    #[inline]
    pub fn prefetch(&self, digest: Digest) {
        // The search for a key that is not there often runs on into the next cache line.
        let home = self.home(digest.0);
        prefetch(&self.buckets[home]);
        prefetch(&self.buckets[(home + 4) & (self.buckets.len() - 1)]);
    }

    #[inline]
    fn position(&self, digest: Digest, is_it: impl Fn(Slot) -> bool) -> Option<usize> {
        let mut place = self.home(digest.0);
        loop {
            let bucket = self.buckets[place];
            if bucket == 0 {
                return None;
            }
            if bucket >> 32 == digest.0 >> 32 && is_it(slot_in(bucket)) {
                return Some(place);
            }
            place = (place + 1) & (self.buckets.len() - 1);
        }
    }

    /// By the top bits, so that growing moves through both tables in order.
    #[inline]
    fn home(&self, digest: u64) -> usize {
        (digest >> (64 - self.buckets.len().trailing_zeros())) as usize
    }

    #[inline]
    fn place(&mut self, bucket: u64) {
        let mut place = self.home(bucket);
        while self.buckets[place] != 0 {
            place = (place + 1) & (self.buckets.len() - 1);
        }
        self.buckets[place] = bucket;
    }

    #[cold]
    fn grow(&mut self) {
        let doubled = vec![0; 2 * self.buckets.len()];
        let old = std::mem::replace(&mut self.buckets, doubled);
        old.into_iter().filter(|&bucket| bucket != 0).for_each(|bucket| self.place(bucket));
    }
}

#[inline]
fn bucket(digest: Digest, slot: Slot) -> u64 {
    digest.0 >> 32 << 32 | u64::from(slot.0 + 1)
}

#[inline]
fn slot_in(bucket: u64) -> Slot {
    Slot(bucket as u32 - 1)
}
