//! Holding appends back while the local budget is full of what the store does not have yet.

use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{Error, ErrorKind, Result};

use super::Tier;
use crate::Shard;

/// A store that takes nothing for this long counts as down.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Once waiting has been in vain, appends are refused at once for this long.
const REFUSING: Duration = Duration::from_secs(2);

impl Tier {
    /// Whether so much cannot be evicted that the rest must stay for checkpoints, merges and acks.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.settings.local_bytes.is_some_and(|limit| {
            let holdings = self.holdings.borrow();
            holdings.used() - holdings.evictable() > limit / 4 * 3
        })
    }

    /// Whether a manifest is on its way, as far as anybody knows.
    pub(super) fn is_busy(&self) -> bool {
        (self.is_due.get() || self.is_uploading.get()) && self.trouble().is_none()
    }

    /// Has the next upload start without its usual pause.
    pub(super) fn hurry(&self) {
        self.is_hurried.set(true);
        self.changed.notify();
    }

    pub(super) fn note_put(&self) {
        self.puts.set(self.puts.get() + 1);
    }

    /// The error for a write beyond the local budget.
    pub(super) fn full(&self) -> Error {
        let cause = match self.trouble() {
            Some(trouble) => {
                format!("uploads fail, and go on by themselves once they can: {trouble}")
            }
            None if self.is_busy() => "the store is slow to take uploads; try again".to_owned(),
            None => {
                "what must stay local, such as the last version of each key, fills it; raise it"
                    .to_owned()
            }
        };
        let message = format!("shard {} has used up its part of --local-disk: {cause}", self.shard);
        Error::new(ErrorKind::DiskFull, message)
    }

    /// Waits while it is crowded and uploads are changing that. Says whether the store kept up.
    pub async fn catch_up(&self) -> bool {
        while self.is_crowded() && self.is_busy() && self.chain.is_some() {
            self.hurry();
            let puts = self.puts.get();
            let is_over = || !(self.is_crowded() && self.is_busy());
            or(self.changed.until(is_over), self.runtime.sleep(PATIENCE)).await;
            if !is_over() && self.puts.get() == puts {
                return false;
            }
        }
        self.trouble().is_none()
    }
}

impl Shard {
    /// Waits until the local budget takes appends, for as long as uploads make room.
    pub(crate) async fn local_room(&self) -> Result<()> {
        let Some(tier) = &self.files.tier else { return Ok(()) };
        while tier.is_crowded() {
            self.check_running()?;
            if self.runtime().uptime() < tier.refusing_until.get() {
                return Err(tier.full());
            }
            let reliefs = tier.reliefs.get();
            if tier.catch_up().await && tier.is_crowded() {
                self.checkpoint_for_room(tier).await?;
                tier.catch_up().await;
            }
            if tier.is_crowded() && tier.reliefs.get() == reliefs {
                tier.refusing_until.set(self.runtime().uptime() + REFUSING);
            }
        }
        Ok(())
    }

    /// Waits for a checkpoint past all that is durable, since nothing else can be evicted.
    async fn checkpoint_for_room(&self, tier: &Tier) -> Result<()> {
        let end = self.log.upload.durable.get();
        let is_done = || !tier.is_crowded() || tier.checkpointed() >= end || self.stopping.get();
        self.upkeep.want();
        loop {
            or(tier.changed.until(is_done), self.runtime().sleep(REFUSING)).await;
            match self.upkeep.trouble() {
                _ if is_done() => return Ok(()),
                Some(trouble) => return Err(trouble),
                None => {}
            }
        }
    }
}
