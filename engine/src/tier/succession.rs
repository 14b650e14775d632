//! What the owner of a cluster's shard does so that the next one can begin at once: it keeps the
//! log beyond the manifest short, says where its chain ends, and gives way when it is asked to.

use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{Error, ErrorKind, Result};

use super::Tier;
use super::takeover::deposed;
use crate::Shard;
use crate::shard::stopping;

/// The longest that a tail waits for an overdue manifest.
const YIELD: Duration = Duration::from_millis(250);
/// An owner looks for a notice after so many links, and then not for so long.
const NOTICE_LINKS: u64 = 4;
const NOTICE_PAUSE: Duration = Duration::from_millis(100);
/// A handover gives up on a store that takes nothing for this long.
const PATIENCE: Duration = Duration::from_secs(5);

impl Tier {
    /// The links and the further segments that a restore would have to fetch beyond the manifest.
    fn backlog(&self) -> (u64, u32) {
        let (head, published) = (self.chain().head(), self.published.borrow());
        let segment = published.checkpoint.moment.place.segment.0.max(1);
        let links = head.number.saturating_sub(published.manifest.first_tail);
        (links, head.mark.segment.saturating_sub(segment))
    }

    /// Slows the tails while they have left the manifest far behind, and a new one is on its way.
    pub(super) async fn yield_to_manifest(&self) {
        let is_overdue = || {
            let (links, segments) = self.backlog();
            (links / 3 >= self.settings.replay_links || segments > 2) && self.is_busy()
        };
        if is_overdue() {
            self.hurry();
            or(self.changed.until(|| !is_overdue()), self.runtime.sleep(YIELD)).await;
        }
    }

    /// Waits until a hint is due, and leaves it.
    pub(super) async fn hint(&self) -> Result<()> {
        let links = (self.settings.replay_links / 2).max(1);
        self.changed.until(|| self.chain().is_hint_due(links)).await;
        self.chain().hint().await
    }
}

impl Shard {
    /// Asks for a checkpoint and its manifest, if the chain has grown enough since the last.
    pub(super) fn keep_replay_short(&self, tier: &Tier) {
        let ((links, segments), place) = (tier.backlog(), tier.published_place());
        let is_long = links >= tier.settings.replay_links;
        if (is_long || segments > 1) && tier.outgrown.replace(Some(place)) != Some(place) {
            self.upkeep.want();
        }
        if is_long || segments > 0 {
            tier.hurry();
        }
    }

    /// Ends the shard's writing once another node has asked for its chain.
    pub(super) async fn give_way(&self, tier: &Tier) {
        loop {
            let seen = tier.chain().head().number;
            tier.changed.until(|| tier.chain().head().number >= seen + NOTICE_LINKS).await;
            // If the store does not answer this, the claim has a rival that is as slow.
            if tier.chain().has_notice().await.unwrap_or(false) {
                return self.depose(tier, deposed(tier.store()));
            }
            tier.runtime.sleep(NOTICE_PAUSE).await;
        }
    }

    /// Uploads the log of a stopping shard, and ends the tier's tasks.
    ///
    /// It makes no checkpoint: clients wait, and the next owner replays sooner than that would take.
    pub(crate) async fn hand_over(&self, tier: &Tier) -> Result<()> {
        let silence = async {
            loop {
                let puts = tier.puts.get();
                tier.runtime.sleep(PATIENCE).await;
                if tier.puts.get() == puts {
                    let message = "the store takes no uploads: it does not answer";
                    return Err(Error::new(ErrorKind::Failed, message));
                }
            }
        };
        // What the store lacks of a packed segment can only go with a manifest, which waits for this.
        let tidying = async {
            self.end_upkeep().await;
            while self.has_untidy_segment() {
                self.tidy().await?;
                self.upkeep.changed.notify();
            }
            std::future::pending().await
        };
        let uploaded = or(self.upload_durable(tier), or(silence, tidying)).await;
        self.end_uploads(tier, stopping());
        uploaded.map_err(|error| {
            let message = format!("{error}; the newest records are only on this node's disk");
            Error::new(error.kind(), message)
        })
    }
}
