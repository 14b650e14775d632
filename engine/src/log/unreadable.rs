//! Reading up to damage that nobody has repaired, and finding where it ends.
//!
//! All of this starts only once a read has failed, so a healthy log pays nothing for it.

use std::ops::Range;

use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{
    Error, ErrorKind, Gap, GapReason, Offset, Result, ShardId, Timestamp, TopicId,
};

use super::Log;
use crate::gaps::Edge;
use crate::retention::Offsets;

/// The records that are fetched at a time where some are missing between them.
const SPARSE: usize = 4096;

/// What lies at the first of the offsets that were asked for.
pub(crate) enum Found {
    /// Stored records, end to end.
    Records(Vec<u8>),
    Unreadable(Unreadable),
}

/// Records that fail their checks, or that a damaged map hides.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub offsets: Range<Offset>,
    pub error: Error,
}

impl Unreadable {
    pub fn notice(&self, topic: &str, shard: ShardId) -> Gap {
        let mut gap = Gap::default();
        (gap.reason, gap.topic, gap.shard) = (GapReason::Damaged, topic.to_owned(), shard);
        gap.records = Some(self.offsets.end.0 - self.offsets.start.0);
        gap.offsets = self.offsets.clone();
        gap.cause = Some(self.error.clone().with_advice().to_string());
        gap
    }
}

fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::Damaged
}

impl Log {
    /// Like [`Log::scan`], but it stops short of damage, or gives the damage that it starts in.
    pub async fn scan_sound(
        &self,
        topic: TopicId,
        offsets: Range<Offset>,
        mut bytes: usize,
    ) -> Result<Found> {
        loop {
            match self.scan(topic, offsets.clone(), bytes).await {
                Err(error) if is_damage(&error) && bytes > 0 => bytes /= 4,
                Err(error) if is_damage(&error) => {
                    return Box::pin(self.unreadable(topic, offsets, |_| true, error)).await;
                }
                records => return records.map(Found::Records),
            }
        }
    }

    /// The same for those of `offsets` that are in `set`. It gives no records if there are none.
    pub async fn scan_among(
        &self,
        topic: TopicId,
        set: &Offsets,
        offsets: Range<Offset>,
        bytes: usize,
    ) -> Result<Found> {
        let start = set.first_from(offsets.start);
        if start >= offsets.end {
            return Ok(Found::Records(Vec::new()));
        }
        let dense = start..set.first_lost_in(start..offsets.end);
        if dense.end == offsets.end || dense.end.0 - start.0 >= SPARSE as u64 / 8 {
            return self.scan_sound(topic, dense, bytes).await;
        }
        let wanted: Vec<_> = set.each(start..offsets.end).take(SPARSE).collect();
        self.fetch_sound(topic, &wanted, bytes).await
    }

    /// The same for [`Log::fetch`].
    pub async fn fetch_sound(
        &self,
        topic: TopicId,
        mut offsets: &[Offset],
        bytes: usize,
    ) -> Result<Found> {
        let (all, end) = (offsets, offsets.last().map_or(Offset(0), |last| last.next()));
        loop {
            match (self.fetch(topic, offsets, bytes).await, offsets) {
                (Err(error), &[first]) if is_damage(&error) => {
                    let is_there = |offset| all.binary_search(&offset).is_ok();
                    return Box::pin(self.unreadable(topic, first..end, is_there, error)).await;
                }
                (Err(error), [_, ..]) if is_damage(&error) => {
                    offsets = &offsets[..offsets.len().div_ceil(4)];
                }
                (records, _) => return records.map(Found::Records),
            }
        }
    }

    /// How far into `offsets` the damage reaches that the first of them has met. It goes on
    /// from block to block only at a record that `is_there`, since one that is gone reads as damaged.
    async fn unreadable(
        &self,
        topic: TopicId,
        offsets: Range<Offset>,
        is_there: impl Fn(Offset) -> bool,
        error: Error,
    ) -> Result<Found> {
        // A bit that flipped only on its way here is no cause to pass over records.
        let mut end = offsets.start;
        if let Ok(record) = self.fetch(topic, &[end], 0).await {
            return Ok(Found::Records(record));
        }
        loop {
            end = self.extent(topic, end).await?.end.min(offsets.end);
            if end == offsets.end
                || !is_there(end)
                || !self.scan(topic, end..end.next(), 0).await.is_err_and(|error| is_damage(&error))
            {
                return Ok(Found::Unreadable(Unreadable { offsets: offsets.start..end, error }));
            }
            self.files.runtime.pause().await;
        }
    }

    /// The offsets in the block that holds `offset`, or in its segment if the map is damaged.
    /// They always include `offset`, so whoever steps over them gets on.
    async fn extent(&self, topic: TopicId, offset: Offset) -> Result<Range<Offset>> {
        let mut extent = offset..offset.next();
        let first = |block: super::locate::Located| {
            extent = block.spot.first..block.end;
            false
        };
        match self.locate(topic, offset, first).await {
            Err(error) if is_damage(&error) => {
                // The index may have dropped a deleted topic's older segments, and name a later one.
                let (span, _) = self.span_of(topic, offset).await?;
                Ok(if span.contains(&offset) { span } else { offset..span.start })
            }
            located => located.map(|()| extent),
        }
    }

    /// Like [`Log::seek`]. Where damage hides the place, it errs towards the wider span.
    pub async fn seek_despite_damage(
        &self,
        topic: TopicId,
        (edge, time): (Edge, Timestamp),
        among: (Range<Offset>, &Offsets),
    ) -> Result<Offset> {
        match self.seek(topic, time, among.clone()).await {
            Err(error) if is_damage(&error) => {
                Box::pin(self.seek_by_records(topic, (edge, time), among)).await
            }
            found => found,
        }
    }

    async fn seek_by_records(
        &self,
        topic: TopicId,
        (edge, time): (Edge, Timestamp),
        (range, kept): (Range<Offset>, &Offsets),
    ) -> Result<Offset> {
        let Range { start: mut low, end: mut high } = range;
        // Unreadable records take the time of their neighbour on the side of the span.
        while low < high {
            let middle = Offset(low.0.midpoint(high.0 - 1));
            let Some(own) = kept.each(middle..high).next() else {
                high = middle;
                continue;
            };
            let mut probe = own;
            let is_earlier = loop {
                if let Found::Records(record) = self.fetch_sound(topic, &[probe], 0).await? {
                    break Stored::decode(&mut Reader::new(&record))?.stamp.time < time;
                }
                let extent = self.extent(topic, probe).await?;
                let neighbour = match edge {
                    Edge::Since => kept.each(extent.end..high).next(),
                    Edge::Until => kept.last_in(low..extent.start),
                };
                let Some(neighbour) = neighbour else { break edge == Edge::Until };
                probe = neighbour;
            };
            if is_earlier { low = own.next() } else { high = middle }
        }
        Ok(kept.first_from(low).min(range.end))
    }
}
