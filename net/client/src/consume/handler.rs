//! Runs a handler over a group's records: keys concurrently, and each key in order.

use std::fmt::Display;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashSet;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use strandlog_model::sync::lock;
use strandlog_model::{KeyHash, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::{Consumer, Delivery, Flushed};
use crate::Record;

/// One record for a handler. It dereferences to the [`Record`].
#[derive(Clone, Debug)]
pub struct Job {
    record: Record,
    attempt: u32,
    epoch: Option<u64>,
}

impl Job {
    /// Which attempt at the record this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// In an exclusive group, the number of the takeover that it came under.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// The record by itself.
    pub fn into_record(self) -> Record {
        self.record
    }
}

impl Deref for Job {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Consumer {
    /// Calls `handler` for each record, for up to `jobs` keys at once, until `shutdown` completes.
    ///
    /// `Ok` acknowledges the record, and `Err` nacks it with the error as the
    /// reason. A handler may take as long as it needs: its deadline is extended.
    /// On shutdown the running handlers finish, and then the consumer is closed.
    /// A gap ends it too, with an error, unless the consumer has an `on_gap`.
    ///
    /// Handlers run within this future, so they may borrow. They should pass
    /// blocking or heavy work to `spawn_blocking` or `spawn`.
    ///
    /// ```no_run
    /// # use strandlog_client::{Client, Job};
    /// # async fn bill(job: Job) -> std::io::Result<()> { Ok(()) }
    /// # async fn demo(client: Client) -> strandlog_client::Result<()> {
    /// let consumer = client.consumer("billing").await?;
    /// consumer.run(16, |job| bill(job), std::future::pending::<()>()).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run<H, F, E>(
        self,
        jobs: usize,
        handler: H,
        shutdown: impl Future,
    ) -> Result<Flushed>
    where
        H: Fn(Job) -> F,
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        self.serve(jobs, move |job| handler(job).map_ok(|()| None::<[u8; 0]>), shutdown).await
    }

    /// Like [`run`](Self::run), for a handler that may give a reply for the append that waits
    /// for its record. A reply of over 4,096 bytes counts as a failure of the handler.
    ///
    /// ```no_run
    /// # async fn demo(client: strandlog_client::Client) -> strandlog_client::Result<()> {
    /// let measure = async |job: strandlog_client::Job| -> Result<_, &str> {
    ///     Ok(Some(job.value().ok_or("it has no value")?.len().to_string()))
    /// };
    /// client.consumer("sizes").await?.serve(16, measure, std::future::pending::<()>()).await?;
    /// # Ok(()) }
    /// ```
    pub async fn serve<H, F, R, E>(
        mut self,
        jobs: usize,
        handler: H,
        shutdown: impl Future,
    ) -> Result<Flushed>
    where
        H: Fn(Job) -> F,
        F: Future<Output = Result<Option<R>, E>>,
        R: AsRef<[u8]>,
        E: Display,
    {
        let crew = Crew::default();
        let mut running = FuturesUnordered::new();
        let mut shutdown = pin!(async { _ = shutdown.await });
        let outcome = loop {
            tokio::select! {
                biased;
                () = &mut shutdown => break Ok(()),
                Some(()) = running.next() => {}
                delivery = self.next(), if running.len() < jobs.max(1) => match delivery {
                    Ok(delivery) => running.push(crew.work(delivery, &handler)),
                    Err(error) => break Err(error),
                },
            }
        };
        crew.stopping.store(true, Ordering::Relaxed);
        crew.freed.notify_waiters();
        while running.next().await.is_some() {}
        let flushed = self.close().await;
        outcome.and(flushed)
    }
}

/// What the running handlers share.
#[derive(Default)]
struct Crew {
    stopping: AtomicBool,
    /// The hashes of the keys being handled. After a lost connection a key comes
    /// again, and must wait for the handler that still has it.
    busy: Mutex<HashSet<u64>>,
    freed: Notify,
}

impl Crew {
    async fn work<F, R, E>(&self, delivery: Delivery, handler: &impl Fn(Job) -> F)
    where
        F: Future<Output = Result<Option<R>, E>>,
        R: AsRef<[u8]>,
        E: Display,
    {
        let extend = async {
            let mut since = delivery.received();
            loop {
                sleep_until(since + delivery.ack_wait() / 3).await;
                delivery.extend();
                since = Instant::now();
            }
        };
        let failure = tokio::select! {
            biased;
            failure = self.handle(&delivery, handler) => failure,
            never = extend => never,
        };
        if let Some(reason) = failure {
            delivery.nack(reason, None);
        }
    }

    /// Handles records until one fails, and gives the reason.
    async fn handle<F, R, E>(
        &self,
        delivery: &Delivery,
        handler: &impl Fn(Job) -> F,
    ) -> Option<String>
    where
        F: Future<Output = Result<Option<R>, E>>,
        R: AsRef<[u8]>,
        E: Display,
    {
        let (first, epoch) = (&delivery.records()[0], delivery.epoch());
        let whole_topic = epoch.is_some() && first.seq().is_some();
        let hash = if whole_topic { 0 } else { KeyHash::of(first.key_bytes()).0 };
        loop {
            let freed = self.freed.notified();
            if self.stopping.load(Ordering::Relaxed) {
                return None;
            }
            if lock(&self.busy).insert(hash) {
                break;
            }
            freed.await;
        }
        let mut failure = None;
        for (index, record) in delivery.records().iter().enumerate() {
            if self.stopping.load(Ordering::Relaxed) || delivery.is_lost() {
                break;
            }
            let job = Job { record: record.clone(), attempt: delivery.attempt_at(index), epoch };
            failure = match handler(job).await {
                Ok(None) => None,
                Ok(Some(reply)) => delivery.reply(record, reply).err().map(|it| it.to_string()),
                Err(error) => Some(format!("{error:#}")),
            };
            if failure.is_some() {
                break;
            }
            delivery.ack_first(index + 1);
        }
        lock(&self.busy).remove(&hash);
        self.freed.notify_waiters();
        failure
    }
}
