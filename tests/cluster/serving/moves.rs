//! A shard that leaves a node answers what it has begun, and leaves nothing behind.

use std::io::Write;
use std::time::Duration;

use strandlog_client::{GroupChange, Request, ShardId};
use strandlog_wire::call::put_call;

use super::peer::{Answer, Peer};
use super::{SHARDS, append_everywhere, key_on, start, while_shards_move};
use crate::fleet::{Cut, Fleet, Node, block_on};
use crate::harness::wait_until;

/// Its open files and sockets.
fn descriptors(node: &Node) -> Vec<String> {
    let entries = std::fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().flatten();
    entries.filter_map(|it| Some(it.path().read_link().ok()?.to_str()?.to_owned())).collect()
}

fn has_shard_files(node: &Node) -> bool {
    descriptors(node).iter().any(|path| path.contains("/data/shard-"))
}

fn has_shard_directories(node: &Node) -> bool {
    let mut entries = node.data().read_dir().unwrap().flatten();
    entries.any(|it| it.file_name().to_string_lossy().starts_with("shard-"))
}

#[test]
#[ignore = "needs etcd"]
fn a_handover_answers_the_call_that_it_has_begun_and_says_so() {
    let fleet = start(2);
    let (lead, other) = (&fleet.nodes[fleet.owner(0)], &fleet.nodes[1 - fleet.owner(0)]);
    let (admin, token) = (fleet.client(), fleet.admin_token());
    block_on(admin.use_topic("t")).unwrap();
    let [mut busy, mut idle] = [(); 2].map(|()| Peer::at(lead, ShardId(0), token.as_deref()));
    // The delete has to wait for the other node, which is also the only one to take the shard.
    other.freeze();
    let mut frames = Vec::new();
    put_call(&mut frames, 1, &Request::DeleteTopic { name: "t".into() });
    busy.socket.write_all(&frames).unwrap();
    busy.call::<()>(&Request::Ping {});
    let mut lobby = Peer::at(lead, strandlog_model::cluster::LOBBY, token.as_deref());
    frames.clear();
    put_call(&mut frames, 1, &Request::DrainNode { node: lead.address().into(), drain: true });
    lobby.socket.write_all(&frames).unwrap();

    let is_orderly = |answer| matches!(answer, Answer::Failed(it) if it.redirect().is_some_and(|it| it.is_orderly));
    assert!(is_orderly(idle.answer()));
    other.resume();
    assert_eq!(busy.answer(), Answer::Reply(b"null".into()));
    assert!(is_orderly(busy.answer()));
    assert_eq!(lobby.answer(), Answer::Reply(b"null".into()));
    assert!(block_on(admin.topics()).unwrap().is_empty());
}

#[test]
#[ignore = "needs etcd"]
fn many_moves_fail_nothing_cost_no_attempt_and_leak_nothing() {
    let fleet = start(2);
    let client = fleet.client();
    block_on(client.create_group("g", "t/**", GroupChange::new())).unwrap();
    let mut consumer = block_on(client.consumer("g").into_future()).unwrap();
    let mut follower = block_on(client.read("t/**").follow().into_future()).unwrap();
    let mut appended = 0;
    let mut work = async || {
        append_everywhere(&client, "t", &[7; 1000]).await.unwrap();
        appended += 1;
        let mut lacking: Vec<_> = (0..SHARDS).map(|shard| key_on("t", shard)).collect();
        while !lacking.is_empty() {
            let delivery = consumer.next().await.unwrap();
            assert_eq!(delivery.attempt(), 1);
            if delivery.records().last().unwrap().version().0 == appended {
                lacking.retain(|key| key != delivery.key());
            }
            delivery.ack();
        }
        for _ in 0..SHARDS {
            assert_eq!(follower.next().await.unwrap().unwrap().version().0, appended);
        }
        client.delete(key_on("t", appended as u16 % SHARDS) + "-absent").await.unwrap();
    };
    let sockets = || {
        let each = fleet.nodes.iter().flat_map(descriptors);
        each.filter(|path| !path.contains("/data/shard-")).count()
    };
    while_shards_move(&fleet, 1, &mut work);
    let before = sockets();
    while_shards_move(&fleet, 3, &mut work);

    wait_until("no more is open than before", || sockets() <= before + 8);
    assert_eq!(fleet.nodes[0].figure("shards_in_memory"), u64::from(SHARDS));
    block_on(client.drain(fleet.nodes[0].address())).unwrap();
    wait_until("its files are closed", || !has_shard_files(&fleet.nodes[0]));
    wait_until("its disk is empty", || !has_shard_directories(&fleet.nodes[0]));
}

#[test]
#[ignore = "needs etcd"]
fn abandoned_shards_leak_nothing_and_open_again() {
    let fleet = Fleet::plan().nodes(1).start();
    let (node, client) = (&fleet.nodes[0], fleet.client());
    block_on(client.create_group("g", "t/**", GroupChange::new())).unwrap();
    let _consumer = block_on(client.consumer("g").into_future()).unwrap();
    let _follower = block_on(client.read("t/**").follow().into_future()).unwrap();
    let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let producer = client.clone();
    let appending = crate::fleet::runtime().spawn(async move {
        let mut appended = 0;
        while stopped.try_recv().is_err() {
            append_everywhere(&producer, "t", b"v").await.unwrap();
            appended += 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        appended
    });
    node.etcd().cut(Cut::Refuse);
    wait_until("its files are closed", || !has_shard_files(node));
    node.etcd().mend();
    fleet.settle();
    stop.send(()).unwrap();
    let appended = block_on(appending).unwrap();

    assert_eq!(node.figure("shards_in_memory"), u64::from(SHARDS));
    for key in (0..SHARDS).map(|shard| key_on("t", shard)) {
        assert_eq!(block_on(client.key_start(key)).unwrap().version.0, appended);
    }
}
