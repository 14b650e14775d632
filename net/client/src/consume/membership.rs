//! Keeps a consumer in its group: joins, sends what there is to say, and renews the lease.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, GroupInfo};
use strandlog_wire::call::Request;
use strandlog_wire::message::Settle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::listeners::{SeatListener, SettleListener};
use super::seat::Phase;
use super::state::State;
use crate::hub::Hub;
use crate::link::Listener;

/// With this many frames of acks unanswered, further ones gather instead.
const UNANSWERED_FRAMES: usize = 1024;
/// The longest between two renewals of a lease, in case the ack wait was shortened.
const RENEWAL: Duration = Duration::from_secs(1);
/// The pause before the group is looked up again.
const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Membership {
    pub hub: Arc<Hub>,
    pub state: Mutex<State>,
    /// Each seat's stream. Held from taking frames until they are written, which keeps their order.
    streams: Mutex<Vec<Option<u64>>>,
    /// Wakes the task.
    pub work: Notify,
    /// Wakes the user who waits for a delivery.
    pub arrived: Notify,
    /// Wakes those who flush.
    pub settled: Notify,
}

impl Membership {
    pub fn new(hub: &Arc<Hub>, group: GroupInfo, prefetch: usize) -> Arc<Self> {
        let shards = hub.welcome.shards;
        Arc::new(Self {
            hub: hub.clone(),
            state: Mutex::new(State::new(group, shards, prefetch)),
            streams: Mutex::new(vec![None; shards.into()]),
            work: Notify::new(),
            arrived: Notify::new(),
            settled: Notify::new(),
        })
    }

    pub fn wake_all(&self) {
        // Tokio runs the last task woken first, and that should be the user's.
        self.work.notify_one();
        self.arrived.notify_one();
    }

    /// The task. It ends when the consumer does.
    pub async fn run(self: Arc<Self>) {
        let mut renewed = Instant::now();
        let mut timer = std::pin::pin!(sleep_until(renewed));
        loop {
            let now = Instant::now();
            let (restart, ended, expiry, renewal) = {
                let mut state = lock(&self.state);
                let period = RENEWAL.min(state.group.settings.ack_wait / 4);
                (state.restart, state.ended.clone(), state.expire(now), state.epoch.map(|_| period))
            };
            if let Some(error) = ended {
                return self.end(error);
            }
            if restart {
                self.leave();
                self.look_up().await;
                continue;
            }
            let renew = renewal.is_some_and(|period| now >= renewed + period);
            if renew {
                renewed = now;
            }
            self.join();
            self.send(false, renew);

            let due = expiry.into_iter().chain(renewal.map(|period| renewed + period)).min();
            // A timer that is set already may ring early, which costs less than moving it.
            if let Some(due) = due.filter(|&due| timer.is_elapsed() || due < timer.deadline()) {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                () = self.work.notified() => {}
                () = &mut timer, if due.is_some() => {}
            }
        }
    }

    async fn look_up(&self) {
        sleep(PAUSE).await;
        let name = lock(&self.state).group.name.clone();
        let found = self.hub.ask_catalog::<GroupInfo>(Request::GetGroup { name }).await;
        let found = found.and_then(|group| self.hub.check_shard(group.home).map(|_| group));
        let mut state = lock(&self.state);
        match found {
            Ok(group) => (state.group, state.restart) = (group, false),
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Protocol) => {}
            Err(error) => _ = state.ended.get_or_insert(error),
        }
    }

    fn join(self: &Arc<Self>) {
        let mut streams = lock(&self.streams);
        let mut joins = Vec::new();
        let mut state = lock(&self.state);
        for shard in self.hub.shards() {
            if state.should_join(shard) {
                let request = Request::Join { group: state.group.id, epoch: state.epoch };
                let seat = &mut state.seats[usize::from(shard.0)];
                seat.phase = Phase::Joining;
                joins.push((shard, seat.term, request));
            }
        }
        drop(state);
        for (shard, term, request) in joins {
            let listener = SeatListener { membership: self.clone(), shard, term, runs: Vec::new() };
            let stream = self.hub.link(shard).open(request, None, Box::new(listener));
            streams[usize::from(shard.0)] = Some(stream);
        }
    }

    /// Sends what the seats have to say; with `urgent`, however much is unanswered.
    pub fn send(self: &Arc<Self>, urgent: bool, renew: bool) {
        self.send_on(&lock(&self.streams), urgent, renew);
    }

    fn send_on(self: &Arc<Self>, streams: &[Option<u64>], urgent: bool, renew: bool) {
        let now = Instant::now();
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        let hold = !urgent && state.unanswered.len() >= UNANSWERED_FRAMES;
        let staying = !state.restart && state.ended.is_none();
        let refill = (staying && state.is_pulling(now)).then_some(state.window);
        (state.dirty, state.last_sent) = (hold, now);
        let mut outgoing = Vec::new();
        for ((shard, seat), stream) in self.hub.shards().zip(&mut state.seats).zip(streams) {
            let (Phase::Joined, &Some(consumer)) = (seat.phase, stream) else { continue };
            let replies = if hold { Vec::new() } else { seat.take_replies(consumer) };
            let mut frames = if hold { Vec::new() } else { seat.take_frames(refill) };
            if frames.is_empty() && renew && shard == state.group.home {
                frames.push(Settle::default());
            }
            let paused = seat.paused;
            let mut listener = |answers: usize| {
                (answers > 0).then(|| -> Box<dyn Listener> {
                    state.serial += 1;
                    state.unanswered.insert(state.serial);
                    let (membership, serial) = (self.clone(), state.serial);
                    Box::new(SettleListener { membership, serial, answers: answers as u64 })
                })
            };
            if !(replies.is_empty() && frames.is_empty()) {
                let replies = replies.into_iter().map(|frame| {
                    let listener = listener(frame.acks.len());
                    (frame, listener)
                });
                let replies: Vec<_> = replies.collect();
                let frames = frames.into_iter().map(|frame| {
                    let listener = listener(frame.acks.len() + frame.nacks.len());
                    (Settle { consumer, paused, ..frame }, listener)
                });
                outgoing.push((shard, consumer, replies, frames.collect()));
            }
        }
        drop(guard);
        for (shard, consumer, replies, frames) in outgoing {
            self.hub.link(shard).settle(consumer, replies);
            self.hub.link(shard).settle(consumer, frames);
        }
    }

    /// Sends the last answers and gives up every seat.
    fn leave(self: &Arc<Self>) {
        let mut streams = lock(&self.streams);
        self.send_on(&streams, true, false);
        let mut state = lock(&self.state);
        state.epoch = None;
        self.hub.shards().for_each(|shard| state.vacate(shard, false));
        drop(state);
        for (shard, stream) in self.hub.shards().zip(streams.iter_mut()) {
            if let Some(stream) = stream.take() {
                self.hub.link(shard).cancel(stream);
            }
        }
    }

    /// Ends the consumer with `error`, unless it has ended already.
    pub fn end(self: &Arc<Self>, error: Error) {
        lock(&self.state).ended.get_or_insert(error);
        self.leave();
        self.wake_all();
    }
}
