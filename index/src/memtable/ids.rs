//! The memtable of [`Tree::IDS`](crate::Tree::IDS): entries end to end in pages, under a hash table.
//!
//! Nearly every entry is new and is never asked for again, so it keeps no order until its flush.

use strandlog_model::prefetch::prefetch;

use super::Slot;
use super::buckets::Buckets;
use super::sort::Keyed;
use crate::entry::Digest;

/// An entry starts with its key's length (2 bytes), and its value's plus one or 0 for none (4).
const HEADER: usize = 6;
/// Set in the key's length once a later entry has the same key.
const SUPERSEDED: u16 = 1 << 15;

pub(crate) struct Ids {
    buckets: Buckets,
    /// A page never grows. An entry that is longer than a page has a longer one to itself.
    pages: Vec<Vec<u8>>,
    page_shift: u32,
    page_memory: usize,
}

struct Entry<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
    is_superseded: bool,
}

impl<'a> Entry<'a> {
    #[inline]
    fn at(bytes: &'a [u8]) -> Self {
        let (&[a, b, value_len @ ..], rest) =
            bytes.split_first_chunk::<HEADER>().expect("an entry has its header");
        let key_len = u16::from_le_bytes([a, b]);
        let (key, rest) = rest.split_at((key_len & !SUPERSEDED).into());
        let value = u32::from_le_bytes(value_len).checked_sub(1).map(|len| &rest[..len as usize]);
        Self { key, value, is_superseded: key_len & SUPERSEDED != 0 }
    }

    #[inline]
    fn len(&self) -> usize {
        HEADER + self.key.len() + self.value.map_or(0, <[u8]>::len)
    }
}

impl Ids {
    /// `page_bytes` is a power of two.
    pub fn new(page_bytes: usize, expected: usize) -> Self {
        let (buckets, page_shift) = (Buckets::new(expected), page_bytes.ilog2());
        Self { buckets, pages: Vec::new(), page_shift, page_memory: 0 }
    }

    pub fn len(&self) -> usize {
        self.buckets.len()
    }

    pub fn memory(&self) -> usize {
        self.page_memory + self.buckets.memory()
    }

    /// Without a value it is a tombstone.
    #[inline]
    pub fn insert(&mut self, key: &[u8], digest: Digest, value: Option<&[u8]>) {
        let (len, shift) = (Entry { key, value, is_superseded: false }.len(), self.page_shift);
        if self.pages.last().is_none_or(|page| page.len() + len > 1 << shift) {
            self.pages.push(Vec::with_capacity(len.max(1 << shift)));
            self.page_memory += len.max(1 << shift);
        }
        let last = self.pages.len() - 1;
        let page = &mut self.pages[last];
        let slot = slot_at(shift, last, page.len());
        page.extend_from_slice(&(key.len() as u16).to_le_bytes());
        page.extend_from_slice(&value.map_or(0, |value| value.len() as u32 + 1).to_le_bytes());
        page.extend_from_slice(key);
        page.extend_from_slice(value.unwrap_or_default());
        let is_it = |slot| Entry::at(bytes(&self.pages, shift, slot)).key == key;
        if let Some(old) = self.buckets.replace(digest, slot, is_it) {
            let (page, start) = locate(shift, old);
            let key_len = key.len() as u16 | SUPERSEDED;
            self.pages[page][start..][..2].copy_from_slice(&key_len.to_le_bytes());
        }
    }

    #[inline]
    pub fn get(&self, key: &[u8], digest: Digest) -> Option<Option<&[u8]>> {
        self.buckets.find(digest, |slot| self.key(slot) == key).map(|slot| self.entry(slot).1)
    }

    #[inline]
    pub fn entry(&self, slot: Slot) -> (&[u8], Option<&[u8]>) {
        let Entry { key, value, .. } = Entry::at(bytes(&self.pages, self.page_shift, slot));
        (key, value)
    }

    /// Starts to bring the key's bucket into the processor's cache.
    #[inline]
    pub fn prefetch_bucket(&self, digest: Digest) {
        self.buckets.prefetch(digest);
    }

    /// The same for an entry of a usual length.
    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        let start = bytes(&self.pages, self.page_shift, slot).as_ptr();
        prefetch(start);
        prefetch(start.wrapping_add(60));
    }
}

impl Keyed for Ids {
    #[inline]
    fn key(&self, slot: Slot) -> &[u8] {
        self.entry(slot).0
    }

    fn since(&self, from: Slot) -> impl Iterator<Item = Slot> {
        let (mut page, mut start) = locate(self.page_shift, from);
        std::iter::from_fn(move || {
            loop {
                while start == self.pages.get(page)?.len() {
                    (page, start) = (page + 1, 0);
                }
                let slot = slot_at(self.page_shift, page, start);
                let entry = Entry::at(&self.pages[page][start..]);
                start += entry.len();
                if !entry.is_superseded {
                    return Some(slot);
                }
            }
        })
    }
}

/// From the slot to the end of its page.
#[inline]
fn bytes(pages: &[Vec<u8>], page_shift: u32, slot: Slot) -> &[u8] {
    let (page, start) = locate(page_shift, slot);
    &pages[page][start..]
}

#[inline]
fn locate(page_shift: u32, slot: Slot) -> (usize, usize) {
    (slot.0 as usize >> page_shift, slot.0 as usize & ((1 << page_shift) - 1))
}

#[inline]
fn slot_at(page_shift: u32, page: usize, start: usize) -> Slot {
    let number = (page << page_shift) + start;
    Slot(number.try_into().expect("a memtable is frozen long before it holds 4 GiB of ids"))
}
