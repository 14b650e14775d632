//! Consumers in a cluster, where a load balancer may bring each request to another node.
//!
//! A consumer has one *home* among the gateways, and the others pass its requests on. So it is one
//! member of its group, as an exclusive group needs. A home changes as nodes come and go, and so
//! an answer that is stale there is tried on all others.
//!
//! A pull does not wait within a call, since nodes have few of those for all that they say to each
//! other. The home answers at once, and calls back with the lines.

mod asking;
mod message;
mod serving;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, Weak};
use std::time::SystemTime;

use strandlog_model::Result;
use tokio::sync::{Semaphore, oneshot};

pub(super) use self::asking::{pull, settle};
pub(crate) use self::serving::offer;

/// What is under way between this gateway and the others.
pub(crate) struct Errands {
    /// It starts from the clock, so that lines for an earlier process are not taken.
    last_id: AtomicU64,
    /// Its pulls at other nodes, by id. Each is a request under way here.
    awaited: Mutex<HashMap<u64, Awaited>>,
    /// Other nodes' pulls here. Dropping an entry ends the pull.
    served: Mutex<HashMap<(String, u64), oneshot::Sender<()>>>,
    /// For each node, the turns of the answers that wait there to be durable.
    turns: Mutex<HashMap<String, Weak<Semaphore>>>,
}

struct Awaited {
    /// As far as they have come.
    lines: Vec<u8>,
    reply: oneshot::Sender<Result<Vec<u8>>>,
}

impl Default for Errands {
    fn default() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (awaited, served, turns) = Default::default();
        Self { last_id: AtomicU64::new(now.as_nanos() as u64), awaited, served, turns }
    }
}
