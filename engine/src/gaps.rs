//! The offsets whose records a repair has given up.
//!
//! Whoever asks the log for records goes round them: the log itself takes a
//! missing offset for damage.

use std::cell::OnceCell;
use std::ops::Range;

use strandlog_index::Index;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Gap, Offset, Result, ShardId, Timestamp, TopicId, Version};

use crate::cache::Map;
use crate::retention::Offsets;
use crate::shard::Parts;
use crate::topic::Topic;
use crate::trees::{self, TreeKey};

const COUNTED: u8 = 1;
const KEYS_KNOWN: u8 = 2;

/// The time before all records.
pub(crate) const DAWN: Timestamp = Timestamp(i64::MIN);

/// One gap, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    pub offsets: Range<Offset>,
    /// The bounds of its records' broker times.
    pub since: Timestamp,
    pub until: Timestamp,
    /// Each offset had a record. Otherwise they are as many as the lost bytes could have held.
    pub is_counted: bool,
    /// The index has the last version of every key that ended in it.
    pub keys_known: bool,
}

impl Hole {
    pub fn encode(&self, topic: TopicId, out: &mut Vec<u8>) {
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        out.put_varint(topic.0.into());
        out.put_u8(flag(self.is_counted, COUNTED) | flag(self.keys_known, KEYS_KNOWN));
        [self.offsets.start, self.offsets.end].iter().for_each(|offset| out.put_varint(offset.0));
        [self.since, self.until].iter().for_each(|time| out.put_i64(time.0));
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<(TopicId, Self)> {
        let (topic, flags) = (TopicId(input.varint32()?), input.u8()?);
        let offsets = Offset(input.varint()?)..Offset(input.varint()?);
        let (since, until) = (Timestamp(input.i64()?), Timestamp(input.i64()?));
        if offsets.is_empty() || offsets.end.0 > u64::MAX / 2 {
            return Err(Error::damaged("a gap is out of range"));
        }
        let (is_counted, keys_known) = (flags & COUNTED != 0, flags & KEYS_KNOWN != 0);
        Ok((topic, Self { offsets, since, until, is_counted, keys_known }))
    }

    /// How many of its offsets lie in `range`.
    pub fn overlap(&self, range: &Range<Offset>) -> u64 {
        self.offsets.end.min(range.end).0.saturating_sub(self.offsets.start.max(range.start).0)
    }

    /// How many of those are in `set`.
    pub fn among(&self, set: &Offsets, range: &Range<Offset>) -> u64 {
        set.count(self.offsets.start.max(range.start)..self.offsets.end.min(range.end))
    }

    pub fn notice(&self, topic: &str, shard: ShardId) -> Gap {
        let mut gap = Gap::default();
        (gap.topic, gap.shard, gap.offsets) = (topic.to_owned(), shard, self.offsets.clone());
        gap.records = self.is_counted.then(|| self.overlap(&self.offsets));
        (gap.since, gap.until) = (Some(self.since).filter(|&time| time > DAWN), Some(self.until));
        gap
    }

    pub fn save(&self, topic: TopicId, index: &Index) {
        let mut value = Vec::new();
        self.encode(topic, &mut value);
        index.put(trees::GAPS, &TreeKey::of(topic.0).number(self.offsets.start.0), &value);
    }
}

/// One topic's holes, in the order of their offsets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holes<'a>(pub &'a [Hole]);

impl<'a> Holes<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Those that reach into `range`.
    pub fn within(self, range: Range<Offset>) -> impl Iterator<Item = &'a Hole> {
        let passed = self.0.partition_point(|hole| hole.offsets.end <= range.start);
        self.0[passed..].iter().take_while(move |hole| hole.overlap(&range) > 0)
    }

    /// The one that holds `offset`.
    pub fn at(self, offset: Offset) -> Option<&'a Hole> {
        self.within(offset..offset.next()).next()
    }

    /// The first offset from `offset` on that is in none.
    pub fn skip(self, mut offset: Offset) -> Offset {
        while let Some(hole) = self.at(offset) {
            offset = hole.offsets.end;
        }
        offset
    }

    /// The first records of `range` that follow each other without a hole; empty if it has none.
    pub fn stretch(self, range: Range<Offset>) -> Range<Offset> {
        let start = self.skip(range.start).min(range.end);
        start..self.within(start..range.end).next().map_or(range.end, |hole| hole.offsets.start)
    }

    /// The first record from `offset` on that is in `set`.
    pub fn first_among(self, set: &Offsets, mut offset: Offset) -> Offset {
        loop {
            offset = set.first_from(offset);
            let Some(hole) = self.at(offset) else { return offset };
            offset = hole.offsets.end;
        }
    }

    /// How many records `range` has that are in `set`.
    pub fn records_in(self, set: &Offsets, range: Range<Offset>) -> u64 {
        let lost: u64 = self.within(range.clone()).map(|hole| hole.among(set, &range)).sum();
        set.count(range) - lost
    }
}

/// The holes of all topics. They are set once, as the shard opens.
#[derive(Debug, Default)]
pub(crate) struct Gaps(OnceCell<Map<TopicId, Vec<Hole>>>);

impl Gaps {
    #[inline]
    pub fn of(&self, topic: TopicId) -> Holes<'_> {
        Holes(self.0.get().and_then(|all| all.get(&topic)).map_or(&[], Vec::as_slice))
    }

    pub fn set(&self, all: Map<TopicId, Vec<Hole>>) {
        self.0.set(all).expect("a shard's gaps are set once");
    }

    /// All that `index` has.
    pub async fn load(index: &Index) -> Result<Map<TopicId, Vec<Hole>>> {
        let (mut all, mut entries) =
            (Map::<_, Vec<_>>::default(), index.scan(trees::GAPS, &[], &[]));
        while let Some((_, value)) = entries.next().await? {
            let (topic, hole) = Hole::decode(&mut Reader::new(value))?;
            all.entry(topic).or_default().push(hole);
        }
        Ok(all)
    }
}

/// Which end of a span of time is sought. A gap that may reach into the span falls inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    Since,
    Until,
}

impl Parts {
    /// The first offset below `end` whose broker time is `time` or later, or else `end`.
    pub(crate) async fn seek(
        &self,
        topic: TopicId,
        (edge, time): (Edge, Timestamp),
        end: Offset,
    ) -> Result<Offset> {
        let mut range = Offset(0)..end;
        for hole in self.gaps.of(topic).within(range.clone()) {
            if time <= if edge == Edge::Since { hole.until } else { hole.since } {
                range.end = hole.offsets.start;
                break;
            }
            range.start = hole.offsets.end.min(end);
        }
        let (_lease, kept) = (self.remains.lease(), self.remains.kept(topic));
        self.log.seek_despite_damage(topic, (edge, time), (range, &kept)).await
    }

    pub(crate) fn notice(&self, topic: &Topic, hole: &Hole) -> Gap {
        hole.notice(&topic.info().name, self.options.id)
    }

    /// Whether `key` may have had a record in `hole`.
    pub(crate) async fn may_have_lost(
        &self,
        topic: TopicId,
        key: &[u8],
        hole: &Hole,
    ) -> Result<bool> {
        if !hole.keys_known {
            return Ok(true);
        }
        let Some(head) = self.index.head(topic, key).await? else { return Ok(false) };
        let reached = |offset| offset >= hole.offsets.start;
        let due = self.first_version(topic, key, (Version(1), head), reached).await?;
        if due > head.version {
            return Ok(false);
        }
        Ok(self.survivor_from(topic, key, due).await?.is_none_or(|(version, _)| version != due))
    }

    /// The record that survives of those that `key` had up to the one at `offset`.
    pub(crate) async fn survivor(
        &self,
        topic: TopicId,
        key: &[u8],
        offset: Offset,
    ) -> Result<Option<Offset>> {
        let Some(head) = self.index.head(topic, key).await? else { return Ok(None) };
        Ok(self.newest_below(topic, key, head, offset.next()).await?.map(|(_, offset)| offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_go_round_holes_that_touch() {
        let offsets = |range: Range<u64>| Offset(range.start)..Offset(range.end);
        let hole = |range| Hole {
            offsets: offsets(range),
            since: DAWN,
            until: DAWN,
            is_counted: true,
            keys_known: true,
        };
        let all = [2..4, 4..5, 8..9].map(hole);
        let holes = Holes(&all);
        for (range, stretch, records) in [
            (0..10, 0..2, 6),
            (3..10, 5..8, 4),
            (2..5, 5..5, 0),
            (8..10, 9..10, 1),
            (3..3, 3..3, 0),
        ] {
            assert_eq!(holes.stretch(offsets(range.clone())), offsets(stretch));
            assert_eq!(holes.records_in(&Offsets::default(), offsets(range)), records);
        }
    }
}
