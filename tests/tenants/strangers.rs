//! A connection that has shown no token gets little memory and little time.

use std::io::{Read, Write};

use strandlog_model::ShardId;
use strandlog_wire::call::Request;
use strandlog_wire::{Kind, Preamble};

use crate::harness::{Server, wait_until};
use crate::peer::{Answer, Peer, connect};
use crate::tls;

fn stranger(server: &Server) -> Peer {
    Peer::with_preamble(server, Preamble::new(ShardId(0)))
}

#[test]
fn a_large_first_frame_is_refused_at_its_header_and_a_second_hello_changes_nothing() {
    let server = Server::start_with(&["--auth"]);
    for kind in [Kind::Call, Kind::Append] {
        let mut peer = stranger(&server);
        peer.socket.write_all(&(8000 | (kind as u128) << 32).to_le_bytes()).unwrap();
        peer.answer().fails_with("must be the call hello");
    }
    let mut peer = Peer::with_token(&server, server.admin_token().as_deref());
    peer.ask(&Request::Hello { client: "again".into(), token: None }).fails_with("only once");
}

#[test]
fn a_crowd_of_them_keeps_no_client_out_and_each_is_closed_in_time() {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth"]);
    server.limit_open_files(256);
    server.restart();
    let mut crowd = Vec::new();
    for _ in 0..300 {
        // One that is closed lingers until its peer lets go.
        if let Some(oldest) = crowd.len().checked_sub(40).and_then(|at| crowd.get_mut(at)) {
            let oldest: &mut Peer = oldest;
            oldest.answer().fails_with("slow to say hello");
            oldest.socket.shutdown(std::net::Shutdown::Both).ok();
        }
        crowd.push(stranger(&server));
    }
    server.run(&["append", "t/a", "v"]).ok();
    let mut last = crowd.pop().unwrap();
    last.answer().fails_with("no hello came");
    assert_eq!(last.answer(), Answer::Closed);
}

#[test]
fn an_endless_handshake_is_cut_off() {
    let server = tls::start();
    let mut socket = connect(&server);
    // A client's hello that claims 60,000 bytes, in records of 4,096.
    let mut record = [&[0x16, 3, 1, 0x10, 0, 1, 0, 0xea, 0x60][..], &[0; 4092]].concat();
    for _ in 0..8 {
        socket.write_all(&record).ok();
        record[5..].fill(0);
    }
    socket.set_read_timeout(Some(std::time::Duration::from_secs(8))).unwrap();
    let end = socket.read(&mut [0; 64]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    server.run(&["append", "t/a", "v"]).ok();
}

#[test]
fn an_idle_connection_is_probed() {
    let server = Server::start();
    let peer = Peer::greeted(&server);
    let remote = format!(":{:04X}", peer.socket.local_addr().unwrap().port());
    wait_until("its timer of keepalive runs", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        rows.any(|row| row[2].ends_with(&remote) && row[5].starts_with("02:"))
    });
}
