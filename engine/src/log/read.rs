//! Reading records: from the tail in memory if they are there, and else from the device.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{Error, Offset, Result, Timestamp, TopicId};

use super::block::{self, Header};
use super::locate::Located;
use super::{Entry, EntryKind, Log, Place, State};

/// The bytes that one reader asks the device for at once, unless one block is larger.
const WAVE_BYTES: usize = 1088 << 10;
/// The separate reads among those.
const WAVE_READS: usize = 256;
/// Those that the device has at once. The rest start as these end, so that it works while we do.
const DEPTH: usize = 96;
/// One read is cheaper than two for blocks this close.
const GAP: u32 = 8 << 10;
/// A longer read is split, so that the device works on the parts at once.
const READ_BYTES: u32 = 256 << 10;

/// The blocks to be read next, in the order of their offsets.
#[derive(Default)]
struct Wave {
    blocks: Vec<Located>,
    /// The blocks that each read covers.
    reads: Vec<Range<usize>>,
    bytes: usize,
}

impl Wave {
    fn add(&mut self, block: Located) {
        let end = block.spot.position + block.spot.len;
        let joins = self.reads.last().and_then(|read| {
            let (first, last) = (self.blocks[read.start], self.blocks[read.end - 1]);
            let gap = block.spot.position.checked_sub(last.spot.position + last.spot.len)?;
            let near = gap <= GAP && end - first.spot.position <= READ_BYTES;
            (near && first.layout.salt == block.layout.salt).then_some(gap)
        });
        self.blocks.push(block);
        self.bytes += (joins.unwrap_or(0) + block.spot.len) as usize;
        match (joins, self.reads.last_mut()) {
            (Some(_), Some(read)) => read.end += 1,
            _ => self.reads.push(self.blocks.len() - 1..self.blocks.len()),
        }
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.bytes < bytes.min(WAVE_BYTES) && self.reads.len() < WAVE_READS
    }
}

impl State {
    /// The entries of `block`, if it is in memory.
    fn recent(&self, block: &Located) -> Option<&[u8]> {
        let place = Place { segment: block.layout.segment, position: block.spot.position };
        let (start, bytes) = if place >= self.end {
            (self.end, self.draft.as_ref()?.bytes())
        } else {
            let after = self.tail.partition_point(|write| write.place <= place);
            let write = self.tail.get(after.checked_sub(1)?)?;
            (write.place, write.bytes())
        };
        if start.segment != place.segment || block.layout.packed {
            return None;
        }
        let skip = (place.position - start.position) as usize;
        bytes.get(skip + block::HEADER..skip + block.spot.len as usize)
    }
}

impl Log {
    /// The stored records from the start of `offsets`: at least one, and about `bytes` of them.
    pub async fn scan(
        &self,
        topic: TopicId,
        offsets: Range<Offset>,
        bytes: usize,
    ) -> Result<Vec<u8>> {
        debug_assert!(offsets.start < offsets.end);
        self.despite_rewrites(async || {
            let mut wave = Wave::default();
            self.locate(topic, offsets.start, |block| {
                wave.add(block);
                block.end < offsets.end && wave.has_room(bytes)
            })
            .await?;
            let end = wave.blocks.last().map_or(offsets.start, |block| block.end.min(offsets.end));
            let mut records = Vec::with_capacity(wave.bytes);
            self.gather(topic, &wave, (offsets.start.0..end.0).map(Offset), &mut records).await?;
            Ok(records)
        })
        .await
    }

    /// The stored records at the first of the rising `offsets`: at least one, and about `bytes`.
    pub async fn fetch(&self, topic: TopicId, offsets: &[Offset], bytes: usize) -> Result<Vec<u8>> {
        self.despite_rewrites(async || {
            let (mut records, mut rest) = (Vec::new(), offsets);
            while !rest.is_empty() && records.len() < bytes.max(1) {
                let (mut wave, mut covered) = (Wave::default(), 0);
                // A block holds other records too, so one wave rarely gives all that is wanted.
                let wave_bytes = (4 * (bytes.max(1) - records.len())).max(1);
                while covered < rest.len() && wave.has_room(wave_bytes) {
                    self.locate(topic, rest[covered], |block| {
                        wave.add(block);
                        covered += rest[covered..].partition_point(|&offset| offset < block.end);
                        false
                    })
                    .await?;
                }
                self.gather(topic, &wave, rest[..covered].iter().copied(), &mut records).await?;
                rest = &rest[covered..];
            }
            Ok(records)
        })
        .await
    }

    /// The first offset below `end` whose broker time is `time` or later, or else `end`.
    pub async fn seek(&self, topic: TopicId, time: Timestamp, end: Offset) -> Result<Offset> {
        // The records of `earlier` start before the time, and those from `high` on do not.
        let (mut earlier, mut high) = (Offset(0)..Offset(0), end);
        while earlier.end < high {
            let middle = Offset(earlier.end.0.midpoint(high.0 - 1));
            let found = self.despite_rewrites(async || {
                let mut found = None;
                let first = |block| {
                    found = Some(block);
                    false
                };
                self.locate(topic, middle, first).await.map(|()| found)
            });
            let Some(block) = found.await? else { break };
            if block.spot.time < time {
                earlier = block.spot.first..block.end.min(high);
            } else {
                high = block.spot.first;
            }
        }
        if earlier.start < earlier.end {
            for record in Stored::each(&self.scan(topic, earlier, 0).await?) {
                let stamp = record?.stamp;
                if stamp.time >= time {
                    return Ok(stamp.offset);
                }
            }
        }
        Ok(high)
    }

    /// Runs `read` again if it failed while a segment's file was being replaced.
    async fn despite_rewrites<T>(&self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        loop {
            let rewrites = self.maps.rewrites.get();
            let error = match read().await {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            let _switched = self.maps.switching.enter().await;
            if self.maps.rewrites.get() == rewrites {
                return Err(error);
            }
        }
    }

    /// Adds the records at the rising offsets `wanted`, all of which lie in `wave`, to `records`.
    async fn gather(
        &self,
        topic: TopicId,
        wave: &Wave,
        mut wanted: impl Iterator<Item = Offset>,
        records: &mut Vec<u8>,
    ) -> Result<()> {
        let mut next = wanted.next();
        let mut take = |block: &Located, entries: &[u8]| {
            self.files.counters.bytes_read.add(block.spot.len as usize);
            let (mut input, mut examined) = (Reader::new(entries), 0);
            while let Some(offset) = next.filter(|&offset| offset < block.end) {
                let entry = Entry::decode(&mut input).map_err(|_| self.damage(topic, block))?;
                let mut stamp = Reader::new(entry.contents);
                if entry.kind == EntryKind::Record
                    && stamp.varint32()? == topic.0
                    && stamp.varint()? == offset.0
                {
                    records.extend_from_slice(entry.sized);
                    (next, examined) = (wanted.next(), examined + 1);
                }
            }
            self.files.counters.records_examined.add(examined);
            Ok::<_, Error>(())
        };

        let is_recent = |block: &Located| self.state.borrow().recent(block).is_some();
        let mut done = 0;
        while let Some(block) = wave.blocks.get(done) {
            if let Some(entries) = self.state.borrow().recent(block) {
                take(block, entries)?;
                done += 1;
                continue;
            }
            // What is not in the tail is durable.
            let _turn = self.reading.enter().await;
            let cold = done + wave.blocks[done..].iter().take_while(|b| !is_recent(b)).count();
            let parts = wave.reads.iter().map(move |read| read.start.max(done)..read.end.min(cold));
            let parts = parts.filter(|part| !part.is_empty()).map(|part| &wave.blocks[part]);
            let reads = parts.map(async |blocks| {
                let (first, last) = (blocks[0], blocks[blocks.len() - 1]);
                let len = last.spot.position + last.spot.len - first.spot.position;
                let handle = self.files.reader(first.layout.name()).await?;
                let bytes = self.files.read(&handle, first.spot.position.into(), len as usize);
                Ok::<_, Error>((blocks, bytes.await?))
            });
            let mut reads = stream::iter(reads).buffered(DEPTH);
            while let Some((blocks, bytes)) = reads.try_next().await? {
                for block in blocks {
                    let bytes = &bytes[(block.spot.position - blocks[0].spot.position) as usize..];
                    let entries = Header::peek(bytes, block.layout.segment, block.spot.position)
                        .filter(|header| header.origin.salt == block.layout.salt)
                        .and_then(|header| header.entries(bytes));
                    take(block, entries.ok_or_else(|| self.damage(topic, block))?)?;
                }
            }
            done = cold;
        }
        Ok(())
    }

    #[cold]
    fn damage(&self, topic: TopicId, block: &Located) -> Error {
        Error::damaged(format!(
            "{} is damaged in the {} bytes from byte {}, which held offsets {} to {} of topic {topic}",
            self.files.describe(block.layout.name()),
            block.spot.len,
            block.spot.position,
            block.spot.first,
            block.end.0 - 1,
        ))
    }
}
