//! Choosing the segments to rewrite without the records that are not needed, and sweeping the index.
//!
//! A segment is looked at once an eighth of a topic's records in it have gone since the last
//! look. After a deletion all of the topic's segments are, and each loses whatever has gone.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::bytes::Reader;
use strandlog_model::{Error, ErrorKind, Offset, Result, TopicId};

use super::sieve::Sifting;
use super::{Offsets, Remains};
use crate::Shard;
use crate::log::{SegmentId, Share, Wear};
use crate::trees::{self, TreeKey};

/// The least time from one round to the next, and the same after a failure.
const PACE: Duration = Duration::from_secs(5);
const BACKOFF: Duration = Duration::from_secs(30);
/// A deletion waits a second for so many bytes of its topic, since all may be rewritten for it.
const PURGE_RATE: u64 = 1 << 20;
const PURGE_WAIT: Duration = Duration::from_secs(12 * 3600);
/// Fewer entries are not worth a merge of their whole tree.
const LEAST_SWEEP: u64 = 4096;

#[derive(Default)]
pub(super) struct Thinning {
    /// The segments may have more to give back.
    pub is_worn: Cell<bool>,
    /// The last segment that could be rewritten, if some that could not had records to lose.
    waits_after: Cell<Option<SegmentId>>,
    not_before: Cell<Duration>,
}

impl Shard {
    /// The last segment that recovery does not need, here or after a restore.
    fn last_passed(&self) -> SegmentId {
        let stored = self.files.tier.iter().map(|tier| tier.published_place().segment);
        stored.map(|it| SegmentId(it.0.saturating_sub(1))).fold(self.upkeep.tidied.get(), Ord::min)
    }

    fn is_purge_due(&self, topic: TopicId, remains: &Remains) -> bool {
        let (release, deleted) = (remains.release.borrow(), remains.facts.borrow().deleted);
        let bytes =
            || self.topics.borrow().get(&topic).map_or(0, |it| it.bytes_in(&remains.kept.get()));
        let wait = || Duration::from_secs(bytes() / PURGE_RATE).min(PURGE_WAIT);
        release.freed_deletions > release.purged_deletions
            && deleted.is_none_or(|time| self.now().since(time) >= wait())
    }

    /// Whether a round is still to come, without anything more having to go.
    pub(super) fn has_thinning_ahead(&self, remains: &Remains) -> bool {
        let (thinning, release) = (&self.remains.thinning, remains.release.borrow());
        thinning.is_worn.get()
            || thinning.waits_after.get().is_some_and(|last| last.0 + 1 < self.upkeep.saved.get().0)
            || release.freed_deletions > release.purged_deletions
    }

    /// Notes that a round is wanted, if a deletion's records have had their time.
    pub(super) fn consider_purge(&self, topic: TopicId, remains: &Remains) {
        if self.is_purge_due(topic, remains) {
            self.remains.thinning.is_worn.set(true);
        }
    }

    pub(crate) fn is_thinning_due(&self) -> bool {
        let thinning = &self.remains.thinning;
        (thinning.is_worn.get()
            || thinning.waits_after.get().is_some_and(|it| it < self.last_passed()))
            && self.runtime().uptime() >= thinning.not_before.get()
    }

    /// One round. Nothing waits for it, so it only logs a failure.
    pub(crate) async fn thin(&self) -> Result<()> {
        let (thinning, _licence) = (&self.remains.thinning, self.files.reserve.licence());
        thinning.is_worn.set(false);
        thinning.waits_after.take();
        let outcome = self.thin_log().await;
        self.sweep_index();
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.stopping.get()) {
            tracing::warn!("cannot free the space of removed records for now: {error}");
            thinning.is_worn.set(true);
        }
        thinning
            .not_before
            .set(self.runtime().uptime() + if outcome.is_ok() { PACE } else { BACKOFF });
        self.remains.stir();
        Ok(())
    }

    async fn thin_log(&self) -> Result<()> {
        let thinning = &self.remains.thinning;
        self.log.remove_leftovers(self).await?;
        let mut purges = self.remains.all();
        purges.retain(|(topic, remains)| self.is_purge_due(*topic, remains));
        let freed = |remains: &Rc<Remains>| {
            let release = remains.release.borrow();
            (release.freed_deletions, release.freed_time)
        };
        let freed: Vec<_> = purges.iter().map(|(_, remains)| freed(remains)).collect();
        let purged: BTreeSet<_> = purges.iter().map(|(topic, _)| *topic).collect();
        let is_worth = |wear: &Wear| self.is_worth_thinning(wear, &purged);

        let fresh = self.log.fresh_wear(|topic| self.needed(topic));
        let least = self.log.least_gain().into();
        let wanted = fresh.iter().rfind(|wear| {
            is_worth(wear) && (self.gain(wear) >= least || self.is_purged(wear, &purged))
        });
        // The spare file, and a segment that has taken it over, hold what an older segment did.
        let (mut no_spares, mut passed) = (None, SegmentId(0));
        if wanted.is_some() || !purged.is_empty() {
            no_spares = Some(self.log.refuse_spares().await?);
            if !purged.is_empty() || wanted.is_some_and(|it| it.segment == self.log.segment()) {
                self.log.seal_quietly().await?;
            }
            passed = SegmentId(self.log.segment().0.saturating_sub(1));
            self.pass_log().await?;
            if let Some(tier) = &self.files.tier {
                or(tier.until_published(), self.until_stopping()).await;
            }
        }
        let _no_spares = no_spares.filter(|_| !purged.is_empty());
        let last = self.last_passed();

        let (mut segments, mut looks) = (BTreeSet::new(), Vec::new());
        for (topic, remains) in self.remains.all() {
            let needed = remains.needed.get();
            let spans = self
                .worn_spans(topic, (&remains.swept.get(), &needed), last, &mut segments)
                .await?;
            looks.push((remains, needed, spans));
        }
        if !purged.is_empty() {
            segments.extend(self.log.sealed(SegmentId(0)..SegmentId(last.0 + 1)));
        }
        let (mut done, mut is_sound, mut refusal) = (SegmentId(0), true, None);
        for segment in segments {
            self.check_running()?;
            if let Some(tier) = &self.files.tier {
                tier.catch_up().await;
            }
            let thinned = async {
                let holder = self.log.holder_of(segment).await?;
                if holder > done && holder <= last {
                    done = holder;
                    let wear = self.log.wear(holder, |topic| self.needed(topic)).await?;
                    if is_worth(&wear) {
                        self.log.thin(&wear, self, &mut Sifting::new(self)).await?;
                    } else if !purged.is_empty() {
                        // If that has failed before, its file may still hold an older segment's end.
                        self.log.tidy(holder, self).await?;
                    }
                }
                Ok::<_, Error>(())
            };
            match thinned.await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!("segment {} keeps its removed records: {error}", segment.0);
                    is_sound = false;
                }
                // The others may make room for it.
                Err(error) if error.kind() == ErrorKind::DiskFull => refusal = Some(error),
                outcome => outcome?,
            }
            // Before appends take what was freed.
            self.log.refill().await?;
            self.runtime().pause().await;
        }
        refusal.map_or(Ok(()), Err)?;
        for (remains, needed, spans) in looks {
            let swept = &mut *remains.swept.0.borrow_mut();
            spans.into_iter().for_each(|span| swept.intersect_within(&needed, span));
            if swept.lost() < needed.lost() {
                thinning.waits_after.set(Some(last));
            }
        }
        for ((_, remains), (deletions, time)) in purges.iter().zip(freed).filter(|_| last >= passed)
        {
            let release = &mut *remains.release.borrow_mut();
            release.purged_deletions = deletions;
            // The next start tries again, by when there may have been a repair.
            if is_sound {
                remains.facts.borrow_mut().deleted =
                    (release.deletions > deletions).then_some(time);
            }
        }
        Ok(())
    }

    /// The spans of `topic` that have lost enough since they were `swept`. Adds their `segments`, up to `last`.
    async fn worn_spans(
        &self,
        topic: TopicId,
        (swept, needed): (&Offsets, &Offsets),
        last: SegmentId,
        segments: &mut BTreeSet<SegmentId>,
    ) -> Result<Vec<Range<Offset>>> {
        let (changed, prefix, mut spans) = (swept.beyond(needed), TreeKey::of(topic.0), Vec::new());
        let Some((first, end)) = changed.first().zip(changed.last()) else { return Ok(spans) };
        let from = prefix.clone().number(swept.first_from(first.start).next().0);
        let (mut locators, mut before) =
            (self.index.scan(trees::LOCATORS, &prefix, &from), first.start);
        while let Some((key, value)) = locators.next().await? {
            let ([stop], mut value) = (trees::numbers(key)?, Reader::new(value));
            let (span, segment) =
                (Offset(value.varint()?)..Offset(stop), SegmentId(value.varint32()?));
            if segment > last {
                break;
            }
            // No segment has what lies between two.
            spans.push(std::mem::replace(&mut before, span.end)..span.start);
            let (had, has) = (swept.count(span.clone()), needed.count(span.clone()));
            if has < had && has <= had - had.div_ceil(8) {
                segments.insert(segment);
                spans.push(span.clone());
            }
            if span.end >= end.end {
                break;
            }
        }
        Ok(spans)
    }

    /// The bytes that thinning would free, but for those of topics that are about to lose the rest too.
    fn gain(&self, wear: &Wear) -> u64 {
        let is_lasting = |share: &&Share| {
            let (Some(topic), Some(remains)) =
                (self.topics.borrow().get(&share.topic).cloned(), self.remains.find(share.topic))
            else {
                return true;
            };
            let floor = remains.retained.get().first_from(Offset(0));
            let is_cut = share.span.start < floor && floor < share.span.end;
            !is_cut
                || self.files.reserve.is_tight()
                || topic.bytes_in(&remains.kept.get()) < 4 * share.freed
        };
        wear.shares.iter().filter(is_lasting).map(|share| share.freed).sum()
    }

    fn is_purged(&self, wear: &Wear, purged: &BTreeSet<TopicId>) -> bool {
        wear.shares.iter().any(|share| purged.contains(&share.topic))
    }

    fn is_worth_thinning(&self, wear: &Wear, purged: &BTreeSet<TopicId>) -> bool {
        // Waiting wins nothing more from a topic that has nothing left there.
        let is_final = wear.shares.iter().all(|share| share.is_empty);
        let most_cost = if is_final || self.files.reserve.is_tight() { 16 } else { 2 };
        self.is_purged(wear, purged)
            || !wear.shares.is_empty() && self.gain(wear) * most_cost >= u64::from(wear.len)
    }

    /// Has the index drop what it has of removed records and forgotten keys, once that is a third of it.
    fn sweep_index(&self) {
        let all = self.remains.all();
        let dead = |count: fn(&Remains) -> u64| all.iter().map(|(_, it)| count(it)).sum::<u64>();
        let history =
            dead(|it| it.needed.get().lost().saturating_sub(it.facts.borrow().history_swept));
        let keys = dead(|it| {
            it.remembered_durably.get().lost().saturating_sub(it.facts.borrow().keys_swept)
        });
        let ends = self.topics.borrow().values().map(|topic| topic.next.get().0).sum::<u64>();
        let live = ends.saturating_sub(dead(|it| it.needed.get().lost()));
        let has_history = history >= LEAST_SWEEP.max(live / 2);
        let has_keys = keys >= LEAST_SWEEP.max(self.index.key_entries() / 3);
        for (_, remains) in &all {
            let facts = &mut *remains.facts.borrow_mut();
            if has_history || has_keys {
                facts.history_swept = remains.needed.get().lost();
            }
            if has_keys {
                facts.keys_swept = remains.remembered_durably.get().lost();
            }
        }
        if has_history || has_keys {
            self.upkeep.want_sweep(has_keys);
        }
    }
}
