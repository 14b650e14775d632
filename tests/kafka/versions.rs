//! What is advertised works, and what is not fails at once.

use std::collections::BTreeMap;
use std::net::Shutdown;

use bytes::Buf;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use strandlog_kafka::fuzzing::requests;

use crate::peer::{encode, text, topic};
use crate::scene::Scene;

fn advertised(scene: &Scene) -> BTreeMap<String, (i16, i16)> {
    let apis = scene.peer().call(4, &ApiVersionsRequest::default()).api_keys;
    let name = |key| format!("{:?}", ApiKey::try_from(key).unwrap());
    apis.iter().map(|api| (name(api.api_key), (api.min_version, api.max_version))).collect()
}

fn assert_unharmed(mut scene: Scene) {
    let log = scene.server.stop();
    assert!(!log.contains("panicked") && !log.contains("cannot encode"), "{log}");
}

#[test]
fn the_manual_lists_what_is_advertised_and_that_suits_stock_clients() {
    let (advertised, page) = (advertised(&Scene::start(&[])), include_str!("../../docs/kafka.md"));
    let table = page.split_once("| API | Versions |").unwrap().1.lines().skip(2);
    let rows = table.take_while(|line| line.starts_with('|')).map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let (first, last) = cells[2].split_once('–').unwrap_or((cells[2], cells[2]));
        (cells[1].to_owned(), (first.parse().unwrap(), last.parse().unwrap()))
    });
    assert_eq!(rows.collect::<BTreeMap<_, _>>(), advertised);

    // Each of these turns on a feature of librdkafka: compression, idempotence, groups or SASL.
    let librdkafka = "Produce 0 Produce 7 Fetch 4 Fetch 10 ListOffsets 1 InitProducerId 0 \
        FindCoordinator 0 JoinGroup 0 SyncGroup 0 Heartbeat 0 LeaveGroup 0 OffsetCommit 2 \
        OffsetFetch 1 SaslHandshake 0 SaslHandshake 1 SaslAuthenticate 0";
    // Below these, the Java client refuses one of its default or common settings.
    let java = "Metadata 4 Produce 3 Fetch 4 ListOffsets 2 InitProducerId 3 JoinGroup 5 \
        SyncGroup 3 Heartbeat 3 LeaveGroup 3 OffsetCommit 7 OffsetFetch 7 CreateTopics 4";
    let words: Vec<_> = [librdkafka, java].into_iter().flat_map(str::split_whitespace).collect();
    for need in words.chunks(2) {
        let (first, last) = advertised[need[0]];
        assert!((first..=last).contains(&need[1].parse().unwrap()), "{need:?}");
    }
}

#[test]
fn every_version_of_every_api_is_answered() {
    let scene = Scene::start(&[]);
    scene.run(&["append", "t/k", "v"]).ok();
    let marker = encode(0, 8, &ApiVersionsRequest::default());
    for request in (0..6).flat_map(requests) {
        let (key, version) = (ApiKey::try_from((&request[..]).get_i16()).unwrap(), request[3]);
        let mut peer = scene.peer();
        peer.send_frame(&request);
        peer.send_frame(&marker);
        let answered = peer.receive_frame().map(|mut frame| frame.get_i32());
        // With acks=0 there is no answer.
        let may_be_silent = key == ApiKey::Produce;
        assert!(answered == Some(7) || may_be_silent, "{key:?} v{version}: {answered:?}");
    }
    assert_unharmed(scene);
}

#[test]
fn no_mutated_request_harms_the_server_or_outlasts_its_peer() {
    let (scene, mut random) = (Scene::start(&[]), fastrand::Rng::with_seed(1));
    scene.run(&["append", "t/k", "v"]).ok();
    let mut answers = 0;
    for mut request in (6..14).flat_map(requests) {
        let at = random.usize(8..request.len());
        request[at] = [0x7f, 0x80, 0xff, random.u8(..)][random.usize(..4)];
        let mut peer = scene.peer();
        peer.send_frame(&request);
        // It fails if the gateway has closed first.
        peer.socket.shutdown(Shutdown::Write).ok();
        answers += std::iter::from_fn(|| peer.receive_frame()).count();
    }
    assert!(answers > 100, "{answers}");
    assert_unharmed(scene);
}

#[test]
fn a_client_of_a_newer_version_is_told_which_to_ask_in() {
    let scene = Scene::start(&["--auth"]);
    let mut peer = scene.peer();
    let mut request = encode(4, 1, &ApiVersionsRequest::default());
    request[3] = 99;
    peer.send_frame(&request);
    let mut answer = peer.receive_frame().unwrap().split_off(4);
    let answer = ApiVersionsResponse::decode(&mut answer, 0).unwrap();
    assert_eq!(answer.error_code, ResponseError::UnsupportedVersion.code());
    let own = answer.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16);
    assert_eq!(peer.call(own.unwrap().max_version, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn what_is_not_supported_gets_a_code_that_is_not_retried() {
    let scene = Scene::start(&[]);
    let (mut peer, id) = (scene.peer(), TransactionalId(text("tx")));
    let find = FindCoordinatorRequest::default().with_key(text("tx")).with_key_type(1);
    let init = InitProducerIdRequest::default().with_transactional_id(Some(id));
    let more = create_partitions_request::CreatePartitionsTopic::default().with_name(topic("t"));
    let more = CreatePartitionsRequest::default().with_topics(vec![more]);
    let no_transactions = ResponseError::TransactionalIdAuthorizationFailed;
    for (code, wanted) in [
        (peer.call(2, &find).error_code, no_transactions),
        (peer.call(4, &init).error_code, no_transactions),
        (peer.call(3, &EndTxnRequest::default()).error_code, no_transactions),
        (peer.call(2, &DescribeAclsRequest::default()).error_code, ResponseError::SecurityDisabled),
        (peer.call(2, &more).results[0].error_code, ResponseError::InvalidPartitions),
        (
            peer.call(0, &ConsumerGroupHeartbeatRequest::default()).error_code,
            ResponseError::UnsupportedVersion,
        ),
    ] {
        assert!(code == wanted.code() && !wanted.is_retriable(), "{code} is not {wanted:?}");
    }

    peer.send(0, &ElectLeadersRequest::default());
    assert!(peer.is_closed());
    let mut peer = scene.peer();
    peer.send(13, &MetadataRequest::default());
    assert!(peer.is_closed());
}
