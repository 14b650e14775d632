//! A single server's lobby, and the bounds that any lobby keeps.

use strandlog_model::cluster::{ClusterStatus, LOBBY};
use strandlog_model::{ShardId, Token};
use strandlog_wire::Preamble;
use strandlog_wire::call::Request;

use crate::Holder;
use crate::harness::Server;
use crate::peer::{Answer, Peer};

#[test]
fn a_single_server_is_one_node_without_a_lease() {
    let server = Server::start_with(&["--shards", "2"]);
    let mut peer = Peer::at(&server, LOBBY, None);
    let status: ClusterStatus = peer.call(&Request::ClusterStatus {});
    assert_eq!((&*status.node, status.lease, status.nodes.len()), (server.address(), None, 1));
    assert_eq!(status.nodes[0].shards, [ShardId(0), ShardId(1)]);
    peer.ask(&Request::DrainNode { node: status.node, drain: true }).fails_with("in no cluster");
    peer.ask(&Request::Stats {}).fails_with("ask a shard");
    Peer::greeted(&server).ask(&Request::ClusterStatus {}).fails_with("only a node's lobby");
}

#[test]
fn it_keeps_to_a_tenants_quota_and_closes_on_a_revoked_token() {
    let server = Server::start_with(&["--auth"]);
    let acme = Holder::of_new(&server, "acme", &["--max-connections=1"]);
    let mut first = Peer::at(&server, LOBBY, Some(&acme.token));
    let hello = Request::Hello { client: "test".into(), token: Some(Token::new(&acme.token)) };
    Peer::with_preamble(&server, Preamble::new(LOBBY))
        .ask(&hello)
        .fails_with("max-connections is 1");
    server.run(&["token", "revoke", &acme.id]).ok();
    first.answer().fails_with("revoked");
    assert_eq!(first.answer(), Answer::Closed);
}

#[test]
fn silent_strangers_make_way_for_a_client() {
    let mut server =
        Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth", "--shards", "1"]);
    server.limit_open_files(256);
    server.restart();
    let mut silent: Vec<_> =
        (0..60).map(|_| Peer::with_preamble(&server, Preamble::new(LOBBY))).collect();
    Peer::at(&server, LOBBY, server.admin_token().as_deref()).call::<()>(&Request::Ping {});
    silent[0].answer().fails_with("slow to say hello");
}
