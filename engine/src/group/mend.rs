//! Working out what a group owes when deltas or records are lost.
//!
//! A record stays owed unless something that survives says otherwise. Each delta
//! names the cursor that it starts from, so the records that a lost one examined
//! are known, and are in *doubt* until a later delta names them. A key is owed
//! from its first record that is unacknowledged or in doubt to its last.

use std::rc::Rc;

use strandlog_index::Index;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::record::Stored;
use strandlog_model::{Offset, Result, Timestamp, TopicId};

use super::Group;
use super::doubt::Doubt;
use super::ledger::Ledger;
use super::marks::{BLOCKED, FAILED, HELD, Marks, UNACKED};
use super::progress::Progress;
use super::retry::{Fate, Retry};
use super::store::Start;
use crate::log::Place;
use crate::trees;
use crate::verify::census::LEAST_ENTRY;

/// The records that one delta of a restatement names, and that are changed between two clean-ups.
const STEP: usize = 512;

pub(crate) struct Mending {
    group: Rc<Group>,
    /// The deltas before this place are part of what it has loaded.
    pub since: Place,
    /// The offset after its topic's last, gaps included.
    pub end: Offset,
    doubt: Doubt,
    /// Below this offset, records before this time lie before the group's start.
    leap: Option<(Offset, Timestamp)>,
    /// The damaged bytes that lay before its last delta.
    risk: u64,
}

/// A group's state, while its ledger is filled from the deltas that restate it.
pub(crate) struct State(Progress, Marks);

impl Mending {
    pub fn new(group: Rc<Group>) -> Self {
        let (since, end, doubt, leap, risk) = Default::default();
        Self { group, since, end, doubt, leap, risk }
    }

    pub fn topic_id(&self) -> Option<TopicId> {
        self.group.topic_id()
    }

    pub async fn load(&self, index: &Index) -> Result<()> {
        self.group.load(index).await
    }

    /// Forgets all that it has taken in.
    pub fn wipe(&mut self) {
        self.take_state();
        (self.doubt, self.leap) = Default::default();
    }

    pub fn take_state(&self) -> State {
        let info = self.group.info();
        let new = Ledger::new(info.settings.clone(), Progress::at_start_of(&info));
        let Ledger { progress, marks, .. } = self.group.ledger.replace(new);
        State(progress, marks)
    }

    /// Applies a delta that follows `risk` damaged bytes in all.
    pub fn replay(&mut self, delta: &mut Reader<'_>, risk: u64) -> Result<()> {
        let follows_damage = std::mem::replace(&mut self.risk, risk) < risk;
        let Progress { cursor, since, .. } = self.group.ledger.borrow().progress;
        match Start::decode(delta)? {
            Start::Afresh => self.wipe(),
            Start::From(from) if from > cursor => {
                self.doubt.insert(cursor.0..from.0);
                self.leap = since.map(|time| (from, time)).or(self.leap);
            }
            // A lost delta has reset the group, and nothing says to where.
            Start::From(from) if from < cursor && follows_damage => {
                self.doubt.insert(0..from.0);
                self.leap = None;
            }
            Start::From(_) => {}
        }
        let (index, id, doubt) = (&self.group.parts.index, self.group.id(), &mut self.doubt);
        // Without timers: those that fired were never logged, and a restatement sets the rest.
        let keep = |offset, value: &[u8]| {
            match value {
                [] => index.delete(trees::RETRIES, &Retry::key(id, offset)),
                value => index.put(trees::RETRIES, &Retry::key(id, offset), value),
            }
            Ok(())
        };
        self.group.apply(delta, |offset| doubt.remove(offset), keep)
    }

    /// Stops owing what is lost, once all deltas and `risk` damaged bytes have gone by.
    pub fn settle(&mut self, risk: u64) {
        let (group, parts) = (&self.group, &self.group.parts);
        let cursor = group.change(|ledger| {
            let progress = &mut ledger.progress;
            (progress.cursor, progress.losses.unreadable) = (progress.cursor.min(self.end), None);
            if ledger.settings.exclusive && group.info().home == parts.options.id {
                // Each takeover is logged, and no epoch may be given out twice.
                progress.epoch = progress.epoch.saturating_add((risk - self.risk) / LEAST_ENTRY);
            }
            progress.cursor
        });
        self.clear(cursor..Offset(u64::MAX));
        let Some(topic) = group.topic() else { return };
        self.clear_removed();
        for hole in parts.gaps.of(topic.id).within(Offset(0)..cursor) {
            let (start, end) = (hole.offsets.start, hole.offsets.end.min(cursor));
            let doubted = self.doubt.count(start.0..end.0);
            let lost = self.clear(start..end).saturating_add(doubted);
            if lost > 0 {
                group.change(|ledger| ledger.progress.lose(start..end, lost));
            }
        }
    }

    /// Stops owing the records that its topic does not keep.
    pub fn clear_removed(&self) {
        let kept = self.topic_id().map(|it| self.group.parts.remains.kept(it)).unwrap_or_default();
        let (mut from, end) = (Offset(0), kept.reach());
        while let owed = self.group.owed_in(from..end, STEP)
            && let Some(last) = owed.last()
        {
            from = last.next();
            let removed = owed.iter().filter(|&&offset| !kept.contains(offset));
            self.change(|ledger| removed.for_each(|&offset| ledger.clear(offset, None)));
        }
    }

    /// Stops owing the records at `offsets`, and says how many it did.
    pub fn clear(&self, offsets: std::ops::Range<Offset>) -> u64 {
        let mut count = 0;
        loop {
            let cleared = self.change(|ledger| {
                let owed = ledger.marks.each(UNACKED, offsets.start).take(STEP);
                let owed: Vec<_> = owed.take_while(|&offset| offset < offsets.end).collect();
                owed.iter().for_each(|&offset| ledger.clear(offset, None));
                owed.len() as u64
            });
            if cleared == 0 {
                return count;
            }
            count += cleared;
        }
    }

    /// Changes the ledger, which logs nothing here and so must not keep the changes for that.
    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let result = self.group.change(change);
        let marks = &mut self.group.ledger.borrow_mut().marks;
        if marks.unlogged() >= STEP {
            marks.put_delta(&mut Vec::new());
            self.group.unlogged.take();
        }
        result
    }

    /// Gives the next surviving record of its topic its marks anew. The index has those before it.
    pub async fn examine(&mut self, Stored { stamp, body, .. }: &Stored<'_>) -> Result<()> {
        let (group, offset) = (&self.group, stamp.offset);
        let (flags, is_idle) = {
            let ledger = group.ledger.borrow();
            if offset >= ledger.progress.cursor {
                return Ok(());
            }
            (ledger.marks.get(offset), ledger.marks.count(UNACKED) == 0)
        };
        let is_early = self.leap.is_some_and(|(end, time)| offset < end && stamp.time < time);
        let is_owed = flags != 0 || (self.doubt.contains(offset.0) && !is_early);
        if is_idle && !is_owed {
            return Ok(());
        }
        if !group.info().pattern.matches(body.key) {
            // It was marked while it could not be read.
            self.change(|ledger| ledger.clear(offset, None));
            return Ok(());
        }
        let previous = group.previous(stamp, body.key).await?;
        let is_parked = previous.is_some_and(|it| group.ledger.borrow().marks.has(it, UNACKED));
        let mut kept = 0;
        if flags & FAILED != 0 && !is_parked {
            kept = match group.retry_of(offset).await?.map(|retry| retry.fate) {
                None => 0,
                // Nothing would ever wake it.
                Some(Fate::Untimed) if flags & BLOCKED == 0 => FAILED,
                Some(_) => flags & (FAILED | HELD | BLOCKED),
            };
        }
        if is_owed || is_parked {
            self.change(|ledger| {
                ledger.examine(offset, previous);
                ledger.marks.update(offset, |flags| flags | kept);
            });
        }
        Ok(())
    }

    /// The delta that restates the marks from `from` on, and where the next starts if one follows.
    ///
    /// Each moves the cursor over its own marks only, so that the loss of one leaves them in doubt.
    pub async fn restate(
        &self,
        State(progress, marks): &State,
        from: Offset,
    ) -> Result<(Vec<u8>, Option<Offset>)> {
        let mut owed: Vec<_> = marks.each(UNACKED, from).take(STEP + 1).collect();
        let next = (owed.len() > STEP).then(|| owed.pop()).flatten();
        let (mut part, mut retries, mut delta) = (Marks::default(), Vec::new(), Vec::new());
        for offset in owed {
            let flags = marks.get(offset);
            part.update(offset, |_| flags);
            if flags & FAILED != 0
                && let Some(retry) = self.group.retry_of(offset).await?
            {
                retries.put_varint(offset.0);
                retries.put_sized(&retry.encode());
            }
        }
        delta.put_varint(self.group.id().0.into());
        let id_len = delta.len();
        if from == Offset(0) { Start::Afresh } else { Start::From(from) }.encode(&mut delta);
        Progress { cursor: next.unwrap_or(progress.cursor), ..progress.clone() }.encode(&mut delta);
        part.put_delta(&mut delta);
        delta.put_sized(&retries);
        self.group.replay(&mut Reader::new(&delta[id_len..]))?;
        Ok((delta, next))
    }
}
