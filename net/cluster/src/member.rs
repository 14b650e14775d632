//! A node's part in its cluster, from its start to its stop.

use std::sync::Arc;

use strandlog_model::{Error, Result};
use strandlog_server::{Cluster, Handle};
use tokio::sync::{mpsc, oneshot};

use crate::etcd::stopping;
use crate::presence::{Presence, Window};
use crate::steward::{Order, Stage, Steward};
use crate::{Charter, Etcd, LEASES, Settings};

/// A node of a cluster. Dropping it leaves.
pub struct Member {
    presence: Arc<Presence>,
    orders: Option<mpsc::UnboundedSender<Order>>,
    etcd: Etcd,
}

impl Member {
    /// A node that has yet to join.
    pub fn new(etcd: Etcd, charter: Charter, settings: Settings) -> Result<Self> {
        if !LEASES.contains(&settings.lease) || settings.lease.subsec_nanos() > 0 {
            return Err(Error::bad_input("--lease must be whole seconds, from 2s to 10m"));
        }
        etcd.gateway.fit_to(settings.lease);
        let presence = Arc::new(Presence::new(etcd.gateway.clone(), charter, settings));
        Ok(Self { presence, orders: None, etcd })
    }

    /// The cluster, for the node's server.
    pub fn cluster(&self) -> Arc<dyn Cluster> {
        Arc::new(Window(self.presence.clone(), self.etcd.tasks.clone()))
    }

    /// Returns once it has a lease, and `server` has opened the free shards that fall to it.
    pub fn join(&mut self, server: Handle) -> Result<()> {
        let (presence, (orders, inbox)) = (self.presence.clone(), mpsc::unbounded_channel());
        let steward = self.etcd.run(|_| Steward::start(presence, server))?;
        self.etcd.tasks.spawn(self.presence.clone().follow());
        self.etcd.tasks.spawn(steward.run(inbox));
        self.orders = Some(orders);
        self.enter(Stage::Serving)
    }

    /// Gives the other nodes as many of its shards as they take. It still redirects clients.
    pub fn hand_over(&self) -> Result<()> {
        self.enter(Stage::HandingOver)
    }

    /// Stops the shards that it still has, and ends its lease. It fails if the store is left behind.
    pub fn leave(self) -> Result<()> {
        self.enter(Stage::Leaving)
    }

    fn enter(&self, stage: Stage) -> Result<()> {
        let Some(orders) = &self.orders else { return Ok(()) };
        let (done, outcome) = oneshot::channel();
        orders.send(Order { stage, done }).ok();
        self.etcd.run(|_| async { outcome.await.map_err(|_| stopping())? })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Whoever wants to know how it went calls `leave`.
        self.enter(Stage::Leaving).ok();
    }
}
