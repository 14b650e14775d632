//! Offsets by time, and a consumer's way back out of a tail that a crash has taken.

use std::fs;

use bytes::Buf;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, MetadataRequest, OffsetForLeaderEpochRequest};

use crate::peer::{Peer, topic};
use crate::records::*;
use crate::scene::Scene;

/// The error code, the offset and the timestamp for `millis` in partition 0 of `t`.
fn list(peer: &mut Peer, version: i16, millis: i64) -> (i16, i64, i64) {
    let partitions = vec![ListOffsetsPartition::default().with_timestamp(millis)];
    let asked = ListOffsetsTopic::default().with_name(topic("t")).with_partitions(partitions);
    let response = peer.call(version, &ListOffsetsRequest::default().with_topics(vec![asked]));
    let found = &response.topics[0].partitions[0];
    (found.error_code, found.offset, found.timestamp)
}

fn leader_epoch(peer: &mut Peer) -> i32 {
    let response = peer.call(9, &MetadataRequest::default().with_topics(None));
    response.topics[0].partitions[0].leader_epoch
}

fn end_of_epoch(peer: &mut Peer, epoch: i32) -> (i32, i64) {
    let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
    let asked = OffsetForLeaderTopic::default().with_topic(topic("t")).with_partitions(partitions);
    let response = peer.call(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![asked]));
    let found = &response.topics[0].partitions[0];
    (found.leader_epoch, found.end_offset)
}

#[test]
fn a_time_gives_the_first_record_at_or_after_it_in_whatever_order_they_are() {
    let scene = Scene::start(&[]);
    let (mut peer, mut random, mut times) = (scene.peer(), fastrand::Rng::with_seed(5), Vec::new());
    assert_eq!(list(&mut peer, 1, -1).0, UnknownTopicOrPartition.code());
    scene.run(&["topic", "create", "t", "--order", "total"]).ok();
    for round in 0..10 {
        let new = Vec::from_iter((0..20).map(|_| 100 * round + random.i64(0..300)));
        let records = new.iter().map(|&millis| Record { millis, ..record("k", "") });
        base(&peer.produce("t", 0, batch(&Vec::from_iter(records)))).unwrap();
        times.extend(new);
        for _ in 0..20 {
            let millis = random.i64(0..1300);
            let first = (0..).zip(&times).find(|&(_, &time)| time >= millis);
            let expected = first.map_or((0, -1, -1), |(offset, &time)| (0, offset, time));
            assert_eq!(list(&mut peer, random.i16(1..=6), millis), expected, "{millis}");
        }
    }
    let special = [-2, -1, i64::MAX, -3].map(|millis| list(&mut peer, 6, millis));
    assert_eq!(
        special,
        [(0, 0, -1), (0, 200, -1), (0, -1, -1), (UnsupportedVersion.code(), -1, -1)]
    );
}

#[test]
fn a_consumer_in_a_lost_tail_is_led_back_to_where_it_begins() {
    let mut scene = Scene::start(&["--shards", "1"]);
    let mut peer = scene.peer();
    base(&peer.produce("t", 0, batch(&records("0a 0b")))).unwrap();
    scene.run(&["topic", "set", "t", "--durability", "buffered"]).ok();
    base(&peer.produce("t", 0, batch(&records("0doomed 0doomed")))).unwrap();
    let epoch = (&peer.fetch("t", 0, 0).records.unwrap()[12..]).get_i32();
    assert_eq!((leader_epoch(&mut peer), end_of_epoch(&mut peer, epoch)), (epoch, (epoch, 4)));

    // As if the last write had not reached the disk.
    scene.server.kill();
    let path = fs::read_dir(scene.data().join("shard-0000")).unwrap().map(|it| it.unwrap().path());
    for path in path.filter(|path| path.extension().is_some_and(|it| it == "log")) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(6).position(|it| it == b"doomed") {
            bytes[at / 4096 * 4096..].fill(0);
            fs::write(path, bytes).unwrap();
        }
    }
    scene.restart();
    let mut peer = scene.peer();
    assert_eq!(base(&peer.produce("t", 0, batch(&records("0c 0d 0e")))), Ok(2));

    let now = leader_epoch(&mut peer);
    for (believed, code) in
        [(epoch, FencedLeaderEpoch.code()), (now + 1, UnknownLeaderEpoch.code()), (now, 0)]
    {
        let mut request = fetch("t", &[(0, 4)]);
        request.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(peer.call(FETCH, &request).responses[0].partitions[0].error_code, code);
    }
    for (offset, fork, next) in [(4, 2, None), (2, -1, Some(5))] {
        let mut request = fetch("t", &[(0, offset)]).with_max_wait_ms(600_000);
        request.topics[0].partitions[0].last_fetched_epoch = epoch;
        let data = &peer.call(FETCH, &request).responses[0].partitions[0];
        assert_eq!((data.diverging_epoch.end_offset, unpack(data).1), (fork, next));
    }
    let ends = [epoch, now, now + 1].map(|epoch| end_of_epoch(&mut peer, epoch));
    assert_eq!(ends, [(epoch, 2), (now, 5), (-1, -1)]);
}
