//! How a topic's bytes are spread over its offsets, so that a limit on them seldom needs a read.
//!
//! It notes the bytes before an offset now and then, and thins those notes out as they age.
//! Between two notes all records count alike. Two lie at most a sixteenth as far apart
//! as the newer lies from the topic's end, or one step.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result};

use super::Offsets;
use crate::topic::Topic;

/// The bytes from one note to the next, unless the topic's limit calls for less.
const STEP: u64 = 64 << 10;
const FINENESS: u64 = 16;

#[derive(Debug, Default)]
pub(crate) struct Sizes {
    /// Rising offsets, each with the bytes of all records before it.
    notes: RefCell<Vec<(Offset, u64)>>,
    /// How many there were when they were last thinned out.
    thinned: Cell<usize>,
    pub(super) is_unsaved: Cell<bool>,
}

impl Sizes {
    pub(super) fn encode(&self) -> Vec<u8> {
        let (mut out, mut last) = (Vec::new(), (Offset(0), 0));
        for &(offset, bytes) in self.notes.borrow().iter() {
            out.put_varint(offset.0 - last.0.0);
            out.put_varint(bytes - last.1);
            last = (offset, bytes);
        }
        out
    }

    pub(super) fn load(&self, saved: &[u8]) -> Result<()> {
        let (mut input, mut notes, mut last) = (Reader::new(saved), Vec::new(), (Offset(0), 0_u64));
        while !input.is_empty() {
            let next =
                last.0.0.checked_add(input.varint()?).zip(last.1.checked_add(input.varint()?));
            let (offset, bytes) = next.ok_or_else(|| Error::damaged("a topic's sizes overflow"))?;
            last = (Offset(offset), bytes);
            notes.push(last);
        }
        self.notes.replace(notes);
        Ok(())
    }
}

impl Topic {
    fn step(&self) -> u64 {
        self.info().settings.retain_bytes.map_or(STEP, |limit| (limit / 1024).clamp(1, STEP))
    }

    /// The bytes at which [`Topic::note_size`] is next due.
    #[inline]
    pub fn next_size_note(&self) -> u64 {
        self.sizes.notes.borrow().last().map_or(0, |note| note.1).saturating_add(self.step())
    }

    /// Notes that its records before `offset` have `bytes`, and says when the next note is due.
    pub fn note_size(&self, offset: Offset, bytes: u64) -> u64 {
        let Sizes { notes, thinned, is_unsaved } = &self.sizes;
        let notes = &mut *notes.borrow_mut();
        if notes.last().is_none_or(|last| last.0 < offset) {
            notes.push((offset, bytes));
        }
        if notes.len() >= thinned.get() + thinned.get() / 4 + 32 {
            let (mut kept, mut before) = (0, 0);
            for at in 0..notes.len() {
                let is_needed =
                    |next: &(Offset, u64)| next.1 - before > (bytes - next.1) / FINENESS;
                if notes.get(at + 1).is_none_or(is_needed) {
                    (notes[kept], before, kept) = (notes[at], notes[at].1, kept + 1);
                }
            }
            notes.truncate(kept);
            thinned.set(kept);
        }
        is_unsaved.set(true);
        bytes.saturating_add(self.step())
    }

    /// The spans between its notes, newest first, each with the mean size of its records.
    fn spans(&self) -> Vec<(Range<Offset>, f64)> {
        let (notes, mut end) = (self.sizes.notes.borrow(), (self.next.get(), self.bytes.get()));
        let spans = notes.iter().rev().chain(&[(Offset(0), 0)]).filter_map(|&start| {
            let records = end.0.0.checked_sub(start.0.0).filter(|&records| records > 0)?;
            let end = std::mem::replace(&mut end, start);
            Some((start.0..end.0, end.1.saturating_sub(start.1) as f64 / records as f64))
        });
        spans.collect()
    }

    /// About the bytes of its records in `set`.
    pub fn bytes_in(&self, set: &Offsets) -> u64 {
        if set.is_whole() {
            return self.bytes.get();
        }
        let each = self.spans().into_iter().map(|(span, mean)| set.count(span) as f64 * mean);
        each.sum::<f64>().round() as u64
    }

    /// The offsets after `start` and up to `end` before which it knows the bytes, each with those.
    pub(super) fn size_points(&self, mut start: Offset, end: Offset) -> Vec<(Offset, u64)> {
        let notes = self.sizes.notes.borrow();
        let later = notes[notes.partition_point(|note| note.0 <= start)..].iter().copied();
        let points = later.chain([(self.next.get(), self.bytes.get())]).filter(|it| it.0 <= end);
        points.filter(|it| it.0 > start && std::mem::replace(&mut start, it.0) < it.0).collect()
    }
}
