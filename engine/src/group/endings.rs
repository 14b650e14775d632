//! How records stop being owed, as far as waiting appends care. No I/O.
//!
//! The invariant: a record that was owed, is not any more, and lies outside the span
//! `Progress::passed` was acknowledged. So a wait that comes late is never told of an ack
//! that did not happen, and an ack costs nothing on the disk for that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use strandlog_model::Offset;
use strandlog_model::wait::{Miss, Verdict};

use super::ledger::Ledger;
use super::marks::UNACKED;
use super::waits::Inbox;

/// One record of one wait, in one of its groups.
#[derive(Debug)]
pub(super) struct Waiter {
    pub inbox: Rc<Inbox>,
    pub record: u32,
    pub group: u8,
}

/// Who waits for a group's records, and what they are yet to be told.
#[derive(Debug, Default)]
pub(super) struct Endings {
    /// By offset, and then by a number that tells apart those of one record.
    pub waiters: BTreeMap<(Offset, u64), Waiter>,
    /// Verdicts for the caller to hand on. A record's first counts.
    pub fresh: Vec<(Offset, Verdict)>,
    /// Counts the steps of resets, after which an earlier verdict says nothing of a record.
    pub resets: u64,
    /// The waiters below this were owed their record when the cursor passed it.
    pub swept: Offset,
    /// Below this, what the cursor leaps over lies before the group's start.
    start: Offset,
}

impl Endings {
    fn is_awaited(&self, offset: Offset) -> bool {
        self.waiters.range((offset, 0)..=(offset, u64::MAX)).next().is_some()
    }

    /// Notes the verdict on a record, if somebody waits for it.
    #[inline]
    pub fn note(&mut self, offset: Offset, verdict: impl FnOnce() -> Verdict) {
        if !self.waiters.is_empty() && self.is_awaited(offset) {
            self.fresh.push((offset, verdict()));
        }
    }

    /// Notes a verdict that a later wait could not work out, before its record is cleared.
    pub fn keep(&mut self, offset: Offset, verdict: Verdict) {
        self.fresh.push((offset, verdict));
    }

    /// Takes out those who wait for `offset`.
    pub fn take_waiters(&mut self, offset: Offset) -> impl Iterator<Item = Waiter> {
        let own = (offset, 0)..=(offset, u64::MAX);
        self.waiters.extract_if(own, |_, _| true).map(|(_, waiter)| waiter)
    }
}

impl Ledger {
    /// Whether the group is owed the matching record at `offset`. No reset may be under way.
    pub fn is_owed(&self, offset: Offset) -> bool {
        offset >= self.progress.cursor || self.marks.has(offset, UNACKED)
    }

    /// What is known of a matching record that is not owed, from the stored state alone.
    pub fn hindsight(&self, offset: Offset) -> Verdict {
        match &self.progress.passed {
            Some(span) if span.contains(&offset) => Verdict::Missed(Miss::Unknown),
            _ => Verdict::AckedEarlier,
        }
    }

    /// Notes that the group starts at the end of `offsets`, and has not acknowledged all of them.
    pub fn start_after(&mut self, offsets: Range<Offset>) {
        self.endings.start = offsets.end;
        self.progress.pass(offsets);
    }

    /// Ends the waits for records that the cursor has leapt over.
    pub fn sweep_waiters(&mut self) {
        if let Some(reset) = &self.progress.reset {
            // Until it is over, a record that is owed may be neither marked nor ahead of the cursor.
            self.endings.resets += 1;
            return self.start_after(reset.done..reset.from);
        }
        let (cursor, endings) = (self.progress.cursor, &mut self.endings);
        let swept = std::mem::replace(&mut endings.swept, cursor);
        if swept < cursor && !endings.waiters.is_empty() {
            for (&(offset, _), _) in endings.waiters.range((swept, 0)..(cursor, 0)) {
                if !self.marks.has(offset, UNACKED) {
                    let miss = if offset < endings.start { Miss::Passed } else { Miss::Dropped };
                    endings.fresh.push((offset, Verdict::Missed(miss)));
                    self.progress.pass(offset..offset.next());
                }
            }
        }
    }
}
