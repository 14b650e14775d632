//! A batch that cannot be stored gets a code that fits, and as little of it is stored as can be.

use kafka_protocol::ResponseError::*;

use crate::peer::text;
use crate::records::*;
use crate::scene::Scene;

#[test]
fn a_bad_batch_is_refused_whole_with_its_cause() {
    let scene = Scene::start(&[]);
    let good = || batch(&records("0a 1b"));
    let with = |bad: Record| batch(&[records("0a 1b"), vec![bad]].concat());
    let changed = |at: usize, byte: u8| {
        let mut batch = good();
        batch[at] = byte;
        batch
    };
    let header = |name: &[u8], len| Record {
        headers: vec![(name.into(), Some(vec![0; len]))],
        ..record("k", "")
    };
    let cases = [
        (changed(70, 0xff), CorruptMessage, "checksum"),
        (changed(16, 3), UnsupportedForMessageFormat, "format 3"),
        (seal(changed(22, 0x10)), TransactionalIdAuthorizationFailed, "no transactions"),
        (seal(changed(22, 0x20)), InvalidRecord, "control"),
        (seal(changed(22, 1)), InvalidRecord, "gzip"),
        (seal(changed(22, 7)), UnsupportedCompressionType, "7"),
        (seal(changed(57, 0x7f)), InvalidRecord, "record 2 of the batch is malformed"),
        (seal(changed(60, 1)), InvalidRecord, "more than its 1"),
        (Vec::new(), InvalidRecord, "cut short"),
        (batch(&[]), InvalidRecord, "no record"),
        ([good(), good()].concat(), InvalidRecord, "exactly one"),
        (numbered((1, 0, -1), &records("0a")), InvalidRecord, "sequence"),
        (with(record([0; 400], "")), InvalidRecord, "key is too long: 1202 bytes"),
        (with(Record { millis: i64::MAX / 2, ..record("k", "") }), InvalidTimestamp, "timestamp"),
        (with(header(b"\xff", 0)), InvalidRecord, "not UTF-8"),
        (with(header(b"h", 70_000)), MessageTooLarge, "limit is 65536"),
        (with(record("k", vec![0; (8 << 20) + 1])), MessageTooLarge, "limit is 8388608"),
        (batch(&vec![record("k", ""); 65_537]), MessageTooLarge, "over 65536 records"),
    ];
    let mut peer = scene.peer();
    for (batch, code, cause) in cases {
        let answer = peer.produce("t", 0, batch);
        assert_eq!(base(&answer), Err(code), "{cause}");
        assert!(answer.error_message.as_ref().unwrap().contains(cause), "{answer:?}");
    }
    for (request, code) in [
        (produce("t", 2, good()), UnknownTopicOrPartition),
        (produce("a/b", 0, good()), InvalidTopicException),
        (produce("__consumer_offsets", 0, good()), InvalidTopicException),
        (produce("t", 0, good()).with_acks(2), InvalidRequiredAcks),
        (
            produce("t", 0, good()).with_transactional_id(Some(text("a").into())),
            TransactionalIdAuthorizationFailed,
        ),
    ] {
        peer.send(PRODUCE, &request);
        assert_eq!(base(&peer.produced()), Err(code));
    }
    assert_eq!(base(&peer.produce("t", 0, batch(&records("0c")))), Ok(0));
    assert_eq!(stored(&scene, &[]), "0c");
}

#[test]
fn a_compacted_topic_takes_no_record_without_a_key() {
    let scene = Scene::start(&[]);
    scene.run(&["topic", "create", "t", "--keep-last", "1"]).ok();
    let answer = scene.peer().produce("t", 0, batch(&[Record::default()]));
    assert_eq!(base(&answer), Err(InvalidRecord));
}

#[cfg(feature = "schemas")]
#[test]
fn one_misfit_keeps_its_whole_batch_out_and_is_named_with_its_field() {
    let scene = Scene::start(&[]);
    let schema = r#"{"type":"object","properties":{"price":{"type":"number"}}}"#;
    std::fs::write(scene.scratch().join("order.json"), schema).unwrap();
    scene.run(&["schema", "add", "order", "order.json"]).ok();
    scene.run(&["topic", "create", "t", "--schema", "order"]).ok();
    let mut peer = scene.peer();
    let answer = peer.produce("t", 0, batch(&records(r#"0{} 1{} 1{"price":"high"} 0{} 0["#)));
    assert_eq!(base(&answer), Err(InvalidRecord));
    assert_eq!(Vec::from_iter(answer.record_errors.iter().map(|it| it.batch_index)), [2, 4]);
    assert!(answer.error_message.as_ref().unwrap().contains("price"), "{answer:?}");
    assert_eq!(base(&peer.produce("t", 0, batch(&records(r#"0{"price":1}"#)))), Ok(0));
    assert_eq!([0, 1].map(|partition| peer.consume("t", partition, 0).len()), [1, 0]);
}

#[test]
fn what_only_a_shard_refuses_is_told_by_record_and_takes_all_of_a_total_batch() {
    for (order, message, left) in
        [("key", "other records of the batch are stored", "0a 0c"), ("total", "", "")]
    {
        let scene = Scene::start(&[]);
        scene.run(&["topic", "create", "t", "--order", order]).ok();
        scene.run(&["group", "create", "view", &format!("t/{}", key_on(0))]).ok();
        scene.run(&["topic", "set", "t", "--commit-group", "view"]).ok();
        let _consumer = scene.spawn(&["consume", "view"]);
        let answer = scene.peer().produce("t", 0, batch(&records("0a 1b 0c")));
        assert_eq!(base(&answer), Err(InvalidRecord));
        let blamed = Vec::from_iter(answer.record_errors.iter().map(|it| it.batch_index));
        assert_eq!(blamed, if order == "key" { vec![1] } else { vec![0, 1, 2] });
        assert!(answer.error_message.as_ref().unwrap().ends_with(message), "{answer:?}");
        assert_eq!(stored(&scene, &[]), left);
    }
}

#[test]
fn a_token_reaches_only_its_scope_and_its_tenant() {
    let scene = Scene::start(&["--auth"]);
    let (_, token) = scene.token(&["default", "--allow", &format!("append:t/{}", key_on(0))]);
    let mut narrow = scene.peer_with(&token);
    assert_eq!(
        base(&narrow.produce("t", 0, batch(&records("0a 1b")))),
        Err(TopicAuthorizationFailed)
    );
    assert_eq!(base(&narrow.produce("u", 0, batch(&records("0a")))), Err(TopicAuthorizationFailed));
    let numbered = || numbered((7, 0, 0), &records("0c"));
    assert_eq!(base(&narrow.produce("t", 0, numbered())), Ok(0));
    assert_eq!(narrow.fetch("t", 0, 0).error_code, TopicAuthorizationFailed.code());

    scene.run(&["tenant", "create", "acme"]).ok();
    let mut other = scene.peer_with(&scene.token(&["acme"]).1);
    assert_eq!(other.fetch("t", 0, 0).error_code, UnknownTopicOrPartition.code());
    assert_eq!(base(&other.produce("t", 0, numbered())), Ok(0));
    assert_eq!((other.consume("t", 0, 0).len(), &*stored(&scene, &[])), (1, "0c"));
}

#[test]
fn a_quota_refuses_by_name_and_the_next_batch_goes_in_once_it_is_lifted() {
    let scene = Scene::start(&["--auth"]);
    scene.run(&["tenant", "create", "acme", "--max-bytes", "10KB"]).ok();
    let mut peer = scene.peer_with(&scene.token(&["acme"]).1);
    let large = || batch(&[record(key_on(0), [0; 20_000])]);
    let answer = peer.produce("t", 0, large());
    assert_eq!(base(&answer), Err(PolicyViolation));
    assert!(answer.error_message.unwrap().contains("max-bytes"));
    scene.run(&["tenant", "set", "acme", "--max-bytes", "none"]).ok();
    assert_eq!(base(&peer.produce("t", 0, large())), Ok(0));
}

#[test]
fn only_so_many_batches_of_a_request_list_their_bad_records() {
    let scene = Scene::start(&[]);
    let mut request = produce("t", 0, batch(&[Record { millis: i64::MAX, ..record("k", "") }]));
    let batches = &mut request.topic_data[0].partition_data;
    batches.resize(1025, batches[0].clone());
    let answers = scene.peer().call(PRODUCE, &request).responses.remove(0).partition_responses;
    assert!(answers.iter().all(|answer| base(answer) == Err(InvalidTimestamp)));
    assert_eq!([1023, 1024].map(|place| answers[place].record_errors.len()), [1, 0]);
    assert!(answers[1024].error_message.as_ref().unwrap().starts_with("record 0"));
}
