//! The numbered batches of one shard: what to send, and what to send again.
//!
//! After a refusal nothing new is sent until every batch is answered. A new
//! batch would tell the shard that the failure was seen, and so could be stored
//! ahead of the refused ones.

use std::collections::VecDeque;
use std::time::Duration;

use strandlog_model::{Error, Result, limits};
use strandlog_wire::call::Welcome;
use strandlog_wire::message::Append;
use tokio::time::Instant;

use super::batch::{BATCH_TARGET, Batch};
use super::credit::Credit;
use super::queue::Queue;
use crate::hub::broken;

/// Marks the frame ids that are batch numbers.
const BATCH_ID: u64 = 1 << 63;
/// Marks those of the verdicts on a batch.
const WAIT_ID: u64 = 1 << 61;
/// With this many unanswered, a batch that can still grow waits for an answer.
const EAGER_BATCHES: usize = 8;
/// How long after the last append the credit goes back.
const IDLE: Duration = Duration::from_secs(1);

/// The number of the batch that a frame with `id` answers, if it answers one.
pub(crate) fn batch_number(id: u64) -> Option<u64> {
    id.checked_sub(BATCH_ID)
}

/// The id of the verdicts that follow the answer to batch `number`.
pub(crate) fn wait_id(number: u64) -> u64 {
    WAIT_ID + number
}

#[derive(Debug)]
struct Sent {
    /// `None` once it is answered with outcomes.
    batch: Option<Batch>,
    first_sent: Instant,
    refusal: Option<Error>,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub queue: Queue,
    pub credit: Credit,
    /// Every batch up to this number is done with. `sent` holds the numbers after it.
    seen: u64,
    sent: VecDeque<Sent>,
    /// How many of `sent` need no writing on this connection.
    written: usize,
    refusals: usize,
    incarnation: u32,
    last_written: Option<Instant>,
    /// Since when there has been work, no connection that lasted, and no answer.
    stalled: Option<Instant>,
}

impl Lane {
    pub fn has_work(&self) -> bool {
        self.queue.len() > 0 || !self.sent.is_empty()
    }

    pub fn is_quiet(&self) -> bool {
        self.sent.is_empty()
    }

    pub fn has_sent(&self, topic: &str) -> bool {
        self.sent.iter().flat_map(|sent| &sent.batch).any(|batch| &*batch.topic.name == topic)
    }

    pub fn connected(&mut self, welcome: &Welcome) {
        self.credit = Credit::new(welcome.credit, welcome.window);
        self.incarnation = self.incarnation.saturating_add(1);
        // Refused batches go again too. A restarted shard has forgotten refusing
        // them, and would store their successors without them.
        self.sent.iter_mut().for_each(|sent| sent.refusal = None);
        (self.written, self.refusals) = (0, 0);
    }

    /// Appends the next frames to `out`, as far as credit goes, up to about one full batch.
    pub fn write(&mut self, producer: [u8; 16], out: &mut Vec<u8>) {
        while out.len() < BATCH_TARGET && self.pay_for_next(out) {
            let sent = &self.sent[self.written];
            self.written += 1;
            let Some(batch) = &sent.batch else { continue };
            let (number, now) = (self.seen + self.written as u64, Instant::now());
            let append = Append {
                producer,
                number,
                seen: self.seen,
                incarnation: self.incarnation,
                age_secs: u32::try_from((now - sent.first_sent).as_secs()).unwrap_or(u32::MAX),
                topic: batch.topic.id.0,
                records: &batch.items,
            };
            let size = batch.encode(out, (BATCH_ID + number, wait_id(number)), append);
            debug_assert_eq!(size, batch.cost() as usize);
            self.last_written = Some(now);
        }
    }

    /// Makes `sent[written]` ready to be written, if anything may be.
    fn pay_for_next(&mut self, out: &mut Vec<u8>) -> bool {
        if let Some(sent) = self.sent.get(self.written) {
            return sent.batch.as_ref().is_none_or(|batch| self.credit.spend(batch.cost(), out));
        }
        let alone = self.queue.len() == 1;
        let Some(batch) = self.queue.front() else { return false };
        let most = if alone && !batch.sealed { EAGER_BATCHES } else { limits::BATCHES_IN_FLIGHT };
        if self.refusals > 0 || self.sent.len() >= most {
            return false;
        }
        if !self.credit.spend(batch.cost(), out) {
            // It must not outgrow the credit that was asked for.
            batch.sealed |= self.credit.is_asking();
            return false;
        }
        let batch = self.queue.pop();
        self.sent.push_back(Sent { batch, first_sent: Instant::now(), refusal: None });
        true
    }

    pub fn give_back_idle_credit(&mut self, out: &mut Vec<u8>) {
        if self.queue.len() == 0 && self.last_written.is_none_or(|at| at.elapsed() >= IDLE) {
            self.credit.give_back(out);
        }
    }

    /// Has `answer` hand out a batch's outcomes, which came with `credit`, and gives the batch.
    pub fn answered<T>(
        &mut self,
        number: u64,
        credit: u32,
        answer: impl FnOnce(&Batch) -> Result<T>,
    ) -> Result<(Batch, T)> {
        let (index, batch) = self.unanswered(number)?;
        let answered = answer(batch)?;
        self.credit.answered(batch.cost(), credit);
        self.stalled = None;
        let batch = self.sent[index].batch.take().expect("it was just found");
        while self.sent.pop_front_if(|sent| sent.batch.is_none()).is_some() {
            self.seen += 1;
            self.written = self.written.saturating_sub(1);
        }
        Ok((batch, answered))
    }

    pub fn refused(&mut self, number: u64, credit: u32, error: Error) -> Result<()> {
        let (index, batch) = self.unanswered(number)?;
        self.credit.answered(batch.cost(), credit);
        self.sent[index].refusal = Some(error);
        self.refusals += 1;
        Ok(())
    }

    fn unanswered(&self, number: u64) -> Result<(usize, &Batch)> {
        let found = number.checked_sub(self.seen + 1).and_then(|index| {
            let index = usize::try_from(index).ok().filter(|&index| index < self.written)?;
            let sent = self.sent.get(index).filter(|sent| sent.refusal.is_none())?;
            Some((index, sent.batch.as_ref()?))
        });
        found.ok_or_else(|| broken(format!("the server answered batch {number}, which is not out")))
    }

    /// Whether some batches were refused, and all the others are answered.
    pub fn has_only_refusals(&self) -> bool {
        self.refusals > 0
            && self.sent.iter().all(|sent| sent.batch.is_none() || sent.refusal.is_some())
    }

    /// Takes the batches that were sent and not stored, in order, each with its refusal.
    pub fn take_sent(&mut self) -> Vec<(Batch, Option<Error>)> {
        self.seen += self.sent.len() as u64;
        (self.written, self.refusals, self.stalled) = (0, 0, None);
        self.sent.drain(..).filter_map(|sent| Some((sent.batch?, sent.refusal))).collect()
    }

    /// Notes that there is no connection, and tells whether that has outlasted `patience`.
    pub fn has_stalled_for(&mut self, patience: Duration) -> bool {
        if !self.has_work() {
            self.stalled = None;
            return false;
        }
        self.stalled.get_or_insert_with(Instant::now).elapsed() >= patience
    }
}
