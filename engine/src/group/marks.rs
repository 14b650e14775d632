//! A group's bitmaps: a few bits for each record that it has examined and still owes.
//!
//! They are roaring bitmaps, behind a window of one byte per record for the
//! newest offsets. Most records are acknowledged before they leave the window,
//! and never touch a bitmap.

use std::collections::{BTreeSet, VecDeque};

use roaring::RoaringTreemap;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result};

pub(super) type Flags = u8;

/// Examined, matching, and not acknowledged. No other flag is set without this one.
pub(super) const UNACKED: Flags = 1;
/// The first such record of its key.
pub(super) const HEAD: Flags = 2;
/// The last such record of its key, so there is no next one to look for.
pub(super) const LAST: Flags = 4;
/// It has failed, so the index has its attempts.
pub(super) const FAILED: Flags = 8;
/// It is not to be delivered for now.
pub(super) const HELD: Flags = 16;
/// It is held until somebody steps in.
pub(super) const BLOCKED: Flags = 32;

const PLANES: usize = 6;
const ALL: Flags = (1 << PLANES) - 1;
/// In the window only: the offset is in `unlogged`.
const UNLOGGED: Flags = 128;
const WINDOW: usize = 1 << 18;
/// The offsets that are saved together. It bounds what one ack can cost a checkpoint.
const CHUNK: u64 = 4096;

#[derive(Debug, Default)]
pub(super) struct Marks {
    /// One bitmap for each flag, of the offsets below `base`.
    older: [RoaringTreemap; PLANES],
    /// The flags of the offsets from `base` on.
    window: VecDeque<Flags>,
    base: u64,
    counts: [u64; PLANES],
    /// Offsets whose flags have changed since the last delta.
    unlogged: Vec<u64>,
    /// Chunks that deltas have changed since the last checkpoint.
    unsaved: BTreeSet<u64>,
}

fn plane(flag: Flags) -> usize {
    flag.trailing_zeros() as usize
}

fn planes(flags: Flags) -> impl Iterator<Item = usize> {
    (0..PLANES).filter(move |plane| flags >> plane & 1 != 0)
}

#[inline]
fn put_step(delta: &mut Vec<u8>, from: u64, to: u64) {
    let step = to.wrapping_sub(from) as i64;
    delta.put_varint((step << 1 ^ step >> 63) as u64);
}

fn take_step(delta: &mut Reader<'_>, from: u64) -> Result<u64> {
    let step = delta.varint()?;
    Ok(from.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg()))
}

/// Copies what [`Marks::put_delta`] wrote of the records that `stay`, and counts them.
pub(super) fn thin_marks(
    delta: &mut Reader<'_>,
    stay: impl Fn(Offset) -> bool,
    out: &mut Vec<u8>,
) -> Result<u64> {
    let (mut marks, mut count, mut offset, mut last) = (Vec::new(), 0, 0, 0);
    for _ in 0..delta.varint()? {
        offset = take_step(delta, offset)?;
        let flags = delta.u8()?;
        if stay(Offset(offset)) {
            put_step(&mut marks, std::mem::replace(&mut last, offset), offset);
            marks.put_u8(flags);
            count += 1;
        }
    }
    out.put_varint(count);
    out.put(&marks);
    Ok(count)
}

impl Marks {
    #[inline]
    pub fn get(&self, offset: Offset) -> Flags {
        match offset.0.checked_sub(self.base) {
            Some(at) => self.window.get(at as usize).map_or(0, |flags| flags & ALL),
            None => self.get_older(offset.0),
        }
    }

    fn get_older(&self, offset: u64) -> Flags {
        if !self.older[plane(UNACKED)].contains(offset) {
            return 0;
        }
        (1..PLANES).fold(UNACKED, |flags, plane| {
            flags | u8::from(self.older[plane].contains(offset)) << plane
        })
    }

    #[inline]
    pub fn has(&self, offset: Offset, flag: Flags) -> bool {
        match offset.0.checked_sub(self.base) {
            Some(at) => self.window.get(at as usize).is_some_and(|flags| flags & flag != 0),
            None => self.older[plane(flag)].contains(offset.0),
        }
    }

    /// Sets the flags of a record that the scan has come to, which has not failed.
    #[inline]
    pub fn add(&mut self, offset: Offset, flags: Flags) {
        debug_assert!(flags & !(HEAD | LAST) == UNACKED);
        let len = self.window.len();
        if !(1..WINDOW).contains(&len) || offset.0 != self.base + len as u64 {
            self.update(offset, |_| flags);
            return;
        }
        self.window.push_back(flags | UNLOGGED);
        self.counts[plane(UNACKED)] += 1;
        self.unlogged.push(offset.0);
    }

    /// Changes a record's flags, and gives those that it had.
    #[inline]
    pub fn update(&mut self, offset: Offset, change: impl FnOnce(Flags) -> Flags) -> Flags {
        let before = self.get(offset);
        if self.put(offset.0, before, change(before), UNLOGGED) {
            self.unlogged.push(offset.0);
        }
        before
    }

    /// Says whether the offset may be missing from `unlogged`.
    #[inline(always)]
    fn put(&mut self, offset: u64, before: Flags, after: Flags, note: Flags) -> bool {
        debug_assert!(after == 0 || after & UNACKED != 0);
        if before == after {
            return false;
        }
        let mut count = |flag| {
            let count = &mut self.counts[plane(flag)];
            *count = *count + u64::from(after & flag != 0) - u64::from(before & flag != 0);
        };
        count(UNACKED);
        if (before | after) & (FAILED | HELD | BLOCKED) != 0 {
            [FAILED, HELD, BLOCKED].into_iter().for_each(count);
        }
        let Some(flags) = self.window.get_mut(offset.wrapping_sub(self.base) as usize) else {
            self.put_outside(offset, before, after | note);
            return true;
        };
        let was_noted = *flags & UNLOGGED;
        *flags = after | was_noted | note;
        was_noted == 0
    }

    /// Changes the flags of a record that is not in the window.
    fn put_outside(&mut self, offset: u64, before: Flags, after: Flags) {
        let Some(at) = offset.checked_sub(self.base) else {
            planes(after & !before).for_each(|plane| _ = self.older[plane].insert(offset));
            planes(before & !after).for_each(|plane| _ = self.older[plane].remove(offset));
            return;
        };
        if at >= WINDOW as u64 || self.window.is_empty() {
            self.slide(offset);
        }
        self.window.resize((offset - self.base) as usize, 0);
        self.window.push_back(after);
    }

    /// Moves the window on, so that it has room for `offset` and some after it.
    #[cold]
    fn slide(&mut self, offset: u64) {
        let base = (offset + WINDOW as u64 / 16).saturating_sub(WINDOW as u64);
        self.spill(base.saturating_sub(self.base).min(self.window.len() as u64) as usize);
        if self.window.is_empty() {
            self.base = offset;
        }
    }

    fn spill(&mut self, len: usize) {
        for (offset, flags) in (self.base..).zip(self.window.drain(..len)) {
            if flags & ALL != 0 {
                planes(flags).for_each(|plane| _ = self.older[plane].insert(offset));
            }
        }
        self.base += len as u64;
    }

    /// Gives back the window's memory.
    pub fn rest(&mut self) {
        self.spill(self.window.len());
        self.window = VecDeque::new();
        self.unlogged.shrink_to_fit();
        self.older.iter_mut().for_each(|bitmap| _ = bitmap.optimize());
        if self.count(UNACKED) == 0 {
            // After a reset the cursor may be far below.
            self.base = 0;
        }
    }

    /// How many records have `flag`, which is not `HEAD` or `LAST`.
    pub fn count(&self, flag: Flags) -> u64 {
        debug_assert!(flag & (HEAD | LAST) == 0);
        self.counts[plane(flag)]
    }

    /// The records with `flag`, from `from` on.
    pub fn each(&self, flag: Flags, from: Offset) -> impl Iterator<Item = Offset> {
        let mut older = self.older[plane(flag)].iter();
        older.advance_to(from.0);
        let skip = from.0.saturating_sub(self.base).min(self.window.len() as u64);
        let window = (self.base + skip..).zip(self.window.range(skip as usize..));
        let window = window.filter(move |&(_, flags)| flags & flag != 0).map(|(offset, _)| offset);
        older.chain(window).map(Offset)
    }

    pub fn unlogged(&self) -> usize {
        self.unlogged.len()
    }

    /// Appends the present flags of each record that changed since the last call.
    pub fn put_delta(&mut self, delta: &mut Vec<u8>) {
        self.note_unsaved();
        delta.put_varint(self.unlogged.len() as u64);
        let mut last = 0_u64;
        for at in 0..self.unlogged.len() {
            let offset = self.unlogged[at];
            put_step(delta, last, offset);
            delta.put_u8(match self.window.get_mut(offset.wrapping_sub(self.base) as usize) {
                Some(flags) => {
                    *flags &= ALL;
                    *flags
                }
                None => self.get(Offset(offset)),
            });
            last = offset;
        }
        self.unlogged.clear();
        let settled = self.window.iter().take_while(|&&flags| flags == 0).count();
        self.window.drain(..settled);
        self.base += settled as u64;
    }

    /// Applies what [`Marks::put_delta`] wrote, and says how many records it named.
    pub fn replay(&mut self, delta: &mut Reader<'_>, mut named: impl FnMut(u64)) -> Result<u64> {
        let (count, mut offset, mut chunk) = (delta.varint()?, 0_u64, None);
        for _ in 0..count {
            offset = take_step(delta, offset)?;
            self.restore(offset, delta.u8()?)?;
            named(offset);
            if chunk.replace(offset / CHUNK) != Some(offset / CHUNK) {
                self.unsaved.insert(offset / CHUNK);
            }
        }
        Ok(count)
    }

    fn restore(&mut self, offset: u64, flags: Flags) -> Result<()> {
        if flags > ALL || (flags != 0 && flags & UNACKED == 0) || offset > u64::MAX / 2 {
            return Err(Error::damaged("a group's marks are out of range"));
        }
        self.put(offset, self.get(Offset(offset)), flags, 0);
        Ok(())
    }

    fn note_unsaved(&mut self) {
        let chunks = self.unlogged.chunk_by(|a, b| a / CHUNK == b / CHUNK);
        self.unsaved.extend(chunks.map(|offsets| offsets[0] / CHUNK));
    }

    /// The chunks that changed since the last call.
    pub fn take_unsaved(&mut self) -> BTreeSet<u64> {
        self.note_unsaved();
        std::mem::take(&mut self.unsaved)
    }

    /// A chunk's flags, run-length coded; empty if it has none.
    pub fn chunk(&self, chunk: u64) -> Vec<u8> {
        let (start, mut flags) = (chunk * CHUNK, [0; CHUNK as usize]);
        for (plane, bitmap) in self.older.iter().enumerate() {
            let mut offsets = bitmap.iter();
            offsets.advance_to(start);
            for offset in offsets.take_while(|&offset| offset < start + CHUNK) {
                flags[(offset - start) as usize] |= 1 << plane;
            }
        }
        for offset in
            start.max(self.base)..(start + CHUNK).min(self.base + self.window.len() as u64)
        {
            flags[(offset - start) as usize] = self.get(Offset(offset));
        }
        let used = flags.iter().rposition(|&flags| flags != 0).map_or(0, |last| last + 1);
        let mut runs = Vec::new();
        for run in flags[..used].chunk_by(|a, b| a == b) {
            runs.put_varint((run.len() as u64 - 1) << PLANES | u64::from(run[0]));
        }
        runs
    }

    /// Takes in what [`Marks::chunk`] gave.
    pub fn load(&mut self, chunk: u64, runs: &[u8]) -> Result<()> {
        let (mut input, mut at) = (Reader::new(runs), 0);
        while !input.is_empty() {
            let run = input.varint()?;
            let (end, flags) = (at + (run >> PLANES) + 1, run as Flags & ALL);
            if end > CHUNK || chunk > u64::MAX / 2 / CHUNK {
                return Err(Error::damaged("a group's marks overrun their chunk"));
            }
            if flags != 0 {
                (at..end).try_for_each(|at| self.restore(chunk * CHUNK + at, flags))?;
            }
            at = end;
        }
        Ok(())
    }

    /// The first chunk from `chunk` on that has any flags.
    pub fn next_chunk(&self, chunk: u64) -> Option<u64> {
        self.each(UNACKED, Offset(chunk * CHUNK)).next().map(|offset| offset.0 / CHUNK)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn contents(marks: &Marks) -> BTreeMap<u64, Flags> {
        marks.each(UNACKED, Offset(0)).map(|offset| (offset.0, marks.get(offset))).collect()
    }

    #[test]
    fn a_checkpoint_and_the_deltas_after_it_give_back_every_flag() {
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut marks, mut model, mut cursor) = (Marks::default(), BTreeMap::new(), 0);
            let (mut chunks, mut deltas) = (BTreeMap::new(), Vec::new());
            for _ in 0..1500 {
                cursor += [1, 1, 1, 900, WINDOW as u64 / 8][random.usize(..5)];
                let known = model.range(random.u64(..cursor)..).next().map(|(&offset, _)| offset);
                let offset = known.filter(|_| random.bool()).unwrap_or(cursor);
                let flags = if random.u8(..3) == 0 { 0 } else { random.u8(..) & ALL | UNACKED };
                let before = marks.update(Offset(offset), |_| flags);
                assert_eq!(before, model.insert(offset, flags).unwrap_or(0));
                match random.u32(..100) {
                    0 => marks.rest(),
                    1 => {
                        chunks.extend(
                            marks.take_unsaved().into_iter().map(|at| (at, marks.chunk(at))),
                        );
                        deltas.clear();
                    }
                    2..10 => marks.put_delta(&mut deltas),
                    _ => {}
                }
            }
            marks.put_delta(&mut deltas);
            model.retain(|_, flags| *flags != 0);
            assert_eq!(contents(&marks), model, "seed {seed}");

            let (mut restored, mut input) = (Marks::default(), Reader::new(&deltas));
            chunks.iter().for_each(|(&chunk, runs)| restored.load(chunk, runs).unwrap());
            while !input.is_empty() {
                restored.replay(&mut input, drop).unwrap();
            }
            assert_eq!(contents(&restored), model, "seed {seed}");
            assert_eq!(
                restored.count(HELD),
                model.values().filter(|&f| f & HELD != 0).count() as u64
            );
        }
    }
}
