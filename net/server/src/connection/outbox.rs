//! A connection's answers: those that wait for the log, and those that wait for the socket.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use strandlog_engine::signal::Signal;
use strandlog_engine::{Pending, Receipt, Ticket};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::message::{Appended, Settled};
use strandlog_wire::{call, encode};

use super::Connection;
use super::credit::Cost;

/// Streams add nothing while this much waits for the socket.
pub(super) const FRAME_BYTES: usize = 256 << 10;
/// More than a frame takes beyond its lists.
pub(super) const FRAME_SLACK: usize = 128;
/// Their frames are this small while the shard's connections hold too much.
const CONGESTED_BYTES: usize = 8 << 10;
/// Answers that may wait for the log.
const PROMISES: usize = 4096;
/// The wait before a client is sent back to a shard that has lost the store. It may find it here again.
const RESEND_PAUSE: Duration = Duration::from_millis(200);

/// An answer that may be given once its ticket is durable.
pub(super) enum Promise {
    Appended(Receipt, Cost),
    /// The same, with the id for its verdicts and how it waits.
    Pending(Receipt, Cost, Box<(u64, Pending)>),
    /// With the stale deliveries and, if it logged anything, when it came.
    Settled(Vec<u64>, Option<Instant>),
}

#[derive(Default)]
pub(super) struct Outbox {
    frames: RefCell<Vec<u8>>,
    /// The bytes of `frames`, and of those that are being written.
    bytes: Cell<usize>,
    /// Those that wait for the disk, and those that wait for the store and must not hold them up.
    promises: [RefCell<VecDeque<(Ticket, u64, Promise)>>; 2],
    /// The error that the connection ends with.
    farewell: RefCell<Option<Error>>,
    changed: Signal,
}

impl Outbox {
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    fn promised(&self) -> usize {
        self.promises.iter().map(|queue| queue.borrow().len()).sum()
    }

    /// The ticket of each queue's oldest promise.
    fn first_tickets(&self) -> [Option<Ticket>; 2] {
        self.promises.each_ref().map(|queue| queue.borrow().front().map(|&(ticket, ..)| ticket))
    }

    pub fn end_with(&self, why: Option<Error>) {
        self.farewell.replace(why);
        self.changed.notify();
    }

    /// Whether its farewell says that all that was begun has been answered.
    fn is_orderly(&self) -> bool {
        self.farewell.borrow().as_ref().and_then(Error::redirect).is_some_and(|it| it.is_orderly)
    }

    pub fn stir(&self) {
        self.changed.notify();
    }
}

impl Connection {
    /// Queues the frames that `put` appends.
    pub(super) fn send(&self, put: impl FnOnce(&mut Vec<u8>)) {
        let mut frames = self.outbox.frames.borrow_mut();
        let before = frames.len();
        put(&mut frames);
        for count in [&self.outbox.bytes, &self.seat.outgoing] {
            count.set(count.get() + frames.len() - before);
        }
        self.outbox.changed.notify();
    }

    pub(super) fn fail(&self, id: u64, error: &Error) {
        if id != 0 && error.kind() == ErrorKind::Denied {
            self.seat.figures.borrow_mut().requests_denied += 1;
        }
        self.send(|out| call::put_failed(out, id, 0, &error.clone().with_advice()));
    }

    pub(super) fn promise(self: &Rc<Self>, ticket: Ticket, id: u64, promise: Promise) {
        match self.shard().outcome(ticket) {
            Some(outcome) => self.keep(id, promise, outcome),
            None => {
                let queue = &self.outbox.promises[usize::from(ticket.needs_store())];
                queue.borrow_mut().push_back((ticket, id, promise));
                self.outbox.changed.notify();
            }
        }
    }

    fn keep(self: &Rc<Self>, id: u64, promise: Promise, outcome: Result<()>) {
        match (promise, outcome) {
            (Promise::Appended(receipt, cost), Ok(())) => {
                let appended = self.appended(&receipt, cost);
                self.send(|out| _ = encode(out, id, &appended));
            }
            (Promise::Pending(receipt, cost, pending), Ok(())) => {
                self.begin_wait(id, self.appended(&receipt, cost), *pending);
            }
            (Promise::Appended(_, cost) | Promise::Pending(_, cost, _), Err(error)) => {
                self.refuse_append(id, cost, &error)
            }
            (Promise::Settled(stale, since), Ok(())) => {
                since.inspect(|since| self.seat.figures.borrow_mut().ack.record(since.elapsed()));
                self.send(|out| _ = encode(out, id, &Settled { stale }))
            }
            (Promise::Settled(..), Err(error)) if self.leaves_to_next_owner(&error) => {}
            (Promise::Settled(..), Err(error)) => self.fail(id, &error),
        }
    }

    /// The answer to a stored batch that had cost `cost`, whose credit goes back with it.
    pub(super) fn appended<'a>(&self, receipt: &'a Receipt, cost: Cost) -> Appended<'a> {
        self.seat.figures.borrow_mut().append.record(cost.since.elapsed());
        let (time, first_offset) = (receipt.time.0, receipt.first_offset.0);
        Appended { time, first_offset, credit: self.refund(cost), outcomes: &receipt.outcomes }
    }

    /// How large a stream's next frame should be; 0 while it should wait.
    pub(super) fn frame_room(&self) -> usize {
        let room = if self.seat.is_congested() { CONGESTED_BYTES } else { FRAME_BYTES };
        if self.outbox.bytes() < room { room } else { 0 }
    }

    /// Whether its client is so far behind with its answers that it should get no more.
    pub(super) fn is_flooded(&self) -> bool {
        let most = if self.seat.is_congested() { 2 * CONGESTED_BYTES } else { 4 * FRAME_BYTES };
        self.outbox.bytes() > most || self.outbox.promised() >= PROMISES
    }

    pub(super) async fn write_answers(self: &Rc<Self>) {
        let written = self.write_until_closed().await;
        self.close(None);
        self.socket.finish(written.is_ok(), self.shard().runtime()).await;
    }

    fn forget_answers(&self) {
        let (frames, _promises) =
            (self.outbox.frames.take(), self.outbox.promises.each_ref().map(RefCell::take));
        self.note_sent(frames.len());
    }

    fn note_sent(&self, bytes: usize) {
        for count in [&self.outbox.bytes, &self.seat.outgoing] {
            count.set(count.get() - bytes);
        }
    }

    async fn write_until_closed(self: &Rc<Self>) -> io::Result<()> {
        let (outbox, mut frames) = (&self.outbox, Vec::new());
        loop {
            for queue in &outbox.promises {
                let first = || self.shard().outcome(queue.borrow().front()?.0);
                while let Some(outcome) = first() {
                    let kept = queue.borrow_mut().pop_front();
                    kept.into_iter()
                        .for_each(|(_, id, promise)| self.keep(id, promise, outcome.clone()));
                }
            }
            // With no wait between this and the write, so nothing goes out that rests on a lost shard.
            self.cut_if_stale();
            if self.is_cut.get() {
                let is_told = outbox.farewell.borrow().is_none();
                if !is_told && self.shard().is_upload_stalled() && !self.seat.is_leaving.get() {
                    self.shard().runtime().sleep(RESEND_PAUSE).await;
                }
                self.forget_answers();
            }
            let tickets = outbox.first_tickets();
            let is_awaited = || outbox.is_orderly() && self.is_working();
            let is_over = || self.closed.get() && tickets == [None, None] && !is_awaited();
            if is_over() {
                outbox.farewell.take().iter().for_each(|why| self.fail(0, why));
            }
            std::mem::swap(&mut frames, &mut outbox.frames.borrow_mut());
            if !frames.is_empty() {
                self.socket.write_all(&frames).await?;
                self.note_sent(frames.len());
                self.changed.notify();
                // An idle connection keeps little, and a busy one gets its buffer from the allocator's cache.
                frames.clear();
                frames.shrink_to(if frames.capacity() > 4096 { 0 } else { 4096 });
                continue;
            }
            if is_over() {
                return Ok(());
            }
            let has_news = || {
                !outbox.frames.borrow().is_empty()
                    || outbox.first_tickets() != tickets
                    || is_over()
                    || self.is_cut.get()
            };
            let [on_disk, in_store] = tickets.map(async |ticket| match ticket {
                Some(ticket) => _ = self.shard().durable(ticket).await,
                None => std::future::pending().await,
            });
            or(outbox.changed.until(has_news), or(on_disk, in_store)).await;
        }
    }
}
