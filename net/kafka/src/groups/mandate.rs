//! Which groups are this gateway's, in a cluster.
//!
//! Each node works that out from its own view, and views differ for a moment. So before a gateway
//! starts a group, all others have to have caught up with its view, or have lost their leases.
//! Commits do not rest on that, or on any clock: see [`super::stamps`].

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use strandlog_model::cluster::{ClusterStatus, NodeState};
use strandlog_model::sync::lock;
use strandlog_model::{Error, Result};
use tokio::time::timeout;

use super::coordinator::Name;
use super::stamps::Stamps;
use crate::cluster::{Cluster, coordinator, gateways};

/// How long etcd and the other gateways have to answer. The client then tries again.
const PATIENCE: Duration = Duration::from_secs(5);

/// All that decides who has which group: each gateway, and whether it is drained.
pub(super) type Lineup = Vec<(String, bool)>;

pub(super) struct Mandate {
    pub cluster: Arc<dyn Cluster>,
    pub stamps: Stamps,
    /// The lineup that all gateways are known to have seen.
    agreed: Mutex<Option<Lineup>>,
    /// After a failover, all groups come at once.
    agreeing: tokio::sync::Mutex<()>,
}

pub(super) fn lineup(status: &ClusterStatus) -> Lineup {
    gateways(status).map(|it| (it.address.clone(), it.state == NodeState::Draining)).collect()
}

pub(super) fn is_own(status: &ClusterStatus, name: &Name) -> bool {
    coordinator(status, name.tenant, &name.group).is_some_and(|it| it.address == status.node)
}

impl Mandate {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        let (stamps, agreed, agreeing) = Default::default();
        Self { cluster, stamps, agreed, agreeing }
    }

    /// Checks that the group is this gateway's, as far as its node has heard.
    pub fn check(&self, name: &Name) -> Result<(), ResponseError> {
        let is_own = self.cluster.status().is_ok_and(|status| is_own(&status, name));
        is_own.then_some(()).ok_or(ResponseError::NotCoordinator)
    }

    /// Has its node hear what is so now.
    pub async fn refresh(&self) -> Result<()> {
        briefly(self.cluster.fresh_status()).await.map(drop)
    }

    /// Returns once no other gateway serves a group that [`Mandate::check`] gives to this one.
    pub async fn agree(&self) -> Result<()> {
        briefly(async {
            let _turn = self.agreeing.lock().await;
            let present = Some(lineup(&*self.cluster.status()?));
            if *lock(&self.agreed) != present {
                let status = self.cluster.fresh_status().await?;
                let others = gateways(&status).filter(|it| it.address != status.node);
                let asked: Vec<_> = others.map(|it| self.cluster.refresh(&it.address)).collect();
                try_join_all(asked).await?;
                *lock(&self.agreed) = Some(lineup(&status));
            }
            Ok(())
        })
        .await
    }

    /// Forgets an agreement on another lineup than `present`, since that may come again.
    pub fn note_change(&self, present: Option<&Lineup>) {
        lock(&self.agreed).take_if(|agreed| Some(&*agreed) != present);
    }
}

async fn briefly<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let message = "etcd or another node's Kafka gateway does not answer";
    timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(Error::unavailable(message)))
}
