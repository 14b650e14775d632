//! A segment's map: which block holds each offset of each topic.
//!
//! Its file is a root and then pages, so finding one record reads a few kilobytes of it.

use std::collections::BTreeMap;
use std::ops::Range;

use strandlog_index::Index;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::codec::{Coding, Scheme};
use strandlog_model::file::{BLOCK_PREFIX, HEADER_BYTES, Header, Kind};
use strandlog_model::record::Stored;
use strandlog_model::{Error, Offset, Result, Timestamp, TopicId};

use super::{Block, EntryKind, Opening, SegmentId};
use crate::files::{Files, Name};
use crate::host::{Mode, PAGE};
use crate::trees::{self, TreeKey};

/// The spots in one page of a map's file.
const PAGE_SPOTS: usize = 256;
/// In a root, in place of whether the segment is packed.
const THINNED: u8 = 2;
/// Added to that if the segment's scheme follows its salt.
const CODED: u8 = 0x80;

/// One topic's records in one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spot {
    pub first: Offset,
    /// The broker time of the first.
    pub time: Timestamp,
    pub position: u32,
    pub len: u32,
}

/// The spots of rising offsets of one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Strip {
    pub spots: Vec<Spot>,
    /// The offset after the last.
    pub end: Offset,
}

impl Strip {
    /// The spots from the one that holds `offset` on, each with the offset after its last.
    pub fn spots_from(&self, offset: Offset) -> impl Iterator<Item = (Spot, Offset)> {
        let after = self.spots.partition_point(|spot| spot.first <= offset);
        let start = if after == 0 || offset >= self.end { self.spots.len() } else { after - 1 };
        (start..self.spots.len())
            .map(|at| (self.spots[at], self.spots.get(at + 1).map_or(self.end, |next| next.first)))
    }

    fn encode(spots: &[Spot], end: Offset) -> Vec<u8> {
        let mut page = Vec::new();
        let mut last = Spot { first: Offset(0), time: Timestamp(0), position: 0, len: 0 };
        page.put_varint(end.0);
        for &spot in spots {
            page.put_varint(spot.first.0 - last.first.0);
            page.put_varint(spot.time.0.wrapping_sub(last.time.0) as u64);
            page.put_varint((spot.position - last.position - last.len).into());
            page.put_varint(spot.len.into());
            last = spot;
        }
        page
    }

    pub fn decode(page: &[u8]) -> Result<Self> {
        let mut input = Reader::new(page);
        let mut strip = Self { end: Offset(input.varint()?), spots: Vec::new() };
        let mut last = Spot { first: Offset(0), time: Timestamp(0), position: 0, len: 0 };
        while !input.is_empty() {
            last = Spot {
                first: Offset(last.first.0.saturating_add(input.varint()?)),
                time: Timestamp(last.time.0.wrapping_add(input.varint()? as i64)),
                position: last.position.saturating_add(last.len).saturating_add(input.varint32()?),
                len: input.varint32()?,
            };
            if last.first >= strip.end || last.len > 1 << 24 || last.position > 1 << 31 {
                return Err(Error::damaged("a page of the map is out of range"));
            }
            strip.spots.push(last);
        }
        strip.spots.shrink_to_fit();
        Ok(strip)
    }
}

/// The file that a map describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub segment: SegmentId,
    /// It is the rewrite of the segment without its padding.
    pub packed: bool,
    pub salt: u64,
    pub scheme: Scheme,
    /// The end of its last write.
    pub len: u32,
    /// How much of that is blocks, and not padding.
    pub used: u32,
    /// If it was thinned: how many segments before it are part of it now.
    pub absorbed: Option<u32>,
}

impl Layout {
    /// What the map on disk says of `segment`.
    pub async fn read(files: &Files, segment: SegmentId) -> Result<Self> {
        Ok(Root::read(files, segment).await?.layout)
    }

    /// The oldest segment that is part of it.
    pub fn first(&self) -> SegmentId {
        SegmentId(self.segment.0.saturating_sub(self.absorbed.unwrap_or(0)))
    }

    pub fn name(&self) -> Name {
        if self.packed { Name::Packed(self.segment) } else { Name::Segment(self.segment) }
    }
}

/// A whole map in memory.
#[derive(Debug)]
pub(crate) struct SegmentMap {
    pub layout: Layout,
    pub(super) topics: BTreeMap<TopicId, Strip>,
    /// If it was thinned, and so lacks some offsets: how many records it has of each topic.
    pub(super) records: BTreeMap<TopicId, u64>,
    spots: usize,
}

impl SegmentMap {
    pub fn new(segment: SegmentId, salt: u64, scheme: Scheme) -> Self {
        let layout =
            Layout { segment, packed: false, salt, scheme, len: 0, used: 0, absorbed: None };
        Self { layout, topics: BTreeMap::new(), records: BTreeMap::new(), spots: 0 }
    }

    /// The position that a page's checksum covers. The real one is unknown until the root is made.
    pub fn page_place(start: u32) -> u64 {
        1 << 32 | u64::from(start)
    }

    pub fn spots(&self) -> usize {
        self.spots
    }

    /// Notes that the block at `position` holds the topic's next `offsets`. Those that go
    /// back, as only a damaged segment's do, are left out: every user of a map relies on its order.
    pub fn add(
        &mut self,
        topic: TopicId,
        offsets: Range<Offset>,
        time: Timestamp,
        position: u32,
        len: u32,
    ) {
        let strip = self.topics.entry(topic).or_default();
        if offsets.start < strip.end {
            return;
        }
        strip.end = offsets.end;
        if strip.spots.last().is_none_or(|last| last.position != position) {
            strip.spots.push(Spot { first: offsets.start, time, position, len });
            self.spots += 1;
        }
    }

    /// Notes the records of the segment's next block.
    pub fn take_in(&mut self, block: &Block<'_>) {
        self.layout.used += block.len;
        for (entry, record) in block.each() {
            if let Some(Stored { stamp, .. }) = record {
                let offsets = stamp.offset..stamp.offset.next();
                self.add(stamp.topic, offsets, stamp.time, block.position, block.len);
                self.count(stamp.topic);
            } else if entry.kind == EntryKind::Opening {
                self.layout.absorbed =
                    Opening::decode(entry.contents).ok().and_then(|it| it.absorbed);
            }
        }
    }

    /// Notes one more record of `topic` in a file that is not the live log.
    pub(super) fn count(&mut self, topic: TopicId) {
        if self.layout.absorbed.is_some() {
            *self.records.entry(topic).or_default() += 1;
        }
    }

    /// Reads a whole map's `file`.
    pub(super) fn decode(file: &[u8], coding: &Coding) -> Result<Self> {
        let root = Root::decode(Header::decode(file, Kind::Map)?, file, coding)?;
        let mut map =
            Self { layout: root.layout, records: root.records, topics: BTreeMap::new(), spots: 0 };
        for page in root.pages {
            let start = root.pages_at as usize + page.start as usize;
            let mut rest = Reader::new(file.get(start..).unwrap_or_default());
            let strip = Strip::decode(&root.header.take_block(
                coding,
                Self::page_place(page.start),
                &mut rest,
            )?)?;
            let whole = map.topics.entry(page.topic).or_default();
            if strip.spots.first().is_some_and(|first| first.first < whole.end) {
                return Err(Error::damaged("the pages of a map are out of order"));
            }
            whole.spots.extend(strip.spots);
            whole.end = whole.end.max(strip.end);
        }
        Ok(map)
    }

    /// Tells the index which offsets its segment holds.
    pub fn enter(&self, index: &Index) {
        for (topic, strip) in &self.topics {
            let mut value = Vec::new();
            value.put_varint(strip.spots[0].first.0);
            value.put_varint(self.layout.segment.0.into());
            index.put(trees::LOCATORS, &TreeKey::of(topic.0).number(strip.end.0), &value);
        }
    }

    /// The header of a map's `file` if all its checksums hold, and else the first bytes that fail.
    pub fn check(file: &[u8], coding: &Coding) -> Result<Header, Range<u64>> {
        let len = file.len() as u64;
        let header =
            Header::decode(file, Kind::Map).map_err(|_| 0..len.min(HEADER_BYTES as u64))?;
        let root = Root::decode(header, file, coding).map_err(|_| HEADER_BYTES as u64..len)?;
        for page in root.pages {
            let start = root.pages_at + u64::from(page.start);
            let mut rest = Reader::new(file.get(start as usize..).unwrap_or_default());
            let block = header.take_block(coding, Self::page_place(page.start), &mut rest);
            block.map_err(|_| start..start + u64::from(page.len))?;
        }
        Ok(header)
    }

    /// Whether the sound `file` with `header` is of this map.
    pub fn is_in(&self, file: &[u8], header: Header, coding: &Coding) -> bool {
        // A codec need not give the same bytes twice.
        let plain = |map: &Self| map.encode(Header::plain(Kind::Map, header.salt), coding);
        match header.scheme.is_plain() {
            true => file.starts_with(&plain(self)),
            false => Self::decode(file, coding).is_ok_and(|found| plain(&found) == plain(self)),
        }
    }

    /// The map's file.
    pub fn encode(&self, header: Header, coding: &Coding) -> Vec<u8> {
        let (mut root, mut pages) = (Vec::new(), Vec::new());
        root.put_varint(self.layout.segment.0.into());
        let Layout { packed, scheme, absorbed, .. } = self.layout;
        let form = if absorbed.is_some() { THINNED } else { packed.into() };
        root.put_u8(if scheme.is_plain() { form } else { form | CODED });
        root.put(&self.layout.salt.to_le_bytes());
        if !scheme.is_plain() {
            scheme.encode(&mut root);
        }
        root.put_varint(self.layout.len.into());
        root.put_varint(self.layout.used.into());
        if let Some(absorbed) = absorbed {
            root.put_varint(absorbed.into());
            root.put_varint(self.records.len() as u64);
            for (topic, &records) in &self.records {
                [topic.0.into(), records].into_iter().for_each(|number| root.put_varint(number));
            }
        }
        for (topic, strip) in &self.topics {
            for (number, spots) in strip.spots.chunks(PAGE_SPOTS).enumerate() {
                let next = strip.spots.get((number + 1) * PAGE_SPOTS);
                let page = Strip::encode(spots, next.map_or(strip.end, |spot| spot.first));
                let start = pages.len();
                header.put_block(coding, Self::page_place(start as u32), &page, &mut pages);
                root.put_varint(topic.0.into());
                root.put_varint(spots[0].first.0);
                root.put_varint((pages.len() - start) as u64);
            }
        }
        [header.wrap(coding, &root), pages].concat()
    }
}

/// Where one page of a map lies, counted from the end of the root.
#[derive(Clone, Copy, Debug)]
pub(super) struct PageRef {
    pub topic: TopicId,
    first: Offset,
    pub start: u32,
    pub len: u32,
}

/// The start of a map's file.
#[derive(Debug)]
pub(super) struct Root {
    pub header: Header,
    pub layout: Layout,
    /// Where in the file the pages start.
    pub pages_at: u64,
    pub pages: Vec<PageRef>,
    records: BTreeMap<TopicId, u64>,
}

impl Root {
    pub async fn read(files: &Files, segment: SegmentId) -> Result<Self> {
        let name = Name::Map(segment);
        let at = |error: Error| error.at(files.describe(name));
        // Not the cached handle, which may be of a map that was just replaced.
        let handle = files.open(name, Mode::Read).await?;
        let mut bytes = files.read(&handle, 0, PAGE).await?;
        let header = Header::decode(&bytes, Kind::Map).map_err(at)?;
        let len =
            HEADER_BYTES + BLOCK_PREFIX + Reader::new(&bytes[HEADER_BYTES + 4..]).u32()? as usize;
        if len > PAGE && len as u64 <= files.size(&handle).await? {
            bytes = files.read(&handle, 0, len).await?;
        }
        let root = Self::decode(header, &bytes, &files.coding).map_err(at)?;
        if root.layout.segment != segment {
            return Err(at(Error::damaged("it is the map of another segment")));
        }
        files.counters.bytes_read.add(len);
        Ok(root)
    }

    /// Reads the root from the first bytes of the file.
    pub fn decode(header: Header, file: &[u8], coding: &Coding) -> Result<Self> {
        let mut rest = Reader::new(&file[HEADER_BYTES..]);
        let root = header.take_block(coding, HEADER_BYTES as u64, &mut rest)?;
        let mut input = Reader::new(&root);
        let segment = SegmentId(input.varint32()?);
        let (form, salt) = (input.u8()?, input.u64()?);
        let scheme = if form & CODED == 0 { Scheme::PLAIN } else { Scheme::decode(&mut input)? };
        let form = form & !CODED;
        let (len, used) = (input.varint32()?, input.varint32()?);
        let mut layout =
            Layout { segment, packed: form > 0, salt, scheme, len, used, absorbed: None };
        let mut records = BTreeMap::new();
        if form == THINNED {
            layout.absorbed = Some(input.varint32()?);
            for _ in 0..input.varint()? {
                records.insert(TopicId(input.varint32()?), input.varint()?);
            }
        }
        let (mut pages, mut start) = (Vec::new(), 0_u32);
        while !input.is_empty() {
            let (topic, first) = (TopicId(input.varint32()?), Offset(input.varint()?));
            let len = input.varint32()?.min(1 << 20);
            pages.push(PageRef { topic, first, start, len });
            start = start.saturating_add(len);
        }
        Ok(Self {
            header,
            layout,
            pages_at: (file.len() - rest.rest().len()) as u64,
            pages,
            records,
        })
    }

    /// The page that holds `offset`, if any does.
    pub fn page(&self, topic: TopicId, offset: Offset) -> Option<PageRef> {
        let after = self.pages.partition_point(|page| (page.topic, page.first) <= (topic, offset));
        self.pages[..after].last().copied().filter(|page| page.topic == topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_that_go_back_leave_a_map_in_order() {
        let (mut map, topic) = (SegmentMap::new(SegmentId(1), 7, Scheme::PLAIN), TopicId(1));
        for (offset, position) in [(5, 100), (2, 200), (6, 300), (0, 300), (3, 400)] {
            map.add(topic, Offset(offset)..Offset(offset + 1), Timestamp(0), position, 100);
        }
        let spots = map.topics[&topic].spots_from(Offset(5));
        assert!(spots.map(|(spot, end)| (spot.position, end.0)).eq([(100, 6), (300, 7)]));
        let file = map.encode(Header::plain(Kind::Map, 1), &Coding::PLAIN);
        assert!(SegmentMap::check(&file, &Coding::PLAIN).is_ok());
    }
}
