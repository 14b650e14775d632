//! The tier's tasks: how they start, how they go on after a failure, and how they end.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{Epoch, Error, ErrorKind, Result};
use strandlog_tier::{Body, Mark};

use super::Tier;
use super::open::{behind, end_of};
use super::send::Sender;
use super::takeover::deposed;
use crate::Shard;
use crate::host::Priority;
use crate::log::Place;
use crate::shard::stopping;

/// The least time between two manifests, unless somebody waits.
const PACE: Duration = Duration::from_secs(1);
/// The first and the longest wait before a request that failed is made again.
const RETRY: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(5);

/// The waits between the attempts at one kind of work, and the log of its failures.
struct Attempts {
    doing: &'static str,
    failures: u32,
}

impl Attempts {
    fn at(doing: &'static str) -> Self {
        Self { doing, failures: 0 }
    }

    /// Waits after an `outcome` that is a failure, and says whether it was none.
    async fn succeeded(&mut self, tier: &Tier, outcome: Result<()>) -> bool {
        let doing = self.doing;
        match outcome {
            Ok(()) if std::mem::take(&mut self.failures) > 0 => tracing::info!("can {doing} again"),
            Ok(()) => {}
            Err(error) => {
                if self.failures == 0 {
                    tracing::error!("cannot {doing}, and will keep trying: {error}");
                }
                let wait = (*RETRY.start() * (1 << self.failures.min(10))).min(*RETRY.end());
                self.failures = self.failures.saturating_add(1);
                tier.runtime.sleep(wait).await;
            }
        }
        self.failures == 0
    }

    /// The same for an upload, whose failure is told to those who wait for it.
    async fn uploaded(&mut self, tier: &Tier, outcome: Result<()>) -> bool {
        match &outcome {
            Ok(()) => _ = tier.trouble.borrow_mut().remove(self.doing),
            Err(error) => {
                tier.trouble.borrow_mut().insert(self.doing, error.clone());
                tier.failures.set(tier.failures.get() + 1);
            }
        }
        tier.changed.notify();
        self.succeeded(tier, outcome).await
    }
}

impl Shard {
    /// Checks the recovered log against the store's. Gives the epoch to begin, which is
    /// above all that any owner has served under, so that no cursor can be mistaken.
    pub(crate) async fn join_store(&self, epoch: Epoch) -> Result<Epoch> {
        let Some(tier) = &self.files.tier else { return Ok(epoch) };
        let (chain, head) = (tier.chain(), tier.chain().head());
        if self.log.cut().0 < end_of(head) {
            return Err(behind(&*tier.local, &tier.settings));
        }
        self.log.note_stored(end_of(head));
        if epoch.0 > head.mark.epoch {
            chain.stage(Mark { epoch: epoch.0, ..head.mark }, &Body::Tail(Vec::new()));
            chain.commit().await?;
        }
        Ok(Epoch(chain.head().mark.epoch))
    }

    /// Starts the tasks. It returns once the store has all that a `store` topic is about to show.
    pub(crate) async fn start_uploads(self: &Rc<Self>) -> Result<()> {
        let Some(tier) = &self.files.tier else { return Ok(()) };
        // Merges that are not due would fetch and upload history for little gain.
        self.upkeep.quiet_secs.set(None);
        self.run(Priority::Background, async |shard, tier| {
            let (mut attempts, mut sender) = (Attempts::at("upload files"), Sender::default());
            loop {
                tier.changed.until(|| tier.is_due.get()).await;
                tier.is_due.set(false);
                tier.is_hurried.set(false);
                tier.is_uploading.set(true);
                let outcome = shard.upload(tier, &mut sender).await;
                tier.is_uploading.set(false);
                tier.is_due.set(tier.is_due.get() || outcome.is_err());
                attempts.uploaded(tier, outcome).await;
                let is_wanted = || tier.is_hurried.get() && tier.is_due.get();
                or(tier.runtime.sleep(PACE), tier.changed.until(is_wanted)).await;
            }
        });
        self.run(Priority::Foreground, async |shard, tier| {
            let mut attempts = Attempts::at("upload the log's tail");
            loop {
                let outcome = shard.upload_tails(tier).await;
                attempts.uploaded(tier, outcome).await;
                // A manifest may have brought what this could not, and then no attempt follows.
                tier.trouble.borrow_mut().remove(attempts.doing);
            }
        });
        self.run(Priority::Foreground, async |shard, tier| {
            loop {
                shard.watch_store(tier).await;
            }
        });
        self.run(Priority::Background, async |shard, tier| {
            let mut attempts = Attempts::at("fetch the index");
            while !attempts.succeeded(tier, shard.files.fetch_tables(tier).await).await {}
        });
        let named = tier.named();
        tier.discard_links(tier.published.borrow().manifest.first_tail);
        self.run(Priority::Background, async move |_, tier| {
            let mut attempts = Attempts::at("delete from the store");
            tier.runtime.sleep(tier.settings.grace).await;
            while !attempts.succeeded(tier, tier.collect_orphans(&named).await).await {}
            drop(named);
            loop {
                attempts.succeeded(tier, tier.collect().await).await;
            }
        });
        if tier.settings.is_shared {
            self.keep_replay_short(tier);
            self.run(Priority::Foreground, async |shard, tier| shard.give_way(tier).await);
            self.run(Priority::Foreground, async |_, tier| {
                let mut attempts = Attempts::at("leave a hint in the store");
                loop {
                    attempts.succeeded(tier, tier.hint().await).await;
                }
            });
        }
        if !self.topics.borrow().values().any(|topic| topic.needs_store()) {
            return Ok(());
        }
        self.upload_durable(tier).await.inspect_err(|error| self.end_uploads(tier, error.clone()))
    }

    /// Runs `task` until the tier ends.
    fn run(
        self: &Rc<Self>,
        priority: Priority,
        task: impl AsyncFnOnce(&Self, &Rc<Tier>) + 'static,
    ) {
        let shard = self.clone();
        let task = async move {
            let Some(tier) = &shard.files.tier else { return };
            or(tier.changed.until(|| tier.ended.borrow().is_some()), task(&shard, tier)).await;
        };
        self.runtime().spawn(priority, Box::pin(task));
    }

    pub(crate) fn end_uploads(&self, tier: &Tier, why: Error) {
        self.log.end_upload(why.clone());
        tier.ended.borrow_mut().get_or_insert(why);
        tier.changed.notify();
    }

    /// Ends all writing, since the chain is another's.
    pub(super) fn depose(&self, tier: &Tier, why: Error) {
        self.log.fail(why.clone());
        self.end_uploads(tier, why);
    }

    /// Adds a link, with which the store has the log up to `end`. The caller holds the turn to link.
    ///
    /// It keeps trying, since a put that has failed may be there: only being fenced ends it.
    pub(super) async fn link(&self, tier: &Tier, end: Place, body: &Body) -> Result<()> {
        let (chain, mut attempts) = (tier.chain(), Attempts::at("add to the store"));
        let end = end.max(end_of(chain.head()));
        chain.stage(
            Mark { segment: end.segment.0, position: end.position, ..chain.head().mark },
            body,
        );
        loop {
            let added = async {
                self.neighbours.store_catalog().await?;
                chain.commit().await
            };
            match added.await {
                Err(error) if error.kind() == ErrorKind::Fenced => {
                    let error = if tier.settings.is_shared { deposed(tier.store()) } else { error };
                    self.depose(tier, error.clone());
                    return Err(error);
                }
                outcome => {
                    if attempts.uploaded(tier, outcome).await {
                        break;
                    }
                }
            }
        }
        tier.note_put();
        self.log.note_stored(end);
        tier.changed.notify();
        Ok(())
    }

    /// Returns once all that has been acknowledged so far is in the store.
    /// It fails if an upload does, though uploads go on.
    pub async fn flush(&self) -> Result<()> {
        let Some(tier) = &self.files.tier else {
            return Err(Error::bad_input(
                "the server has no store to flush to; start it with --store",
            ));
        };
        self.log.durable(self.log.ticket()).await.map_err(|it| it.with_kind(ErrorKind::Failed))?;
        self.upload_durable(tier).await
    }

    pub(super) async fn upload_durable(&self, tier: &Tier) -> Result<()> {
        let (end, failures) = (self.log.demand_durable(), tier.failures.get());
        let outcome = || match tier.trouble() {
            _ if self.log.upload.stored.get() >= end => Some(Ok(())),
            Some(error) if tier.failures.get() > failures || tier.ended.borrow().is_some() => {
                Some(Err(error))
            }
            _ => None,
        };
        tier.changed.wait(outcome).await?;
        self.neighbours.store_catalog().await
    }

    /// Uploads all that a stopping shard has, and ends the tasks.
    pub(crate) async fn finish_uploads(&self) -> Result<()> {
        let Some(tier) = &self.files.tier else { return Ok(()) };
        while self.has_untidy_segment() {
            self.tidy().await?;
            self.upkeep.changed.notify();
        }
        // The last checkpoint first, so that a restore has little to replay.
        let is_done = || {
            tier.is_hurried.set(true);
            !tier.is_busy()
        };
        tier.hurry();
        tier.changed.until(is_done).await;
        let uploaded = self.upload_durable(tier).await;
        self.end_uploads(tier, stopping());
        uploaded.map_err(|error| {
            error.at("all is on the local disk, but the store lacks the newest records")
        })
    }

    /// The figures of the tier, if there is one.
    pub(crate) fn tier_figures(&self) -> Vec<(&'static str, u64)> {
        let Some(tier) = &self.files.tier else { return Vec::new() };
        let (upload, now) = (&self.log.upload, self.runtime().uptime());
        let lag = now.saturating_sub(upload.behind_since().unwrap_or(now));
        let mut figures = tier.figures();
        figures.extend([
            ("upload_lag_bytes", upload.lag()),
            ("upload_lag_millis", lag.as_millis() as u64),
        ]);
        figures
    }
}
