//! The task that feeds a group's ledger: it delivers ready heads, and scans when there are none.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::record::Stored;
use strandlog_model::{Error, ErrorKind, Offset, Result, limits};

use super::Group;
use super::holders::{Allowance, Deal};
use super::marks::{FAILED, HELD, LAST, UNACKED};
use super::retry::Timer;
use super::sheet::{Sheet, Window};
use crate::cache::Map;
use crate::gaps::Edge;
use crate::host::Priority;
use crate::topic::Topic;

/// The log that is examined in one step.
pub(super) const SCAN_BYTES: usize = 256 << 10;
/// The heads that are delivered in one step.
const HEADS: usize = 2048;
/// The heads that are read back together, at the least.
const RECALL_HEADS: usize = 128;
/// The records that are read back for one step, when they have left the window.
const RECALL_BYTES: usize = 1 << 20;
/// Index reads under way at once.
pub(super) const LOOKUPS: usize = 32;
/// About what the ledger needs for a record that is out.
const OUT_BYTES: usize = 112;

impl Group {
    /// Derives what is not stored. A checkpoint may come only after this.
    pub(crate) fn finish_recovery(&self) {
        self.change(|ledger| ledger.recovered());
    }

    pub(crate) fn start(self: &Rc<Self>) {
        if self.ledger.borrow().marks.count(HELD) > 0 {
            self.expect_timer(Timer::default());
        }
        self.parts.runtime().spawn(Priority::Foreground, Box::pin(self.clone().drive()));
    }

    async fn drive(self: Rc<Self>) {
        let (runtime, mut resting, mut last_error) = (self.parts.runtime(), true, None);
        while self.check_open().is_ok() {
            let turn = self.turn.enter().await;
            let worked = self.step().await;
            if self.handles.get() == 0 && !std::mem::replace(&mut resting, true) {
                self.window.replace(Window::default());
                self.ahead.take();
                self.ledger.borrow_mut().rest();
            }
            resting &= self.handles.get() == 0;
            drop(turn);
            match worked {
                Ok(true) => runtime.pause().await,
                Ok(false) => self.idle().await,
                Err(error) => {
                    if self.check_open().is_ok()
                        && last_error.replace(error.clone()).as_ref() != Some(&error)
                    {
                        tracing::error!(
                            "the group {:?} cannot go on for now: {error}",
                            self.info().name
                        );
                    }
                    self.change(|ledger| ledger.dismiss_all(&error));
                    runtime.sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// Waits until [`Group::step`] may have something to do.
    async fn idle(&self) {
        let runtime = self.parts.runtime();
        let (next_expiry, cursor, wants_records) = {
            let ledger = self.ledger.borrow();
            let due = ledger.next_expiry().into_iter().chain(ledger.next_election()).min();
            let stuck_in_order = self.is_in_order() && ledger.marks.count(UNACKED) > 0;
            (due, ledger.progress.cursor, ledger.room(self.allowance()) > 0 && !stuck_in_order)
        };
        let until_expiry = next_expiry.map(|due| due.saturating_sub(runtime.uptime()));
        // In steps, since the wall clock may jump.
        let until_timer =
            self.next_due().map(|due| due.since(runtime.now()).min(Duration::from_secs(60)));
        let alarm = async {
            match until_expiry.into_iter().chain(until_timer).min() {
                Some(span) => runtime.sleep(span).await,
                None => std::future::pending().await,
            }
        };
        let topic = self.topic().filter(|_| wants_records);
        let records = async {
            match topic {
                Some(topic) => topic.changed.until(|| topic.visible() > cursor).await,
                None => std::future::pending().await,
            }
        };
        or(self.changed.until(|| self.stirred.get()), or(records, alarm)).await;
    }

    /// Does a bounded piece of work, and says whether there was any.
    async fn step(self: &Rc<Self>) -> Result<bool> {
        self.stirred.set(false);
        let _lease = self.parts.remains.lease();
        if self.is_backlogged() {
            self.commit().await?;
        }
        let runtime = self.parts.runtime();
        let uptime = runtime.uptime();
        let is_due = |due: Option<Duration>| due.is_some_and(|due| due <= uptime);
        if is_due(self.ledger.borrow().next_election()) {
            // A restore may have lost takeovers, so each owner of the store has epochs of its own.
            let owner = self.parts.files.tier.as_ref().map_or(1, |tier| tier.settings.owner);
            let used = owner.saturating_sub(1).saturating_mul(1 << 32);
            self.change(|ledger| ledger.elect(uptime, used));
        }
        let mut worked = is_due(self.ledger.borrow().next_expiry());
        if worked {
            self.parts.memtable_room().await?;
            self.change(|ledger| ledger.expire(uptime, runtime.now()));
            // Nobody waits for these attempts, but they are to survive a restart.
            self.commit().await?;
        }
        let Some(topic) = self.topic() else { return Ok(worked) };
        if self.ledger.borrow().progress.reset.is_some() {
            return self.continue_reset(&topic).await.map(|()| true);
        }
        if self.expiry.get().is_some() {
            worked |= Box::pin(self.follow_expiry(&topic)).await?;
        }
        worked |= self.fire_timers(&topic).await?;
        if self.ledger.borrow().marks.count(FAILED) > 0 {
            // Answers put retries in the memtables, and must not outrun their flush. If that
            // fails the deliveries go on, since their acks may be what makes room.
            self.parts.memtable_room().await.ok();
        }
        let room = self.ledger.borrow().room(self.allowance());
        if room > 0 {
            worked |= self.deliver(&topic, room).await? || self.scan(&topic).await?;
        }
        let (ledger, shares) = (self.ledger.borrow(), self.parts.shares.groups.get().max(1));
        let budget = (self.parts.options.budget.windows / shares).max(2 * SCAN_BYTES);
        // A record that is larger than the budget stays until it has been delivered.
        let budget = if ledger.room(self.allowance()) > 0 && !ledger.ready.is_empty() {
            budget + limits::BATCH_BYTES
        } else {
            budget
        };
        self.window.borrow_mut().trim(budget, |offset| ledger.marks.has(offset, UNACKED));
        Ok(worked)
    }

    fn allowance(&self) -> Allowance {
        let share = self.parts.options.budget.deliveries / self.parts.shares.consumers.get().max(1);
        Allowance {
            records: (share / OUT_BYTES).max(limits::DELIVERY_RECORDS),
            parcel_bytes: (share / 4).clamp(4 << 10, SCAN_BYTES),
        }
    }

    /// Whether one consumer gets the whole topic in its order.
    fn is_in_order(&self) -> bool {
        self.info.borrow().settings.exclusive && self.topic().is_some_and(|topic| topic.is_total())
    }

    /// Delivers what is ready. Says whether it did.
    async fn deliver(&self, topic: &Topic, room: usize) -> Result<bool> {
        let in_order = self.is_in_order();
        let (mut offsets, failed) = {
            let ledger = self.ledger.borrow();
            let offsets: Vec<_> = match in_order {
                false => ledger.ready.oldest(room.min(HEADS)),
                true if ledger.has_deliveries_out() => Vec::new(),
                true => {
                    let owed = ledger
                        .marks
                        .each(UNACKED, Offset(0))
                        .take(limits::DELIVERY_RECORDS)
                        .enumerate();
                    // What could not be read has no links, so it waits for a repair even if it now can.
                    let unreadable = ledger.progress.losses.unreadable.clone().unwrap_or_default();
                    let first = ledger.marks.each(UNACKED, Offset(0)).next();
                    if first.is_some_and(|first| unreadable.contains(&first)) {
                        return Err(Error::damaged("the group has stopped since it met damage"));
                    }
                    let fits = |at, offset| {
                        !unreadable.contains(&offset)
                            && !ledger.marks.has(offset, if at == 0 { HELD } else { FAILED })
                    };
                    owed.take_while(|&(at, offset)| fits(at, offset))
                        .map(|(_, offset)| offset)
                        .collect()
                }
            };
            (offsets, ledger.marks.count(FAILED))
        };
        let Some(&first) = offsets.first() else { return Ok(false) };

        if !self.window.borrow().covers(first) {
            if !in_order {
                // More than there is room for, so that a consumer of one key at a time shares reads too.
                offsets = self.ledger.borrow().ready.oldest(room.clamp(RECALL_HEADS, HEADS));
            }
            offsets.retain(|&offset| !self.window.borrow().covers(offset));
            let is_recalled =
                |offset: &Offset| self.window.borrow().recalled.line(*offset).is_some();
            if !offsets.iter().take(if in_order { 1 } else { HEADS }).any(is_recalled) {
                let recalled = match self.recall(topic, &offsets, !in_order).await {
                    Err(error) if error.kind() == ErrorKind::Damaged && !in_order => {
                        self.recall_sound(topic, &offsets).await?
                    }
                    recalled => recalled?,
                };
                self.window.borrow_mut().recalled = recalled;
            }
            if in_order {
                offsets = offsets.into_iter().take_while(is_recalled).collect();
            } else {
                offsets = offsets.into_iter().filter(is_recalled).take(room).collect();
            }
        }
        let filters = self.filters.borrow().clone();
        let mut kept = None;
        if let Some(filters) = filters {
            kept = Some(Box::pin(self.sift(&filters, &mut offsets, in_order)).await?);
        }
        let mut attempts = Map::default();
        if failed > 0 {
            let failed = offsets
                .iter()
                .copied()
                .filter(|&offset| self.ledger.borrow().marks.has(offset, FAILED));
            let retries = stream::iter(failed).map(async |offset| {
                Ok::<_, Error>((
                    offset,
                    self.retry_of(offset).await?.map_or(1, |retry| retry.attempts),
                ))
            });
            attempts = retries.buffered(LOOKUPS).try_collect().await?;
        }

        let window = self.window.borrow();
        let deal = Deal {
            line: |offset| {
                let is_kept = kept.as_ref().is_none_or(|kept| kept.contains_key(&offset));
                window.any_line(offset).filter(|_| is_kept)
            },
            attempts: &|offset| attempts.get(&offset).copied().unwrap_or(1),
            allowance: self.allowance(),
            now: self.parts.runtime().uptime(),
        };
        self.change(|ledger| {
            if in_order {
                ledger.deal_in_order(&offsets, &deal)
            } else {
                ledger.deal(&offsets, &deal)
            }
        });
        Ok(true)
    }

    /// Reads back the first of the unacknowledged records at `offsets` and, for
    /// `runs`, some that follow each in its key. The index says which those are.
    pub(super) async fn recall(
        &self,
        topic: &Topic,
        offsets: &[Offset],
        runs: bool,
    ) -> Result<Sheet> {
        let mut bytes = self.fetch(topic.id, offsets, RECALL_BYTES / 4).await?;
        let heads: Vec<_> = Stored::each(&bytes).collect::<Result<_>>()?;
        let run = (RECALL_BYTES / bytes.len().max(1)).clamp(1, limits::DELIVERY_RECORDS);
        let ahead = if runs { self.ahead.borrow().records_wanted(&heads) } else { 0 };
        let histories = stream::iter(&heads).map(async |head| {
            let flags = self.ledger.borrow().marks.get(head.stamp.offset);
            if flags & LAST != 0 {
                return Ok(Vec::new());
            }
            let limit = if runs && flags & FAILED == 0 { run + ahead } else { 1 };
            let owed = self.successors(head, limit).await?;
            if owed.is_empty() {
                let key = String::from_utf8_lossy(head.body.key);
                return Err(Error::damaged(format!(
                    "the index lacks what follows version {} of {key}",
                    head.stamp.version
                )));
            }
            Ok(owed)
        });
        let mut histories: Vec<Vec<Offset>> = histories.buffered(LOOKUPS).try_collect().await?;
        let mut to_come = Vec::new();
        if let [owed] = &mut histories[..]
            && owed.len() >= run
        {
            to_come = owed[run - 1..].to_vec();
            owed.truncate(run);
        }

        let (mut sheet, mut start, mut followers) = (Sheet::default(), 0, Vec::new());
        for (head, owed) in heads.iter().zip(&histories) {
            sheet.note(head.stamp.offset, start, head.bytes.len(), owed.first().copied());
            start += head.bytes.len();
            // The last of them is read only if it is known that nothing follows it.
            followers.extend(owed.windows(2).map(|pair| (pair[0], Some(pair[1]))));
            let ends =
                |&&last: &&Offset| runs && run > 1 && self.ledger.borrow().marks.has(last, LAST);
            followers.extend(owed.last().filter(ends).map(|&last| (last, None)));
        }
        followers.retain(|&(offset, _)| !self.window.borrow().covers(offset));
        followers.sort_unstable();
        let offsets: Vec<_> = followers.iter().map(|&(offset, _)| offset).collect();
        let more = self.fetch(topic.id, &offsets, RECALL_BYTES).await?;
        if runs {
            self.read_ahead(topic.id, &to_come);
        }
        for (record, (offset, next)) in Stored::each(&more).zip(followers) {
            let len = record?.bytes.len();
            sheet.note(offset, start, len, next);
            start += len;
        }
        bytes.extend_from_slice(&more);
        sheet.fill(bytes);
        Ok(sheet)
    }

    /// Moves the cursor to the group's start, if that is a time.
    pub(super) async fn find_start(&self, topic: &Topic) -> Result<()> {
        let (since, visible) = (self.ledger.borrow().progress.since, topic.visible());
        if let Some(since) = since {
            let start = self.parts.seek(topic.id, (Edge::Since, since), visible).await?;
            let mut ledger = self.ledger.borrow_mut();
            let cursor = ledger.progress.cursor;
            ledger.start_after(cursor..start);
            ledger.progress.cursor = cursor.max(start);
            ledger.progress.since.take_if(|_| start < visible);
            self.tell_waiters(&mut ledger);
        }
        Ok(())
    }

    /// Examines the next records, if there are any. No record is examined twice.
    async fn scan(&self, topic: &Topic) -> Result<bool> {
        if self.is_in_order() && self.ledger.borrow().marks.count(UNACKED) > 0 {
            return Ok(false);
        }
        self.examine_next(topic).await
    }

    pub(super) async fn examine_next(&self, topic: &Topic) -> Result<bool> {
        if self.ledger.borrow().progress.cursor >= topic.visible() {
            return Ok(false);
        }
        self.find_start(topic).await?;
        let (cursor, since) = {
            let progress = &self.ledger.borrow().progress;
            (progress.cursor, progress.since)
        };
        if since.is_some() {
            return Ok(true);
        }
        let Some(bytes) = self.scan_from(topic, cursor).await? else { return Ok(true) };
        let links = self.relink(topic, &bytes).await?;
        let (info, mut window, mut sheet) =
            (self.info(), self.window.borrow_mut(), Sheet::for_bytes(bytes.len()));
        let (is_whole, (counted_to, mut counted)) =
            (info.pattern.is_whole_topic(), self.counted.get());
        // What was read back does not know the records that are about to be parked behind it.
        window.recalled = Sheet::default();
        let scanned = self.change(|ledger| {
            let mut start = 0;
            Stored::each(&bytes).try_for_each(|record| {
                let Stored { stamp, body, bytes } = record?;
                ledger.leap_to(stamp.offset);
                if is_whole || info.pattern.matches(body.key) {
                    if let Some(previous) = ledger.examine(stamp.offset, links.previous(&stamp))
                        && !sheet.link(previous, stamp.offset)
                    {
                        window.link(previous, stamp.offset);
                    }
                    sheet.note(stamp.offset, start, bytes.len(), None);
                    counted = counted.saturating_sub((stamp.offset < counted_to).into());
                }
                start += bytes.len();
                ledger.progress.cursor = stamp.offset.next();
                Ok(())
            })
        });
        self.counted.set((counted_to, counted));
        sheet.fill(bytes);
        window.push(sheet);
        scanned.map(|()| true)
    }
}
