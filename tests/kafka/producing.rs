//! What is produced is stored where its key belongs, and comes back as it was.

use kafka_protocol::messages::{ApiVersionsRequest, InitProducerIdRequest};

use crate::peer::text;
use crate::records::*;
use crate::scene::Scene;

#[test]
fn every_part_of_a_record_comes_back_byte_for_byte() {
    let scene = Scene::start(&[]);
    scene.run(&["topic", "create", "t", "--order", "total"]).ok();
    let deep = ["a"; 40].join("/");
    let keys: [&[u8]; 8] =
        [b"bid/42", b"", b"\0\xff*", b"/a//", b"50%", b"%empty", deep.as_bytes(), &[b'k'; 1022]];
    let mut sent = Vec::from(keys.map(|key| record(key, key)));
    let headers = [("a", Some("1")), ("b", None), ("a", Some("")), ("", Some("2"))];
    let headers = headers.map(|(name, value)| (name.into(), value.map(Vec::from))).into();
    sent.push(Record { key: None, value: None, headers, millis: 9_000_000_000_000 });
    sent.extend([0, -2].map(|millis| Record { millis, ..record("k", "") }));

    let mut peer = scene.peer();
    assert_eq!(base(&peer.produce("t", 0, batch(&sent))), Ok(0));
    assert_eq!(peer.consume("t", 0, 0), Vec::from_iter((0..).zip(sent)));
    let native = scene.json(&["read", "t/**"]);
    let keys = [0, 1, 2, 4, 8].map(|place| native[place]["key"].as_str().unwrap());
    assert_eq!(keys, ["t/bid/42", "t/%empty", "t/%00%FF%2A", "t/50%", "t"]);
    assert!(native[8]["value"].is_null());
}

#[test]
fn a_record_without_a_timestamp_shows_the_time_of_the_broker() {
    let scene = Scene::start(&["--shards", "1"]);
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let (mut peer, before) = (scene.peer(), now());
    base(&peer.produce("t", 0, batch(&[Record { millis: -1, ..record("k", "v") }]))).unwrap();
    scene.run(&["append", "t", "native"]).ok();
    let found = peer.consume("t", 0, 0);
    assert!(found.iter().all(|(_, record)| (before..=now()).contains(&record.millis)));
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.1.key.is_some())), [true, false]);
}

#[test]
fn a_key_goes_to_its_shard_and_only_true_offsets_are_told() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    let mut send =
        |partition, notation| base(&peer.produce("t", partition, batch(&records(notation))));
    assert_eq!(send(0, "0a 0b"), Ok(0));
    assert_eq!(send(0, "0c 1d 0e"), Ok(-1));
    assert_eq!(send(0, "1f"), Ok(-1));
    assert_eq!(send(1, "1g"), Ok(2));
    assert_eq!(stored(&scene, &[]), "0a 0b 0c 0e 1d 1f 1g");

    // It counts up from the base, whatever that is.
    let hello = ApiVersionsRequest::default().with_client_software_name(text("librdkafka"));
    peer.call(3, &hello.with_client_software_version(text("2.0.2")));
    assert_eq!(base(&peer.produce("t", 0, batch(&records("0h 1i 0j")))), Ok(-3));
}

#[test]
fn records_without_a_key_stay_in_the_partition_that_was_picked() {
    let scene = Scene::start(&["--shards", "3"]);
    let mut peer = scene.peer();
    for partition in 0..3 {
        let sent = ["a", "b"].map(|value| Record { key: None, ..record("", value) });
        assert_eq!(base(&peer.produce("t", partition, batch(&sent))), Ok(0));
        assert_eq!(peer.consume("t", partition, 0), Vec::from_iter((0..).zip(sent)));
    }
}

#[test]
fn pipelined_batches_keep_their_order_with_and_without_answers() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    for n in 0..100 {
        let request = produce("t", 0, batch(&records(&format!("0v{n} 1v{n}"))));
        if n % 2 == 0 {
            peer.tell(PRODUCE, &request.with_acks(0))
        } else {
            peer.send(PRODUCE, &request)
        }
    }
    (0..50).for_each(|_| assert_eq!(base(&peer.produced()), Ok(-1)));
    let expected = (0..2).flat_map(|shard| (0..100).map(move |n| format!("{shard}v{n}")));
    assert_eq!(stored(&scene, &[]), Vec::from_iter(expected).join(" "));
}

#[test]
fn a_topic_that_was_made_anew_takes_the_next_batch() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    base(&peer.produce("t", 0, batch(&records("0a 1b")))).unwrap();
    scene.run(&["topic", "delete", "t", "--yes"]).ok();
    scene.run(&["topic", "create", "t", "--order", "total"]).ok();
    assert_eq!(base(&peer.produce("t", 0, batch(&records("0c 1d")))), Ok(0));
}

#[test]
fn each_producer_gets_an_id_of_its_own_unless_it_wants_transactions() {
    let mut scene = Scene::start(&[]);
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let first = scene.peer().call(4, &request);
    scene.restart();
    let second = scene.peer().call(0, &request);
    assert_eq!((first.error_code, first.producer_epoch, second.error_code), (0, 0, 0));
    assert!(first.producer_id.0 >= 0 && first.producer_id != second.producer_id);
    let refused = scene.peer().call(4, &request.with_transactional_id(Some(text("a").into())));
    let code = kafka_protocol::ResponseError::TransactionalIdAuthorizationFailed.code();
    assert_eq!((refused.error_code, refused.producer_id.0), (code, -1));
}

#[test]
fn a_request_with_more_records_than_it_keeps_under_way_gets_each_answer() {
    let scene = Scene::start(&[]);
    let large = batch(&vec![Record::default(); 33_000]);
    let mut request = produce("t", 0, batch(&records("0a 1b")));
    for (name, partition, batch) in
        [("t", 0, large.clone()), ("u", 1, large), ("t", 1, batch(&records("1c")))]
    {
        request.topic_data.append(&mut produce(name, partition, batch).topic_data);
    }
    let topics = scene.peer().call(PRODUCE, &request).responses;
    let answers = topics.iter().flat_map(|topic| &topic.partition_responses);
    let expected = [(0, Ok(-1)), (0, Ok(1)), (1, Ok(0)), (1, Ok(1))];
    assert_eq!(Vec::from_iter(answers.map(|it| (it.index, base(it)))), expected);
}
