//! Every shard has a change of the catalog before its command returns.

use std::io::Write;
use std::time::Duration;

use strandlog_client::{
    Durability, ErrorKind, GroupChange, GroupInfo, Order, Request, ShardId, TenantChange,
    TopicChange, TopicInfo,
};
use strandlog_model::cluster::LOBBY;
use strandlog_wire::call::put_call;
use tokio::time::timeout;

use super::peer::{Answer, Peer};
use super::{SHARDS, acme, append_everywhere, far_shard, key_on, peers, start, while_shards_move};
use crate::fleet::{Cut, Fleet, block_on, runtime};

#[test]
#[ignore = "needs etcd"]
fn all_shards_have_the_same_catalog_under_each_lead() {
    let (fleet, mut last_id) = (start(3), 0);
    let (client, token) = (fleet.client(), fleet.admin_token());
    for _ in 0..2 {
        let mut peers = peers(&fleet, token.as_deref());
        let topic = block_on(client.create_topic("t", TopicChange::new())).unwrap();
        let group = block_on(client.create_group("g", "t/**", GroupChange::new())).unwrap();
        for peer in &mut peers {
            assert_eq!(peer.call::<GroupInfo>(&Request::GetGroup { name: "g".into() }), group);
            assert_eq!(peer.call::<TopicInfo>(&Request::GetTopic { name: "t".into() }), topic);
        }
        assert!(std::mem::replace(&mut last_id, group.id.0) < topic.id.0);
        block_on(client.delete_group("g")).unwrap();
        block_on(client.delete_topic("t")).unwrap();
        for peer in &mut peers {
            peer.ask(&Request::GetTopic { name: "t".into() }).fails_with("no topic");
        }
        let lead = fleet.nodes[fleet.owner(0)].address();
        block_on(async { client.drain(lead).await.and(client.resume(lead).await) }).unwrap();
        fleet.settle();
    }

    let mut peers = peers(&fleet, token.as_deref());
    let far = &mut peers[usize::from(far_shard(&fleet))];
    far.ask(&Request::DeleteTopic { name: "u".into() }).fails_with("has shard 0 takes this call");
    far.ask(&Request::UseTopic { name: "no/name".into() }).fails_with("no/name");
    let used: TopicInfo = far.call(&Request::UseTopic { name: "u".into() });
    assert_eq!(used.settings.durability, Durability::Store);
    assert!(
        peers
            .iter_mut()
            .all(|peer| peer.call::<TopicInfo>(&Request::GetTopic { name: "u".into() }) == used)
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_revocation_waits_for_every_owner_and_reaches_a_node_without_shards() {
    let fleet = start(3);
    let (admin, (_, new)) = (fleet.client(), acme(&fleet, TenantChange::new()));
    block_on(admin.drain(fleet.nodes[fleet.owner(far_shard(&fleet))].address())).unwrap();
    fleet.settle();
    let token = Some(new.token.reveal());
    let mut all = peers(&fleet, token);
    all.extend(fleet.nodes.iter().map(|node| Peer::at(node, LOBBY, token)));

    let slow = &fleet.nodes[fleet.owner(far_shard(&fleet))];
    block_on(admin.ping()).unwrap();
    slow.freeze();
    let mut revoking = runtime().spawn(async move { admin.revoke_token(new.id).await });
    all.remove(0).answer().fails_with("revoked");
    assert!(block_on(async { timeout(Duration::from_millis(700), &mut revoking).await }).is_err());
    slow.resume();
    block_on(revoking).unwrap().unwrap();
    for mut peer in all {
        peer.answer().fails_with("revoked");
        assert_eq!(peer.answer(), Answer::Closed);
    }
    // Each node has had the lead make its token.
    for (node, other) in fleet.nodes.iter().zip(fleet.nodes.iter().cycle().skip(1)) {
        Peer::at(other, LOBBY, node.admin_token().as_deref());
    }
}

#[test]
#[ignore = "needs etcd"]
fn no_record_slips_into_a_topic_while_its_order_changes() {
    let fleet = start(3);
    let (admin, producer, mut round) = (fleet.client(), fleet.client(), 0);
    let mut race = async |head_start: Duration| {
        round += 1;
        let name = format!("t{round}");
        producer.use_topic(&name).await.unwrap();
        let append = async {
            tokio::time::sleep(head_start).await;
            append_everywhere(&producer, &name, b"v").await.unwrap()
        };
        let (changed, ()) =
            tokio::join!(admin.set_topic(&name, TopicChange::new().order(Order::Total)), append);
        if let Err(error) = &changed {
            assert!(error.message().contains("has records"), "{error}");
        }
        for key in (0..SHARDS).map(|shard| key_on(&name, shard)) {
            assert_eq!(admin.key_start(&key).await.unwrap().version.0, 1, "{key}, {changed:?}");
        }
        changed.is_ok()
    };
    let mut head_starts = [0, 2, 5, 10, 20].map(Duration::from_millis).into_iter().cycle();
    while_shards_move(&fleet, 1, async || _ = race(head_starts.next().unwrap()).await);
    block_on(async { while !race(Duration::from_millis(200)).await {} });

    let refused =
        block_on(admin.set_topic(&format!("t{round}"), TopicChange::new().order(Order::Key)));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::BadInput);
    block_on(append_everywhere(&producer, &format!("t{round}"), b"v")).unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_change_of_order_that_another_has_made_meanwhile_leaves_no_hold() {
    let fleet = start(2);
    let (lead, client, token) = (fleet.owner(0), fleet.client(), fleet.admin_token());
    block_on(client.use_topic("t")).unwrap();
    let shards = fleet.shards_of(lead);
    let mut peers = [0, 1].map(|it| Peer::at(&fleet.nodes[lead], shards[it], token.as_deref()));
    let (mut frame, settings) = (Vec::new(), TopicChange::new().order(Order::Total));
    put_call(&mut frame, 1, &Request::SetTopic { name: "t".into(), settings });
    fleet.nodes[1 - lead].freeze();
    for peer in &mut peers {
        peer.socket.write_all(&frame).unwrap();
        peer.call::<()>(&Request::Ping {});
    }
    fleet.nodes[1 - lead].resume();
    assert!(peers.iter_mut().all(|peer| matches!(peer.answer(), Answer::Reply(_))));
    block_on(append_everywhere(&client, "t", b"v")).unwrap();
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn without_the_store_a_known_topic_can_be_used_and_no_token_is_trusted_to_drain() {
    let fleet = Fleet::plan().nodes(1).s3().flags(&["--auth", "--lease", "30s"]).start();
    let (node, token) = (&fleet.nodes[0], fleet.admin_token());
    let [mut stuck, mut peer, mut lobby] =
        [ShardId(0), ShardId(1), LOBBY].map(|shard| Peer::at(node, shard, token.as_deref()));
    let topic = peer.topic("t");
    node.store().cut(Cut::BlackHole);
    let mut frame = Vec::new();
    put_call(&mut frame, 1, &Request::UseTopic { name: "new".into() });
    stuck.socket.write_all(&frame).unwrap();
    stuck.call::<()>(&Request::Ping {});
    assert_eq!(peer.topic("t"), topic);
    let drain = Request::DrainNode { node: node.address().into(), drain: true };
    lobby.ask(&drain).fails_with("ask another node");
}

#[test]
#[ignore = "needs etcd"]
fn the_next_lead_releases_a_topic_that_a_dead_one_was_holding() {
    let mut fleet = start(2);
    let (lead, client, admin) = (fleet.owner(0), fleet.client(), fleet.client());
    block_on(append_everywhere(&client, "t", b"v")).unwrap();
    block_on(admin.ping()).unwrap();
    fleet.nodes[1 - lead].freeze();
    let deleting = runtime().spawn(async move { admin.delete_topic("t").await });
    block_on(async {
        let key = key_on("t", 0);
        while timeout(Duration::from_secs(1), client.append(&*key, "v")).await.is_ok() {}
    });
    fleet.nodes[lead].kill();
    assert_eq!(block_on(deleting).unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    fleet.nodes[1 - lead].resume();
    fleet.nodes[lead].restart();
    block_on(append_everywhere(&client, "t", b"v")).unwrap();
    assert_eq!(block_on(client.key_start(key_on("t", 1))).unwrap().version.0, 2);
}
