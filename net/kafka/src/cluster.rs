//! What the gateway needs of a cluster, and the brokers that it makes of that.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kafka_protocol::messages::BrokerId;
use strandlog_gateway::home_of;
use strandlog_model::cluster::{ClusterStatus, NodeInfo};
use strandlog_model::{Error, Result, ShardId, TenantId};
use xxhash_rust::xxh3::xxh3_64;

use crate::broker::Broker;

/// The Java client names its connection to a coordinator by the greatest id less that broker's.
const IDS: u64 = 1 << 30;

/// The cluster that the gateway's node belongs to. No method may block.
pub trait Cluster: Debug + Send + Sync {
    /// What this node has last heard. It fails while the node has no lease.
    fn status(&self) -> Result<Arc<ClusterStatus>>;
    /// The same, as of a moment after this call. No later `status` is older.
    fn fresh_status(&self) -> BoxFuture<'static, Result<Arc<ClusterStatus>>>;
    /// Has `node` get a fresh status.
    fn refresh(&self, node: &str) -> BoxFuture<'static, Result<()>>;
}

/// The nodes that have a Kafka gateway.
pub(crate) fn gateways(status: &ClusterStatus) -> impl Iterator<Item = &NodeInfo> {
    status.nodes.iter().filter(|node| node.kafka.is_some())
}

/// The node that coordinates `group`.
pub(crate) fn coordinator<'a>(
    status: &'a ClusterStatus,
    tenant: TenantId,
    group: &str,
) -> Option<&'a NodeInfo> {
    home_of(&[&tenant.0.to_be_bytes()[..], group.as_bytes()].concat(), gateways(status))
}

/// The brokers at one moment. There is at least one.
pub(crate) struct Roster {
    pub brokers: Vec<Broker>,
    /// In a cluster. Its gateways are in the order of `brokers`.
    status: Option<Arc<ClusterStatus>>,
    /// For each shard of a cluster, its broker's place.
    leaders: Vec<usize>,
}

impl Roster {
    pub fn alone(broker: Broker) -> Self {
        Self { brokers: vec![broker], status: None, leaders: Vec::new() }
    }

    pub fn of(status: Arc<ClusterStatus>) -> Result<Self> {
        let (mut brokers, mut owners) = (Vec::<Broker>::new(), vec![None; status.shards.into()]);
        for (place, node) in gateways(&status).enumerate() {
            let mut id = BrokerId((xxh3_64(node.address.as_bytes()) % IDS) as i32);
            while brokers.iter().any(|other| other.id == id) {
                id.0 += 1;
            }
            brokers.push(Broker::at(id, node.kafka.as_deref().unwrap_or_default()));
            for shard in &node.shards {
                owners.get_mut(usize::from(shard.0)).into_iter().for_each(|it| *it = Some(place));
            }
        }
        if brokers.is_empty() {
            return Err(Error::unavailable("this node has yet to join its cluster"));
        }
        // Any broker serves any partition, and waits for a shard that is between two owners.
        let stand_in =
            |shard: u16| place_of(&status, home_of(&shard.to_be_bytes(), gateways(&status)));
        let leaders = (0..).zip(owners).map(|(shard, it)| it.unwrap_or_else(|| stand_in(shard)));
        let leaders = leaders.collect();
        Ok(Self { brokers, status: Some(status), leaders })
    }

    /// The broker to which clients should bring the partitions of `shard`.
    pub fn leader(&self, shard: ShardId) -> &Broker {
        &self.brokers[self.leaders.get(usize::from(shard.0)).copied().unwrap_or(0)]
    }

    /// Any broker changes topics, and this node is the one that surely runs. KafkaJS gives up
    /// starting a producer if the controller does not answer.
    pub fn controller(&self) -> &Broker {
        let own =
            |status: &Arc<ClusterStatus>| gateways(status).position(|it| it.address == status.node);
        &self.brokers[self.status.as_ref().and_then(own).unwrap_or(0)]
    }

    pub fn coordinator(&self, tenant: TenantId, group: &str) -> &Broker {
        let place = self.status.as_ref().map(|it| place_of(it, coordinator(it, tenant, group)));
        &self.brokers[place.unwrap_or(0)]
    }
}

fn place_of(status: &ClusterStatus, node: Option<&NodeInfo>) -> usize {
    gateways(status).position(|it| node.is_some_and(|node| node.address == it.address)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use strandlog_model::cluster::NodeState;

    use super::*;

    fn node(name: &str, kafka: Option<&str>, shards: &[u16]) -> NodeInfo {
        let (kafka, shards) =
            (kafka.map(Into::into), shards.iter().map(|&it| ShardId(it)).collect());
        NodeInfo { address: name.into(), kafka, shards, ..NodeInfo::default() }
    }

    fn roster(nodes: &[NodeInfo]) -> Result<Roster> {
        let status = ClusterStatus { shards: 40, nodes: nodes.into(), ..ClusterStatus::default() };
        Roster::of(Arc::new(status))
    }

    #[test]
    fn an_owner_leads_and_a_gateway_that_is_not_drained_stands_in_for_any_other() {
        let drained = NodeInfo { state: NodeState::Draining, ..node("a:1", Some("a:2"), &[1]) };
        let nodes = [drained, node("b:1", None, &[2]), node("c:1", Some("[::1]:3"), &[0])];
        let all = roster(&nodes).unwrap();
        let places: Vec<_> = all.brokers.iter().map(|it| (&*it.host, it.port)).collect();
        assert_eq!(places, [("a", 2), ("::1", 3)]);
        for shard in 0..40 {
            assert_eq!(all.leader(ShardId(shard)).port, if shard == 1 { 2 } else { 3 });
            assert_eq!(all.coordinator(TenantId(0), &shard.to_string()).port, 3);
        }
        assert_eq!(roster(&nodes[1..]).unwrap().brokers[0].id, all.brokers[1].id);
        assert!(roster(&nodes[1..2]).is_err());
    }
}
