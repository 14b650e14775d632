//! The keys of a memtable and their heads: a hash table over pages of slots.
//!
//! A slot holds its key, and a bucket holds half the digest, so finding a key
//! touches two places in memory and growing the table touches no slot.

use strandlog_model::{Offset, Timestamp, TopicId, Version, limits};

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
const MIN_BUCKETS: usize = 16;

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
    /// The digest's top half over the slot's number plus one, or 0. Probed linearly.
    buckets: Vec<u64>,
    /// A page never grows, so nothing is ever copied. An evicted one is empty.
    pages: Vec<Vec<u8>>,
    page_shift: u32,
    evicted_pages: usize,
    len: usize,
}

impl Slots {
    /// `page_bytes` is a power of two that holds the longest key's slot.
    pub fn new(page_bytes: usize, expected_keys: usize) -> Self {
        let buckets = (expected_keys * 4 / 3).next_power_of_two().max(MIN_BUCKETS);
        let page_shift = page_bytes.ilog2();
        Self { buckets: vec![0; buckets], pages: Vec::new(), page_shift, evicted_pages: 0, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory(&self) -> usize {
        let pages = (self.pages.len() - self.evicted_pages) << self.page_shift;
        pages + size_of_val(&*self.buckets) + self.pages.capacity() * size_of::<Vec<u8>>()
    }

    #[inline]
    pub fn find(&self, topic: TopicId, key: &[u8], digest: Digest) -> Option<Slot> {
        let mut place = self.home(digest.0);
        loop {
            let slot = self.next_candidate(&mut place, digest)?;
            if self.holds(slot, topic, key) {
                return Some(slot);
            }
        }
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
        self.len += 1;
        if self.len > self.buckets.len() / 4 * 3 {
            self.grow();
        }
        self.place(digest.0 >> 32 << 32 | u64::from(slot.0 + 1));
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

    /// The slots from `from` on, which is a slot or a former [`Slots::end`], oldest first.
    pub(super) fn since(&self, from: Slot) -> impl Iterator<Item = Slot> {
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
        // The search for a key that is not there often runs on into the next cache line.
        let home = self.home(digest.0);
        prefetch(&self.buckets[home]);
        prefetch(&self.buckets[(home + 4) & (self.buckets.len() - 1)]);
    }

    /// The same for the first slot that may be the key's, if there is one.
    #[inline]
    pub fn prefetch_slot(&self, digest: Digest) -> Option<Slot> {
        self.next_candidate(&mut self.home(digest.0), digest).inspect(|&slot| self.prefetch(slot))
    }

    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        // A slot with a key of a usual length lies across two cache lines.
        let start = self.bytes(slot).as_ptr();
        prefetch(start);
        prefetch(start.wrapping_add(55));
    }

    /// The next slot from bucket `place` on that has the same half of a digest.
    #[inline]
    fn next_candidate(&self, place: &mut usize, digest: Digest) -> Option<Slot> {
        loop {
            let bucket = self.buckets[*place];
            *place = (*place + 1) & (self.buckets.len() - 1);
            if bucket == 0 {
                return None;
            }
            if bucket >> 32 == digest.0 >> 32 {
                return Some(Slot(bucket as u32 - 1));
            }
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
