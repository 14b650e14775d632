//! Reading records: from the tail in memory if they are there, and else from the device.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::bytes::Reader;
use strandlog_model::prefetch::{prefetch_after, prefetch_span};
use strandlog_model::record::Stored;
use strandlog_model::{Error, ErrorKind, Offset, Result, Timestamp, TopicId};

use super::block::{self, Header};
use super::locate::Located;
use super::wave::Wave;
use super::{Entry, EntryKind, Log, Place, State};
use crate::retention::Offsets;

/// The reads of a wave that the device has at once. The rest start as these end, so that it works while we do.
const DEPTH: usize = 96;
/// A scan that asks for this much at a time is read ahead.
const BULK_BYTES: usize = 128 << 10;

impl Located {
    /// Its bytes, if it lies whole and sound in `bytes`, which start at `position` of its file.
    fn checked<'a>(&self, bytes: &'a [u8], position: u32) -> Option<&'a [u8]> {
        let bytes = bytes.get(self.spot.position.checked_sub(position)? as usize..)?;
        // The device has left it outside the processor's cache.
        prefetch_span(bytes.as_ptr(), bytes.len());
        prefetch_span(bytes.as_ptr().wrapping_add(2048), bytes.len());
        let header = Header::peek(bytes, self.layout.segment, self.spot.position)?;
        (header.origin.salt == self.layout.salt).then(|| header.checked(bytes))?
    }
}

impl State {
    /// The bytes of `block`, if it is in memory.
    pub(super) fn recent(&self, block: &Located) -> Option<&[u8]> {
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
        bytes.get(skip..skip + block.spot.len as usize)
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
            let is_cold = |block| self.state.borrow().recent(block).is_none();
            if bytes >= BULK_BYTES && end < offsets.end && wave.blocks.last().is_some_and(is_cold) {
                self.ahead.note(
                    topic,
                    offsets.start,
                    end..offsets.end,
                    self.files.runtime.uptime(),
                );
            }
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

    /// The first offset of `range` that is `kept` and has the broker time `time` or later, or else its end.
    pub async fn seek(
        &self,
        topic: TopicId,
        time: Timestamp,
        (range, kept): (Range<Offset>, &Offsets),
    ) -> Result<Offset> {
        // The records of `earlier` start before the time, and those from `high` on do not.
        let (mut earlier, mut high) = (range.start..range.start, range.end);
        while let low = kept.first_from(earlier.end)
            && low < high
        {
            let middle = Offset(low.0.midpoint(high.0 - 1));
            let probe = kept.first_from(middle);
            if probe >= high {
                high = middle;
                continue;
            }
            let found = self.despite_rewrites(async || {
                let mut found = None;
                let first = |block| {
                    found = Some(block);
                    false
                };
                self.locate(topic, probe, first).await.map(|()| found)
            });
            let Some(block) = found.await? else { break };
            if block.spot.time < time {
                // A rewrite since the last probe may have joined that block to this one.
                earlier = block.spot.first.max(earlier.start)..block.end.min(high);
            } else {
                high = block.spot.first.max(low);
            }
        }
        let offsets: Vec<_> = kept.each(earlier).take(block::TARGET).collect();
        for record in Stored::each(&self.fetch(topic, &offsets, BULK_BYTES).await?) {
            let stamp = record?.stamp;
            if stamp.time >= time {
                return Ok(stamp.offset);
            }
        }
        Ok(kept.first_from(high).min(range.end))
    }

    /// Runs `read` again if it failed while a segment's file was being replaced, and once after healing.
    async fn despite_rewrites<T>(&self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        let mut is_healed = false;
        loop {
            let rewrites = self.maps.rewrites.get();
            let error = match read().await {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            drop(self.maps.switching.enter().await);
            if self.maps.rewrites.get() == rewrites {
                if is_healed || error.kind() != ErrorKind::Damaged {
                    return Err(error);
                }
                is_healed = Box::pin(self.files.heal()).await?;
                if !is_healed {
                    return Err(error);
                }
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
        let mut take = |block: &Located, stored: &[u8]| {
            let entries = block::entries(stored, block.layout.scheme, &self.files.coding);
            let entries = entries.map_err(|error| self.undecoded(topic, block, error))?;
            self.files.counters.bytes_read.add(block.spot.len as usize);
            let (mut input, mut examined) = (Reader::new(&entries), 0);
            while let Some(offset) = next.filter(|&offset| offset < block.end) {
                let entry = Entry::decode(&mut input).map_err(|_| self.damage(topic, block))?;
                let mut stamp = Reader::new(entry.contents);
                if entry.kind == EntryKind::Record
                    && stamp.varint32()? == topic.0
                    && stamp.varint()? == offset.0
                {
                    records.extend_from_slice(entry.sized);
                    prefetch_after(&records[records.len() - entry.sized.len()..]);
                    (next, examined) = (wanted.next(), examined + 1);
                }
            }
            self.files.counters.records_examined.add(examined);
            Ok::<_, Error>(())
        };

        let is_recent = |block: &Located| self.state.borrow().recent(block).is_some();
        let mut done = 0;
        while let Some(block) = wave.blocks.get(done) {
            if let Some(stored) = self.state.borrow().recent(block) {
                take(block, stored)?;
                done += 1;
                continue;
            }
            if self.ahead.holds(block) {
                let taken = self.take_ahead(&wave.blocks[done..], &mut take).await?;
                done += taken;
                continue;
            }
            // What is not in the tail is durable.
            let is_remote =
                self.files.tier.as_ref().is_some_and(|it| it.is_cold(block.layout.name()));
            let _turn = self.reading[usize::from(is_remote)].enter().await;
            let is_cold = |block: &&Located| !is_recent(block) && !self.ahead.holds(block);
            let cold = done + wave.blocks[done..].iter().take_while(is_cold).count();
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
                    let stored = block.checked(&bytes, blocks[0].spot.position);
                    take(block, stored.ok_or_else(|| self.damage(topic, block))?)?;
                }
            }
            done = cold;
        }
        Ok(())
    }

    /// Hands `take` the first of `blocks`, as far as one piece that was read ahead has them
    /// whole, and counts them. A piece that is used up or fails is dropped.
    async fn take_ahead(
        &self,
        blocks: &[Located],
        take: &mut impl FnMut(&Located, &[u8]) -> Result<()>,
    ) -> Result<usize> {
        let (mut taken, mut is_spent) = (0, true);
        if let Some((bytes, start)) = self.ahead.bytes_of(&blocks[0]).await {
            for block in blocks {
                let Some(stored) = block.checked(&bytes, start) else { break };
                take(block, stored)?;
                taken += 1;
                is_spent = (block.spot.position + block.spot.len - start) as usize == bytes.len();
            }
        }
        if is_spent {
            self.ahead.forget(&blocks[0]);
        }
        Ok(taken)
    }

    /// Words the codec's `error`, which is no damage if a key is missing.
    #[cold]
    fn undecoded(&self, topic: TopicId, block: &Located, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Damaged => error.at(self.damage(topic, block)),
            _ => error.at(self.files.describe(block.layout.name())),
        }
    }

    #[cold]
    fn damage(&self, topic: TopicId, block: &Located) -> Error {
        self.files.suspect(block.layout.name());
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
