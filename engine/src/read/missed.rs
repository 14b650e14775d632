//! Telling a read of the records that it asked for and that have been removed.
//!
//! A fresh read asks for what is there when it opens, and for all that comes later. One with
//! a cursor or a first version also asks for what had gone by then.

use std::ops::Range;

use strandlog_model::{Gap, GapReason, Offset, Result, Version};

use crate::retention::Offsets;
use crate::shard::Parts;
use crate::topic::Topic;

/// What a read expects to find ahead of it: so many records below an offset, and all from there on.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Expected {
    end: Offset,
    records: u64,
}

impl Expected {
    /// Just what `readable` has of `range`, which starts where the read stands.
    pub fn only(readable: &Offsets, range: Range<Offset>) -> Self {
        Self { end: range.end, records: readable.count(range) }
    }

    /// How many records are missing from the start of `ahead` on, and where they end. They are not expected again.
    pub fn missed(&mut self, readable: &Offsets, ahead: Range<Offset>) -> (u64, Offset) {
        let (known, end) = (self.end.max(ahead.start), self.end.max(ahead.end));
        let wanted = self.records + end.0.saturating_sub(known.0);
        *self = Self::only(readable, ahead.start..end);
        (wanted.saturating_sub(self.records), end)
    }

    /// Notes that the read has gone through `range`, by the set that [`Expected::missed`] last had.
    pub fn pass(&mut self, readable: &Offsets, range: Range<Offset>) {
        let passed = readable.count(range.start..range.end.min(self.end));
        self.records = self.records.saturating_sub(passed);
    }
}

impl Parts {
    pub(super) fn removed(
        &self,
        topic: &Topic,
        offsets: Range<Offset>,
        records: Option<u64>,
    ) -> Gap {
        let mut gap = Gap::default();
        (gap.reason, gap.topic) = (GapReason::Removed, topic.info().name.clone());
        (gap.shard, gap.offsets, gap.records) = (self.options.id, offsets, records);
        gap
    }

    /// The notice for the versions of `key` from `from` on that lay in `ahead` and are not `readable`.
    pub(super) async fn removed_of_key(
        &self,
        topic: &Topic,
        (key, from): (&[u8], Version),
        readable: &Offsets,
        ahead: Range<Offset>,
    ) -> Result<Option<Gap>> {
        let Some(head) = self.index.head(topic.id, key).await? else { return Ok(None) };
        let is_left = |offset| readable.contains(offset);
        let first = self.first_version(topic.id, key, (Version(1), head), is_left).await?;
        // The index may have dropped the versions before the first that is left.
        let left = self.index.history(topic.id, key, first, 1).await?.first().map(|it| it.0);
        let (from, last) =
            (from.max(Version(1)), Version(left.unwrap_or(head.version.next()).0 - 1));
        let mut offset = Some(head.offset).filter(|_| last == head.version);
        if offset.is_none() {
            let found = self.index.history(topic.id, key, last, 1).await?;
            offset = found.first().filter(|it| it.0 == last).map(|it| it.1);
        }
        if last < from || offset.is_some_and(|offset| offset < ahead.start) {
            return Ok(None);
        }
        let count = Some(last.0 - from.0 + 1).filter(|_| ahead.start == Offset(0));
        let mut gap = self.removed(topic, ahead, count);
        gap.cause =
            Some(format!("{} has nothing up to version {last}", String::from_utf8_lossy(key)));
        Ok(Some(gap))
    }
}
