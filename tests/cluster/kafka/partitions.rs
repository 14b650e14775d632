//! Who leads a partition, and what producers and consumers meet when that changes.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{ApiVersionsRequest, CreateTopicsRequest, MetadataResponse};

use super::peer::{Peer, encode, topic};
use super::records::{FETCH, PRODUCE, base, batch, fetch, numbered, produce, record, unpack};
use super::{SHARDS, connect, drain, key_on, metadata, node_at};
use crate::fleet::{Cut, Fleet};

/// The node of each broker's id.
fn brokers(fleet: &Fleet, answer: &MetadataResponse) -> BTreeMap<i32, usize> {
    answer.brokers.iter().map(|it| (it.node_id.0, node_at(fleet, &it.host, it.port))).collect()
}

/// Each partition's leader as a node, and its epoch.
fn leaders(fleet: &Fleet, answer: &MetadataResponse) -> Vec<(usize, i32)> {
    let (brokers, partitions) = (brokers(fleet, answer), answer.topics[0].partitions.iter());
    partitions.map(|it| (brokers[&it.leader_id.0], it.leader_epoch)).collect()
}

fn values(peer: &mut Peer, shard: u16) -> String {
    let records = peer.consume("t", shard.into(), 0).into_iter();
    String::from_utf8(records.flat_map(|(_, record)| record.value.unwrap()).collect()).unwrap()
}

#[test]
#[ignore = "needs etcd"]
fn owners_lead_and_any_broker_serves_also_one_with_no_shard() {
    let mut fleet = Fleet::plan().nodes(2).kafka().flags(&["--auth", "--lease", "30s"]).start();
    let bare = fleet.prepare_node();
    fleet.nodes[bare].remove_flag("--kafka");
    fleet.nodes[bare].restart();
    fleet.settle();
    let mut peers = [0, 1].map(|node| connect(&fleet, node));
    let [first, second] = peers.each_mut().map(metadata);
    assert_eq!((&first.brokers, &first.topics), (&second.brokers, &second.topics));
    assert_eq!([&first, &second].map(|it| brokers(&fleet, it)[&it.controller_id.0]), [0, 1]);
    assert_eq!(brokers(&fleet, &first).values().sum::<usize>(), 1);
    let before = leaders(&fleet, &first);
    for (shard, &(leader, _)) in (0..).zip(&before) {
        assert!([leader, bare].contains(&fleet.owner(shard)), "partition {shard}");
        let stored =
            peers[1 - leader].produce("t", shard.into(), batch(&[record(key_on(shard), "a")]));
        assert_eq!(base(&stored), Ok(0));
    }

    let (moved, peer) = (fleet.shards_of(0), &mut peers[0]);
    drain(&fleet, 0);
    let after = metadata(peer);
    assert_eq!(brokers(&fleet, &after), brokers(&fleet, &first));
    let after = leaders(&fleet, &after);
    assert!(after.len() == usize::from(SHARDS) && after.iter().all(|&(leader, _)| leader == 1));
    for shard in 0..SHARDS {
        let stored = peer.produce("t", shard.into(), batch(&[record(key_on(shard), "b")]));
        assert_eq!((base(&stored), values(peer, shard)), (Ok(1), "ab".to_owned()));
    }

    // A consumer from before the move is sent to look again, and then finds nothing lost.
    let shard = usize::from(moved[0].0);
    let (old, new, mut request) =
        (before[shard].1, after[shard].1, fetch("t", &[(shard as i32, 1)]));
    assert!(new > old);
    for (epoch, error, records) in
        [(old, Some(ResponseError::FencedLeaderEpoch), 0), (new, None, 1)]
    {
        let asked = &mut request.topics[0].partitions[0];
        (asked.current_leader_epoch, asked.last_fetched_epoch) = (epoch, old);
        peer.send(FETCH, &request.clone().with_max_wait_ms(60_000));
        let data = peer.fetched().remove(0);
        assert_eq!(ResponseError::try_from_code(data.error_code), error);
        assert_eq!((unpack(&data).0.len(), data.diverging_epoch.epoch), (records, -1));
    }

    let made = CreatableTopic::default().with_name(topic("u")).with_num_partitions(1);
    let made = CreateTopicsRequest::default().with_topics(vec![made.with_replication_factor(3)]);
    assert_eq!(peer.call(6, &made).topics[0].error_code, 0);
    for name in ["t", "u"] {
        assert_eq!(fleet.nodes[bare].json(&["topic", "show", name])[0]["durability"], "store");
    }
    assert_eq!(Peer::connect(fleet.nodes[0].kafka()).sign_in("slt_wrong"), 58);
}

#[test]
#[ignore = "needs etcd"]
fn a_retry_through_another_broker_is_stored_once_and_nothing_overtakes_it() {
    let mut fleet = Fleet::plan().kafka().start();
    let (dying, other) = (fleet.owner(0), (fleet.owner(0) + 1) % 3);
    let everywhere = |sequence: i32, value: &str| {
        let records: Vec<_> = (0..SHARDS).map(|shard| record(key_on(shard), value)).collect();
        numbered((7, 0, sequence * i32::from(SHARDS)), &records)
    };
    let mut old = connect(&fleet, dying);
    assert_eq!(base(&old.produce("t", 0, everywhere(0, "a"))), Ok(-1));
    assert_eq!(base(&old.produce("t", 0, everywhere(1, "b"))), Ok(-1));
    old.send(PRODUCE, &produce("t", 0, everywhere(2, "c")));
    fleet.nodes[dying].kill();

    // It is new to this broker, and the catalog's shard has no owner yet.
    let (mut new, again) = (connect(&fleet, other), Err(ResponseError::NotLeaderOrFollower));
    assert_eq!(base(&new.produce("t", 0, everywhere(3, "d"))), again);
    assert_eq!(base(&new.produce("t", 0, everywhere(4, "e"))), again);
    for (sequence, value) in (1..).zip(["b", "c", "d", "e"]) {
        assert_eq!(base(&new.produce("t", 0, everywhere(sequence, value))), Ok(-1), "{value}");
    }
    (0..SHARDS).for_each(|shard| assert_eq!(values(&mut new, shard), "abcde"));
    fleet.settle();
    let answer = metadata(&mut new);
    assert!(brokers(&fleet, &answer).values().all(|&node| node != dying));
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_without_a_lease_hangs_up_until_it_has_one_again() {
    let fleet = Fleet::plan().nodes(2).kafka().start();
    let mut idle = connect(&fleet, 0);
    let before = brokers(&fleet, &metadata(&mut idle));
    fleet.nodes[0].etcd().cut(Cut::Refuse);
    assert!(idle.is_closed());
    let mut newcomer = connect(&fleet, 0);
    newcomer.send_frame(&encode(3, 1, &ApiVersionsRequest::default()));
    assert!(newcomer.is_closed());

    fleet.nodes[0].etcd().mend();
    fleet.settle();
    assert_eq!(brokers(&fleet, &metadata(&mut connect(&fleet, 0))), before);
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_serves_its_own_partitions_while_the_catalogs_node_is_silent() {
    let fleet = Fleet::plan().nodes(2).kafka().flags(&["--auth", "--lease", "10m"]).start();
    let (silent, other) = (fleet.owner(0), 1 - fleet.owner(0));
    let (before, shard) = (metadata(&mut connect(&fleet, other)), fleet.shards_of(other)[0].0);
    let made = fleet.nodes[0].json(&["token", "create", "default"]).remove(0);
    fleet.nodes[silent].freeze();

    let mut peer = Peer::connect(fleet.nodes[other].kafka());
    assert_eq!(peer.sign_in(made["token"].as_str().unwrap()), 0);
    assert_eq!(metadata(&mut peer), before);
    assert_eq!(base(&peer.produce("t", shard.into(), batch(&[record(key_on(shard), "a")]))), Ok(0));
    assert_eq!(values(&mut peer, shard), "a");
}
