//! How a group gets past records that it cannot have, and tells its consumers.
//!
//! Lost records are counted and passed. Unreadable ones may yet be restored, so
//! they stay unacknowledged without ever being a head: each holds back its key,
//! and nothing else, until a repair settles them.

use std::ops::Range;

use strandlog_model::record::{Stamp, Stored};
use strandlog_model::{Error, Gap, GapReason, Offset, Result};

use super::Group;
use super::driver::SCAN_BYTES;
use super::holders::Role;
use super::ledger::Ledger;
use super::marks::{LAST, UNACKED};
use super::sheet::Sheet;
use crate::gaps::Hole;
use crate::log::{Found, Unreadable};
use crate::topic::Topic;

/// The unreadable records that are marked in one step, which bounds the delta that it makes.
const UNREADABLE_STEP: u64 = 1 << 14;
/// The notices that wait for one consumer. The last grows to cover any more.
const NOTICES: usize = 256;

impl Ledger {
    fn tell(&mut self, index: usize, gap: &Gap) {
        let holder = &mut self.holders[index];
        let gaps = &mut holder.parcel.gaps;
        let is_full = gaps.len() >= NOTICES;
        match gaps.iter_mut().rfind(|last| is_full && last.reason == gap.reason) {
            Some(last) => {
                last.offsets = last.offsets.start.min(gap.offsets.start)
                    ..last.offsets.end.max(gap.offsets.end);
                last.records = last.records.zip(gap.records).map(|(a, b)| a.saturating_add(b));
                (last.since, last.until) = (last.since.min(gap.since), last.until.max(gap.until));
            }
            None => gaps.push(gap.clone()),
        }
        holder.changed.notify();
    }

    fn tell_all(&mut self, gap: &Gap) {
        let present = self.holders.iter().filter(|(_, it)| !matches!(it.role, Role::Dismissed(_)));
        for index in present.map(|(index, _)| index).collect::<Vec<_>>() {
            self.tell(index, gap);
        }
    }
}

impl Group {
    /// Tells a new consumer of the gaps that none has heard of, and of what is being held back.
    pub(super) fn brief(&self, ledger: &mut Ledger, index: usize) {
        let Some(topic) = self.topic() else { return };
        for hole in ledger
            .progress
            .losses
            .untold
            .clone()
            .into_iter()
            .flat_map(|it| self.parts.gaps.of(topic.id).within(it))
        {
            ledger.tell(index, &self.parts.notice(&topic, hole));
        }
        if let Some(offsets) = ledger.progress.losses.unreadable.clone() {
            let error =
                Error::damaged("the group has met damage, and holds back the keys that it touches");
            let mut gap =
                Unreadable { offsets, error }.notice(&topic.info().name, self.parts.options.id);
            gap.records = None;
            ledger.tell(index, &gap);
        }
    }

    /// Notes that `gaps` have gone to a consumer.
    pub(super) fn told(ledger: &mut Ledger, gaps: &[Gap]) {
        if gaps.iter().any(|gap| gap.reason != GapReason::Damaged) {
            ledger.progress.losses.untold = None;
        }
    }

    /// Gives up the records of `hole` that lie in `owed`.
    pub(super) fn pass(&self, topic: &Topic, hole: &Hole, owed: Range<Offset>) {
        let lost = hole.among(&self.parts.remains.kept(topic.id), &owed);
        self.change(|ledger| {
            if lost > 0 {
                ledger.progress.lose(hole.offsets.clone(), if hole.is_counted { lost } else { 0 });
                ledger.tell_all(&self.parts.notice(topic, hole));
            }
            ledger.progress.cursor = ledger.progress.cursor.max(hole.offsets.end);
        });
    }

    /// Holds back the records that cannot be read: the next to be examined, or heads that were ready.
    fn hold_back(&self, topic: &Topic, unreadable: &Unreadable) {
        let Range { start, end } = unreadable.offsets.clone();
        self.counted.take();
        self.change(|ledger| {
            ledger.ready.remove_range(start..end);
            for offset in
                self.parts.remains.kept(topic.id).each(ledger.progress.cursor.max(start)..end)
            {
                ledger.marks.update(offset, |_| UNACKED);
            }
            ledger.progress.cursor = ledger.progress.cursor.max(end);
            if ledger.progress.losses.hold_back(start..end) && !topic.deleted.get() {
                let gap = unreadable.notice(&topic.info().name, self.parts.options.id);
                tracing::error!("the group {:?} holds back some keys: {gap}", self.info().name);
                ledger.tell_all(&gap);
            }
        });
    }

    /// Reads back the first of the ready heads at `offsets` after [`Group::recall`] has met
    /// damage. Those that cannot be read are held back, so that the others flow.
    pub(super) async fn recall_sound(&self, topic: &Topic, offsets: &[Offset]) -> Result<Sheet> {
        match self.parts.log.fetch_sound(topic.id, offsets, SCAN_BYTES).await? {
            Found::Records(heads) => {
                self.recall(topic, &offsets[..Stored::each(&heads).count()], false).await
            }
            Found::Unreadable(unreadable) => {
                self.hold_back(topic, &unreadable);
                Ok(Sheet::default())
            }
        }
    }

    /// The next records to examine, from `cursor` on; `None` if it has moved past others instead.
    pub(super) async fn scan_from(&self, topic: &Topic, cursor: Offset) -> Result<Option<Vec<u8>>> {
        let (holes, kept) = (self.parts.gaps.of(topic.id), self.parts.remains.kept(topic.id));
        if !kept.contains(cursor) {
            self.change(|ledger| ledger.leap_to(kept.first_from(cursor).min(topic.visible())));
            return Ok(None);
        }
        if let Some(hole) = holes.at(cursor) {
            self.counted.take();
            self.pass(topic, hole, cursor..hole.offsets.end);
            return Ok(None);
        }
        match self
            .parts
            .log
            .scan_among(topic.id, &kept, holes.stretch(cursor..topic.visible()), SCAN_BYTES)
            .await?
        {
            Found::Records(records) => Ok(Some(records)),
            Found::Unreadable(mut unreadable) => {
                let end = &mut unreadable.offsets.end;
                *end = Offset(end.0.min(cursor.0.saturating_add(UNREADABLE_STEP)));
                self.hold_back(topic, &unreadable);
                Ok(None)
            }
        }
    }

    /// Up to `limit` records that are parked behind `head`, in order.
    pub(super) async fn successors(&self, head: &Stored<'_>, limit: usize) -> Result<Vec<Offset>> {
        let (topic, mut from) = (head.stamp.topic, head.stamp.version.next());
        let holes = self.parts.gaps.of(topic);
        loop {
            let run = self.parts.index.history(topic, head.body.key, from, limit).await?;
            let ledger = self.ledger.borrow();
            let examined =
                run.iter().map(|&(_, at)| at).take_while(|&at| at < ledger.progress.cursor);
            let mut owed: Vec<_> = examined.filter(|&at| holes.at(at).is_none()).collect();
            // The index knows what follows an unreadable record, and the ledger must not.
            if ledger.progress.losses.unreadable.is_some()
                && let Some(last) = owed.iter().position(|&at| ledger.marks.has(at, LAST))
            {
                owed.truncate(last + 1);
            }
            match run.last() {
                Some(&(version, at)) if owed.is_empty() && holes.at(at).is_some() => {
                    from = version.next()
                }
                _ => return Ok(owed),
            }
        }
    }

    /// The record of its key that the one with `stamp` follows. If that is lost, the one before.
    pub(super) async fn previous(&self, stamp: &Stamp, key: &[u8]) -> Result<Option<Offset>> {
        match stamp.previous {
            Some(lost) if self.parts.gaps.of(stamp.topic).at(lost).is_some() => {
                self.parts.survivor(stamp.topic, key, lost).await
            }
            previous => Ok(previous),
        }
    }

    /// The links that stand in for those of `records` whose previous one is lost.
    pub(super) async fn relink(&self, topic: &Topic, records: &[u8]) -> Result<Relinked> {
        let mut links = Vec::new();
        if !self.parts.gaps.of(topic.id).is_empty() {
            for record in Stored::each(records) {
                let Stored { stamp, body, .. } = record?;
                let previous = self.previous(&stamp, body.key).await?;
                links.extend((previous != stamp.previous).then_some((stamp.offset, previous)));
            }
        }
        Ok(Relinked(links))
    }
}

/// Records, in order, each with the surviving one that it follows.
pub(super) struct Relinked(Vec<(Offset, Option<Offset>)>);

impl Relinked {
    #[inline]
    pub fn previous(&self, stamp: &Stamp) -> Option<Offset> {
        self.0
            .binary_search_by_key(&stamp.offset, |link| link.0)
            .map_or(stamp.previous, |at| self.0[at].1)
    }
}
