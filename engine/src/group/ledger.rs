//! What a group owes, record by record. No I/O: records and time come as arguments.
//!
//! The invariant: each key with unacknowledged records has exactly one head, and
//! that head is either ready, held, or in one delivery that is out.

use std::time::Duration;

use slab::Slab;
use strandlog_model::wait::{Miss, Verdict};
use strandlog_model::{GroupSettings, Offset, OnExhausted, Timestamp, limits};

use super::endings::Endings;
use super::holders::{Holder, Keepers};
use super::marks::{BLOCKED, FAILED, HEAD, HELD, LAST, Marks, UNACKED};
use super::progress::Progress;
use super::ready::Ready;
use super::retry::{Fate, Retry};
use super::tails::Tails;

/// Work done since it was last counted.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub delivered: usize,
    pub acked: usize,
    pub failed: usize,
}

/// Why and when an attempt failed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure<'a> {
    pub reason: &'a str,
    /// The wait before the retry, in place of the group's backoff.
    pub delay: Option<Duration>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub(super) struct Ledger {
    pub settings: GroupSettings,
    pub progress: Progress,
    /// The progress that the log has.
    pub logged: Progress,
    /// The progress that the index has.
    pub saved: Progress,
    pub marks: Marks,
    pub ready: Ready,
    /// Retries that were changed or ended, for the caller to store.
    pub retries: Vec<(Offset, Option<Retry>)>,
    pub tally: Tally,
    pub endings: Endings,
    pub holders: Slab<Holder>,
    pub tails: Tails,
    /// Deliveries that are still out although a record was taken out from under them.
    pub undercut: usize,
    /// Numbers deliveries and joins.
    pub serial: u64,
}

impl Ledger {
    pub fn new(settings: GroupSettings, progress: Progress) -> Self {
        Self {
            settings,
            logged: progress.clone(),
            saved: progress.clone(),
            progress,
            marks: Marks::default(),
            ready: Ready::default(),
            retries: Vec::new(),
            tally: Tally::default(),
            endings: Endings::default(),
            holders: Slab::new(),
            tails: Tails::default(),
            undercut: 0,
            serial: 0,
        }
    }

    /// Derives what is not stored, once the marks have been recovered.
    pub fn recovered(&mut self) {
        let heads = self.marks.each(HEAD, Offset(0)).filter(|&head| !self.marks.has(head, HELD));
        self.ready = heads.collect();
        // An older release has counted such records without noting where they were.
        let progress = &mut self.progress;
        if progress.passed.is_none() && (progress.dropped > 0 || progress.dead_lettered > 0) {
            progress.pass(Offset(0)..progress.cursor);
        }
        self.endings.swept = self.progress.cursor;
        self.logged = self.progress.clone();
        self.marks.rest();
    }

    /// Gives back the memory that only a group with consumers needs.
    pub fn rest(&mut self) {
        self.marks.rest();
        self.ready.rest();
    }

    /// Takes in a matching record. Gives the record that it is parked behind, if it is.
    #[inline]
    pub fn examine(&mut self, offset: Offset, previous: Option<Offset>) -> Option<Offset> {
        let parked = previous.filter(|&previous| self.marks.has(previous, UNACKED));
        let key_is_out = previous
            .filter(|_| parked.is_some() || self.undercut > 0)
            .is_some_and(|previous| self.link_out(previous, offset));
        if let Some(previous) = parked {
            self.marks.update(previous, |flags| flags & !LAST);
            self.marks.add(offset, UNACKED | LAST);
        } else {
            self.marks.add(offset, UNACKED | HEAD | LAST);
            if !key_is_out {
                self.ready.push(offset);
            }
        }
        parked
    }

    /// Stops owing a record that a consumer has acknowledged.
    #[inline]
    pub fn clear_acked(&mut self, offset: Offset, next: Option<Offset>) {
        self.endings.note(offset, || Verdict::Acked(None));
        self.unmark(offset, next);
    }

    /// Stops owing a record that nobody has acknowledged. An append that waits
    /// for it hears that it was dropped, unless the caller has noted another verdict.
    pub fn clear(&mut self, offset: Offset, next: Option<Offset>) {
        self.endings.note(offset, || Verdict::Missed(Miss::Dropped));
        self.progress.pass(offset..offset.next());
        self.unmark(offset, next);
    }

    /// Stops owing a record for the reset that is under way, which may have it owed again.
    pub fn clear_for_reset(&mut self, offset: Offset) {
        if self.progress.reset.as_ref().is_none_or(|reset| offset < reset.from) {
            self.endings.note(offset, || Verdict::Missed(Miss::Passed));
        }
        self.unmark(offset, None);
    }

    /// The one way in which a record stops being owed, whatever the cause. Its key's
    /// `next` record becomes the head; the caller makes it ready once the key is not out.
    #[inline]
    fn unmark(&mut self, offset: Offset, next: Option<Offset>) {
        if self.marks.update(offset, |_| 0) & FAILED != 0 {
            self.retries.push((offset, None));
        }
        if let Some(next) = next {
            self.marks.update(next, |flags| if flags & UNACKED != 0 { flags | HEAD } else { 0 });
        }
    }

    /// Makes the record at `offset` ready, if it is a head that nothing holds.
    #[inline]
    pub fn offer(&mut self, offset: Offset) {
        if self.marks.get(offset) & (HEAD | HELD) == HEAD {
            self.ready.insert(offset);
        }
    }

    /// Stops owing a head without a consumer's ack.
    pub fn give_up(&mut self, offset: Offset, next: Option<Offset>) {
        let is_out = !self.ready.contains(offset) && !self.marks.has(offset, HELD);
        let keepers = if is_out { self.keepers(|at| at == offset) } else { Keepers::default() };
        self.give_up_run(&[offset], next, &keepers);
    }

    /// The same for a head and the records that follow it in its key, before `next`.
    /// `keepers` has the head, if that is out.
    pub fn give_up_run(&mut self, run: &[Offset], next: Option<Offset>, keepers: &Keepers) {
        let keeper = run.first().and_then(|head| keepers.get(head));
        for (at, &offset) in run.iter().enumerate() {
            let next = run.get(at + 1).copied().or(next);
            let is_out = !self.ready.remove(offset) && !self.marks.has(offset, HELD);
            if !(is_out && keeper.is_some_and(|&it| self.undercut_delivery(it, offset, next))) {
                self.clear(offset, next);
                next.into_iter().for_each(|next| self.offer(next));
            }
        }
    }

    /// Notes the `attempts`-th failure of the head at `offset`, which is no longer out.
    /// Says whether the record is to be given up instead.
    pub fn fail(&mut self, offset: Offset, attempts: u32, failure: Failure<'_>) -> bool {
        self.tally.failed += 1;
        let exhausted = self.settings.max_attempts != 0 && attempts >= self.settings.max_attempts;
        let delay = failure.delay.unwrap_or_else(|| self.settings.backoff_after(attempts));
        let (flags, fate) = match (exhausted, &self.settings.on_exhausted) {
            (false, _) if delay.is_zero() => (0, Fate::Untimed),
            (false, _) => (HELD, Fate::Retry(failure.now.after(delay.min(limits::DURATION)))),
            (true, OnExhausted::Skip) => return true,
            (true, OnExhausted::DeadLetter(_)) => (HELD, Fate::DeadLetter(failure.now)),
            (true, _) => (HELD | BLOCKED, Fate::Untimed),
        };
        self.marks.update(offset, |before| before | FAILED | flags);
        self.put_retry(offset, attempts, fate, failure.reason);
        false
    }

    /// Blocks a held record.
    pub fn block(&mut self, offset: Offset, attempts: u32, reason: &str) {
        self.marks.update(offset, |flags| flags | BLOCKED);
        self.put_retry(offset, attempts, Fate::Untimed, reason);
    }

    fn put_retry(&mut self, offset: Offset, attempts: u32, fate: Fate, reason: &str) {
        let reason = reason[..reason.floor_char_boundary(limits::REASON_BYTES)].to_owned();
        self.retries.push((offset, Some(Retry { attempts, fate, reason })));
    }

    /// Makes a held record ready.
    pub fn wake(&mut self, offset: Offset) {
        if self.marks.update(offset, |flags| flags & !(HELD | BLOCKED)) & HELD != 0 {
            self.offer(offset);
        }
    }
}
