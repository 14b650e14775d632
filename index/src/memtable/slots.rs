//! The keys of a memtable and their heads: a hash table over pages of slots.
//!
//! A slot holds its key, so finding a key touches two places in memory.

use strandlog_model::{Offset, Timestamp, TopicId, Version, limits};

use super::buckets::Buckets;
use super::sort::Keyed;
use crate::Head;
use crate::entry::{Digest, TOPIC_BYTES};
use strandlog_model::prefetch::prefetch;

/// Slots start at multiples of this, so that 32 bits reach 32 GiB of them.
const ALIGN: usize = 8;
const VERSION: usize = 0;
const OFFSET: usize = 8;
const TIME: usize = 16;
const LINK: usize = 24;
const RUN_LEN: usize = 28;
const HAS_CLOSED: usize = 29;
const KEY_LEN: usize = 30;
const KEY: usize = 32;

/// A key's place in the active memtable. It is valid until the next freeze.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub(super) u32);

/// What a slot says of its key.
#[derive(Clone, Copy)]
pub(crate) struct KeyState {
    /// At version 0 if the key has no record.
    pub(super) last: Head,
    /// The step that led to the last offset, if the open run has one.
    pub(super) link: u32,
    /// Versions in the open run; 0 if this memtable has none of the key's.
    pub(super) run_len: u8,
    pub(super) has_closed_runs: bool,
}

impl KeyState {
    #[inline]
    pub fn head(&self) -> Option<Head> {
        (self.last.version.0 != 0).then_some(self.last)
    }

    #[inline]
    pub fn is_changed(&self) -> bool {
        self.run_len != 0
    }
}

pub(crate) struct Slots {
    buckets: Buckets,
    /// A page never grows, so nothing is ever copied. An evicted one is empty.
    pages: Vec<Vec<u8>>,
    page_shift: u32,
    evicted_pages: usize,
}

impl Slots {
    /// `page_bytes` is a power of two that holds the longest key's slot.
    pub fn new(page_bytes: usize, expected_keys: usize) -> Self {
        let (buckets, page_shift) = (Buckets::new(expected_keys), page_bytes.ilog2());
        Self { buckets, pages: Vec::new(), page_shift, evicted_pages: 0 }
    }

    pub fn len(&self) -> usize {
        self.buckets.len()
    }

    pub fn memory(&self) -> usize {
        let pages = (self.pages.len() - self.evicted_pages) << self.page_shift;
        pages + self.buckets.memory() + self.pages.capacity() * size_of::<Vec<u8>>()
    }

    #[inline]
    pub fn find(&self, topic: TopicId, key: &[u8], digest: Digest) -> Option<Slot> {
        self.buckets.find(digest, |slot| self.holds(slot, topic, key))
    }

    /// Whether `slot` is that of the key.
    #[inline(always)]
    pub fn holds(&self, slot: Slot, topic: TopicId, key: &[u8]) -> bool {
        self.bytes(slot).split_first_chunk::<{ KEY + TOPIC_BYTES }>().is_some_and(
            |(fixed, rest)| {
                usize::from(u16::from_le_bytes(field(fixed, KEY_LEN))) == TOPIC_BYTES + key.len()
                    && field(fixed, KEY) == topic.0.to_be_bytes()
                    && starts_with(rest, key)
            },
        )
    }

    /// Adds a key that is not here.
    pub fn insert(
        &mut self,
        topic: TopicId,
        key: &[u8],
        digest: Digest,
        head: Option<Head>,
    ) -> Slot {
        assert!(key.len() <= limits::KEY_BYTES, "keys are checked before they reach the index");
        debug_assert!(!key.contains(&0));
        let (len, page_bytes) = (slot_bytes(TOPIC_BYTES + key.len()), 1 << self.page_shift);
        if self.pages.last().is_none_or(|page| page.len() + len > page_bytes) {
            self.pages.push(Vec::with_capacity(page_bytes));
        }
        let (slot, last_page) = (self.end(), self.pages.len() - 1);
        let page = &mut self.pages[last_page];
        let start = page.len();
        page.resize(start + len, 0);
        let bytes = &mut page[start..];
        bytes[KEY_LEN..KEY].copy_from_slice(&((TOPIC_BYTES + key.len()) as u16).to_le_bytes());
        bytes[KEY..][..TOPIC_BYTES].copy_from_slice(&topic.0.to_be_bytes());
        bytes[KEY + TOPIC_BYTES..][..key.len()].copy_from_slice(key);
        if let Some(last) = head {
            self.set(slot, KeyState { last, link: 0, run_len: 0, has_closed_runs: false });
        }
        self.buckets.insert(digest, slot);
        slot
    }

    /// The key as the key-state tree stores it.
    #[inline]
    pub fn key(&self, slot: Slot) -> &[u8] {
        let bytes = self.bytes(slot);
        &bytes[KEY..][..u16::from_le_bytes(field(bytes, KEY_LEN)).into()]
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> KeyState {
        let bytes = &self.bytes(slot)[..KEY];
        KeyState {
            last: Head {
                version: Version(u64::from_le_bytes(field(bytes, VERSION))),
                offset: Offset(u64::from_le_bytes(field(bytes, OFFSET))),
                time: Timestamp(i64::from_le_bytes(field(bytes, TIME))),
            },
            link: u32::from_le_bytes(field(bytes, LINK)),
            run_len: bytes[RUN_LEN],
            has_closed_runs: bytes[HAS_CLOSED] != 0,
        }
    }

    #[inline]
    pub(super) fn set(&mut self, slot: Slot, state: KeyState) {
        let (page, start) = self.locate(slot);
        let bytes = &mut self.pages[page][start..][..KEY];
        bytes[VERSION..OFFSET].copy_from_slice(&state.last.version.0.to_le_bytes());
        bytes[OFFSET..TIME].copy_from_slice(&state.last.offset.0.to_le_bytes());
        bytes[TIME..LINK].copy_from_slice(&state.last.time.0.to_le_bytes());
        bytes[LINK..RUN_LEN].copy_from_slice(&state.link.to_le_bytes());
        bytes[RUN_LEN] = state.run_len;
        bytes[HAS_CLOSED] = state.has_closed_runs.into();
    }

    /// Above every slot so far, and not above any later one.
    pub(super) fn end(&self) -> Slot {
        self.pages.last().map_or(Slot(0), |page| self.slot_at(self.pages.len() - 1, page.len()))
    }

    /// Forgets the oldest keys to free `bytes`, unless too little would be left to be of use.
    pub fn evict(&mut self, bytes: usize) -> bool {
        let evicted = self.evicted_pages + bytes.div_ceil(1 << self.page_shift);
        let is_worth_it = evicted < self.pages.len() * 3 / 4;
        if is_worth_it {
            self.pages[self.evicted_pages..evicted].fill_with(Vec::new);
            self.evicted_pages = evicted;
        }
        is_worth_it
    }

    /// Starts to bring the key's bucket into the processor's cache.
    #[inline]
    pub fn prefetch_bucket(&self, digest: Digest) {
        self.buckets.prefetch(digest);
    }

    /// The same for the first slot that may be the key's, if there is one.
    #[inline]
    pub fn prefetch_slot(&self, digest: Digest) -> Option<Slot> {
        self.buckets.find(digest, |_| true).inspect(|&slot| self.prefetch(slot))
    }

    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        // A slot with a key of a usual length lies across two cache lines.
        let start = self.bytes(slot).as_ptr();
        prefetch(start);
        prefetch(start.wrapping_add(55));
    }

    /// From the slot to the end of its page; nothing if that was evicted.
    #[inline]
    fn bytes(&self, slot: Slot) -> &[u8] {
        let (page, start) = self.locate(slot);
        self.pages[page].get(start..).unwrap_or_default()
    }

    #[inline]
    fn locate(&self, slot: Slot) -> (usize, usize) {
        let place = slot.0 as usize * ALIGN;
        (place >> self.page_shift, place & ((1 << self.page_shift) - 1))
    }

    fn slot_at(&self, page: usize, start: usize) -> Slot {
        let number = ((page << self.page_shift) + start) / ALIGN;
        Slot(number.try_into().expect("a memtable is frozen long before it holds 32 GiB"))
    }
}

impl Keyed for Slots {
    #[inline]
    fn key(&self, slot: Slot) -> &[u8] {
        self.key(slot)
    }

    fn since(&self, from: Slot) -> impl Iterator<Item = Slot> {
        let (mut page, mut start) = self.locate(from);
        std::iter::from_fn(move || {
            while start == self.pages.get(page)?.len() {
                (page, start) = (page + 1, 0);
            }
            let slot = self.slot_at(page, start);
            start += slot_bytes(self.key(slot).len());
            Some(slot)
        })
    }
}

fn slot_bytes(key_len: usize) -> usize {
    (KEY + key_len).next_multiple_of(ALIGN)
}

/// By words, since `memcmp` loads past a short key into a cache line that is not there yet.
#[inline]
fn starts_with(stored: &[u8], key: &[u8]) -> bool {
    let stored = &stored[..key.len()];
    match (stored.last_chunk::<8>(), key.last_chunk::<8>()) {
        (Some(a), Some(b)) => {
            a == b && stored.as_chunks::<8>().0.iter().zip(key.as_chunks().0).all(|(a, b)| a == b)
        }
        _ => stored.iter().zip(key).all(|(a, b)| a == b),
    }
}

#[inline]
fn field<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    *bytes[start..].first_chunk().expect("a slot has all its fields")
}
