//! When the index's runs are merged: as they become due, and further on a quiet shard,
//! so that a cold key lies in few of them.

use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::Result;

use crate::Shard;

/// A shard is quiet once it has written nothing to its log for this many seconds.
const QUIET_SECS: u32 = 3;

impl Shard {
    pub(crate) fn has_merges(&self) -> bool {
        self.index.wants_compaction() || self.wants_tidying()
    }

    fn wants_tidying(&self) -> bool {
        !self.upkeep.merges_when_due.get() && self.index.wants_tidying()
    }

    /// Does the merge that is due, or else waits for quiet and does those that are not.
    pub(crate) async fn merge(&self) -> Result<()> {
        if self.index.wants_compaction() {
            return self
                .save_merge(self.index.compact(self), self.until_stopping())
                .await
                .map(drop);
        }
        let is_called_off = || self.index.wants_compaction() || self.stopping.get();
        let called_off = || self.upkeep.changed.until(is_called_off);
        or(called_off(), self.until_quiet()).await;
        let commits = self.files.counters.commits.get();
        while self.wants_tidying() && self.files.counters.commits.get() == commits {
            match self.save_merge(self.index.tidy(self), called_off()).await {
                Ok(true) => {}
                Ok(false) => break,
                // Nothing depends on it, so its failure must refuse no append.
                Err(error) => {
                    tracing::warn!("the index is merged only as far as it must be: {error}");
                    self.upkeep.merges_when_due.set(true);
                }
            }
        }
        Ok(())
    }

    /// A merge takes room until it ends, so a disk that is nearly full never counts as quiet.
    async fn until_quiet(&self) {
        let mut quiet = 0;
        while quiet < QUIET_SECS {
            let before = self.files.counters.commits.get();
            self.runtime().sleep(Duration::from_secs(1)).await;
            let is_quiet = self.files.counters.commits.get() == before;
            quiet = if is_quiet && !self.files.reserve.is_tight() { quiet + 1 } else { 0 };
        }
    }

    /// Runs `merge` and saves its outcome, unless it is `called_off` first. Says whether it ended.
    async fn save_merge(
        &self,
        merge: impl Future<Output = Result<()>>,
        called_off: impl Future<Output = ()>,
    ) -> Result<bool> {
        let called_off = async {
            called_off.await;
            Ok(false)
        };
        match or(called_off, async { merge.await.map(|()| true) }).await {
            Ok(has_ended) => self.remove_released(has_ended).await.map(|()| has_ended),
            Err(error) => self.remove_released(false).await.and(Err(error)),
        }
    }
}
