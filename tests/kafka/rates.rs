//! A tenant's rates slow its producers and consumers, and cost them no record.

#![cfg(feature = "standard")]

use kafka_protocol::ResponseError::OffsetOutOfRange;

use crate::harness::wait_until;
use crate::records::*;
use crate::scene::Scene;

#[test]
fn a_batch_waits_for_the_rate_and_its_retry_is_stored_once() {
    let scene = Scene::start(&["--auth", "--shards", "1"]);
    scene.run(&["tenant", "create", "acme", "--append-rate", "1"]).ok();
    let (_, token) = scene.token(&["acme"]);
    let mut peers = [(); 2].map(|()| scene.peer_with(&token));
    // It takes days to pay for.
    base(&peers[0].produce("t", 0, batch(&[record("k", vec![0; 500_000])]))).unwrap();
    let next = produce("t", 0, numbered((7, 0, 0), &[record("k", "v")]));
    peers.iter_mut().for_each(|peer| peer.send(PRODUCE, &next));
    wait_until("a batch waits", || scene.figure("batches_slowed") > 0);
    let mut consumer = scene.peer_with(&token);
    assert_eq!(consumer.fetch("t", 0, 1).high_watermark, 1);

    scene.run(&["tenant", "set", "acme", "--append-rate", "none"]).ok();
    assert_eq!(peers.map(|mut peer| base(&peer.produced())), [Ok(1); 2]);
    assert_eq!(consumer.consume("t", 0, 1), [(1, record("k", "v"))]);
}

#[test]
fn a_slowed_consumer_is_told_when_retention_overtakes_its_fetch() {
    let scene = Scene::start(&["--auth", "--shards", "1"]);
    scene.run(&["tenant", "create", "acme", "--read-rate", "1"]).ok();
    let (_, token) = scene.token(&["acme"]);
    let [mut slow, mut other] = [(); 2].map(|()| scene.peer_with(&token));
    base(&other.produce("t", 0, batch(&vec![record("k", vec![0; 200_000]); 3]))).unwrap();
    assert_eq!(unpack(&slow.fetch("t", 0, 0)).1, Some(1));
    slow.send(FETCH, &fetch("t", &[(0, 1)]).with_max_wait_ms(600_000));
    scene.wait_for_rest();

    scene.run(&["--token", &token, "topic", "set", "t", "--retain-for", "1s"]).ok();
    wait_until("the records have expired", || other.fetch("t", 0, 3).log_start_offset == 3);
    scene.run(&["tenant", "set", "acme", "--read-rate", "none"]).ok();
    let data = slow.fetched().remove(0);
    assert_eq!((data.error_code, unpack(&data).1), (OffsetOutOfRange.code(), None));
}
