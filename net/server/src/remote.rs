//! What a server needs of its object store.

use std::fmt::Debug;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::Tiering;
use strandlog_model::{Result, ShardId};

/// An object store that this server has taken over.
pub trait Remote: Debug + Send + Sync {
    /// How `shard` is to use it.
    fn tiering(&self, shard: ShardId) -> Tiering;
    /// Returns once it has the catalog with every change that has been committed so far.
    fn store_catalog(&self) -> LocalBoxFuture<'static, Result<()>>;
    /// Its requests and bytes so far.
    fn figures(&self) -> Vec<(&'static str, u64)>;
}
