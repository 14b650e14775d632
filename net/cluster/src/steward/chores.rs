//! The steps by which a shard comes to a node and leaves it. Each runs as a task of its own.

use std::sync::Arc;
use std::time::Duration;

use strandlog_model::{Error, Result, ShardId};
use strandlog_server::{Handle, Parting};
use tokio::time::{Instant, sleep, timeout};

use crate::etcd::{LeaseId, Write};
use crate::presence::{Presence, RETRY};
use crate::view::{Owner, encode, revision_of, shard_key};

/// How long a node that has lost the store or its lease tries to save a shard's tail.
const ESCAPE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chore {
    /// Puts its key.
    Take,
    Open,
    /// Closes it in good order, for as long as the lease lasts.
    HandOver,
    /// The same, whatever becomes of the lease.
    Flush,
    /// The same, but only for a moment.
    Escape,
    /// Closes it whatever is under way, after a moment for its tail. It fails if that is not stored.
    Abandon,
    /// Deletes its key.
    Release,
}

pub(super) struct Errand {
    pub presence: Arc<Presence>,
    pub server: Handle,
    pub lease: LeaseId,
    pub shard: ShardId,
}

impl Errand {
    pub async fn run(self, chore: Chore) -> Result<()> {
        let (shard, began) = (self.shard, Instant::now());
        let hand_over = || self.server.close_shard(shard, Parting::Handover);
        let said = match chore {
            Chore::Take | Chore::Release => return self.write_key(chore == Chore::Take).await,
            Chore::Abandon => {
                // If the next owner has claimed it already, this is fenced.
                let flush = timeout(ESCAPE, self.server.flush_shard(shard)).await;
                let moved = || Error::unavailable(format!("shard {shard} is moving; try again"));
                let why = self.presence.check_lease().err().unwrap_or_else(moved);
                self.server.close_shard(shard, Parting::Abandon(why)).await.ok();
                let late = format!("the store has not taken the tail of shard {shard}");
                return flush.unwrap_or_else(|_| Err(Error::unavailable(late)));
            }
            Chore::Open => {
                self.unless(self.lapse(), self.server.open_shard(shard)).await?;
                "opened a shard"
            }
            Chore::HandOver => {
                self.unless(self.lapse(), hand_over()).await.map(|()| "handed a shard over")?
            }
            Chore::Flush => hand_over().await.map(|()| "closed a shard")?,
            Chore::Escape => {
                let late = async {
                    sleep(ESCAPE).await;
                    Error::unavailable(format!(
                        "{} cannot reach the store",
                        self.presence.settings.address
                    ))
                };
                self.unless(late, hand_over()).await.map(|()| "handed a shard over")?
            }
        };
        tracing::info!(%shard, millis = began.elapsed().as_millis() as u64, "{said}");
        Ok(())
    }

    /// Does `work`, but abandons the shard once there is a `reason` to.
    async fn unless(
        &self,
        reason: impl Future<Output = Error>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut work = std::pin::pin!(work);
        let reason = tokio::select! {
            outcome = &mut work => return outcome,
            reason = reason => reason,
        };
        let abandon = || self.server.close_shard(self.shard, Parting::Abandon(reason.clone()));
        // An open that was about to begin is not cut short, and has to be undone.
        if let (Ok(()), _) = tokio::join!(work, abandon()) {
            abandon().await.ok();
        }
        Err(reason)
    }

    async fn lapse(&self) -> Error {
        loop {
            match self.presence.check_lease() {
                Ok(()) => sleep(RETRY).await,
                Err(error) => return error,
            }
        }
    }

    /// It returns with a view that shows how that went.
    async fn write_key(&self, takes: bool) -> Result<()> {
        let (view, key) = (self.presence.view(), shard_key(self.shard));
        let (seen, node) = (view.shards.get(&self.shard), self.presence.settings.address.clone());
        if seen.map_or(!takes, |it| it.value.node != node) {
            return Ok(());
        }
        let write = match takes {
            true => Write::Put(&key, encode(&Owner { node }), self.lease),
            false => Write::Delete(&key),
        };
        let written = self.presence.gateway.write(&[(&key, revision_of(seen))], &[write]).await;
        let outcome = written.and(self.presence.look().await).map(drop);
        if outcome.is_err() {
            sleep(RETRY).await;
        }
        outcome
    }
}
