//! Idle, slow and deaf clients leave a healthy one served, the cores at rest, and memory within its budget.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::{Resource, getrlimit, setrlimit};
use strandlog_model::{Selection, ShardId};
use strandlog_wire::call::{self, Request};
use strandlog_wire::message::{Append, Call, Records};
use strandlog_wire::{Kind, Preamble, encode};

use crate::harness::Server;
use crate::peer::{Answer, Peer, connect};

const CROWD: usize = 2000;
const MEMORY: u64 = 64 << 20;

fn start() -> Server {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    Server::start_with(&["--shards", "1", "--memory", &MEMORY.to_string()])
}

#[track_caller]
fn assert_healthy(server: &Server) {
    server.run(&["append", "healthy/k", "v"]).ok();
    server.run(&["group", "create", "g", "healthy/**"]).ok();
    assert_eq!(server.json(&["read", "healthy/k"])[0]["value"], "v");
    assert_eq!(server.json(&["consume", "g", "--limit", "1"])[0]["value"], "v");
    server.wait_for_rest();
    // The code of a debug build takes half of this budget, and no client adds to that.
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let code = status.split("RssFile:").nth(1).unwrap().split_whitespace().next().unwrap();
    let peak = server.figure("peak_resident_bytes") - 1024 * code.parse::<u64>().unwrap();
    assert!(peak < MEMORY * 3 / 4, "the server took {peak} bytes");
}

fn frame(request: &Request) -> Vec<u8> {
    let mut bytes = Vec::new();
    call::put_call(&mut bytes, 1, request);
    bytes
}

/// A ping of nearly the largest size that needs no credit.
fn large_ping() -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut bytes, 1, &Call { json: format!("{:32000}", r#"{"op":"ping"}"#).as_bytes() });
    bytes
}

/// A crowd of connections that have said hello, and have then sent `bytes`.
fn crowd(server: &Server, bytes: &[u8]) -> Vec<Peer> {
    let join = |_| {
        let mut peer = Peer::greeted(server);
        peer.socket.write_all(bytes).unwrap();
        peer
    };
    (0..CROWD).map(join).collect()
}

#[test]
fn idle_connections_keep_no_large_buffers() {
    let server = start();
    let idle = (0..CROWD).map(|_| {
        let mut peer = Peer::greeted(&server);
        peer.socket.write_all(&large_ping()).unwrap();
        assert!(matches!(peer.answer(), Answer::Reply(_)));
        peer
    });
    let mut idle: Vec<_> = idle.collect();
    assert_healthy(&server);
    idle.iter_mut().for_each(|peer| peer.call::<()>(&Request::Ping {}));
}

#[test]
fn half_a_handshake() {
    let server = start();
    let handshake = [
        &Preamble::new(ShardId(0)).encode()[..],
        &frame(&Request::Hello { client: "".into(), token: None }),
    ]
    .concat();
    let begin = |number: usize| {
        let mut socket = connect(&server);
        socket.write_all(&handshake[..number % handshake.len()]).unwrap();
        socket
    };
    let _crowd: Vec<TcpStream> = (0..CROWD).map(begin).collect();
    assert_healthy(&server);
}

#[test]
fn all_but_the_end_of_a_frame() {
    let mut append = Vec::new();
    encode(&mut append, 1, &Append { records: &[0; 16_000], ..Append::default() });
    for frame in [large_ping(), append] {
        let server = start();
        let mut crowd = crowd(&server, &frame[..frame.len() - 1]);
        assert_healthy(&server);
        crowd[0].answer().fails_with("left a frame unfinished");
        let newest = crowd.last_mut().unwrap();
        newest.socket.write_all(&frame[frame.len() - 1..]).unwrap();
        assert_ne!(newest.answer(), Answer::Closed);
        newest.call::<()>(&Request::Ping {});
    }
}

#[test]
fn a_frame_that_only_a_server_sends_is_refused_at_its_header() {
    let (server, mut bytes) = (start(), Vec::new());
    encode(&mut bytes, 1, &Records { records: &vec![0; 8 << 20], ..Records::default() });
    let mut peer = Peer::greeted(&server);
    peer.socket.write_all(&bytes[..100]).unwrap();
    peer.answer().fails_with("only a server sends");
}

#[test]
fn a_byte_at_a_time() {
    let (server, ping) = (start(), frame(&Request::Ping {}));
    let mut crowd = crowd(&server, &[]);
    crowd.iter().for_each(|peer| peer.socket.set_nodelay(true).unwrap());
    for (at, byte) in ping.iter().enumerate() {
        crowd.iter_mut().for_each(|peer| peer.socket.write_all(&[*byte]).unwrap());
        if at == ping.len() / 2 {
            assert_healthy(&server);
        }
    }
    assert!(crowd.iter_mut().all(|peer| matches!(peer.answer(), Answer::Reply(_))));
}

#[test]
fn a_client_that_never_reads() {
    let server = start();
    let value = "v".repeat(10_000);
    let lines = format!("{{\"key\":\"t/k\",\"value\":\"{value}\"}}\n").repeat(400);
    server.pipe(&["import", "-"], lines.as_bytes()).ok();

    // It asks for 8 GB of records, and then for answers until its socket takes no more.
    let (mut deaf, mut bytes) = (Peer::greeted(&server), Vec::new());
    let selection = Selection::new("t/**".parse().unwrap());
    let read = Request::Read { selection, resume: None, credit: u32::MAX };
    (1..=2000).for_each(|id| call::put_call(&mut bytes, id, &read));
    let calls = frame(&Request::Stats {}).repeat(1000);
    deaf.socket.set_nonblocking(true).unwrap();
    let mut stream = bytes.chunks(calls.len()).chain(std::iter::repeat_n(&calls[..], 10_000));
    assert!(stream.any(|bytes| deaf.socket.write_all(bytes).is_err()), "it is never held back");
    assert_healthy(&server);
    assert_eq!(server.json(&["read", "t/k"]).len(), 400);

    deaf.socket.set_nonblocking(false).unwrap();
    assert_eq!(deaf.answer(), Answer::Other(Kind::Records));
}
