//! Starting over, for all keys or some.
//!
//! A reset is part of the group's stored progress and goes in bounded steps, so
//! it stalls no other work and a crash cannot leave it half done.

use strandlog_model::record::Stored;
use strandlog_model::{Error, Offset, Pattern, Result, Start};

use super::Group;
use super::driver::SCAN_BYTES;
use super::gaps::Relinked;
use super::ledger::Ledger;
use super::marks::UNACKED;
use super::progress::Reset;
use super::ready::Ready;
use super::sheet::Window;
use crate::gaps::Edge;
use crate::log::Found;
use crate::topic::Topic;

/// The records that are forgotten in one step.
const STEP: usize = 8192;

impl Group {
    /// Has the group owed exactly the records from `from` on, of all keys or those of `pattern`.
    pub async fn reset(&self, pattern: Option<Pattern>, from: Start) -> Result<()> {
        let info = self.info();
        if let Some(pattern) =
            pattern.as_ref().filter(|pattern| pattern.topic() != info.pattern.topic())
        {
            let (name, topic) = (&info.name, info.pattern.topic());
            return Err(Error::bad_input(format!(
                "{pattern} is not in {topic}, the topic of the group {name:?}"
            )));
        }
        let pattern =
            pattern.filter(|pattern| !pattern.is_whole_topic() && *pattern != info.pattern);
        let since = if let Start::At(time) = from { Some(time) } else { None };
        if pattern.is_some() && since.is_some_and(|since| since > self.parts.now()) {
            return Err(Error::bad_input(
                "only a whole group can be reset to a time in the future",
            ));
        }
        // The cursor is still to leap to the group's start. It must not leap over
        // records of a key whose earlier ones are owed again.
        let start = self.ledger.borrow().progress.since.filter(|_| pattern.is_some());
        if let Some(start) = start {
            if start > self.parts.now() {
                return Err(Error::bad_input(format!(
                    "the group {:?} starts in the future; until then, reset all of it or none",
                    info.name
                )));
            }
            let ticket =
                self.parts.at_least_on_disk(self.topic().as_deref(), self.parts.log.ticket());
            self.parts.durable(ticket).await?;
        }
        let (_turn, topic) = self.take_turn().await?;
        let Some(topic) = topic else {
            if pattern.is_none() {
                self.change(|ledger| ledger.progress.since = since);
            }
            return self.confirm().await;
        };
        let from = match (from, since) {
            (_, Some(time)) => {
                self.parts.seek(topic.id, (Edge::Since, time), topic.visible()).await?
            }
            (Start::Now, _) => topic.visible(),
            _ => Offset(0),
        };
        self.change(|ledger| {
            let oldest =
                ledger.marks.each(UNACKED, Offset(0)).next().unwrap_or(ledger.progress.cursor);
            if pattern.is_none() {
                ledger.revoke(|_| true);
                ledger.progress.since = since;
            }
            ledger.progress.reset = Some(Reset { pattern, from, done: from.min(oldest) });
        });
        topic.rewinds.set(topic.rewinds.get() + 1);
        self.finish_reset(&topic).await?;
        // Losing an ack costs a redelivery, but losing this would skip records. So the index gets it too.
        self.parts.upkeep.want();
        self.confirm().await
    }

    pub(super) async fn finish_reset(&self, topic: &Topic) -> Result<()> {
        while self.ledger.borrow().progress.reset.is_some() {
            self.check_open()?;
            self.continue_reset(topic).await?;
            self.parts.runtime().pause().await;
        }
        Ok(())
    }

    /// Takes one step of the reset that is under way.
    pub(super) async fn continue_reset(&self, topic: &Topic) -> Result<()> {
        let (reset, cursor) = {
            let progress = &self.ledger.borrow().progress;
            (progress.reset.clone(), progress.cursor)
        };
        let Some(reset) = reset else { return Ok(()) };
        self.parts.memtable_room().await?;
        let (_lease, kept) = (self.parts.remains.lease(), self.parts.remains.kept(topic.id));
        self.window.replace(Window::default());
        self.counted.take();
        let (end, holes) = (cursor.max(reset.from), self.parts.gaps.of(topic.id));
        match &reset.pattern {
            None => self.change(|ledger| ledger.forget_some(&reset)),
            Some(_) if reset.done >= end => self.change(|ledger| ledger.progress.reset = None),
            Some(_) if !kept.contains(reset.done) => self.change(|ledger| {
                let done = kept.first_from(reset.done).min(end);
                ledger.leap_to(done);
                ledger.progress.reset = Some(Reset { done, ..reset });
            }),
            Some(_) if let Some(hole) = holes.at(reset.done) => {
                self.pass(topic, hole, reset.from.min(cursor)..hole.offsets.end);
                let rest = Reset { done: hole.offsets.end, ..reset };
                self.change(|ledger| ledger.progress.reset = Some(rest));
            }
            Some(pattern) => {
                let stretch = holes.stretch(reset.done..end);
                let bytes =
                    match self.parts.log.scan_among(topic.id, &kept, stretch, SCAN_BYTES).await? {
                        Found::Records(bytes) => bytes,
                        Found::Unreadable(unreadable) => return Err(unreadable.error),
                    };
                let links = self.relink(topic, &bytes).await?;
                let records: Vec<_> = Stored::each(&bytes).collect::<Result<_>>()?;
                let own = &self.info().pattern;
                self.change(|ledger| {
                    ledger.examine_anew(&records, &links, own, pattern, reset.from)
                });
            }
        }
        self.commit().await.map(drop)
    }
}

impl Ledger {
    fn forget(&mut self, offset: Offset) {
        self.ready.remove(offset);
        self.clear_for_reset(offset);
    }

    fn forget_some(&mut self, reset: &Reset) {
        self.ready = Ready::default();
        let owed: Vec<_> = self.marks.each(UNACKED, reset.done).take(STEP).collect();
        owed.iter().for_each(|&offset| self.forget(offset));
        self.progress.reset = owed.last().map(|last| Reset { done: last.next(), ..reset.clone() });
        if owed.is_empty() {
            (self.progress.cursor, self.progress.losses.unreadable) = (reset.from, None);
            self.marks.rest();
        }
    }

    /// Examines the next `records` of a reset of the keys of `pattern`, in a group of `own`.
    fn examine_anew(
        &mut self,
        records: &[Stored<'_>],
        links: &Relinked,
        own: &Pattern,
        pattern: &Pattern,
        from: Offset,
    ) {
        let picked = records.iter().filter(|record| pattern.matches(record.body.key));
        let picked: Vec<_> = picked.map(|record| record.stamp.offset).collect();
        self.revoke(|offset| picked.binary_search(&offset).is_ok());
        for Stored { stamp, body, .. } in records {
            if own.matches(body.key) {
                let is_owed = if pattern.matches(body.key) {
                    self.forget(stamp.offset);
                    stamp.offset >= from
                } else {
                    stamp.offset >= self.progress.cursor
                };
                if is_owed {
                    self.examine(stamp.offset, links.previous(stamp));
                }
            }
            self.progress.cursor = self.progress.cursor.max(stamp.offset.next());
            self.progress.reset.iter_mut().for_each(|reset| reset.done = stamp.offset.next());
        }
    }
}
