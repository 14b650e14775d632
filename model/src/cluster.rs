//! A cluster as its clients and its nodes see it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ShardId, Token};

/// What a connection asks for to reach a node itself, and none of its shards.
pub const LOBBY: ShardId = ShardId(u16::MAX);

/// The nodes of a cluster and their shards, as one node knows them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    /// The address of the node that says so.
    pub node: String,
    /// How many shards there are.
    pub shards: u16,
    /// How long a silent node keeps its shards. A server that is in no cluster has no lease.
    pub lease: Option<Duration>,
    /// The nodes that have a lease, in the order of their addresses.
    pub nodes: Vec<NodeInfo>,
    /// Why this may be out of date: the node cannot reach etcd.
    pub trouble: Option<String>,
}

impl ClusterStatus {
    /// The node that has `shard`. It may still be opening it.
    pub fn owner(&self, shard: ShardId) -> Option<&NodeInfo> {
        self.nodes.iter().find(|node| node.shards.contains(&shard))
    }

    /// The shards that no node has.
    pub fn unowned(&self) -> Vec<ShardId> {
        let mut is_owned = vec![false; self.shards.into()];
        for shard in self.nodes.iter().flat_map(|node| &node.shards) {
            is_owned.get_mut(usize::from(shard.0)).into_iter().for_each(|it| *it = true);
        }
        (0..self.shards).filter(|&shard| !is_owned[usize::from(shard)]).map(ShardId).collect()
    }
}

/// One node of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    /// Where clients and other nodes reach it. That is also its name.
    pub address: String,
    /// Its release.
    pub version: String,
    /// Whether it takes shards.
    pub state: NodeState,
    /// The shards that it has, in order.
    pub shards: Vec<ShardId>,
    /// The most shards that it takes.
    pub max_shards: u16,
    /// The shards that it could not open a moment ago, each with the reason.
    pub failures: BTreeMap<u16, String>,
    /// The `HOST:PORT` of its HTTP gateway.
    pub http: Option<String>,
    /// The `HOST:PORT` of its Kafka gateway.
    pub kafka: Option<String>,
}

/// Whether a node takes shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeState {
    /// It has been drained, or is stopping, and so gives its shards to the others.
    Draining,
    /// It cannot reach the store, and so gives its shards to those that can.
    NoStore,
    /// It takes its share.
    #[default]
    #[serde(other)]
    Serving,
}

/// The cluster that a connection has reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// The address of the node that it is connected to.
    pub node: String,
    /// Those of all nodes.
    pub nodes: Vec<String>,
    /// How long a silent node keeps its shards.
    pub lease: Duration,
}

/// Where to look for a shard that a node does not serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Redirect {
    /// The address of the node that has it, unless none has, or this one is still opening it.
    pub owner: Option<String>,
    /// The addresses of all nodes.
    pub nodes: Vec<String>,
    /// It ends a connection that has answered every call that it began, so the rest took no effect.
    pub is_orderly: bool,
    /// The node has lost etcd, so it cannot tell who has the shard. Other nodes may.
    pub is_stale: bool,
    /// How long a silent node keeps its shards.
    pub lease: Option<Duration>,
}

/// What a node shows another.
#[derive(Clone, Debug)]
pub struct Peering {
    /// Proves that it can read the cluster's store.
    pub secret: Token,
    /// With TLS, the certificates that vouch for the other nodes, in PEM.
    pub tls_ca: Option<Vec<u8>>,
}
