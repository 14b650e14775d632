//! What a peer that breaks the rules is told, and that nobody else notices.

use std::io::{Read, Write};

use strandlog_model::batch::Outcome;
use strandlog_model::{ShardId, Version, limits};
use strandlog_wire::Preamble;
use strandlog_wire::call::Request;
use strandlog_wire::message::{Call, Grant};

use crate::harness::Server;
use crate::peer::{Answer, Peer, batch, connect};

fn stored(version: u64) -> Answer {
    Answer::Appended(vec![Outcome::Stored(Version(version))])
}

fn one_shard() -> Server {
    Server::start_with(&["--shards", "1"])
}

#[test]
fn a_stranger_is_told_what_the_port_is() {
    let server = one_shard();
    let kafka = b"\0\0\0\x14\0\x12\0\x03\0\0\0\x01";
    for (greeting, start) in [
        (&b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"[..], "HTTP/1.1 400"),
        (b"PING\r\n", "This is"),
        (kafka, "This is"),
    ] {
        let (mut socket, mut answer) = (connect(&server), String::new());
        socket.write_all(greeting).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with(start) && answer.contains("a Strandlog server"), "{answer}");
    }
}

#[test]
fn an_unknown_version_or_shard_is_named() {
    let server = one_shard();
    let future = Preamble { oldest: 7, newest: 9, ..Preamble::new(ShardId(0)) };
    Peer::with_preamble(&server, future).answer().fails_with("protocol 7 to 9");
    Peer::with_preamble(&server, Preamble::new(ShardId(5))).answer().fails_with("no shard 5");
}

#[test]
fn a_malformed_frame_ends_only_its_own_connection() {
    let server = one_shard();
    let mut healthy = Peer::greeted(&server);
    let topic = healthy.topic("t");
    let frame = |len: u32, kind: u32, body: &[u8]| {
        [&len.to_le_bytes(), &kind.to_le_bytes(), &[1; 8][..], body].concat()
    };
    let mut grant = Vec::new();
    strandlog_wire::encode(&mut grant, 1, &Grant { credit: 1 });
    let cases = [
        (frame(u32::MAX, 2, b""), "claims 4294967295 bytes"),
        (frame(1 << 20, 1, b""), "the limit is 32768"),
        (frame(8 << 20, 2, b""), "credit"),
        (frame(0, 33, b""), "unknown kind 33"),
        (frame(64, 2, &[0x7f; 64]), "malformed"),
        (frame(0, 5, b""), "malformed"),
        (grant, "only a server sends"),
    ];
    for (number, (bytes, cause)) in (1..).zip(cases) {
        let mut peer = Peer::greeted(&server);
        peer.socket.write_all(&bytes).unwrap();
        peer.answer().fails_with(cause);
        assert_eq!(peer.answer(), Answer::Closed);
        assert_eq!(healthy.append((1, number, 0), topic, &batch(b"t/k", b"v")), stored(number));
    }
}

#[test]
fn random_frames_never_stop_the_server() {
    let mut server = one_shard();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let mut peer = Peer::greeted(&server);
        let len = 8 * random.u32(..12);
        let mut bytes = [len.to_le_bytes(), random.u32(1..7).to_le_bytes()].concat();
        bytes.extend((0..len + 8).map(|_| [0, 0, 0, 1, 0xff, random.u8(..)][random.usize(..6)]));
        peer.socket.write_all(&bytes).unwrap();
        peer.socket.shutdown(std::net::Shutdown::Write).unwrap();
        while peer.answer() != Answer::Closed {}
    }
    server.run(&["append", "t/k", "v"]).ok();
    server.stop();
}

#[test]
fn a_bad_batch_is_refused_whole_and_the_connection_goes_on() {
    let server = one_shard();
    let mut peer = Peer::greeted(&server);
    let (topic, good) = (peer.topic("t"), batch(b"t/k", b"v"));
    peer.ask_for(9 << 20);
    assert!(matches!(peer.answer(), Answer::Grant(_)));
    let cases = [
        (batch(b"t/k", &vec![0; limits::VALUE_BYTES + 1]), "the limit is 8388608"),
        (batch(b"t//k", b""), "empty level"),
        (batch(b"t/\xff", b""), "not UTF-8"),
        (batch(b"tt/k", b""), "batch for another topic"),
        (good[..4].to_vec(), "malformed"),
    ];
    for (number, (bad, cause)) in (1..).zip(cases) {
        peer.append((1, number, number - 1), topic, &[&good[..], &bad].concat()).fails_with(cause);
    }
    peer.send(9, &Call { json: br#"{"op":"ping","colour":1}"# });
    peer.answer().fails_with("colour");
    peer.call::<()>(&Request::Ping {});
    assert_eq!(peer.append((1, 9, 8), topic, &good), stored(1));
}

#[test]
fn a_resend_is_stored_once_and_a_failure_holds_back_what_follows() {
    let mut server = one_shard();
    let mut peer = Peer::greeted(&server);
    let (topic, good) = (peer.topic("t"), batch(b"t/k", b"v"));
    assert_eq!(peer.append((1, 10, 0), topic, &good), stored(1));
    assert_eq!(peer.append((1, 20, 0), topic, &good), stored(2));
    server.kill();
    server.restart();

    let mut peer = Peer::greeted(&server);
    assert_eq!(peer.append((1, 10, 0), topic, &good), stored(1));
    assert_eq!(peer.append((1, 20, 0), topic, &good), stored(2));
    peer.append((1, 15, 0), topic, &good).fails_with("no longer knows");
    peer.append((1, 30, 20), topic, &batch(b"t/*", b"")).fails_with("'*'");
    peer.append((1, 40, 20), topic, &good).fails_with("an earlier append");
    assert_eq!(peer.append((2, 40, 0), topic, &good), stored(3));
    assert_eq!(peer.append((1, 50, 40), topic, &good), stored(4));
}
