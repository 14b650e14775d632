//! When the index's runs are merged: as they become due, and further on a quiet shard,
//! so that a cold key lies in few of them.

use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::Result;

use crate::Shard;

/// A shard is quiet once it has written nothing to its log for this many seconds.
pub(crate) const QUIET_SECS: u32 = 3;
/// The wait before a merge of history that has failed is tried again, on a shard with a store.
const REST: Duration = Duration::from_secs(10);

impl Shard {
    pub(crate) fn has_merges(&self) -> bool {
        self.index.wants_compaction()
            || self.wants_tidying()
            || self.upkeep.history_rests.get().is_some()
    }

    fn wants_tidying(&self) -> bool {
        self.upkeep.quiet_secs.get().is_some() && self.index.wants_tidying()
    }

    /// Does the merge that is due, or else waits for quiet and does those that are not.
    pub(crate) async fn merge(&self) -> Result<()> {
        let (rests, now) = (&self.upkeep.history_rests, self.runtime().uptime());
        if rests.get().is_some_and(|until| until <= now) {
            rests.take();
            self.index.rest_history(false);
            return Ok(());
        }
        if self.index.wants_compaction() {
            return self.compact().await;
        }
        let is_wanted_elsewhere = || self.index.wants_compaction() || self.stopping.get();
        let wanted_elsewhere = || self.upkeep.changed.until(is_wanted_elsewhere);
        if let Some(until) = rests.get() {
            or(wanted_elsewhere(), self.runtime().sleep(until - now)).await;
            return Ok(());
        }
        or(wanted_elsewhere(), self.until_quiet()).await;
        let (quiet_secs, ticket) = (&self.upkeep.quiet_secs, self.log.ticket());
        while self.wants_tidying() && !is_wanted_elsewhere() {
            // It gives the core, the device and its room on the disk back at the first write.
            let called_off = or(wanted_elsewhere(), self.log.until_beyond(ticket));
            match self.save_merge(self.index.tidy(self), called_off).await {
                Ok(true) => quiet_secs.set(Some(QUIET_SECS)),
                // Or writes at steady gaps could have the same merge begun for ever.
                Ok(false) => {
                    quiet_secs.set(quiet_secs.get().map(|secs| secs.saturating_mul(2)));
                    break;
                }
                // Nothing depends on it, so it is no trouble to refuse appends for.
                Err(error) => {
                    tracing::warn!("the index is merged only as far as it must be: {error}");
                    quiet_secs.set(None);
                }
            }
        }
        Ok(())
    }

    async fn compact(&self) -> Result<()> {
        let may_be_cold = self.files.tier.is_some() && self.index.is_history_due();
        match self.save_merge(self.index.compact(self), self.until_stopping()).await {
            // Appends must go on while the store is down, and so must the merges that they need.
            Err(error) if may_be_cold => {
                tracing::warn!("the index's history is not merged for now: {error}");
                self.upkeep.history_rests.set(Some(self.runtime().uptime() + REST));
                self.index.rest_history(true);
                Ok(())
            }
            merged => merged.map(drop),
        }
    }

    /// A merge takes room until it ends, so a shard that lacks room never counts as quiet.
    async fn until_quiet(&self) {
        let mut quiet = 0;
        while self.upkeep.quiet_secs.get().is_some_and(|secs| quiet < secs) {
            let before = self.log.ticket();
            self.runtime().sleep(Duration::from_secs(1)).await;
            let is_quiet = self.log.ticket() == before && !self.files.reserve.is_tight();
            quiet = if is_quiet { quiet + 1 } else { 0 };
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
