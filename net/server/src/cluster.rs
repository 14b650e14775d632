//! What a server needs of the cluster that it is a node of.
//!
//! Placement only decides who should try. Safety rests on the claims in the object store.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::cluster::{ClusterStatus, Peering};
use strandlog_model::{Error, Result, ShardId};

use crate::CatalogStore;

/// The other nodes, and who has which shard. No method may block, since cores call them.
pub trait Cluster: Debug + Send + Sync {
    /// What this node has last heard.
    fn status(&self) -> Arc<ClusterStatus>;
    /// The same, as of a moment after this call.
    fn fresh_status(&self) -> BoxFuture<'static, Result<Arc<ClusterStatus>>>;
    /// Fails unless no other node can have been given this one's shards. It costs a look at the clock.
    fn check_lease(&self) -> Result<()>;
    /// Has `node` give up its shards and returns once others have them, or lets it take shards again.
    fn drain(&self, node: &str, drain: bool) -> BoxFuture<'static, Result<()>>;
    /// What nodes show each other.
    fn peering(&self) -> &Peering;
    /// Has `service` on `node` answer `question`, once. It gives up if that node loses its lease,
    /// with `Unavailable` as for a lost connection. Dropping the future gives up too.
    fn call(
        &self,
        node: &str,
        service: &str,
        question: Value,
        file: Arc<[u8]>,
    ) -> BoxFuture<'static, Result<Value>>;
}

/// A catalog that all nodes read, and that the *lead* writes: the node that has shard 0.
///
/// Its methods block. A commit that fails with `Fenced` has ended the lead, and after any other
/// failure it may have taken effect: [`SharedCatalog::catch_up`] then gives it.
pub trait SharedCatalog: CatalogStore {
    /// Fences the former lead, and lets this node commit once it has caught up.
    fn lead(&mut self) -> Result<()>;
    /// Commits nothing more.
    fn resign(&mut self);
    /// The changes from `catalog`, which is at [`SharedCatalog::revision`], to the newest state.
    fn catch_up(&mut self, catalog: &Catalog) -> Result<Vec<Change>>;
    /// How far it has read or written. It rises with each commit, on all nodes alike.
    fn revision(&self) -> u64;
}

/// How a shard leaves a node.
#[derive(Clone, Debug)]
pub enum Parting {
    /// It answers what it has begun, and puts all that it has in the store.
    Handover,
    /// It answers nothing more, and adds nothing to the store. Its clients are told why.
    Abandon(Error),
}

/// How an open shard is doing.
#[derive(Clone, Debug)]
pub struct Health {
    /// Which it is.
    pub shard: ShardId,
    /// Why it takes no appends until it is opened again: it was fenced, or a write has failed.
    pub failure: Option<Error>,
    /// Its last upload has failed, or the store has long stopped answering.
    pub is_stalled: bool,
}
