//! A write in the making: entries go straight into the buffer that the device will read.

use std::rc::Rc;

use strandlog_model::bytes::{Put, VARINT_BYTES};
use strandlog_model::codec::{Coding, log};
use strandlog_model::file::{self, Kind};
use strandlog_model::prefetch::prefetch_after;
use strandlog_model::record::Stamp;
use strandlog_model::{Offset, Timestamp, TopicId};

use super::block::{self, Header, Origin};
use super::{EntryKind, SegmentMap};
use crate::files::{Files, unshared};
use crate::host::{Buffer, PAGE};

pub(super) struct Draft {
    buffer: Rc<dyn Buffer>,
    capacity: usize,
    len: usize,
    /// Where in the segment it will lie.
    position: u32,
    origin: Origin,
    /// The mark for the blocks that are closed from now on.
    pub durable: u32,
    /// Where the open block starts in the buffer.
    block: Option<usize>,
    /// The open block's runs of records: their topic, offsets and first time.
    runs: Vec<(TopicId, Offset, Offset, Timestamp)>,
    blank: bool,
    /// The codec, if there is one, and room for what it gives.
    coder: Option<(Coding, Vec<u8>)>,
}

/// The most that `entries` entries with `bytes` of contents or bodies can add to a write.
pub(super) fn worst_case(entries: usize, bytes: usize) -> usize {
    let bytes = bytes + entries * (1 + Stamp::MAX_BYTES);
    file::HEADER_BYTES + bytes + most_blocks(bytes) * block::HEADER
}

/// Two neighbouring blocks hold more than a target between them. The others are the
/// first, one that a reader closes early, and an empty one that ends the write.
fn most_blocks(bytes: usize) -> usize {
    2 * bytes / (block::TARGET - block::HEADER) + 4
}

/// A [`worst_case`] with what the codec may add, also to the block that is open already.
#[inline]
pub(super) fn coded(worst_case: usize, coding: &Coding) -> usize {
    worst_case + if coding.is_plain() { 0 } else { (most_blocks(worst_case) + 1) * log::GROWTH }
}

struct Cursor<'a>(&'a mut [u8], usize);

impl Put for Cursor<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0[self.1..self.1 + bytes.len()].copy_from_slice(bytes);
        self.1 += bytes.len();
    }
}

impl Draft {
    pub fn new(files: &Files, origin: Origin, position: u32, capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(PAGE);
        let mut buffer = files.disk.buffer(capacity);
        let mut cursor = Cursor(unshared(&mut buffer).as_mut(), 0);
        if position == 0 {
            cursor.put(&files.coding.header(Kind::Segment, origin.salt).encode());
        }
        let (len, durable, runs) = (cursor.1, origin.durable, Vec::new());
        let coder = (!files.coding.is_plain()).then(|| (files.coding.clone(), Vec::new()));
        Self {
            buffer,
            capacity,
            len,
            position,
            origin,
            durable,
            block: None,
            runs,
            blank: true,
            coder,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn room(&self) -> usize {
        self.capacity - self.len
    }

    /// Whether it holds no entry, and so is only a mark.
    pub fn is_blank(&self) -> bool {
        self.blank
    }

    pub fn bytes(&self) -> &[u8] {
        &(*self.buffer).as_ref()[..self.len]
    }

    #[inline]
    pub fn put_record(&mut self, stamp: &Stamp, body: &[u8], map: &mut SegmentMap) {
        // A typical stamp; the limit of a block is not exact.
        self.put(EntryKind::Record, body.len() + 24, map, |out| {
            let room = out.0[out.1..].first_chunk_mut().expect("a claim has room for any stamp");
            out.1 += stamp.write_before(body.len(), room);
            out.put(body);
        });
        self.note(stamp);
    }

    pub fn put_entry(&mut self, kind: EntryKind, contents: &[u8], map: &mut SegmentMap) {
        self.put(kind, contents.len() + VARINT_BYTES, map, |out| out.put_sized(contents));
    }

    /// Notes for the map that the entry just put is the record with `stamp`.
    #[inline]
    pub fn note(&mut self, stamp: &Stamp) {
        match self.runs.last_mut() {
            Some((topic, _, end, _)) if *topic == stamp.topic => *end = stamp.offset.next(),
            _ => self.runs.push((stamp.topic, stamp.offset, stamp.offset.next(), stamp.time)),
        }
    }

    #[inline]
    fn put(
        &mut self,
        kind: EntryKind,
        len: usize,
        map: &mut SegmentMap,
        encode: impl FnOnce(&mut Cursor<'_>),
    ) {
        if self.block.is_some_and(|start| self.len - start + len > block::TARGET) {
            self.close_block(false, map);
        }
        self.open_block();
        let mut cursor = Cursor(unshared(&mut self.buffer).as_mut(), self.len);
        cursor.put_u8(kind as u8);
        encode(&mut cursor);
        prefetch_after(&cursor.0[self.len..cursor.1]);
        (self.len, self.blank) = (cursor.1, false);
    }

    #[inline]
    fn open_block(&mut self) {
        if self.block.is_none() {
            self.block = Some(self.len);
            self.len += block::HEADER;
        }
    }

    /// Ends the open block, if there is one, and enters it in `map`.
    pub fn close_block(&mut self, last: bool, map: &mut SegmentMap) {
        let Some(start) = self.block.take() else { return };
        let (position, is_coded) = (self.position + start as u32, self.coder.is_some());
        let origin = Origin { durable: self.durable, ..self.origin };
        let header = Header { origin, position, len: 0, last, is_coded };
        let (buffer, entries) = (unshared(&mut self.buffer).as_mut(), start + block::HEADER);
        if let Some((coding, stored)) = &mut self.coder {
            stored.clear();
            coding.encode_entries(&header.encode(), &buffer[entries..self.len], stored);
            self.len = entries + stored.len();
            buffer[entries..self.len].copy_from_slice(stored);
        }
        let len = self.len - start;
        Header { len, ..header }.seal(&mut buffer[start..self.len]);
        map.layout.used += len as u32;
        for (topic, first, end, time) in self.runs.drain(..) {
            map.add(topic, first..end, time, position, len as u32);
        }
    }

    /// The finished write, padded to whole pages.
    pub fn finish(mut self, map: &mut SegmentMap) -> Rc<dyn Buffer> {
        self.open_block();
        self.close_block(true, map);
        let padded = self.len.next_multiple_of(PAGE);
        let buffer = unshared(&mut self.buffer);
        buffer.as_mut()[self.len..padded].fill(0);
        buffer.truncate(padded);
        map.layout.len = self.position + padded as u32;
        self.buffer
    }
}
