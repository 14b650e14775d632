//! How to find a pattern's records in a range of offsets: by the index if that
//! is selective, and else by scanning the topic. Either way they come in offset order.

use std::ops::Range;

use roaring::RoaringTreemap;
use strandlog_model::{Offset, Pattern, Result, TopicId, Version};

use crate::log::Found;
use crate::retention::Offsets;
use crate::shard::Parts;

/// A range this short is scanned sooner than the index is asked.
const SHORT: u64 = 512;
/// The most offsets that a plan keeps for a pattern. A broader one is scanned.
const MOST_OFFSETS: u64 = 1 << 20;
/// The offsets that are fetched at a time.
const STEP: usize = 2048;

pub(super) enum Plan {
    Scan,
    /// One key's history, from this version on.
    Key(Version),
    Offsets(RoaringTreemap),
}

impl Plan {
    /// The plan for every version from `from` on of each matching key.
    pub async fn every(
        parts: &Parts,
        topic: TopicId,
        pattern: &Pattern,
        from: Version,
        (range, readable): (Range<Offset>, &Offsets),
    ) -> Result<Self> {
        let len = readable.count(range.clone());
        let key = pattern.literal_prefix().as_bytes();
        if pattern.is_key() {
            let mut first = from.max(Version(1));
            if (range.start > Offset(0) || !readable.is_whole())
                && let Some(head) = parts.index.head(topic, key).await?
            {
                let reached = |offset| offset >= range.start && readable.contains(offset);
                first = first.max(parts.first_version(topic, key, (first, head), reached).await?);
            }
            return Ok(Self::Key(first));
        }
        if pattern.is_whole_topic() || len <= SHORT {
            return Ok(Self::Scan);
        }
        // Giving up here wastes a fraction of what the scan then costs.
        let (mut allowance, mut offsets) = (len / 4, Vec::new());
        let mut runs = parts.index.histories(topic, key);
        while let Some((key, _, run)) = runs.next().await? {
            let before = offsets.len();
            if pattern.matches(key) {
                offsets.extend(
                    run.iter()
                        .filter(|&it| range.contains(it) && readable.contains(*it))
                        .map(|offset| offset.0),
                );
            }
            match allowance.checked_sub((offsets.len() - before).max(1) as u64) {
                Some(left) if offsets.len() as u64 <= MOST_OFFSETS => allowance = left,
                _ => return Ok(Self::Scan),
            }
        }
        offsets.sort_unstable();
        Ok(Self::Offsets(offsets.into_iter().collect()))
    }

    /// The plan for each matching key's newest record below the end of `range`.
    pub async fn newest(
        parts: &Parts,
        topic: TopicId,
        pattern: &Pattern,
        (range, readable): (Range<Offset>, &Offsets),
    ) -> Result<Self> {
        let mut offsets = RoaringTreemap::new();
        let mut heads = super::keys::Heads::open(parts, topic, pattern, None);
        while let Some((key, head)) = heads.next(parts, pattern).await? {
            let newest = parts.newest_below(topic, key, head, range.end).await?;
            let is_wanted = |&offset: &Offset| offset >= range.start && readable.contains(offset);
            offsets.extend(newest.map(|it| it.1).filter(is_wanted).map(|offset| offset.0));
        }
        Ok(Self::Offsets(offsets))
    }

    /// Gives up the next of its own offsets that are not `readable` any more, and counts them.
    pub fn drop_removed(&mut self, readable: &Offsets, from: Offset) -> u64 {
        let Self::Offsets(offsets) = self else { return 0 };
        offsets.remove_range(..from.0);
        let (mut left, mut removed) = (0, Vec::new());
        for offset in offsets.iter() {
            match readable.contains(Offset(offset)) {
                true if left == STEP => break,
                true => left += 1,
                false => removed.push(offset),
            }
        }
        removed.iter().for_each(|&offset| _ = offsets.remove(offset));
        removed.len() as u64
    }

    /// The next stored records in `range`, which has no gap, that may match; none when it has no more.
    /// The caller starts the next range after the last of them.
    pub async fn step(
        &mut self,
        parts: &Parts,
        topic: TopicId,
        pattern: &Pattern,
        (range, readable): (Range<Offset>, &Offsets),
        bytes: usize,
    ) -> Result<Found> {
        let offsets: Vec<_> = match self {
            Self::Scan => return parts.log.scan_among(topic, readable, range, bytes).await,
            Self::Key(first) => loop {
                let run =
                    parts.index.history(topic, pattern.as_str().as_bytes(), *first, STEP).await?;
                let passed =
                    run.partition_point(|&(_, at)| at < range.start || !readable.contains(at));
                *first = run[..passed].last().map_or(*first, |(version, _)| version.next());
                if passed < STEP {
                    let offsets = run[passed..].iter().map(|&(_, offset)| offset);
                    let offsets = offsets.take_while(|&offset| offset < range.end);
                    break offsets.filter(|&offset| readable.contains(offset)).collect();
                }
            },
            Self::Offsets(offsets) => {
                offsets.remove_range(..range.start.0);
                let ahead = offsets.iter().map(Offset).take_while(|&at| at < range.end);
                ahead.filter(|&at| readable.contains(at)).take(STEP).collect()
            }
        };
        parts.log.fetch_sound(topic, &offsets, bytes).await
    }
}
