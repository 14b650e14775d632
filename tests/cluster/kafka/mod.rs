//! The Kafka gateways of a cluster.

#[path = "../../kafka/stock/driver.rs"]
#[expect(dead_code, reason = "it is the single server's tests' too")]
mod driver;
#[path = "../../kafka/member.rs"]
#[expect(dead_code, reason = "it is the single server's tests' too")]
mod member;
#[path = "../../kafka/peer.rs"]
mod peer;
#[path = "../../kafka/records.rs"]
#[expect(dead_code, reason = "it is the single server's tests' too")]
mod records;

mod groups;
mod partitions;
mod stock;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use strandlog_model::KeyHash;

use self::peer::{Peer, topic};
use crate::fleet::Fleet;
use crate::harness::wait_until;

const SHARDS: u16 = 6;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see .ci/kafka.sh"))
}

/// A connection to the gateway of `node`, with the admin's token if there is one.
#[track_caller]
fn connect(fleet: &Fleet, node: usize) -> Peer {
    let mut peer = Peer::connect(fleet.nodes[node].kafka());
    fleet.admin_token().inspect(|token| assert_eq!(peer.sign_in(token), 0));
    peer
}

/// The node whose gateway clients are told to find at `host` and `port`.
#[track_caller]
fn node_at(fleet: &Fleet, host: &str, port: i32) -> usize {
    fleet.nodes.iter().position(|node| node.kafka() == format!("{host}:{port}")).unwrap()
}

/// The metadata of the topic `t`, which that makes, once each of its partitions has a leader.
#[track_caller]
fn metadata(peer: &mut Peer) -> MetadataResponse {
    let asked = MetadataRequestTopic::default().with_name(Some(topic("t")));
    let (request, mut answer) = (MetadataRequest::default().with_topics(Some(vec![asked])), None);
    wait_until("each partition has a leader", || {
        let topic = &answer.insert(peer.call(9, &request)).topics[0];
        assert_eq!(topic.error_code, 0);
        topic.partitions.iter().all(|it| it.error_code == 0)
    });
    answer.unwrap()
}

fn shard_of(key: &str) -> u16 {
    KeyHash::of(key.as_bytes()).shard(SHARDS).0
}

/// A key of the topic `t` that belongs to `shard`.
fn key_on(shard: u16) -> String {
    (0..).map(|it| format!("k{it}")).find(|key| shard_of(&format!("t/{key}")) == shard).unwrap()
}

#[track_caller]
fn drain(fleet: &Fleet, node: usize) {
    fleet.nodes[node].run(&["cluster", "drain", fleet.nodes[node].address()]).ok();
    fleet.settle();
}
