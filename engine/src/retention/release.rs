//! From hidden to free: a record stays while a group is owed it, until the log says that it
//! has gone, and until no read that began before that is under way.

use std::rc::Rc;
use std::time::Duration;

use strandlog_model::{GroupId, Offset, Result, Timestamp};

use super::{Offsets, Remains, Removal};
use crate::group::Group;
use crate::log::Place;
use crate::topic::Topic;
use crate::{Shard, Ticket};

/// The least time between two statements of what a topic keeps.
const PACE: Duration = Duration::from_secs(2);
/// A statement may take this much of the log for each record that has gone since the last,
/// and a page more. A larger one waits for more records, but no longer than the patience.
const BYTES_A_RECORD: u64 = 4;
const PATIENCE: Duration = Duration::from_secs(600);
/// After a deletion it waits only a second for so many of its bytes.
const DELETION_RATE: u64 = 128 << 10;
/// Looking for what groups are no longer owed takes at most this share of the time.
const SHARE: u32 = 20;

#[derive(Default)]
pub(super) struct Release {
    /// What it last went by: the readable set, and each group's cursor and marks.
    seen: (Offsets, Vec<(GroupId, Offset, u64)>),
    not_before: Duration,
    /// The readable and the retained set that the groups were last told of.
    told: [Offsets; 2],
    /// The groups made or reset by then, and whether they were to give up what is not retained.
    terms: (u64, bool),
    stated_at: Option<Duration>,
    pending: Option<Pending>,
    /// The steps of deletions in this life, and how many of them are stated, free and off the disk.
    pub deletions: u64,
    stated_deletions: u64,
    pub freed_deletions: u64,
    pub purged_deletions: u64,
    /// The segment in which the last statement began, and when.
    stated_in: u32,
    stated_time: Timestamp,
    /// No deletion after the freed ones is older.
    pub freed_time: Timestamp,
}

/// The sets as the log had them at some moment, on their way to being relied on.
struct Pending {
    stated: Offsets,
    remembered: Offsets,
    stated_in: u32,
    deletions: (u64, Timestamp),
    ticket: Ticket,
    /// The end of the log once that was durable.
    place: Option<Place>,
    leases: u64,
}

impl Remains {
    /// Whether no record is between two stages.
    pub(super) fn is_settled(&self) -> bool {
        let release = self.release.borrow();
        release.pending.is_none()
            && release.freed_deletions == release.deletions
            && self.needed.get().lost() == self.readable.get().lost()
            && self.remembered_durably.get().is(&self.remembered.get())
    }

    pub(crate) fn note_deletion(&self, time: Timestamp) {
        self.release.borrow_mut().deletions += 1;
        self.facts.borrow_mut().deleted.get_or_insert(time);
    }
}

impl Shard {
    /// Lets go of the hidden records that no group is owed.
    pub(super) async fn release(&self, topic: &Topic, remains: &Remains) {
        let (readable, rewinds) = (remains.readable.get(), topic.rewinds.get());
        let (groups, start) = (topic.groups(), self.runtime().uptime());
        let standing: Option<Vec<_>> = groups.iter().map(|group| group.standing()).collect();
        let Some(standing) = standing else { return };
        {
            let release = &mut *remains.release.borrow_mut();
            let sets = [readable.clone(), remains.retained.get()];
            let is_news = !(release.told[0].is(&sets[0]) && release.told[1].is(&sets[1]));
            let terms = (rewinds, topic.info().settings.drop_unacked);
            let is_news = std::mem::replace(&mut release.terms, terms) != terms || is_news;
            release.told = sets;
            groups.iter().filter(|_| is_news).for_each(|group| group.expect_expiry());
            if start < release.not_before
                || release.seen.0.is(&readable) && release.seen.1 == standing
            {
                return;
            }
        }
        // Nobody is owed a lost record, but it may be the head of a key whose older ones are owed.
        // The index would drop those with it, so a gap stays while any record before it is owed.
        let (holes, end) = (self.gaps.of(topic.id), topic.next.get());
        let owed = groups.iter().flat_map(|group| group.owed_in(Offset(0)..end, 1));
        let owed = owed.chain(groups.iter().map(|group| group.cursor())).min();
        // Newest first: an ack that comes meanwhile must not free a version before those it follows.
        let mut kept = remains.kept.get();
        for mut range in kept.beyond(&readable).into_iter().rev() {
            while !range.is_empty() {
                if topic.rewinds.get() != rewinds {
                    return;
                }
                let spared = owed.unwrap_or(end).clamp(range.start, range.end)..range.end;
                let gap = holes.within(spared).last().map(|hole| hole.offsets.clone());
                range.end = match gap {
                    Some(gap) if gap.end >= range.end => gap.start,
                    gap => {
                        let rest = gap.map_or(range.start, |gap| gap.end)..range.end;
                        Self::release_last(&groups, (&mut kept, &readable), rest)
                    }
                };
                self.runtime().pause().await;
            }
        }
        if topic.rewinds.get() == rewinds {
            remains.kept.intersect(&kept);
            let (release, now) = (&mut *remains.release.borrow_mut(), self.runtime().uptime());
            (release.seen, release.not_before) =
                ((readable, standing), start + (now - start) * SHARE);
        }
    }

    /// Does that for some of the end of `range`, and says where the rest ends.
    fn release_last(
        groups: &[Rc<Group>],
        (kept, readable): (&mut Offsets, &Offsets),
        range: std::ops::Range<Offset>,
    ) -> Offset {
        let end = groups.iter().map(|group| group.cursor()).fold(range.end, Ord::min);
        if end <= range.start {
            return range.start;
        }
        if groups.iter().all(|group| group.owed_in(range.start..end, 1).is_empty()) {
            kept.intersect_within(readable, range.start..end);
            return range.start;
        }
        let chunk = Offsets::last_chunk(&(range.start..end));
        let owed = groups.iter().flat_map(|group| group.owed_in(chunk.clone(), usize::MAX));
        kept.intersect_sparing(readable, chunk.clone(), owed);
        chunk.start
    }

    /// Has the log say what the topic keeps, if that is due.
    pub(super) async fn state(&self, topic: &Topic, remains: &Remains) -> Result<()> {
        let (kept, now) = (remains.kept.get(), self.runtime().uptime());
        let news = kept.lost().saturating_sub(remains.stated.get().lost());
        let (deletions, time) = {
            let release = &mut *remains.release.borrow_mut();
            if remains.facts.borrow().deleted.is_some() {
                // A former life has left it.
                release.deletions = release.deletions.max(1);
            }
            let is_cheap = kept.bytes() as u64 <= news.saturating_mul(BYTES_A_RECORD) + 4096;
            let wait = match () {
                () if is_cheap || self.files.reserve.is_tight() => PACE,
                () if release.stated_deletions == release.deletions => PATIENCE,
                () => {
                    Duration::from_secs(kept.bytes() as u64 / DELETION_RATE).clamp(PACE, PATIENCE)
                }
            };
            if (news == 0 && release.stated_deletions == release.deletions)
                || release.stated_at.is_some_and(|last| now < last + wait)
            {
                return Ok(());
            }
            (release.deletions, self.now())
        };
        let segment = self.log.segment();
        // Or a crash could leave a group owed what has gone.
        for group in topic.groups() {
            group.commit().await?;
        }
        for part in kept.encode() {
            self.log_removal(topic.id, Removal::Kept(&part)).await?;
            self.runtime().pause().await;
        }
        remains.stated.0.replace(kept);
        let release = &mut *remains.release.borrow_mut();
        (release.stated_at, release.stated_in) = (Some(now), segment.0);
        (release.stated_deletions, release.stated_time) = (deletions, time);
        Ok(())
    }

    /// Frees what is stated, once that would outlast any loss and the reads from before have ended.
    pub(super) fn free(&self, remains: &Remains) {
        let release = &mut *remains.release.borrow_mut();
        if let Some(pending) = release.pending.take_if(|pending| self.is_ripe(pending)) {
            remains.needed.0.replace(pending.stated);
            remains.remembered_durably.0.replace(pending.remembered);
            (release.freed_deletions, release.freed_time) = pending.deletions;
            let facts = &mut *remains.facts.borrow_mut();
            facts.stated_in = facts.stated_in.max(pending.stated_in);
            self.remains.thinning.is_worn.set(true);
        }
        let (stated, remembered) = (remains.stated.get(), remains.remembered.get());
        let is_news = !(stated.is(&remains.needed.get())
            && remembered.is(&remains.remembered_durably.get())
            && release.freed_deletions == release.stated_deletions);
        if release.pending.is_none() && is_news {
            release.pending = Some(Pending {
                stated,
                remembered,
                stated_in: release.stated_in,
                deletions: (release.stated_deletions, release.stated_time),
                ticket: self.log.ticket(),
                place: None,
                leases: self.remains.renew_leases(),
            });
        }
    }

    fn is_ripe(&self, pending: &mut Pending) -> bool {
        let upload = &self.log.upload;
        self.log.outcome(pending.ticket) == Some(Ok(()))
            // A restore must not find a segment without records that its log still has.
            && (self.files.tier.is_none()
                || *pending.place.get_or_insert(upload.durable.get()) <= upload.stored.get())
            && self.remains.have_leases_ended(pending.leases)
    }
}
