//! Rewriting all that is plain or under a former key, so that the key can be retired.
//!
//! It adds no way to change a file: segments are packed as when they are cleaned, and tables are
//! merged as when they are swept. So a crash can come at any step, and the next start goes on.

use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{ErrorKind, Result};

use super::{Log, Owners, SegmentId};
use crate::Shard;
use crate::files::Name;

/// The wait before a round that has failed is tried again.
const RETRY: Duration = Duration::from_secs(10);

impl Log {
    /// Rewrites a tidied segment, unless it and its map have the present scheme.
    async fn recode(&self, segment: SegmentId, owners: &impl Owners) -> Result<()> {
        let _turn = self.rewriting.enter().await;
        if self.is_absorbed(segment).await {
            return Ok(());
        }
        let (root, scheme) = (self.root(segment).await?, self.files.coding.scheme());
        let layout = root.layout;
        if layout.packed {
            // A map must be durable before the file that it replaced is removed.
            self.files.sync_directory().await?;
            self.remove_leftover(layout, owners).await?;
        }
        if root.header.scheme == scheme && layout.scheme == scheme {
            return Ok(());
        }
        if layout.packed {
            // The last rewrite may have given up on this, and its file must not be written over.
            self.finish_repacking(segment).await?;
        }
        self.rewrite(layout, async |name| self.pack(layout, name, owners).await).await?;
        self.files.remove(Name::Segment(segment)).await
    }
}

impl Shard {
    /// Goes on until all is rewritten but what is damaged, or the shard stops.
    pub(crate) async fn recode(&self) {
        let (id, mut reported) = (self.options.id, None);
        while !self.stopping.get() {
            match self.recode_all().await {
                Ok(0) => return tracing::info!("shard {id} is recoded"),
                Ok(left) => {
                    return tracing::warn!("shard {id} is recoded but for {left} damaged segments");
                }
                Err(error) if self.stopping.get() || reported.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!("cannot recode shard {id}, and will keep trying: {error}");
                    reported = Some(error);
                }
            }
            or(self.runtime().sleep(RETRY), self.until_stopping()).await;
        }
    }

    /// Gives the number of segments that it could not read.
    async fn recode_all(&self) -> Result<usize> {
        // Each start opens a segment, unless the disk is full. Those before it are all there is to do.
        self.log.make_room(super::Claim::upkeep(0, 0)).await?;
        self.pass_log().await?;
        self.log.remove_leftovers(self).await?;
        let mut damaged = 0;
        for segment in self.log.sealed(SegmentId(0)..SegmentId(self.upkeep.tidied.get().0 + 1)) {
            self.check_running()?;
            if let Some(tier) = &self.files.tier {
                tier.catch_up().await;
            }
            match self.log.recode(segment, self).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!("segment {} is not recoded: {error}", segment.0);
                    damaged += 1;
                }
                recoded => recoded?,
            }
            self.runtime().pause().await;
        }
        self.index.sweep_outdated();
        self.upkeep.changed.notify();
        let stopped = || self.stopping.get().then_some(Ok(()));
        self.upkeep.changed.wait(|| self.index.outdated_outcome().or_else(stopped)).await?;
        self.check_running()?;
        self.remove_released(true).await.map(|()| damaged)
    }
}
