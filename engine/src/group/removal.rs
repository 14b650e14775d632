//! A group's part in the removal of records: what it is owed, and giving that up when it must.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::record::Stored;
use strandlog_model::wait::{Miss, Verdict};
use strandlog_model::{Error, GroupId, Offset, Result, TopicId};

use super::Group;
use super::driver::{LOOKUPS, SCAN_BYTES};
use super::ledger::Ledger;
use super::marks::{HEAD, LAST, UNACKED};
use crate::log::Found;
use crate::retention::Offsets;
use crate::signal::Turn;
use crate::topic::Topic;

/// The heads that are looked at in one step, and those of them that are given up.
const LOOKS: usize = 1 << 15;
const HEADS: usize = 2048;
/// The records that are given up in one step, about.
const RECORDS: usize = 1 << 14;

impl Ledger {
    /// Moves the cursor up to `offset`, over records that it does not examine and nobody acknowledges.
    #[inline]
    pub fn leap_to(&mut self, offset: Offset) {
        if self.progress.cursor < offset {
            self.progress.pass(self.progress.cursor..offset);
            self.progress.cursor = offset;
        }
    }
}

impl Group {
    pub(crate) fn topic_id(&self) -> Option<TopicId> {
        self.topic.borrow().as_ref().map(|topic| topic.id)
    }

    pub(crate) fn matches(&self, key: &[u8]) -> bool {
        self.info.borrow().pattern.matches(key)
    }

    pub(crate) fn cursor(&self) -> Offset {
        self.ledger.borrow().progress.cursor
    }

    /// The first record that it holds because it could not read it.
    pub(crate) fn first_unreadable(&self) -> Option<Offset> {
        self.ledger.borrow().progress.losses.unreadable.as_ref().map(|offsets| offsets.start)
    }

    /// What changes whenever it is owed less. `None` during a reset, when it may be owed anything.
    pub(crate) fn standing(&self) -> Option<(GroupId, Offset, u64)> {
        let ledger = self.ledger.borrow();
        let standing = (self.id(), ledger.progress.cursor, ledger.marks.count(UNACKED));
        ledger.progress.reset.is_none().then_some(standing)
    }

    /// The first `limit` records of `range` that it has examined and is owed.
    pub(crate) fn owed_in(&self, range: Range<Offset>, limit: usize) -> Vec<Offset> {
        let ledger = self.ledger.borrow();
        ledger
            .marks
            .each(UNACKED, range.start)
            .take_while(|&it| it < range.end)
            .take(limit)
            .collect()
    }

    /// Has a new group start at the first record that the topic's limits allow.
    pub(crate) fn skip_expired(&self) {
        if let Some(topic) = self.topic_id() {
            let floor = self.parts.remains.set(topic, |it| &it.retained).first_from(Offset(0));
            self.change(|ledger| ledger.leap_to(floor));
        }
    }

    /// Has the driver look at what the topic has hidden.
    pub(crate) fn expect_expiry(&self) {
        self.expiry
            .set(Some(self.expiry.get().map_or((Offset(0), false), |(from, _)| (from, true))));
        self.stir();
    }

    /// Stops the driver between two steps, with no reset under way. `None` if the group has ended.
    pub(crate) async fn hold_still(&self) -> Result<Option<Turn<'_>>> {
        match self.take_turn().await {
            Err(_) if self.check_open().is_err() => Ok(None),
            taken => taken.map(|(turn, _)| Some(turn)),
        }
    }

    /// Takes a step towards being owed no more of what is hidden than it must be. Says whether it did.
    pub(super) async fn follow_expiry(&self, topic: &Topic) -> Result<bool> {
        let (Some((from, _)), Some(remains)) =
            (self.expiry.get(), self.parts.remains.find(topic.id))
        else {
            return Ok(false);
        };
        self.find_start(topic).await?;
        let (retained, drops) = (remains.retained.get(), topic.info().settings.drop_unacked);
        if drops && let Some(next) = self.drop_expired(topic, &retained, from).await? {
            self.expiry.set(self.expiry.get().map(|(_, again)| (next, again)));
            return Ok(true);
        }
        // All that lies past its cursor counts as owed, though only the scan can tell.
        let is_whole = self.info().pattern.is_whole_topic();
        let end = match () {
            () if !is_whole => remains.readable.get().reach(),
            () if drops => retained.reach(),
            () => Offset(0),
        };
        let cursor = self.cursor();
        if cursor >= end.min(topic.visible()) {
            self.expiry.set(self.expiry.get().filter(|it| it.1).map(|_| (Offset(0), false)));
            return self.commit().await.map(|_| true);
        }
        let floor = retained.first_from(Offset(0));
        let is_idle = {
            let ledger = self.ledger.borrow();
            ledger.marks.count(UNACKED) == 0 && !ledger.has_deliveries_out()
        };
        if is_whole && is_idle && cursor < floor {
            let records =
                self.parts.gaps.of(topic.id).records_in(&remains.kept.get(), cursor..floor);
            self.change(|ledger| {
                ledger.progress.dropped = ledger.progress.dropped.saturating_add(records);
                ledger.leap_to(floor);
            });
        } else {
            self.examine_next(topic).await?;
            if self.handles.get() == 0 {
                self.window.take();
            }
        }
        self.expiry.set(self.expiry.get().map(|(from, again)| (from.min(cursor), again)));
        Ok(true)
    }

    /// Gives up some of the examined records from `from` on that are not `retained`.
    /// Says where to go on, unless there were none left to look at.
    async fn drop_expired(
        &self,
        topic: &Topic,
        retained: &Offsets,
        from: Offset,
    ) -> Result<Option<Offset>> {
        let (reach, mut next, mut heads) = (retained.reach(), None, Vec::new());
        for head in self.ledger.borrow().marks.each(HEAD, from).take(LOOKS) {
            if head >= reach || heads.len() == HEADS {
                break;
            }
            next = Some(head.next());
            heads.extend((!retained.contains(head)).then_some(head));
        }
        if heads.is_empty() {
            return Ok(next);
        }
        self.parts.memtable_room().await?;
        let is_last = |offset| self.ledger.borrow().marks.has(offset, LAST);
        let (mut runs, mut followed): (Vec<_>, Vec<_>) =
            heads.into_iter().partition(|&it| is_last(it));
        let mut runs: Vec<_> = runs.drain(..).map(|head| vec![head]).collect();
        if !followed.is_empty() {
            match self.parts.log.fetch_sound(topic.id, &followed, 4 * SCAN_BYTES).await? {
                // Its key waits for a repair.
                Found::Unreadable(unreadable) => {
                    followed.retain(|&it| it >= unreadable.offsets.end)
                }
                Found::Records(records) => {
                    let heads: Vec<_> = Stored::each(&records).collect::<Result<_>>()?;
                    let limit = RECORDS / heads.len().max(1) + 1;
                    let found = stream::iter(&heads).map(async |head| {
                        let rest = self.successors(head, limit).await?;
                        Ok::<_, Error>([&[head.stamp.offset], &rest[..]].concat())
                    });
                    runs.extend(found.buffered(LOOKUPS).try_collect::<Vec<_>>().await?);
                    followed.drain(..heads.len());
                }
            }
        }
        let mut again = followed.first().copied();
        self.counted.take();
        self.change(|ledger| {
            let keepers = ledger.keepers(|offset| !retained.contains(offset));
            for run in &runs {
                // A consumer may have acknowledged some meanwhile.
                let run =
                    &run[run.iter().take_while(|&&it| !ledger.marks.has(it, UNACKED)).count()..];
                let mut count = run.iter().take_while(|&&it| !retained.contains(it)).count();
                // What follows the last of them is not known, unless nothing does.
                if count == run.len() && run.last().is_some_and(|&it| !ledger.marks.has(it, LAST)) {
                    count -= 1;
                }
                let head = run.get(count).copied();
                ledger.give_up_run(&run[..count], head, &keepers);
                ledger.progress.dropped = ledger.progress.dropped.saturating_add(count as u64);
                let is_left = |head: &Offset| count > 0 && !retained.contains(*head);
                again = again.into_iter().chain(head.filter(is_left)).min();
            }
        });
        Ok(again.into_iter().chain(next).min())
    }

    /// Gives up `records`, the oldest that a key has, which its `next` follows. The caller holds it still.
    pub(crate) fn drop_deleted(&self, records: &[Offset], next: Option<Offset>) {
        self.counted.take();
        self.change(|ledger| {
            let unread = &records[records.partition_point(|&it| it < ledger.progress.cursor)..];
            let is_owed = |offset: &Offset| ledger.marks.has(*offset, UNACKED);
            let mut run: Vec<_> = records.iter().copied().filter(is_owed).collect();
            let next = next.filter(is_owed);
            let count = run.len() + if ledger.progress.since.is_none() { unread.len() } else { 0 };
            if let (Some(&previous), Some(&last)) = (run.last(), unread.last()) {
                // The key's next record names this one, and must still find the key out if it is.
                ledger.examine(last, Some(previous));
                run.push(last);
            }
            for &offset in unread {
                ledger.endings.note(offset, || Verdict::Missed(Miss::Dropped));
                ledger.progress.pass(offset..offset.next());
            }
            let keepers = run.first().map(|&head| ledger.keepers(|offset| offset == head));
            ledger.give_up_run(&run, next, &keepers.unwrap_or_default());
            ledger.progress.dropped = ledger.progress.dropped.saturating_add(count as u64);
        });
    }
}
