//! The task of one consumer. It asks for records only while a pull waits, and ends once nobody
//! comes any more.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strandlog_client::Consumer;
use strandlog_model::Result;
use strandlog_text::input::answer::{Answer, Verdict};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::desk::Desk;
use crate::call::Shared;

/// How long a consumer that holds nothing stays without a request.
const IDLE: Duration = Duration::from_secs(5);
/// After this long without a pull, the client has handed back what it had fetched ahead.
const COLD: Duration = Duration::from_millis(100);
/// How long a pull that is not full waits for the other shards, and for more after a record.
const GATHER: Duration = Duration::from_millis(25);
const LULL: Duration = Duration::from_millis(1);
const SWEEP: Duration = Duration::from_secs(1);
/// The deliveries that a consumer fetches ahead. Few, since other consumers could have them.
const LEAST_PREFETCH: usize = 8;
const MOST_PREFETCH: usize = 4096;

type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) enum Visit {
    Pull(Pull),
    Answers(Answers),
}

pub(super) struct Pull {
    pub limit: usize,
    pub ack_wait: Duration,
    pub reply: Reply<Vec<u8>>,
}

pub(super) struct Answers {
    pub answers: Vec<Answer>,
    pub reply: Reply<Vec<Fate>>,
}

/// What became of one answer.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fate {
    Counted,
    Stale,
    /// It is sent, and the server has not said that it counted.
    InDoubt,
}

pub(super) struct Clerk {
    consumer: Consumer,
    desk: Desk,
    is_exclusive: bool,
    shards: usize,
    prefetch: usize,
    pulls: VecDeque<Pull>,
    /// The requests whose answers are sent.
    unconfirmed: Vec<(Vec<Fate>, Reply<Vec<Fate>>)>,
    /// When a request was last there, when a pull was, and when pulls began again after a rest.
    visited: Instant,
    pulled: Option<Instant>,
    woken: Instant,
    /// When the last delivery came, and since when the first pull could have had a line.
    delivered: Instant,
    gathering: Option<Instant>,
}

impl Clerk {
    pub fn new(consumer: Consumer, desk: Desk, shards: u16) -> Self {
        let (is_exclusive, now) = (consumer.group().settings.exclusive, Instant::now());
        let (pulls, unconfirmed, pulled, gathering) = Default::default();
        let (visited, woken, delivered) = (now, now, now);
        Self {
            consumer,
            desk,
            is_exclusive,
            shards: shards.into(),
            prefetch: 0,
            pulls,
            unconfirmed,
            visited,
            pulled,
            woken,
            delivered,
            gathering,
        }
    }

    /// Serves `visits` until they have ceased, the consumer has failed or the server is stopping.
    ///
    /// `has_moved` tells whether its pulls now go to another node.
    pub async fn run(
        mut self,
        mut visits: mpsc::Receiver<Visit>,
        shared: &Shared,
        has_moved: impl Fn() -> bool,
    ) {
        let served = self.serve(&mut visits, shared, has_moved).await;
        visits.close();
        self.receive(None, &mut visits).await;
        // A pull that gets no reply opens another consumer.
        for pull in self.pulls.drain(..) {
            if let Err(error) = &served {
                _ = pull.reply.send(Err(error.clone()));
            }
        }
        _ = self.consumer.close().await;
    }

    async fn serve(
        &mut self,
        visits: &mut mpsc::Receiver<Visit>,
        shared: &Shared,
        has_moved: impl Fn() -> bool,
    ) -> Result<()> {
        let (mut stopping, mut sweep) = (Box::pin(shared.stopping()), Instant::now() + SWEEP);
        loop {
            let gathered = self.answer_pulls().await?;
            let now = Instant::now();
            if now >= sweep {
                self.desk.sweep(now);
                self.pulls.retain(|pull| !pull.reply.is_closed());
                sweep = now + SWEEP;
                // In an exclusive group, its own successor would be its standby for an ack wait.
                let is_idle = self.visited + SWEEP <= now && !self.desk.awaits_answers();
                if is_idle && has_moved() {
                    return Ok(());
                }
            }
            let leaving = self.leaves_at();
            if leaving.is_some_and(|at| at <= now) {
                self.desk.give_up();
                return Ok(());
            }
            let others = [gathered, leaving, self.desk.unshelve(now)];
            let due = others.into_iter().flatten().fold(sweep, Instant::min);
            let wants = self.pulls.front().is_some_and(|pull| self.desk.wants(pull.limit));
            let first = self.pulls.front_mut();
            let abandoned = async {
                match first {
                    Some(pull) => pull.reply.closed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                error = &mut stopping => return Err(error),
                visit = visits.recv() => self.receive(visit, visits).await,
                delivery = self.consumer.next(), if wants => {
                    self.desk.take(delivery).await?;
                    self.delivered = Instant::now();
                }
                () = abandoned => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// Answers the pulls that are to be, in order, and tells when the next is if it has lines.
    async fn answer_pulls(&mut self) -> Result<Option<Instant>> {
        while let Some(pull) = self.pulls.front() {
            let (limit, now) = (pull.limit, Instant::now());
            (self.visited, self.pulled) = (now, Some(now));
            if pull.reply.is_closed() {
                self.pulls.pop_front();
                continue;
            }
            self.prefetch_for(limit, now);
            self.desk.unshelve(now);
            while self.desk.wants(limit)
                && let Some(delivery) = self.consumer.try_next().transpose()
            {
                self.desk.take(delivery).await?;
                self.delivered = now;
            }
            if !self.desk.has_lines() {
                break;
            }
            let lull = (self.delivered + LULL).min(*self.gathering.get_or_insert(now) + GATHER);
            // With a short ack wait, records would go back before they went out.
            let due = lull.max(self.woken + GATHER.min(self.desk.ack_wait / 8));
            if now < due && self.desk.wants(limit) {
                return Ok(Some(due));
            }
            if let Some(Pull { reply, .. }) = self.pulls.pop_front() {
                self.desk.hand_out(limit, |lines| reply.send(Ok(lines)).is_ok());
            }
            self.gathering = None;
        }
        self.gathering = None;
        Ok(None)
    }

    /// Has the consumer fetch what a pull of `limit` records needs, whatever earlier ones did.
    fn prefetch_for(&mut self, limit: usize, now: Instant) {
        // Each shard gets a part of it, and all that is owed may lie on one.
        let prefetch = (limit.max(LEAST_PREFETCH) * self.shards).min(MOST_PREFETCH);
        if prefetch > self.prefetch {
            self.woken = now;
        }
        if std::mem::replace(&mut self.prefetch, prefetch) != prefetch {
            self.consumer.set_prefetch(prefetch);
        }
    }

    /// Takes `first` and the visits behind it, and has all their answers confirmed at once.
    async fn receive(&mut self, first: Option<Visit>, visits: &mut mpsc::Receiver<Visit>) {
        let (now, waiting) = (Instant::now(), visits.len());
        for visit in first.into_iter().chain((0..waiting).map_while(|_| visits.try_recv().ok())) {
            match visit {
                Visit::Pull(pull) => {
                    if self.pulls.is_empty() && self.pulled.is_none_or(|at| at + COLD <= now) {
                        self.woken = now;
                    }
                    self.desk.ack_wait = pull.ack_wait;
                    self.pulls.push_back(pull);
                }
                Visit::Answers(Answers { answers, reply }) => {
                    let fates = answers.into_iter().map(|answer| self.settle(answer)).collect();
                    self.unconfirmed.push((fates, reply));
                }
            }
        }
        self.confirm().await;
        self.visited = Instant::now();
    }

    fn settle(&mut self, answer: Answer) -> Fate {
        // The server confirms no extension.
        let is_extension = matches!(answer.verdict, Verdict::Extend);
        match self.desk.settle(answer) {
            false => Fate::Stale,
            true if is_extension => Fate::Counted,
            true => Fate::InDoubt,
        }
    }

    async fn confirm(&mut self) {
        let fates = self.unconfirmed.iter().flat_map(|request| &request.0);
        let sent = fates.filter(|&&fate| fate == Fate::InDoubt).count() as u64;
        let flushed = if sent > 0 { self.consumer.flush().await } else { Ok(Default::default()) };
        // The server says how many came too late, as after a skip or a reset, but not which.
        let verdict = flushed.map(|flushed| match flushed.stale {
            _ if flushed.is_clean() => Fate::Counted,
            stale if stale >= sent => Fate::Stale,
            _ => Fate::InDoubt,
        });
        self.desk.confirm(verdict == Ok(Fate::Counted));
        for (fates, reply) in self.unconfirmed.drain(..) {
            let judged = fates.into_iter().map(|fate| match fate {
                Fate::InDoubt => verdict.clone(),
                fate => Ok(fate),
            });
            _ = reply.send(judged.collect());
        }
    }

    /// When it is to leave its group, unless a request comes.
    ///
    /// The client renews an exclusive lease for as long as it stays, so its standby waits for that.
    fn leaves_at(&self) -> Option<Instant> {
        let patience = match self.is_exclusive {
            _ if !self.pulls.is_empty() => return None,
            true if self.consumer.epoch().is_some() => self.desk.ack_wait,
            true => IDLE.min(self.desk.ack_wait),
            false if self.desk.awaits_answers() => return None,
            false => IDLE,
        };
        Some(self.visited + patience)
    }
}
