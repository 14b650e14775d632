//! Merges the shards' history by time, and then passes live records on as they come.
//!
//! A record leaves its feed only in the call that returns it, and nothing
//! awaits after that. So cancelling loses nothing, and the cursor is exact.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use futures_util::Stream;
use strandlog_model::{Clock, Error, Gap, Result, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Cursor;
use super::feed::Feed;
use super::pace::Pace;
use crate::Record;

/// What a [`Reader`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The next record.
    Record(Record),
    /// Records are missing at this place of one shard. The read goes on after them.
    Gap(Gap),
    /// History has ended, and all that follows is live. It comes once.
    CaughtUp,
}

/// The records of a read, each key in version order. Dropping it ends the read.
///
/// Calls that give only records tell of a gap by an error of the kind `Gap`, and go on
/// when they are called again. After any other error it keeps giving that one, and its
/// cursor stays good.
#[derive(Debug)]
pub struct Reader {
    feeds: Vec<Feed>,
    bell: Arc<Notify>,
    /// Where the read began, which holds for the shards that it does not ask.
    start: Cursor,
    clock: Clock,
    left: u64,
    pace: Option<Pace>,
    phase: Phase,
    /// The feeds whose next record of history is known, and those of which it is not.
    heads: BinaryHeap<Reverse<(Timestamp, usize)>>,
    unknown: Vec<usize>,
    /// The feed whose live records are next.
    turn: usize,
}

#[derive(Debug)]
enum Phase {
    History,
    Live,
    Finished,
    Failed(Error),
}

enum Step {
    Event(Event),
    /// Nothing until the bell rings, or until this time.
    Wait(Option<Instant>),
    Finished,
}

/// An item of a stream, and its `source` unless the stream ends with that.
pub(super) fn with_rest<T, S>(item: Result<T>, source: S) -> (Result<T>, Option<S>) {
    let goes_on = item.as_ref().err().is_none_or(|error| error.gap().is_some());
    (item, goes_on.then_some(source))
}

impl Reader {
    pub(super) fn new(
        feeds: Vec<Feed>,
        bell: Arc<Notify>,
        start: Cursor,
        clock: Clock,
        limit: Option<u64>,
        pace: Option<Pace>,
    ) -> Self {
        let mut reader = Self {
            unknown: (0..feeds.len()).collect(),
            feeds,
            bell,
            start,
            clock,
            left: limit.unwrap_or(u64::MAX),
            pace,
            phase: Phase::History,
            heads: BinaryHeap::new(),
            turn: 0,
        };
        if reader.left == 0 {
            reader.stop(Phase::Finished);
        }
        reader
    }

    /// The next record, or `None` at the end of the read. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        loop {
            match self.step()? {
                Step::Event(Event::Record(record)) => return Ok(Some(record)),
                Step::Event(Event::Gap(gap)) => return Err(gap.into()),
                Step::Event(Event::CaughtUp) => {}
                Step::Wait(until) => self.wait(until).await,
                Step::Finished => return Ok(None),
            }
        }
    }

    /// Like [`next`](Self::next), but a gap is an event, and so is the end of history.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        loop {
            match self.step()? {
                Step::Event(event) => return Ok(Some(event)),
                Step::Wait(until) => self.wait(until).await,
                Step::Finished => return Ok(None),
            }
        }
    }

    /// The next record if it is at hand. On `None`, flush your output and await `next`.
    pub fn try_next(&mut self) -> Result<Option<Record>> {
        loop {
            match self.try_next_event()? {
                Some(Event::Record(record)) => return Ok(Some(record)),
                Some(Event::Gap(gap)) => return Err(gap.into()),
                Some(Event::CaughtUp) => {}
                None => return Ok(None),
            }
        }
    }

    /// The next event if it is at hand. On `None`, flush your output and await `next_event`.
    pub fn try_next_event(&mut self) -> Result<Option<Event>> {
        Ok(match self.step()? {
            Step::Event(event) => Some(event),
            Step::Wait(_) | Step::Finished => None,
        })
    }

    /// The position after exactly the records that were handed out.
    pub fn cursor(&self) -> Cursor {
        let mut cursor = self.start.clone();
        for feed in &self.feeds {
            cursor.positions[usize::from(feed.shard.0)] = feed.position;
        }
        cursor
    }

    /// All the remaining records; it fails at a gap. For a follower without a limit, this never returns.
    pub async fn collect(mut self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        while let Some(record) = self.next().await? {
            records.push(record);
        }
        Ok(records)
    }

    /// The remaining records as a stream, which ends after an error other than a gap.
    pub fn into_stream(self) -> impl Stream<Item = Result<Record>> + Send + Unpin {
        Box::pin(futures_util::stream::unfold(Some(self), |reader| async {
            let mut reader = reader?;
            Some(with_rest(reader.next().await.transpose()?, reader))
        }))
    }

    async fn wait(&self, until: Option<Instant>) {
        match until {
            Some(due) => sleep_until(due).await,
            None => self.bell.notified().await,
        }
    }

    #[inline]
    fn step(&mut self) -> Result<Step> {
        let step = match &self.phase {
            Phase::History => self.step_history(),
            Phase::Live => self.step_live(),
            Phase::Finished => return Ok(Step::Finished),
            Phase::Failed(error) => return Err(error.clone()),
        };
        match &step {
            Ok(Step::Event(Event::Record(_))) => {
                self.left -= 1;
                if self.left == 0 {
                    self.stop(Phase::Finished);
                }
            }
            Err(error) => self.stop(Phase::Failed(error.clone())),
            Ok(_) => {}
        }
        step
    }

    #[inline]
    fn step_history(&mut self) -> Result<Step> {
        // Backwards, so that a removal moves only a feed that was looked at.
        for place in (0..self.unknown.len()).rev() {
            let index = self.unknown[place];
            let feed = &mut self.feeds[index];
            if let Some(record) = feed.peek(false)? {
                self.heads.push(Reverse((record.time_by(self.clock), index)));
            } else if let Some(gap) = feed.take_gap() {
                return Ok(Step::Event(Event::Gap(gap)));
            } else if !feed.caught_up {
                continue;
            }
            self.unknown.swap_remove(place);
        }
        if !self.unknown.is_empty() {
            return Ok(Step::Wait(None));
        }
        let Some(&Reverse((time, index))) = self.heads.peek() else {
            self.phase = Phase::Live;
            return Ok(Step::Event(Event::CaughtUp));
        };
        if let Some(due) = self.pace.as_mut().and_then(|pace| pace.delay(time, Instant::now())) {
            return Ok(Step::Wait(Some(due)));
        }
        self.heads.pop();
        self.unknown.push(index);
        let record = self.feeds[index].take().expect("a feed among the heads has a head");
        Ok(Step::Event(Event::Record(record)))
    }

    fn step_live(&mut self) -> Result<Step> {
        let count = self.feeds.len();
        for _ in 0..count {
            let feed = &mut self.feeds[self.turn];
            feed.peek(true)?;
            if let Some(gap) = feed.take_gap() {
                return Ok(Step::Event(Event::Gap(gap)));
            }
            let record = feed.take();
            // A frame from each in turn, so that a busy shard starves no other.
            if !feed.is_within_part() {
                self.turn = (self.turn + 1) % count;
            }
            if let Some(record) = record {
                return Ok(Step::Event(Event::Record(record)));
            }
        }
        Ok(if self.feeds.iter().all(|feed| feed.ended) { Step::Finished } else { Step::Wait(None) })
    }

    fn stop(&mut self, phase: Phase) {
        self.feeds.iter_mut().for_each(Feed::stop);
        self.phase = phase;
    }
}
