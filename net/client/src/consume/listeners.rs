//! Takes a consumer's frames off its links.

use std::sync::Arc;
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::{ErrorKind, Result, ShardId, limits};
use strandlog_wire::call::{Joined, parse_reply};
use strandlog_wire::message::{Deliveries, Gap, Reply, Settled};
use strandlog_wire::{Frame, Kind};
use tokio::time::Instant;

use super::membership::Membership;
use super::seat::Phase;
use super::state::Run;
use crate::Record;
use crate::hub::broken;
use crate::link::{End, Flow, Listener};

/// Hears the stream of one seat in one term.
pub(super) struct SeatListener {
    pub membership: Arc<Membership>,
    pub shard: ShardId,
    pub term: u64,
    /// Kept between frames for its memory.
    pub runs: Vec<Run>,
}

impl SeatListener {
    fn joined(&self, Joined { epoch }: Joined) {
        let mut state = lock(&self.membership.state);
        let Some(seat) = state.seat(self.shard, self.term) else { return };
        seat.phase = Phase::Joined;
        state.reseated = Instant::now();
        if state.flushed.rejoined < state.flushed.unconfirmed && state.has_joined() {
            state.flushed.rejoined = state.flushed.unconfirmed;
        }
        if self.shard == state.group.home && !state.restart {
            state.epoch = epoch;
        }
        // The group was changed between the lookup and the join.
        state.restart |=
            self.shard == state.group.home && state.group.settings.exclusive != epoch.is_some();
    }

    fn delivered(&mut self, frame: &Frame<'_>) -> Result<()> {
        let body = frame.open::<Deliveries>()?;
        let bytes: Arc<[u8]> = Arc::from(&*body.records);
        let (received, mut at) = (Instant::now(), 0);
        for delivery in body.deliveries.iter() {
            let (start, mut records) = (at, smallvec::SmallVec::new());
            for _ in 0..delivery.records.to_native() {
                records.push(Record::decode(&bytes, &mut at, body.total)?);
            }
            if records.is_empty() {
                return Err(broken("the server sent a delivery with no record"));
            }
            self.runs.push(Run {
                shard: self.shard,
                term: self.term,
                id: delivery.id.to_native(),
                attempt: delivery.attempt.to_native(),
                bytes: (at - start) as u32,
                received,
                records,
            });
        }
        let runs = self.runs.drain(..);
        let mut state = lock(&self.membership.state);
        if state.seat(self.shard, self.term).is_some() {
            let ack_wait = Duration::from_nanos(body.ack_wait_nanos.to_native());
            state.group.settings.ack_wait =
                ack_wait.clamp(Duration::from_millis(4), limits::DURATION);
            state.receive(runs);
        }
        Ok(())
    }
}

impl Listener for SeatListener {
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow> {
        match frame.kind {
            Kind::Reply => self.joined(parse_reply(&frame.open::<Reply>()?.json)?),
            Kind::Deliveries => self.delivered(frame)?,
            Kind::Gap => {
                let gap = parse_reply(&frame.open::<Gap>()?.json)?;
                lock(&self.membership.state).note_gap(gap);
            }
            kind => return Err(broken(format!("the server sent a consumer {kind:?}"))),
        }
        self.membership.wake_all();
        Ok(Flow::More)
    }

    fn end(self: Box<Self>, end: End) {
        let mut state = lock(&self.membership.state);
        if state.seat(self.shard, self.term).is_some() {
            state.unseat(self.shard, end);
        }
        drop(state);
        self.membership.wake_all();
    }
}

/// Hears the answer to one frame of acks and nacks.
pub(super) struct SettleListener {
    pub membership: Arc<Membership>,
    pub serial: u64,
    pub answers: u64,
}

impl SettleListener {
    fn finish(&self, outcome: Result<u64, End>) {
        let mut state = lock(&self.membership.state);
        state.unanswered.remove(&self.serial);
        match outcome {
            Ok(stale) => state.flushed.stale += stale,
            Err(end) if end.is_orderly() => state.flushed.stale += self.answers,
            Err(End::Failed(error))
                if matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Moved) =>
            {
                state.flushed.stale += self.answers;
            }
            Err(End::Failed(error)) if error.kind() != ErrorKind::Unavailable => {
                state.refusal.get_or_insert(error);
            }
            Err(_) => state.flushed.unconfirmed += self.answers,
        }
        let held_back = state.dirty;
        drop(state);
        self.membership.settled.notify_waiters();
        if held_back {
            self.membership.work.notify_one();
        }
    }
}

impl Listener for SettleListener {
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow> {
        if frame.kind != Kind::Settled {
            return Err(broken(format!("the server answered acks with {:?}", frame.kind)));
        }
        self.finish(Ok(frame.open::<Settled>()?.stale.len() as u64));
        Ok(Flow::Done)
    }

    fn end(self: Box<Self>, end: End) {
        self.finish(Err(end));
    }
}
