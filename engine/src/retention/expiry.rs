//! Holding a topic to its limits of time, bytes and versions for each key.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{Error, Offset, Result, Timestamp, Version};

use super::{Offsets, Remains};
use crate::Shard;
use crate::gaps::Edge;
use crate::log::Found;
use crate::topic::Topic;

/// How long a record waits before it puts older ones out, so that a follower still gets those.
const DELAY: Duration = Duration::from_millis(900);
/// The same while history is being read, so that a short read finds each key as it was.
const DELAY_FOR_HISTORY: Duration = Duration::from_secs(5);
/// The log that is read in one step, and the records that are put out together.
const SCAN_BYTES: usize = 1 << 20;
const OFFSETS: usize = 1 << 17;
/// One topic counts versions for at most this long before the others have a turn.
const SLICE: Duration = Duration::from_millis(250);
const LOOKUPS: usize = 32;

#[derive(Default)]
pub(super) struct Expiry {
    /// No record that is left is older.
    oldest: Option<Timestamp>,
    /// Where the topic ended at some uptimes, oldest first.
    ends: VecDeque<(Duration, Offset)>,
}

impl Shard {
    /// Hides what is beyond the limits of `topic`. Says whether it has stopped short.
    pub(super) async fn expire(&self, topic: &Topic, remains: &Remains) -> Result<bool> {
        let (settings, _lease) = (topic.info().settings.clone(), self.remains.lease());
        if let Some(span) = settings.retain_for {
            self.cut_to_age(topic, remains, self.now().before(span)).await?;
        }
        let (mut is_short, mut end) = (false, topic.visible());
        if let Some(versions) = settings.keep_last {
            is_short = self.count_versions(topic, remains, versions).await?;
            // Or the versions that are about to go would push other keys out.
            end = end.min(remains.facts.borrow().counted_to);
        }
        let shards = if topic.is_total() { 1 } else { self.options.shards };
        let limit = topic.info().settings.retain_bytes.map(|it| it.div_ceil(shards.into()));
        if let Some(limit) = limit {
            is_short |= self.cut_to_size(topic, remains, (limit, end)).await?;
        }
        Ok(is_short)
    }

    pub(super) fn raise_floor(&self, topic: &Topic, remains: &Remains, floor: Offset) {
        if remains.retained.get().first_from(Offset(0)) < floor {
            let mut rest = Offsets::default();
            rest.remove_range(Offset(0)..floor);
            remains.expire(&rest);
            self.fade_floor(topic, remains, floor);
        }
    }

    async fn cut_to_age(&self, topic: &Topic, remains: &Remains, least: Timestamp) -> Result<()> {
        let (end, oldest) = (topic.visible(), remains.expiry.borrow().oldest);
        if oldest.is_some_and(|oldest| oldest >= least)
            || remains.retained.get().first_from(Offset(0)) >= end
        {
            return Ok(());
        }
        let floor = self.seek(topic.id, (Edge::Since, least), end).await?;
        // The limit may have been lifted meanwhile.
        if topic.info().settings.retain_for.is_none_or(|span| self.now().before(span) < least) {
            return Ok(());
        }
        self.raise_floor(topic, remains, floor);
        let kept = remains.kept.get();
        let first = self.gaps.of(topic.id).first_among(&kept, floor);
        if first < end
            && let Found::Records(record) = self.log.fetch_sound(topic.id, &[first], 0).await?
        {
            let time = Stored::decode(&mut Reader::new(&record))?.stamp.time;
            remains.expiry.borrow_mut().oldest = Some(time);
        }
        Ok(())
    }

    /// The offset below which records have waited long enough to put older ones out.
    fn ripe_end(&self, topic: &Topic, remains: &Remains) -> Offset {
        let (now, ends) = (self.runtime().uptime(), &mut remains.expiry.borrow_mut().ends);
        if ends.back().is_none_or(|last| last.1 < topic.visible()) {
            ends.push_back((now, topic.visible()));
        }
        let delay = if topic.histories.get() > 0 { DELAY_FOR_HISTORY } else { DELAY };
        let ripe = ends.partition_point(|end| end.0 + delay <= now);
        ends.drain(..ripe.saturating_sub(1));
        ends.front().filter(|_| ripe > 0).map_or(Offset(0), |end| end.1)
    }

    /// Goes through the records that are new, each of which puts out the one `versions` before it.
    async fn count_versions(
        &self,
        topic: &Topic,
        remains: &Remains,
        versions: u64,
    ) -> Result<bool> {
        let mut at = {
            let facts = &mut *remains.facts.borrow_mut();
            if std::mem::replace(&mut facts.counted_for, versions) > versions {
                facts.counted_to = Offset(0);
            }
            facts.counted_to
        };
        let (end, holes) = (self.ripe_end(topic, remains), self.gaps.of(topic.id));
        let (mut out, deadline) = (Vec::new(), self.runtime().uptime() + SLICE);
        while at < end && out.len() < OFFSETS && self.runtime().uptime() < deadline {
            self.check_running()?;
            let kept = remains.kept.get();
            let stretch = holes.stretch(holes.first_among(&kept, at).min(end)..end);
            at = stretch.end;
            match self.log.scan_among(topic.id, &kept, stretch, SCAN_BYTES).await? {
                Found::Unreadable(unreadable) => {
                    // Without these, the next of their keys must look further back than one version.
                    remains.facts.borrow_mut().has_missed = true;
                    at = unreadable.offsets.end;
                }
                Found::Records(records) => {
                    let records: Vec<_> = Stored::each(&records).collect::<Result<_>>()?;
                    at = records.last().map_or(at, |last| last.stamp.offset.next());
                    let is_complete = holes.is_empty() && !remains.facts.borrow().has_missed;
                    out.extend(self.superseded(topic, &records, versions, is_complete).await?);
                }
            }
            self.runtime().pause().await;
        }
        // The limit may have been lifted or raised meanwhile.
        if topic.info().settings.keep_last != Some(versions) {
            return Ok(false);
        }
        out.sort_unstable();
        let mut rest = Offsets::default();
        rest.remove(&out);
        remains.expire(&rest);
        remains.facts.borrow_mut().counted_to = at;
        Ok(at < end)
    }

    /// The records that lie `versions` or more before any of `records` in its key. If the count
    /// `is_complete`, each record before these has had its turn.
    async fn superseded(
        &self,
        topic: &Topic,
        records: &[Stored<'_>],
        versions: u64,
        is_complete: bool,
    ) -> Result<Vec<Offset>> {
        if versions == 1 && is_complete {
            return Ok(records.iter().filter_map(|record| record.stamp.previous).collect());
        }
        let mut keys = BTreeMap::new();
        for Stored { stamp, body, .. } in records.iter().filter(|it| it.stamp.version.0 > versions)
        {
            let out = Version(stamp.version.0 - versions);
            keys.entry(body.key).or_insert((out, *stamp)).1 = *stamp;
        }
        let runs = stream::iter(keys).map(async |(key, (mut first, newest))| {
            if !is_complete && let Some(head) = self.index.head(topic.id, key).await? {
                let set = self.remains.set(topic.id, |remains| &remains.retained);
                let is_left = |offset| set.contains(offset);
                first = first
                    .min(self.first_version(topic.id, key, (Version(1), head), is_left).await?);
            }
            let last = Version(newest.version.0.saturating_sub(versions));
            let count = last.next().0.saturating_sub(first.0) as usize;
            let run = self.index.history(topic.id, key, first, count).await?;
            // The key may have been deleted, forgotten and begun again since.
            let own =
                run.into_iter().filter(|&(version, at)| version <= last && at < newest.offset);
            Ok::<_, Error>(own.map(|(_, offset)| offset).collect::<Vec<_>>())
        });
        runs.buffered(LOOKUPS).try_concat().await
    }
}
