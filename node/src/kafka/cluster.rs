//! The node's cluster, as its Kafka gateway needs it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use strandlog_model::Result;
use strandlog_model::cluster::{ClusterStatus, Peering};
use strandlog_server::{Cluster, Handle};

/// The service by which one gateway has another's node ask etcd who is there.
const VIEW: &str = "kafka.view";

#[derive(Clone, Debug)]
pub(super) struct Brokers(Arc<dyn Cluster>);

impl Brokers {
    /// Offers the other gateways what they need of this one, if `server` is in a cluster.
    pub fn of(server: &Handle) -> Option<Self> {
        let cluster = server.cluster()?.clone();
        let weak = Arc::downgrade(&cluster);
        server.offer(VIEW, move |_, _| {
            let asked = weak.upgrade().map(|cluster| cluster.fresh_status());
            Box::pin(async move {
                if let Some(asked) = asked {
                    asked.await?;
                }
                Ok(Value::Null)
            })
        });
        Some(Self(cluster))
    }

    pub fn peering(&self) -> Peering {
        self.0.peering().clone()
    }
}

impl strandlog_kafka::Cluster for Brokers {
    fn status(&self) -> Result<Arc<ClusterStatus>> {
        self.0.check_lease().map(|()| self.0.status())
    }

    fn fresh_status(&self) -> BoxFuture<'static, Result<Arc<ClusterStatus>>> {
        self.0.fresh_status()
    }

    fn refresh(&self, node: &str) -> BoxFuture<'static, Result<()>> {
        let asked = self.0.call(node, VIEW, json!({"format": 1}), Arc::default());
        Box::pin(async move { asked.await.map(drop) })
    }
}
