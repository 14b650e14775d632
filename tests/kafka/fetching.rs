//! Fetch gives every record once, within its sizes, and passes none in silence.

use std::fs;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchRequest;

use crate::harness::{command, run, wait_until};
use crate::peer::Peer;
use crate::records::*;
use crate::scene::Scene;

const MINUTES: i32 = 600_000;

fn offsets(records: &[(i64, Record)]) -> Vec<i64> {
    records.iter().map(|&(offset, _)| offset).collect()
}

/// Produces `count` records of 1,000 bytes to partition 0 of `t`, each with its number in its value.
fn fill(peer: &mut Peer, count: usize) -> Vec<Record> {
    let all = Vec::from_iter((0..count).map(|n| record(n.to_string(), format!("<{n}>{:990}", ""))));
    all.chunks(250).for_each(|some| _ = base(&peer.produce("t", 0, batch(some))).unwrap());
    all
}

#[test]
fn a_long_poll_ends_with_the_append_that_makes_enough() {
    let scene = Scene::start(&[]);
    scene.run(&["topic", "create", "t"]).ok();
    let (mut consumer, mut producer) = (scene.peer(), scene.peer());
    consumer.send(FETCH, &fetch("t", &[(0, 0), (1, 0)]).with_max_wait_ms(30));
    assert!(consumer.fetched().iter().all(|it| (it.error_code, unpack(it).1) == (0, None)));

    consumer.send(FETCH, &fetch("t", &[(0, 0), (1, 0)]).with_max_wait_ms(MINUTES));
    scene.wait_for_rest();
    base(&producer.produce("t", 1, batch(&records("1a")))).unwrap();
    let ends = consumer.fetched().into_iter().map(|it| (unpack(&it).1, it.high_watermark));
    assert_eq!(Vec::from_iter(ends), [(None, 0), (Some(1), 1)]);

    let request = fetch("t", &[(0, 0), (1, 1)]).with_min_bytes(500).with_isolation_level(1);
    consumer.send(FETCH, &request.with_max_wait_ms(MINUTES));
    for notation in ["1b".to_owned(), format!("0{}", "c".repeat(500))] {
        scene.wait_for_rest();
        base(&producer.produce("t", 0, batch(&records(&notation)))).unwrap();
    }
    let ends = consumer.fetched().into_iter().map(|it| (unpack(&it).1, it.last_stable_offset));
    assert_eq!(Vec::from_iter(ends), [(Some(1), 1), (Some(2), 2)]);
}

#[test]
fn any_sizes_seeks_and_versions_give_the_records_from_the_offset_on() {
    let scene = Scene::start(&["--shards", "1"]);
    let (mut peer, mut random) = (scene.peer(), fastrand::Rng::with_seed(3));
    let (all, mut offset) = (fill(&mut peer, 3000), 0);
    assert!(peer.consume("t", 0, 0).into_iter().eq((0..).zip(all.clone())));
    for _ in 0..80 {
        let most = [0, 1, 1100, 5000, 100_000][random.usize(..5)];
        let mut request = fetch("t", &[(0, offset)]);
        match random.bool() {
            true => request.max_bytes = most,
            false => request.topics[0].partitions[0].partition_max_bytes = most,
        }
        let data = peer.call(random.i16(4..=12), &request).responses.remove(0).partitions.remove(0);
        let (records, next) = unpack(&data);
        assert!(records.len() == 1 || data.records.unwrap().len() <= most as usize);
        assert_eq!((data.error_code, data.high_watermark), (0, 3000));
        assert!(records.iter().zip(offset..).all(|(it, at)| *it == (at, all[at as usize].clone())));
        offset = next.filter(|&next| next < 3000 && random.bool()).unwrap_or(random.i64(0..3000));
    }
}

#[test]
fn only_the_first_record_of_an_answer_may_exceed_its_size() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    let large = [0, 1].map(|shard| record(key_on(shard), vec![7; 2 << 20]));
    base(&peer.produce("t", 0, batch(&large))).unwrap();
    peer.send(FETCH, &fetch("t", &[(0, 0), (1, 0)]).with_max_wait_ms(MINUTES));
    assert_eq!(peer.fetched().iter().map(|data| unpack(data).0.len()).sum::<usize>(), 1);
    assert!((0..2).all(|at| peer.consume("t", at, 0) == [(0, large[at as usize].clone())]));
}

#[test]
fn with_no_room_for_more_reads_a_partition_is_still_read() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    base(&peer.produce("t", 1, batch(&records("1a")))).unwrap();
    base(&peer.produce("t", 0, batch(&records("0b")))).unwrap();
    let mut idle = FetchRequest::default().with_min_bytes(1);
    for name in (0..32).map(|number| format!("idle{number}")) {
        base(&peer.produce(&name, 0, batch(&[Record::default()]))).unwrap();
        idle.topics.append(&mut fetch(&name, &[(0, 1), (1, 0)]).topics);
    }
    // 64 connections with 64 reads each take all of a tenant's room.
    let _crowd = [(); 64].map(|()| {
        let mut peer = scene.peer();
        peer.call(FETCH, &idle);
        peer.send(FETCH, &idle.clone().with_max_wait_ms(MINUTES));
        peer
    });
    peer.send(FETCH, &fetch("t", &[(0, 0), (1, 0)]).with_max_wait_ms(MINUTES));
    let both = peer.fetched();
    let ends = both.iter().map(|it| (it.error_code, unpack(it).1, it.high_watermark));
    assert_eq!(Vec::from_iter(ends), [(0, Some(1), 1), (0, None, 1)]);
}

#[test]
fn a_partition_is_read_once_however_often_it_is_named() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    base(&peer.produce("t", 0, batch(&records("0a")))).unwrap();
    let mut request = fetch("t", &[(0, 0), (0, 0)]).with_max_wait_ms(MINUTES);
    request.topics.append(&mut fetch("t", &[(0, 0), (1, 0)]).topics);
    let answers = peer.call(FETCH, &request).responses.into_iter().flat_map(|it| it.partitions);
    let repeat = InvalidRequest.code();
    assert_eq!(Vec::from_iter(answers.map(|it| it.error_code)), [0, repeat, repeat, 0]);
}

#[test]
fn what_cannot_be_fetched_fails_at_once() {
    let scene = Scene::start(&["--shards", "3"]);
    let mut peer = scene.peer();
    base(&peer.produce("t", 0, batch(&[Record::default()]))).unwrap();
    peer.send(FETCH, &fetch("t", &[(0, 2), (1, -1), (3, 0), (2, 0)]).with_max_wait_ms(MINUTES));
    let codes =
        [OffsetOutOfRange.code(), OffsetOutOfRange.code(), UnknownTopicOrPartition.code(), 0];
    assert_eq!(Vec::from_iter(peer.fetched().iter().map(|it| it.error_code)), codes);
    assert_eq!(peer.fetch("absent", 0, 0).error_code, UnknownTopicOrPartition.code());

    let wants_session = peer.call(FETCH, &fetch("t", &[(0, 0)]).with_session_epoch(0));
    assert_eq!((wants_session.error_code, wants_session.session_id), (0, 0));
    let has_session = FetchRequest::default().with_session_id(5).with_session_epoch(1);
    assert_eq!(peer.call(FETCH, &has_session).error_code, FetchSessionIdNotFound.code());
}

#[test]
fn a_consumer_gets_past_holes_to_the_end() {
    let scene = Scene::start(&["--shards", "1"]);
    let mut peer = scene.peer();
    base(&peer.produce("t", 0, batch(&["a", "b", "c", "a", "b"].map(|key| record(key, key)))))
        .unwrap();
    scene.run(&["delete", "t/b"]).ok();
    scene.run(&["snapshot", "t/a", "state", "--through", "2"]).ok();
    let found = peer.consume("t", 0, 0);
    assert_eq!((offsets(&found), found[1].1.value.as_deref()), (vec![2, 3], Some(&b"state"[..])));
    for (version, count) in [(4, 0), (5, 1)] {
        let data = &peer.call(version, &fetch("t", &[(0, 4)])).responses[0].partitions[0];
        assert_eq!((unpack(data), data.records.as_ref().unwrap()[60]), ((vec![], Some(5)), count));
    }
}

#[test]
fn retention_moves_the_start_and_compaction_sends_nobody_to_the_end() {
    let scene = Scene::start(&["--shards", "1"]);
    let mut peer = scene.peer();
    for (name, limit) in [("aged", ["--retain-for", "1s"]), ("compact", ["--keep-last", "1"])] {
        scene.run(&[&["topic", "create", name], &limit[..]].concat()).ok();
        base(&peer.produce(name, 0, batch(&["a", "a", "b"].map(|key| record(key, key))))).unwrap();
    }
    wait_until("a version has gone", || peer.fetch("compact", 0, 3).log_start_offset == 1);
    assert_eq!(offsets(&peer.consume("compact", 0, 0)), [1, 2]);
    wait_until("the records have expired", || peer.fetch("aged", 0, 3).log_start_offset == 3);
    assert_eq!(peer.fetch("aged", 0, 2).error_code, OffsetOutOfRange.code());
}

#[test]
fn an_offset_of_a_deleted_topic_is_none_of_the_next_of_its_name() {
    let scene = Scene::start(&["--shards", "1"]);
    let mut peer = scene.peer();
    fill(&mut peer, 2);
    assert_eq!(peer.consume("t", 0, 0).len(), 2);
    peer.send(FETCH, &fetch("t", &[(0, 2)]).with_max_wait_ms(MINUTES));
    scene.run(&["topic", "delete", "t", "--yes"]).ok();
    assert_eq!(peer.fetched()[0].error_code, UnknownTopicOrPartition.code());
    fill(&mut peer, 3);
    assert_eq!(peer.fetch("t", 0, 2).error_code, OffsetOutOfRange.code());
    assert_eq!(offsets(&peer.consume("t", 0, 0)), [0, 1, 2]);
}

#[test]
fn damage_is_an_error_until_it_is_repaired_and_its_gap_is_one_once() {
    let mut scene = Scene::start(&["--shards", "1", "--segment-size", "1MB"]);
    fill(&mut scene.peer(), 1500);
    scene.server.stop();
    let files = fs::read_dir(scene.data().join("shard-0000")).unwrap().map(|it| it.unwrap().path());
    for path in
        files.filter(|path| path.extension().is_some_and(|it| it == "log" || it == "packed"))
    {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(5).position(|it| it == b"<100>") {
            bytes[at] ^= 4;
            fs::write(path, bytes).unwrap();
        }
    }
    let up_to_error = |peer: &mut Peer| {
        let mut offset = 0;
        loop {
            let data = peer.fetch("t", 0, offset);
            let (records, next) = unpack(&data);
            let Some(next) = next else { return (offset, data.error_code) };
            assert_eq!(offsets(&records), Vec::from_iter(offset..next));
            offset = next;
        }
    };
    scene.restart();
    let mut peer = scene.peer();
    let (stuck, code) = up_to_error(&mut peer);
    assert!((90..=100).contains(&stuck) && code == CorruptMessage.code(), "{stuck}: {code}");
    assert_eq!(peer.fetch("t", 0, stuck).error_code, code);

    scene.server.stop();
    let mut repair = command(&["verify", "--repair", "--yes", "--data"]);
    repair.arg(scene.data());
    run(repair, b"").ok();
    scene.restart();
    let mut peer = scene.peer();
    assert_eq!(up_to_error(&mut peer), (stuck, code));
    let rest = offsets(&peer.consume("t", 0, stuck));
    assert!((101..110).contains(&rest[0]) && rest == Vec::from_iter(rest[0]..1500));
}
