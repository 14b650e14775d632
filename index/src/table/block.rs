//! A block of sorted entries, each key written as its difference from the one before.
//!
//! Every sixteenth key is whole, and a list of those restarts ends the block.

use std::cmp::Ordering;
use std::ops::Range;

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::prefetch::{prefetch, prefetch_span};
use strandlog_model::{Error, Result};

use crate::cache::Block;
use crate::entry::shared_len;

const RESTART_EVERY: usize = 16;

#[derive(Default)]
pub(super) struct BlockBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    entries: usize,
    last_key: Vec<u8>,
}

impl BlockBuilder {
    pub fn len(&self) -> usize {
        self.bytes.len() + 4 * self.restarts.len() + 4
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    /// The key last added, to this block or the one before.
    pub fn last_key(&self) -> &[u8] {
        &self.last_key
    }

    /// Adds an entry, which is a tombstone if it has no value.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        let shared = if self.entries.is_multiple_of(RESTART_EVERY) {
            self.restarts.push(self.bytes.len() as u32);
            0
        } else {
            shared_len(key, &self.last_key)
        };
        let lens = [shared, key.len() - shared, value.map_or(0, |value| value.len() + 1)];
        if lens[0] | lens[1] | lens[2] < 0x80 {
            self.bytes.put(&lens.map(|len| len as u8));
        } else {
            lens.into_iter().for_each(|len| self.bytes.put_varint(len as u64));
        }
        self.bytes.put(&key[shared..]);
        self.bytes.put(value.unwrap_or_default());
        self.last_key.clear();
        self.last_key.put(key);
        self.entries += 1;
    }

    /// Appends the block to `out`, and starts the next. A reader passes over what `out` held.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let start = out.len() as u32;
        out.append(&mut self.bytes);
        for restart in &self.restarts {
            out.put(&(start + restart).to_le_bytes());
        }
        out.put(&(self.restarts.len() as u32).to_le_bytes());
        self.restarts.clear();
        self.entries = 0;
    }
}

/// An entry as it is stored.
pub(super) struct Entry<'a> {
    shared: usize,
    suffix: &'a [u8],
    pub value: Option<&'a [u8]>,
    /// Where the next one starts.
    end: usize,
}

impl<'a> Entry<'a> {
    // Returning an entry through memory slows every merge.
    #[inline(always)]
    fn at(entries: &'a [u8], start: usize) -> Result<Self> {
        let mut fields = Reader::new(entries.get(start..).ok_or_else(malformed)?);
        let [shared, suffix_len, value_len] = match fields.rest().first_chunk() {
            Some(&[a, b, c]) if a | b | c < 0x80 => fields.array()?.map(usize::from),
            _ => long_lens(&mut fields)?,
        };
        let suffix = fields.take(suffix_len)?;
        let value = value_len.checked_sub(1).map(|len| fields.take(len)).transpose()?;
        Ok(Self { shared, suffix, value, end: entries.len() - fields.rest().len() })
    }

    /// Whether this entry, which [`find`] gave for `target`, has that very key.
    pub fn is(&self, target: &[u8]) -> bool {
        target[self.shared..] == *self.suffix
    }
}

#[inline(never)]
fn long_lens(fields: &mut Reader<'_>) -> Result<[usize; 3]> {
    Ok([fields.varint32()?, fields.varint32()?, fields.varint32()?].map(|len| len as usize))
}

/// Parts a block into its entries and its restarts.
fn split(block: &[u8]) -> Result<(&[u8], &[[u8; 4]])> {
    let (rest, count) = block.split_last_chunk().ok_or_else(malformed)?;
    let restart_bytes = (u32::from_le_bytes(*count) as usize).saturating_mul(4);
    match rest.len().checked_sub(restart_bytes) {
        Some(end) if restart_bytes > 0 => Ok((&rest[..end], rest[end..].as_chunks().0)),
        _ => Err(malformed()),
    }
}

/// The first entry whose key is at least `target`. No key is put together on the way.
pub(super) fn find<'a>(block: &'a [u8], target: &[u8]) -> Result<Option<Entry<'a>>> {
    let (entries, restarts) = split(block)?;
    let restart = |number: usize| u32::from_le_bytes(restarts[number]) as usize;
    let (mut low, mut high) = (0, restarts.len());
    // A block is rarely in the processor's cache, and each step would wait for its own line.
    let at = |start: usize| entries.as_ptr().wrapping_add(start);
    (0..high.min(32)).for_each(|number| prefetch(at(restart(number))));
    while high - low > 1 {
        let middle = low.midpoint(high);
        match Entry::at(entries, restart(middle))?.suffix.cmp(target) {
            Ordering::Greater => high = middle,
            _ => low = middle,
        }
    }
    // `matched` is what the key before shares with `target`. A key that shares
    // more than that with the key before is below `target` for the same reason.
    let (mut next, mut matched) = (restart(low), 0);
    prefetch_span(at(next), entries.len() / restarts.len());
    while next != entries.len() {
        let entry = Entry::at(entries, next)?;
        if entry.shared <= matched {
            let rest = &target[entry.shared..];
            let common = shared_len(entry.suffix, rest);
            if entry.suffix.get(common) >= rest.get(common) {
                return Ok(Some(entry));
            }
            matched = entry.shared + common;
        }
        next = entry.end;
    }
    Ok(None)
}

/// Stands on one entry of a block.
pub(super) struct BlockCursor {
    block: Block,
    entries_len: usize,
    next: usize,
    key: Vec<u8>,
    value: Option<Range<usize>>,
}

impl BlockCursor {
    /// Stands on the first entry whose key is at least `target`, which a fence has promised.
    pub fn seek(block: Block, target: &[u8]) -> Result<Self> {
        let entries_len = split(&block)?.0.len();
        let entry = find(&block, target)?.ok_or_else(malformed)?;
        let key = [&target[..entry.shared], entry.suffix].concat();
        let (next, value) = (entry.end, entry.value.map(|v| entry.end - v.len()..entry.end));
        Ok(Self { block, entries_len, next, key, value })
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value.clone().map(|range| &self.block[range])
    }

    /// Moves to the next entry, or stays and says that there is none.
    #[inline]
    pub fn step(&mut self) -> Result<bool> {
        if self.next == self.entries_len {
            return Ok(false);
        }
        let entry = Entry::at(&self.block[..self.entries_len], self.next)?;
        let replaced = self.key.get(entry.shared..).ok_or_else(malformed)?;
        // Except at a restart, the first byte settles it.
        if entry.suffix.first() <= replaced.first() && entry.suffix <= replaced {
            return Err(out_of_order());
        }
        self.key.truncate(entry.shared);
        self.key.put(entry.suffix);
        self.value = entry.value.map(|value| entry.end - value.len()..entry.end);
        self.next = entry.end;
        Ok(true)
    }
}

#[cold]
pub(super) fn malformed() -> Error {
    Error::damaged("a block is not laid out as its kind requires")
}

#[cold]
pub(super) fn out_of_order() -> Error {
    Error::damaged("its keys are out of order")
}
