//! A node that does not serve a shard says where to go and why, and never what would be final.

use std::io::Write;

use strandlog_client::{Error, ErrorKind, Request, ShardId, Token};
use strandlog_model::TenantId;
use strandlog_model::cluster::LOBBY;
use strandlog_wire::Preamble;
use strandlog_wire::call::{Welcome, put_call};

use super::peer::{Answer, Peer, batch};
use super::{far_shard, key_on};
use crate::fleet::{Cut, Fleet, block_on};
use crate::harness::{Server, wait_until};

#[track_caller]
fn redirect(answer: Answer) -> Error {
    match answer {
        Answer::Failed(error)
            if error.kind() == ErrorKind::Unavailable && error.redirect().is_some() =>
        {
            error
        }
        other => panic!("{other:?} is no redirect"),
    }
}

fn knock(node: &Server, shard: u16) -> Peer {
    Peer::with_preamble(node, Preamble::new(ShardId(shard)))
}

#[test]
#[ignore = "needs etcd"]
fn a_node_names_the_owner_or_says_why_there_is_none() {
    let mut fleet =
        Fleet::plan().nodes(2).flags(&["--max-shards", "2", "--lease", "30s"]).prepare();
    fleet.nodes.iter_mut().for_each(|node| node.restart());
    wait_until("both are full", || fleet.status_at(0).unwrap().unowned().len() == 2);
    let (node, other) = (&fleet.nodes[0], &fleet.nodes[1]);

    let error = redirect(knock(node, fleet.shards_of(1)[0].0).answer());
    let told = error.redirect().unwrap();
    assert_eq!((told.owner.as_deref(), told.nodes.len()), (Some(other.address()), 2));
    let error = redirect(knock(node, fleet.status().unowned()[0].0).answer());
    assert!(error.redirect().unwrap().owner.is_none() && error.message().contains("--max-shards"));
    knock(node, 6).answer().fails_with("there is no shard 6");

    for shard in [fleet.shards_of(0)[0], LOBBY] {
        let hello = Request::Hello { client: "test".into(), token: None };
        let cluster = knock(node, shard.0).call::<Welcome>(&hello).cluster.unwrap();
        assert_eq!((&*cluster.node, &cluster.nodes), (node.address(), &told.nodes));
        let guess = Request::PeerHello { secret: Token::new(""), tenant: Some(TenantId::DEFAULT) };
        knock(node, shard.0).ask(&guess).fails_with("secret");
    }
    let (service, question, file) = ("server.traffic".into(), ().into(), Default::default());
    Peer::at(node, LOBBY, None)
        .ask(&Request::Peer { service, question, file })
        .fails_with("only another node");
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_wakes_after_its_lease_answers_nothing_from_its_old_shards() {
    let fleet = Fleet::plan().nodes(2).start();
    let shard = far_shard(&fleet);
    let (node, key) = (&fleet.nodes[fleet.owner(shard)], key_on("t", shard));
    block_on(fleet.client().append(&*key, "first")).unwrap();
    let mut peer = Peer::at(node, ShardId(shard), None);
    node.freeze();
    block_on(fleet.client().append(&*key, "second")).unwrap();
    let mut frames = Vec::new();
    put_call(&mut frames, 1, &Request::KeyStart { key: key.parse().unwrap() });
    peer.socket.write_all(&frames).unwrap();
    node.resume();
    assert!(!redirect(peer.answer()).redirect().unwrap().is_orderly);
    assert_eq!(peer.answer(), Answer::Closed);
}

#[test]
#[ignore = "needs etcd"]
fn a_fenced_shard_ends_its_connections_and_refuses_no_batch() {
    let fleet = Fleet::plan().nodes(1).flags(&["--lease", "30s"]).start();
    let mut peer = Peer::at(&fleet.nodes[0], ShardId(1), None);
    let topic = peer.topic("t");
    let _usurper = Server::start_with(&[
        "--store",
        fleet.store_url(),
        "--restore",
        "--shards",
        "6",
        "--memory",
        "192MiB",
    ]);
    redirect(peer.append((1, 1, 0), topic, &batch(key_on("t", 1).as_bytes(), b"v")));
    assert_eq!(peer.answer(), Answer::Closed);
}

/// The lease is longer than the 10 s after which a shard gives up waiting for its store.
#[test]
#[ignore = "needs etcd and MinIO"]
fn an_append_outlasts_one_nodes_loss_of_the_store() {
    let fleet = Fleet::plan().nodes(2).s3().flags(&["--lease", "14s"]).start();
    let (shard, client) = (far_shard(&fleet), fleet.client());
    let key = key_on("t", shard);
    block_on(client.append(&*key, "first")).unwrap();
    fleet.nodes[fleet.owner(shard)].store().cut(Cut::BlackHole);
    assert_eq!(block_on(client.append(&*key, "second")).unwrap().version.0, 2);
    assert_eq!(block_on(client.key_start(&key)).unwrap().version.0, 2);
}
