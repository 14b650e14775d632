//! Append credit is a pool: it bounds what all connections together may hold.

use strandlog_wire::call::Request;
use strandlog_wire::message::Want;

use crate::harness::Server;
use crate::peer::{Answer, Peer, batch};

const LARGE: u32 = 8 << 20;

/// A server whose pool has room for one large frame, and a peer that has taken that room.
fn exhausted() -> (Server, Peer) {
    let server = Server::start_with(&["--shards", "1", "--memory", "64MiB"]);
    let mut first = Peer::greeted(&server);
    first.ask_for(LARGE);
    assert_eq!(first.answer(), Answer::Grant(LARGE));
    (server, first)
}

#[test]
fn a_connection_that_waits_for_credit_is_still_served() {
    let (server, mut first) = exhausted();
    let mut second = Peer::greeted(&server);
    second.ask_for(LARGE);
    // Each of these would be answered by the grant, had it come.
    second.call::<()>(&Request::Ping {});
    let topic = second.topic("t");
    assert!(matches!(second.append((1, 1, 0), topic, &batch(b"t/k", b"v")), Answer::Appended(_)));

    first.send(1, &Want { need: 0, spare: LARGE });
    assert_eq!(second.answer(), Answer::Grant(LARGE));
}

#[test]
fn a_closed_connection_gives_its_credit_back() {
    let (server, first) = exhausted();
    let mut second = Peer::greeted(&server);
    second.ask_for(LARGE);
    drop(first);
    assert_eq!(second.answer(), Answer::Grant(LARGE));
}

#[test]
fn one_that_sits_on_credit_loses_it_to_one_that_waits() {
    let (server, mut first) = exhausted();
    let mut second = Peer::greeted(&server);
    second.ask_for(LARGE);
    first.answer().fails_with("unused while others waited");
    assert_eq!(second.answer(), Answer::Grant(LARGE));
}
