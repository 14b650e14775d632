//! Places the shards of a cluster on its nodes, through etcd. `docs/cluster.md` explains it.
//!
//! There is no leader. Each node works out the same plan from what etcd holds, takes the free
//! shards that fall to it, and hands over those that fall to others. A wrong view costs time but
//! no record, since a shard's claim in the store fences whoever had it.

mod charter;
mod etcd;
mod lease;
mod member;
mod peers;
mod plan;
mod presence;
mod probe;
mod steward;
mod view;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use strandlog_model::Result;
use strandlog_model::cluster::Peering;

pub use self::charter::Charter;
pub use self::etcd::{Etcd, EtcdTls};
pub use self::member::Member;

/// The leases that a node may ask for. With its usual settings, etcd grants no shorter one.
pub const LEASES: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(600);

/// How a node takes part.
pub struct Settings {
    /// Where clients and other nodes reach it, which is also its name.
    pub address: String,
    /// The `HOST:PORT` of its HTTP gateway.
    pub http: Option<String>,
    /// That of its Kafka gateway.
    pub kafka: Option<String>,
    /// How long it keeps its shards once it is silent: whole seconds, within [`LEASES`].
    pub lease: Duration,
    /// The most shards that it takes.
    pub max_shards: u16,
    /// Whether its clients need a token. All nodes must agree on that, and on TLS.
    pub auth: bool,
    /// What it shows the others.
    pub peering: Peering,
    /// Makes one cheap request of the store. It may block.
    pub probe: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}
