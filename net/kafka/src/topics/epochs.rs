//! Each shard's epoch, for Metadata. A consumer that sees a new one asks whether a crash or a
//! failover has taken what it read.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use strandlog_model::sync::lock;
use strandlog_model::{Epoch, ErrorKind, ShardId};
use tokio::time::timeout;

use crate::call::Call;

/// How long a cluster's shard has to answer. Clients ask just when a node has gone, and need to
/// hear of the others.
const PATIENCE: Duration = Duration::from_secs(1);
/// Kafka's word for no epoch.
pub(super) const NONE: i32 = -1;

/// The last that each shard of a cluster has told.
#[derive(Default)]
pub(crate) struct Epochs(Mutex<HashMap<u16, Epoch>>);

impl Epochs {
    /// One for each shard, but `None` for one that is out of reach and has never answered.
    ///
    /// An old epoch is safe, since the shard refuses it. With [`NONE`], a consumer would go on
    /// after a failover without checking where it stands.
    pub(super) async fn ask(&self, call: &Call) -> Vec<Option<i32>> {
        join_all((0..call.client.shards()).map(|shard| self.of(call, ShardId(shard)))).await
    }

    async fn of(&self, call: &Call, shard: ShardId) -> Option<i32> {
        let asked = call.client.epoch(shard);
        if !call.is_in_cluster() {
            return Some(asked.await.map_or(NONE, |epoch| epoch.0.cast_signed()));
        }
        let epoch = match timeout(PATIENCE, asked).await {
            Ok(Ok(told)) => {
                *lock(&self.0).entry(shard.0).and_modify(|it| *it = told.max(*it)).or_insert(told)
            }
            Ok(Err(error)) if error.kind() == ErrorKind::Denied => return Some(NONE),
            _ => *lock(&self.0).get(&shard.0)?,
        };
        Some(epoch.0.cast_signed())
    }
}
