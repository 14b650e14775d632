//! The port, and what a connection may ask of it.

use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpListener};

use bytes::{Buf, BufMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use strandlog_kafka::fuzzing::batches;

use crate::harness::{Server, command, run, wait_until};
use crate::peer::{Peer, encode, framed, topic};
use crate::scene::Scene;

fn is_served(peer: &mut Peer) -> bool {
    // The write fails if the gateway has closed first.
    let frame = framed(&encode(0, 1, &ApiVersionsRequest::default()));
    peer.socket.write_all(&frame).is_ok() && !peer.is_closed()
}

/// A request with one record in the oldest format, which has no producer.
fn produce(name: &str, acks: i16) -> ProduceRequest {
    let records = PartitionProduceData::default().with_records(batches().pop().map(Into::into));
    let data =
        TopicProduceData::default().with_name(topic(name)).with_partition_data(vec![records]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(60_000).with_topic_data(vec![data])
}

fn with_total_topic() -> Scene {
    let scene = Scene::start(&[]);
    scene.run(&["topic", "create", "t", "--order", "total"]).ok();
    scene
}

fn fetch_for_an_hour() -> FetchRequest {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let wanted = FetchTopic::default().with_topic(topic("t")).with_partitions(vec![partition]);
    FetchRequest::default().with_max_wait_ms(3_600_000).with_min_bytes(1).with_topics(vec![wanted])
}

#[test]
fn a_bad_address_is_refused_before_anything_is_made() {
    let (scratch, taken) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (data, taken) = (scratch.path().join("data"), taken.local_addr().unwrap().to_string());
    for (flags, cause) in [
        (&["--kafka", "0.0.0.0:0"][..], "add --auth, --tls-cert and --tls-key"),
        (&["--kafka", "9092"], "--kafka \"9092\" is no address"),
        (&["--kafka-advertise", "localhost:9092"], "needs --kafka"),
        (&["--kafka", "127.0.0.1:0", "--kafka-advertise", "localhost"], "--kafka-advertise: "),
        (&["--kafka", &taken], "pick another with --kafka"),
    ] {
        assert!(!data.exists());
        let mut serve = command(&["serve", "--listen", "127.0.0.1:0"]);
        serve.args(flags).arg("--data").arg(&data);
        run(serve, b"").fails(if flags[1] == taken { 1 } else { 2 }, cause);
    }
}

#[test]
fn clients_are_told_the_address_that_they_reached_or_the_advertised_one() {
    for advertised in [None, Some("localhost:19")] {
        let flags: Vec<_> = advertised.iter().flat_map(|it| ["--kafka-advertise", it]).collect();
        let scene = Scene::start(&flags);
        let listed = scene.peer().call(9, &MetadataRequest::default()).brokers.remove(0);
        let described = scene.peer().call(2, &DescribeClusterRequest::default()).brokers.remove(0);
        for (host, port) in [(listed.host, listed.port), (described.host, described.port)] {
            assert_eq!(format!("{host}:{port}"), advertised.unwrap_or(&scene.kafka));
        }
    }
}

#[test]
fn other_protocols_and_impossible_sizes_are_closed_at_once() {
    let scene = Scene::start(&[]);
    let too_large = (16u32 << 20 | 1).to_be_bytes();
    let unknown_api = b"\0\0\x10\0\x7f\x7f\0\0\0\0\0\0";
    for start in [&b"GET "[..], b"STRANDWP", b"\x16\x03\x01\x02", &too_large, &[0; 4], unknown_api]
    {
        let mut peer = scene.peer();
        peer.socket.write_all(start).unwrap();
        assert!(peer.is_closed(), "{start:?}");
    }
    wait_until("the log says why", || scene.log().contains("closed a Kafka connection"));
    assert!(is_served(&mut scene.peer()));
}

#[test]
fn a_request_of_millions_of_tiny_entries_takes_no_memory_for_them() {
    let scene = Scene::start(&[]);
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", scene.pid())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        peak.unwrap().parse::<usize>().unwrap()
    };
    // Each name of two bytes would be decoded into 72, and all into 576 MB.
    let mut request = encode(1, 1, &MetadataRequest::default());
    request.truncate(request.len() - 4);
    request.put_i32(8_000_000);
    request.put_bytes(0, 16_000_000);
    let (before, mut peer) = (peak_kib(), scene.peer());
    peer.send_frame(&request);
    assert!(peer.is_closed());
    assert!(peak_kib() - before < 100 << 10, "{} KiB", peak_kib() - before);
    wait_until("the log says why", || scene.log().contains("more than 262144 fields"));
}

#[test]
fn requests_that_are_sent_ahead_are_stored_and_answered_in_order() {
    let scene = with_total_topic();
    let mut peer = scene.peer();
    for number in 0..200 {
        match number % 4 {
            0 => peer.tell(9, &produce("t", 0)),
            _ => peer.send(9, &produce("t", -1)),
        }
    }
    // What comes before a broken request is still answered.
    peer.send(9, &MetadataRequest::default());
    peer.send_frame(b"short");
    for number in (0..200).filter(|number| number % 4 != 0) {
        let stored = &peer.receive::<ProduceRequest>(9).responses[0].partition_responses[0];
        assert_eq!((stored.error_code, stored.base_offset), (0, number));
    }
    peer.receive::<MetadataRequest>(9);
    assert!(peer.is_closed());
}

#[test]
fn without_acks_a_producer_may_go_at_once_and_a_failure_closes() {
    let scene = with_total_topic();
    let mut peer = scene.peer();
    (0..100).for_each(|_| peer.tell(9, &produce("t", 0)));
    drop(peer);
    wait_until("all are stored", || scene.json(&["read", "t/**"]).len() == 100);

    let mut peer = scene.peer();
    peer.tell(9, &produce("no name", 0));
    assert!(peer.is_closed());
}

#[test]
fn the_oldest_versions_of_produce_are_answered_in_their_own_layout() {
    let scene = with_total_topic();
    let mut peer = scene.peer();
    for (version, bytes_after_offset) in [(0, 0), (1, 4), (2, 12)] {
        let mut request = encode(3, 7, &produce("t", 1));
        request[3] = version;
        assert_eq!(request.drain(14..16).as_slice(), [0xff; 2], "the transactional id");
        peer.send_frame(&request);
        let mut answer = peer.receive_frame().unwrap();
        assert_eq!(answer.split_to(21), b"\0\0\0\x07\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\0\0"[..]);
        assert_eq!((answer.get_i64(), answer.len()), (version.into(), bytes_after_offset));
    }
}

#[test]
fn a_parked_request_ends_with_its_peer_or_with_the_server() {
    let mut scene = with_total_topic();
    let (mut going, mut staying) = (scene.peer(), scene.peer());
    for peer in [&mut going, &mut staying] {
        peer.send(11, &fetch_for_an_hour());
        peer.send(9, &MetadataRequest::default());
    }
    assert!(is_served(&mut scene.peer()));
    scene.wait_for_rest();
    going.socket.set_nonblocking(true).unwrap();
    assert_eq!(going.socket.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    going.socket.set_nonblocking(false).unwrap();
    going.socket.shutdown(Shutdown::Write).unwrap();
    assert!(going.is_closed());

    scene.server.stop();
    assert!(staying.is_closed());
}

#[test]
fn parked_requests_leave_room_for_producers() {
    let scene = with_total_topic();
    let padding = vec![0; (16 << 20) - 4096].into();
    let greedy = fetch_for_an_hour().with_min_bytes(1 << 20).with_unknown_tagged_field(99, padding);
    let mut parked = [(); 4].map(|()| scene.peer());
    parked.iter_mut().for_each(|peer| peer.send(12, &greedy));
    let name = greedy.topics[0].topic.to_string();
    let answer = scene.peer().call(3, &produce(&name, -1));
    assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
    parked[3].socket.set_nonblocking(true).unwrap();
    assert_eq!(parked[3].socket.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_peer_that_reads_no_answers_is_not_read_either() {
    let scene = Scene::start(&[]);
    let name = Some(topic(&"t".repeat(30_000)));
    let echoed = vec![metadata_request::MetadataRequestTopic::default().with_name(name)];
    let frame = framed(&encode(1, 1, &MetadataRequest::default().with_topics(Some(echoed))));
    let (mut deaf, mut sent) = (scene.peer(), 0);
    deaf.socket.set_nonblocking(true).unwrap();
    wait_until("the gateway takes no more", || {
        let before = sent;
        while let Ok(len) = deaf.socket.write(&frame[sent % frame.len()..]) {
            sent += len;
            assert!(sent < 256 << 20, "the gateway reads on");
        }
        scene.wait_for_rest();
        sent == before
    });
    assert!(is_served(&mut scene.peer()));

    deaf.socket.set_nonblocking(false).unwrap();
    assert!((0..sent / frame.len()).all(|_| deaf.receive_frame().is_some()));
}

#[test]
fn silent_sockets_make_way_and_known_ones_do_not() {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &[]);
    server.limit_open_files(256);
    let scene = Scene::of(server);
    let mut silent: Vec<_> = (0..300).map(|_| scene.peer()).collect();
    assert!(silent[0].is_closed());

    let served = || Some(scene.peer()).and_then(|mut peer| is_served(&mut peer).then_some(peer));
    let mut known: Vec<_> = std::iter::from_fn(served).take(100).collect();
    assert_eq!(known.len(), 256 / 4);
    assert!(silent.iter_mut().all(Peer::is_closed) && known.iter_mut().all(is_served));
    scene.run(&["append", "t/k", "v"]).ok();
    known.pop();
    wait_until("there is room again", || served().is_some());
}
