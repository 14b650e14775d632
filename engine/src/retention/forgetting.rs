//! Forgetting the keys that have had no record for a while, so that the index follows live data.
//!
//! A key is forgotten once `remembered` lacks its last record. The index then passes over its
//! history, and its next append starts at version 1. A queue in the index says when that is due.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result, Timestamp, Version};

use super::{Offsets, Remains, Removal};
use crate::Shard;
use crate::topic::Topic;
use crate::trees::{self, TreeKey};

/// A floor's time is rounded up to this part of `forget_after`, so that the queue has few of them.
const FINENESS: i64 = 32;
/// But to a minute at most, in nanoseconds, since the setting may be lowered.
const COARSEST: i64 = 60_000_000_000;
/// The entries of the queue that are taken in one step.
const STEP: usize = 1024;
/// In place of an offset in the queue: the entry is for a floor.
const FLOOR: u64 = u64::MAX;

/// What is known of a topic's queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fading {
    /// No entry is older. `None` if it is empty.
    first: Option<Timestamp>,
    /// The floor, and what `needed` had lost, when the one was last applied to the other.
    applied: (Offset, u64),
}

impl Default for Fading {
    fn default() -> Self {
        Self { first: Some(Timestamp(0)), applied: Default::default() }
    }
}

impl Remains {
    fn expect_fading(&self, time: Timestamp) {
        let fading = self.fading.get();
        self.fading
            .set(Fading { first: Some(fading.first.map_or(time, |it| it.min(time))), ..fading });
    }

    /// All but the remembered records that both `needed` and `rest` lack.
    pub fn without_forgotten(&self, needed: &Offsets, rest: &Offsets) -> Offsets {
        let mut news = Offsets::default();
        for range in self.remembered.get().beyond(rest) {
            news.intersect_union([needed, rest], range);
        }
        news
    }

    /// When some of the topic's keys may next be forgotten.
    pub(super) fn next_fading(&self, topic: &Topic) -> Option<Timestamp> {
        Some(self.fading.get().first?.after(topic.info().settings.forget_after?))
    }
}

impl Shard {
    fn enqueue(&self, topic: &Topic, remains: &Remains, time: Timestamp, last: u64, value: &[u8]) {
        let time = time.max(Timestamp(0));
        self.index.put(
            trees::FADING,
            &TreeKey::of(topic.id.0).number(time.0 as u64).number(last),
            value,
        );
        remains.expect_fading(time);
    }

    /// Notes that the keys whose last record lies below `floor` have just become empty.
    pub(super) fn fade_floor(&self, topic: &Topic, remains: &Remains, floor: Offset) {
        let span = topic.info().settings.forget_after.map_or(i64::MAX, |it| it.as_nanos() as i64);
        let grain = (span / FINENESS).clamp(1, COARSEST);
        let (time, mut value) =
            ((self.now().0 / grain).saturating_add(1).saturating_mul(grain), Vec::new());
        value.put_varint(floor.0);
        self.enqueue(topic, remains, Timestamp(time), FLOOR, &value);
    }

    /// Notes that `key`, whose last record is at `last`, became empty at `time`.
    pub(super) fn fade_key(&self, topic: &Topic, key: &[u8], last: Offset, time: Timestamp) {
        self.enqueue(topic, &self.remains.of(topic.id), time, last.0, key);
    }

    /// Forgets some of the keys whose time has come. Says whether it has stopped short.
    pub(super) async fn forget(&self, topic: &Topic, remains: &Remains) -> Result<bool> {
        let (needed, mut rest, mut done) = (remains.needed.get(), Offsets::default(), Vec::new());
        let mut floor = remains.facts.borrow().faded_to;
        if remains.next_fading(topic).is_some_and(|due| due <= self.now()) {
            self.memtable_room().await?;
            let (now, prefix) = (self.now(), TreeKey::of(topic.id.0));
            let first = remains.fading.get().first;
            let ripe =
                topic.info().settings.forget_after.map_or(Timestamp(-1), |it| now.before(it));
            let from = prefix.clone().number(first.unwrap_or_default().0 as u64);
            let mut queue = self.index.scan(trees::FADING, &prefix, &from);
            remains.fading.set(Fading { first: None, ..remains.fading.get() });
            let scanned = async {
                while let Some((key, value)) = queue.next().await? {
                    let [time, last] = trees::numbers(key)?;
                    let is_waiting = last != FLOOR && needed.contains(Offset(last));
                    if Timestamp(time as i64) > ripe || is_waiting || done.len() == STEP {
                        return Ok(Some(Timestamp(time as i64)));
                    }
                    match last {
                        FLOOR => floor = floor.max(Offset(Reader::new(value).varint()?)),
                        _ => self.forget_key(topic, value, Offset(last), &mut rest).await?,
                    }
                    done.push(key.to_vec());
                }
                Ok::<_, Error>(None)
            };
            let first = scanned.await.inspect_err(|_| remains.expect_fading(Timestamp(0)))?;
            first.into_iter().for_each(|first| remains.expect_fading(first));
        }
        let applied = (self.first_stray(topic, &needed, floor), needed.lost());
        if applied != remains.fading.get().applied {
            rest.remove_range(Offset(0)..applied.0);
        }
        let logged = self.log_forgotten(topic, remains, (&needed, &rest)).await;
        logged.inspect_err(|_| remains.expect_fading(Timestamp(0)))?;
        remains.facts.borrow_mut().faded_to = floor;
        remains.fading.set(Fading { applied, ..remains.fading.get() });
        done.iter().for_each(|key| self.index.delete(trees::FADING, key));
        Ok(done.len() == STEP)
    }

    /// The first lost or unreadable record that is still `needed`, or else `floor`. Later ones of
    /// its key may have gone, and its versions would hide those of a next life of that key.
    fn first_stray(&self, topic: &Topic, needed: &Offsets, floor: Offset) -> Offset {
        let mut gaps =
            self.gaps.of(topic.id).within(Offset(0)..floor).map(|hole| hole.offsets.clone());
        let gap = gaps.find(|offsets| needed.count(offsets.clone()) > 0);
        let groups = topic.groups();
        let unreadable = groups.iter().filter_map(|group| group.first_unreadable());
        unreadable.chain(gap.map(|offsets| offsets.start)).fold(floor, Ord::min)
    }

    /// Takes all that the index has of `key` out of `rest`, if its last record is still at `last`.
    async fn forget_key(
        &self,
        topic: &Topic,
        key: &[u8],
        last: Offset,
        rest: &mut Offsets,
    ) -> Result<()> {
        if self.index.head(topic.id, key).await?.is_some_and(|head| head.offset == last) {
            self.take_history(topic.id, key, (Version(1), last), rest).await?;
            rest.remove(&[last]);
        }
        Ok(())
    }

    /// Forgets the records that both sets lack.
    async fn log_forgotten(
        &self,
        topic: &Topic,
        remains: &Remains,
        (needed, rest): (&Offsets, &Offsets),
    ) -> Result<()> {
        for part in remains.without_forgotten(needed, rest).encode() {
            let (set, mut after) = (Offsets::decode(&part)?, remains.remembered.get());
            after.intersect(&set);
            if after.lost() > remains.remembered.get().lost() {
                // An append that starts its key again must follow this in the log.
                self.log_removal(topic.id, Removal::Remembered(&part)).await?;
                remains.remembered.intersect(&set);
            }
        }
        Ok(())
    }
}
