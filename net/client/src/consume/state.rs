//! A consumer's rules: when to join, what to prefetch, and when to hand it back.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use smallvec::SmallVec;
use strandlog_model::prefetch::prefetch_span;
use strandlog_model::{Error, ErrorKind, Gap, GroupInfo, ShardId, limits};
use tokio::time::Instant;

use super::Flushed;
use super::seat::{Amount, Phase, Seat};
use crate::Record;
use crate::link::End;

/// The bytes of records that a consumer prefetches over all shards, and the least for each.
const PREFETCH_BYTES: i64 = 16 << 20;
const SHARD_BYTES: i64 = 256 << 10;
/// A user who has not pulled for this long is busy, and others should have the work.
const BUSY: Duration = Duration::from_millis(100);
/// The longest that a delivery is kept for a user who pulls, but slowly.
const SHELF_LIFE: Duration = Duration::from_secs(1);
/// The gaps that are kept for a user who does not pull. The group counts all of them.
const GAPS: usize = 1024;

/// One delivery, as it came.
#[derive(Debug)]
pub(super) struct Run {
    pub shard: ShardId,
    pub term: u64,
    pub id: u64,
    pub attempt: u32,
    pub bytes: u32,
    pub received: Instant,
    pub records: SmallVec<[Record; 1]>,
}

#[derive(Debug)]
pub(super) struct State {
    pub group: GroupInfo,
    pub seats: Vec<Seat>,
    /// What each seat may have asked for.
    pub window: Amount,
    /// In an exclusive group, set while this consumer is the one.
    pub epoch: Option<u64>,
    /// Deliveries that the user has not taken, oldest first. Credit bounds them.
    ready: VecDeque<Run>,
    /// Gaps that the user has not been told of, oldest first.
    pub gaps: VecDeque<Gap>,
    /// The user is waiting for a delivery.
    pub waiting: bool,
    pub last_pull: Option<Instant>,
    /// There is something to send, and the task has been told.
    pub dirty: bool,
    /// When the task last had its turn.
    pub last_sent: Instant,
    /// When a seat was last taken or lost.
    pub reseated: Instant,
    /// Every seat has to be given up, and the group looked up again.
    pub restart: bool,
    /// Why it is over, if it is.
    pub ended: Option<Error>,
    /// The serials of the frames of acks and nacks that are unanswered.
    pub unanswered: BTreeSet<u64>,
    pub serial: u64,
    /// What the next flush has to tell.
    pub flushed: Flushed,
    pub refusal: Option<Error>,
}

/// The deliveries that each of `shards` may send ahead.
pub(super) fn share(prefetch: usize, shards: usize) -> i64 {
    prefetch.div_ceil(shards).clamp(1, limits::CONSUMER_DELIVERIES) as i64
}

impl State {
    pub fn new(group: GroupInfo, shards: u16, prefetch: usize) -> Self {
        let bytes = (PREFETCH_BYTES / i64::from(shards)).max(SHARD_BYTES);
        Self {
            group,
            seats: (0..shards).map(|_| Seat::default()).collect(),
            window: Amount { deliveries: share(prefetch, shards.into()), bytes },
            epoch: None,
            ready: VecDeque::new(),
            gaps: VecDeque::new(),
            waiting: false,
            last_pull: None,
            dirty: false,
            last_sent: Instant::now(),
            reseated: Instant::now(),
            restart: false,
            ended: None,
            unanswered: BTreeSet::new(),
            serial: 0,
            flushed: Flushed::default(),
            refusal: None,
        }
    }

    /// The seat on `shard`, if it is still in `term`.
    #[inline]
    pub fn seat(&mut self, shard: ShardId, term: u64) -> Option<&mut Seat> {
        Some(&mut self.seats[usize::from(shard.0)]).filter(|seat| seat.term == term)
    }

    /// Whether the consumer should now ask `shard` for a seat.
    pub fn should_join(&self, shard: ShardId) -> bool {
        let standby = self.group.settings.exclusive && self.epoch.is_none();
        self.seats[usize::from(shard.0)].phase == Phase::Vacant
            && (!standby || shard == self.group.home)
            && !self.restart
            && self.ended.is_none()
    }

    pub fn has_joined(&self) -> bool {
        self.seats.iter().all(|seat| seat.phase == Phase::Joined)
    }

    /// Whether it has all the seats that it can have.
    pub fn is_seated(&self) -> bool {
        let standby = self.group.settings.exclusive && self.epoch.is_none();
        !self.restart && (standby || self.has_joined())
    }

    pub fn joined_shards(&self) -> Vec<ShardId> {
        let seats = (0..).map(ShardId).zip(&self.seats);
        seats.filter(|(_, seat)| seat.phase == Phase::Joined).map(|(shard, _)| shard).collect()
    }

    /// Takes in the end of the stream from `shard`.
    pub fn unseat(&mut self, shard: ShardId, end: End) {
        self.vacate(shard, end.is_orderly());
        match end {
            // The lease went with the home shard's connection.
            End::Lost(_) if self.epoch.is_some() && shard == self.group.home => self.restart = true,
            End::Lost(_) => {}
            End::Failed(error) if matches!(error.kind(), ErrorKind::Moved | ErrorKind::Fenced) => {
                self.restart = true;
            }
            End::Failed(error) => self.ended = Some(error),
        }
        if self.restart || self.ended.is_some() {
            self.epoch = None;
            self.ready.clear();
        }
    }

    /// Ends a seat's term. If the shard `has_moved` in good order, no answer is in doubt.
    pub fn vacate(&mut self, shard: ShardId, has_moved: bool) {
        let count = if has_moved { &mut self.flushed.stale } else { &mut self.flushed.unconfirmed };
        *count += self.seats[usize::from(shard.0)].vacate();
        self.reseated = Instant::now();
        self.ready.retain(|run| run.shard != shard);
    }

    pub fn receive(&mut self, runs: impl Iterator<Item = Run>) {
        if !self.restart && self.ended.is_none() {
            self.ready.extend(runs);
        }
    }

    /// Keeps `gap` for the user. A shard tells of damage anew at each join, which is no news.
    pub fn note_gap(&mut self, gap: Gap) {
        if self.gaps.len() < GAPS && !self.gaps.contains(&gap) {
            self.gaps.push_back(gap);
        }
    }

    /// Takes the oldest prefetched delivery that has most of its ack wait left.
    #[inline]
    pub fn pull(&mut self, now: Instant) -> Option<Run> {
        let was_busy = !self.is_pulling(now);
        self.last_pull = Some(now);
        // While the user waits, all is fresh but for a stall, and handing back could go on for ever.
        let life = if self.waiting { self.group.settings.ack_wait / 2 } else { self.shelf_life() };
        self.hand_back(|run| now >= run.received + life);
        let Some(run) = self.ready.pop_front() else {
            self.dirty |= was_busy;
            return None;
        };
        let seat = &mut self.seats[usize::from(run.shard.0)];
        seat.make_room(run.bytes);
        self.dirty |= was_busy || seat.is_low(self.window);
        Some(run)
    }

    /// Takes up to `most` prefetched deliveries, straight after a [`State::pull`].
    #[inline]
    pub fn pull_many(&mut self, now: Instant, most: usize) -> impl Iterator<Item = Run> {
        let life = self.shelf_life();
        self.hand_back(|run| now >= run.received + life);
        let count = most.min(self.ready.len());
        for run in self.ready.range(..count) {
            let seat = &mut self.seats[usize::from(run.shard.0)];
            seat.make_room(run.bytes);
            self.dirty |= seat.is_low(self.window);
            prefetch_span(run.records[0].key_bytes().as_ptr(), run.bytes as usize);
        }
        self.ready.drain(..count)
    }

    /// Whether the user wants more deliveries.
    #[inline]
    pub fn is_pulling(&self, now: Instant) -> bool {
        self.waiting || self.last_pull.is_some_and(|at| now < at + BUSY.min(self.shelf_life()))
    }

    /// Hands back what has waited too long, and tells when to look again.
    pub fn expire(&mut self, now: Instant) -> Option<Instant> {
        let life = self.shelf_life();
        // A `next` that is woken and never polled again waits for nothing.
        self.waiting &= self.ready.front().is_none_or(|run| now < run.received + life);
        if !self.waiting {
            let busy = !self.is_pulling(now);
            self.hand_back(|run| busy || now >= run.received + life);
        }
        (!self.ready.is_empty()).then(|| now + BUSY.min(life) / 2)
    }

    #[inline]
    fn hand_back(&mut self, due: impl Fn(&Run) -> bool) {
        while let Some(run) = self.ready.pop_front_if(|run| due(run)) {
            let seat = &mut self.seats[usize::from(run.shard.0)];
            seat.make_room(run.bytes);
            seat.releases.push(run.id);
            self.dirty = true;
        }
    }

    #[inline]
    fn shelf_life(&self) -> Duration {
        SHELF_LIFE.min(self.group.settings.ack_wait / 4)
    }
}

#[cfg(test)]
mod tests;
