//! The tasks that write the log.
//!
//! Group commit has no timer: a write starts as soon as the device is free, and
//! what arrives meanwhile goes into the next. They alone own the writes, so a
//! connection that goes away cannot cancel one.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use strandlog_model::{Error, Result};

use super::{Claim, Log, Place, State, Ticket};
use crate::host::{PAGE, Priority};

/// A write ends at about this size, unless it is one larger batch.
pub(super) const WRITE_BYTES: usize = 2 << 20;
/// Full writes that the device may have at once.
const WRITES_IN_FLIGHT: usize = 4;
/// The quiet after which one more mark vouches for the last write.
const IDLE: Duration = Duration::from_millis(100);
/// Writes up to this size gain from going to space that was written before.
pub(super) const SMALL_WRITE: usize = 16 << 10;
/// So many of them in a row are taken to mean that more will follow. One among large ones does not.
const SMALL_WRITES: usize = 8;
/// The zeros that are written at a time, ahead of small writes.
const WARM_BYTES: u32 = 1 << 20;
/// The most writes in the tail. Without it, small ones would take fresh memory for a long time,
/// and a page fault for each.
const TAIL_WRITES: usize = 512;

impl Log {
    pub fn start(self: &Rc<Self>) {
        let runtime = &self.files.runtime;
        runtime.spawn(Priority::Foreground, Box::pin(self.clone().commit()));
        runtime.spawn(Priority::Foreground, Box::pin(self.clone().mark_when_idle()));
        runtime.spawn(Priority::Foreground, Box::pin(self.clone().read_ahead()));
    }

    async fn commit(self: Rc<Self>) {
        // In order: a later write can finish first, and a crash would leave a hole before it.
        let mut writes = FuturesOrdered::new();
        let mut warming: Option<(Range<u32>, LocalBoxFuture<'_, Result<()>>)> = None;
        let mut woken = pin!(self.work.until(|| false));
        let error = poll_fn(|context| {
            let _: Poll<()> = woken.as_mut().poll(context);
            loop {
                while let Poll::Ready(Some(result)) = writes.poll_next_unpin(context) {
                    match result {
                        Ok(()) => self.publish(),
                        Err(error) => return Poll::Ready(error),
                    }
                }
                if let Some((_, zeros)) = &mut warming
                    && let Poll::Ready(result) = zeros.as_mut().poll(context)
                {
                    // A failed flush may have cost the device other writes too.
                    if let Err(error) = result {
                        return Poll::Ready(error);
                    }
                    warming = None;
                }
                let state = &mut *self.state.borrow_mut();
                if writes.is_empty() && state.finished == self.durable.get() {
                    self.finish_draft(state);
                }
                if let Some(write) =
                    self.next_write(state, writes.len(), warming.as_ref().map(|w| &w.0))
                {
                    writes.push_back(write);
                } else if writes.is_empty()
                    && warming.is_none()
                    && let Some(zeros) = self.warm(state)
                {
                    warming = Some(zeros);
                } else {
                    return Poll::Pending;
                }
            }
        })
        .await;
        self.fail(error);
    }

    /// Starts the oldest queued write, if it may start.
    fn next_write<'a>(
        &'a self,
        state: &State,
        in_flight: usize,
        warming: Option<&Range<u32>>,
    ) -> Option<impl Future<Output = Result<()>> + use<'a>> {
        let queued = (state.finished.0 - self.durable.get().0) as usize - in_flight;
        let write = state.tail.get(state.tail.len() - queued)?;
        let position = write.place.position;
        let overlaps =
            warming.is_some_and(|zeros| zeros.start < write.end() && position < zeros.end);
        if in_flight == WRITES_IN_FLIGHT || overlaps || self.has_failed() {
            return None;
        }
        let (handle, buffer) = (state.active.as_ref()?.handle.clone(), write.buffer.clone());
        self.files.counters.commits.add(1);
        Some(async move { self.files.write(&handle, position.into(), buffer).await })
    }

    /// Takes note that the oldest write in flight is durable.
    fn publish(&self) {
        let state = &mut *self.state.borrow_mut();
        let unwritten = (state.finished.0 - self.durable.get().0) as usize;
        let written = state.tail.len() - unwritten + 1;
        let write = &mut state.tail[written - 1];
        self.durable.set(Ticket(self.durable.get().0 + 1));
        self.note_durable(Place { position: write.end(), ..write.place });
        state.unwritten_bytes -= write.capacity;
        if let Some(active) = &mut state.active {
            active.origin.durable = write.end();
            active.warmed = active.warmed.max(write.end());
        }
        for (topic, end) in std::mem::take(&mut write.ends) {
            topic.reveal(end);
        }
        for _ in 0..written {
            if state.tail_bytes <= self.budget.tail && state.tail.len() <= TAIL_WRITES {
                break;
            }
            state.tail_bytes -= state.tail.pop_front().map_or(0, |write| write.capacity);
        }
        self.progress.notify();
    }

    /// Writes zeros ahead of small writes. The first write into allocated space
    /// also has to flush the file's metadata, which nearly doubles its time.
    fn warm(&self, state: &mut State) -> Option<(Range<u32>, LocalBoxFuture<'_, Result<()>>)> {
        let active = state.active.as_mut()?;
        let near = active.warmed < state.end.position + WARM_BYTES / 4;
        let end = (active.warmed + WARM_BYTES).min(active.allocated) / PAGE as u32 * PAGE as u32;
        let quiet = state.finished == self.durable.get() && state.small_writes >= SMALL_WRITES;
        if !(near && quiet && active.warmed < end) || self.has_failed() {
            return None;
        }
        let zeros = std::mem::replace(&mut active.warmed, end)..end;
        let (handle, position) = (active.handle.clone(), zeros.start.into());
        let buffer = self.files.padded(&[], zeros.len());
        Some((zeros, Box::pin(async move { self.files.write(&handle, position, buffer).await })))
    }

    /// Stops all writing. After a failed flush Linux may drop the data and
    /// report success the next time, so only reading the device can be trusted.
    pub fn fail(&self, error: Error) {
        if !self.has_failed() {
            let until = self.until_when();
            tracing::error!("{error}; this shard serves reads but takes no appends {until}");
        }
        self.refuse(error);
    }

    /// The same without a word. The first cause is the one that stays.
    pub fn refuse(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
        self.progress.notify();
    }

    async fn mark_when_idle(self: Rc<Self>) {
        while !self.has_failed() {
            let last = self.progress.wait(|| self.state.borrow().unmarked).await;
            self.files.runtime.sleep(IDLE).await;
            if self.ticket() == last && self.durable.get() == last {
                self.mark();
            }
        }
    }

    /// Adds an empty write, whose mark lets recovery tell rot in the last one from a torn tail.
    fn mark(&self) {
        let claim = Claim::upkeep(0, 0);
        if self.state.borrow_mut().unmarked.take().is_some() && self.has_room(claim) {
            self.write(claim, |_| ());
        }
    }

    /// Makes all that was added durable, and marks it so.
    pub async fn settle(&self) -> Result<()> {
        self.durable(self.ticket()).await?;
        self.mark();
        self.durable(self.ticket()).await
    }
}
