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
                    return Box::pin(self.unreadable(topic, offsets, error)).await;
                }
                records => return records.map(Found::Records),
            }
        }
    }

    /// The same for [`Log::fetch`].
    pub async fn fetch_sound(
        &self,
        topic: TopicId,
        mut offsets: &[Offset],
        bytes: usize,
    ) -> Result<Found> {
        let end = offsets.last().map_or(Offset(0), |last| last.next());
        loop {
            match (self.fetch(topic, offsets, bytes).await, offsets) {
                (Err(error), &[first]) if is_damage(&error) => {
                    return Box::pin(self.unreadable(topic, first..end, error)).await;
                }
                (Err(error), [_, ..]) if is_damage(&error) => {
                    offsets = &offsets[..offsets.len().div_ceil(4)];
                }
                (records, _) => return records.map(Found::Records),
            }
        }
    }

    /// How far into `offsets` the damage reaches that the first of them has met.
    async fn unreadable(
        &self,
        topic: TopicId,
        offsets: Range<Offset>,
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

    /// Like [`Log::seek`], within `range`. Where damage hides the place, it errs towards the wider span.
    pub async fn seek_despite_damage(
        &self,
        topic: TopicId,
        (edge, time): (Edge, Timestamp),
        range: Range<Offset>,
    ) -> Result<Offset> {
        if range.start == Offset(0) {
            match self.seek(topic, time, range.end).await {
                Err(error) if is_damage(&error) => {}
                found => return found,
            }
        }
        Box::pin(self.seek_by_records(topic, (edge, time), range)).await
    }

    async fn seek_by_records(
        &self,
        topic: TopicId,
        (edge, time): (Edge, Timestamp),
        Range { start: mut low, end: mut high }: Range<Offset>,
    ) -> Result<Offset> {
        // Unreadable records take the time of their neighbour on the side of the span.
        while low < high {
            let middle = Offset(low.0.midpoint(high.0 - 1));
            let mut probe = middle;
            let is_earlier = loop {
                if let Found::Records(record) = self.fetch_sound(topic, &[probe], 0).await? {
                    break Stored::decode(&mut Reader::new(&record))?.stamp.time < time;
                }
                let extent = self.extent(topic, probe).await?;
                match edge {
                    Edge::Since if extent.end < high => probe = extent.end,
                    Edge::Until if extent.start > low => probe = Offset(extent.start.0 - 1),
                    _ => break edge == Edge::Until,
                }
            };
            if is_earlier { low = middle.next() } else { high = middle }
        }
        Ok(low)
    }
}
