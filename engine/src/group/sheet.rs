//! Records in memory, each with the offset of its key's next unacknowledged one.

use std::collections::VecDeque;

use strandlog_model::Offset;

#[derive(Clone, Copy, Debug)]
struct Entry {
    offset: Offset,
    /// 0 for none, which no later record can be.
    next: u64,
    start: u32,
    len: u32,
}

/// One record of a sheet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line<'a> {
    pub bytes: &'a [u8],
    pub next: Option<Offset>,
}

/// Some records, in offset order.
#[derive(Debug, Default)]
pub(super) struct Sheet {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Sheet {
    /// One with room for the notes on `len` bytes of small records.
    pub fn for_bytes(len: usize) -> Self {
        Self { entries: Vec::with_capacity(len / 128), ..Self::default() }
    }

    /// Notes that the record at `offset` lies at `start` of the bytes that [`Sheet::fill`] will bring.
    #[inline]
    pub fn note(&mut self, offset: Offset, start: usize, len: usize, next: Option<Offset>) {
        let next = next.map_or(0, |next| next.0);
        self.entries.push(Entry { offset, next, start: start as u32, len: len as u32 });
    }

    /// Takes the bytes that the notes point into, and keeps no more of them than it needs.
    pub fn fill(&mut self, mut bytes: Vec<u8>) {
        let needed: usize = self.entries.iter().map(|entry| entry.len as usize).sum();
        if needed < bytes.capacity() / 2 {
            let all = std::mem::replace(&mut bytes, Vec::with_capacity(needed));
            for entry in &mut self.entries {
                let start = std::mem::replace(&mut entry.start, bytes.len() as u32) as usize;
                bytes.extend_from_slice(&all[start..start + entry.len as usize]);
            }
        }
        self.bytes = bytes;
        self.entries.shrink_to(2 * self.entries.len());
        if !self.entries.is_sorted_by_key(|entry| entry.offset) {
            self.entries.sort_unstable_by_key(|entry| entry.offset);
        }
    }

    #[inline]
    fn find(&self, offset: Offset) -> Option<usize> {
        // Where every record matches, the offset says where it is.
        let guess = offset.0.checked_sub(self.entries.first()?.offset.0)? as usize;
        if self.entries.get(guess).is_some_and(|entry| entry.offset == offset) {
            return Some(guess);
        }
        self.entries.binary_search_by_key(&offset, |entry| entry.offset).ok()
    }

    #[inline]
    pub fn line(&self, offset: Offset) -> Option<Line<'_>> {
        let Entry { next, start, len, .. } = self.entries[self.find(offset)?];
        let bytes = &self.bytes[start as usize..(start + len) as usize];
        Some(Line { bytes, next: (next != 0).then_some(Offset(next)) })
    }

    /// Notes that `next` follows `offset` in its key, and says whether it has that record.
    #[inline]
    pub fn link(&mut self, offset: Offset, next: Offset) -> bool {
        self.find(offset).map(|at| self.entries[at].next = next.0).is_some()
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity() + self.entries.capacity() * size_of::<Entry>()
    }
}

/// The matching records that were scanned last, with no gap up to the cursor.
///
/// It only saves I/O: whatever has left it is found through the index.
#[derive(Debug, Default)]
pub(super) struct Window {
    sheets: VecDeque<(Offset, Sheet)>,
    /// Older records that were read back since the last scan.
    pub recalled: Sheet,
    memory: usize,
    /// So many records of the oldest sheet are known to be acknowledged.
    settled: usize,
}

impl Window {
    pub fn push(&mut self, sheet: Sheet) {
        if let Some(first) = sheet.entries.first() {
            self.memory += sheet.memory();
            self.sheets.push_back((first.offset, sheet));
        }
    }

    /// Whether it has the unacknowledged record at `offset`, and so all that follow it.
    pub fn covers(&self, offset: Offset) -> bool {
        self.sheets.front().is_some_and(|&(first, _)| first <= offset)
    }

    #[inline]
    fn sheet_of(&self, offset: Offset) -> Option<usize> {
        match self.sheets.back() {
            Some(&(first, _)) if first <= offset => Some(self.sheets.len() - 1),
            _ => self.sheets.partition_point(|&(first, _)| first <= offset).checked_sub(1),
        }
    }

    #[inline]
    pub fn line(&self, offset: Offset) -> Option<Line<'_>> {
        self.sheets[self.sheet_of(offset)?].1.line(offset)
    }

    /// The same, or else one that was read back.
    #[inline]
    pub fn any_line(&self, offset: Offset) -> Option<Line<'_>> {
        self.line(offset).or_else(|| self.recalled.line(offset))
    }

    pub fn link(&mut self, offset: Offset, next: Offset) {
        if let Some(at) = self.sheet_of(offset) {
            self.sheets[at].1.link(offset, next);
        }
    }

    /// Drops the oldest sheets while they hold nothing that is owed, or while it is over `budget`.
    pub fn trim(&mut self, budget: usize, is_owed: impl Fn(Offset) -> bool) {
        while let Some((_, oldest)) = self.sheets.front() {
            let unsettled = &oldest.entries[self.settled..];
            self.settled += unsettled.iter().take_while(|entry| !is_owed(entry.offset)).count();
            if self.settled < oldest.entries.len() && self.memory <= budget {
                break;
            }
            (self.memory, self.settled) = (self.memory - oldest.memory(), 0);
            self.sheets.pop_front();
        }
    }
}
