//! What only this node's disk has of topics below `store`. The next owner would go on without it,
//! so a node that is sound does not let a shard go before the store has all.

use std::collections::BTreeMap;
use std::time::Duration;

use strandlog_model::{Error, Result, ShardId};
use strandlog_server::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// The wait between tries to open a shard again that could not be handed over.
const PAUSE: Duration = Duration::from_secs(1);

/// A shard that could not be handed over.
struct Stranded {
    /// From when it may be tried again, and until when a failure is put down to the store.
    next: Instant,
    until: Instant,
}

pub(super) struct Tails {
    /// Long enough for an outage of the store to be noticed.
    patience: Duration,
    flushes: JoinSet<Result<()>>,
    stranded: BTreeMap<ShardId, Stranded>,
    /// The shards that were closed while the store lacked their tails, each with the cause.
    unsaved: BTreeMap<ShardId, Error>,
}

impl Tails {
    pub fn new(patience: Duration) -> Self {
        let (flushes, stranded, unsaved) = Default::default();
        Self { patience, flushes, stranded, unsaved }
    }

    /// Drops what was under way under a lease that has ended.
    pub fn start_over(&mut self) {
        self.flushes = JoinSet::new();
        self.stranded.clear();
    }

    /// Has `shards` upload all that they have, unless they are still at that.
    pub fn flush(&mut self, server: &Handle, shards: Vec<ShardId>) {
        while self.flushes.try_join_next().is_some() {}
        if self.flushes.is_empty() {
            for shard in shards {
                let server = server.clone();
                self.flushes.spawn(async move { server.flush_shard(shard).await });
            }
        }
    }

    /// Notes that a handover of `shard` has failed.
    pub fn strand(&mut self, shard: ShardId, cause: Error) {
        let next = Instant::now();
        self.stranded.insert(shard, Stranded { next, until: next + self.patience });
        self.note_unsaved(shard, cause);
    }

    pub fn note_unsaved(&mut self, shard: ShardId, cause: Error) {
        self.unsaved.insert(shard, cause);
    }

    /// Notes that another node goes on with `shard`, so that a tail on this disk is of no use.
    pub fn note_taken(&mut self, shard: ShardId) {
        self.unsaved.remove(&shard);
    }

    /// Fails if the store may still lack the tail of a shard that is closed.
    pub fn check(&self) -> Result<()> {
        self.unsaved.values().next().cloned().map_or(Ok(()), Err)
    }

    pub fn note_opened(&mut self, shard: ShardId) {
        self.stranded.remove(&shard);
        self.unsaved.remove(&shard);
    }

    /// Notes that `shard` has failed to open, and says whether the node should keep it all the same.
    pub fn keeps(&mut self, shard: ShardId) -> bool {
        self.stranded.get_mut(&shard).map(|it| it.next = Instant::now() + PAUSE).is_some()
    }

    /// Whether `shard`, which is closed, should neither be opened nor let go for now.
    pub fn waits(&mut self, shard: ShardId, is_outage: bool) -> bool {
        let (Some(stranded), now) = (self.stranded.get_mut(&shard), Instant::now()) else {
            return false;
        };
        if is_outage {
            stranded.until = now + self.patience;
        } else if now > stranded.until {
            self.stranded.remove(&shard);
            return false;
        }
        is_outage || now < stranded.next
    }
}
