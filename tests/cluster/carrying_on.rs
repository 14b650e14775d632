//! Readers, consumers and calls of one client, while the shards move under them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use strandlog_client::{
    Client, Consumer, ErrorKind, GroupChange, NewRecord, Reader, Setback, ShardId,
};
use strandlog_model::KeyHash;

use crate::fleet::{Cut, Fleet, block_on, runtime};

/// Enough to have some on each shard.
const KEYS: usize = 48;

async fn append_round(client: &Client, version: u64) {
    let append = |key| client.send(NewRecord::new(format!("t/{key}")).expect_version(version - 1));
    try_join_all((0..KEYS).map(append)).await.unwrap();
}

/// Takes exactly that version of each key.
async fn read_round(reader: &mut Reader, version: u64) {
    let mut keys = BTreeSet::new();
    while keys.len() < KEYS {
        let record = reader.next().await.unwrap().unwrap();
        assert!(
            record.version().0 == version && keys.insert(record.key().to_owned()),
            "{record:?}"
        );
    }
}

/// Takes that version of each key, and none up to the one whose acks were all `confirmed`.
async fn consume_round(consumer: &mut Consumer, version: u64, confirmed: &mut u64) {
    let mut keys = BTreeSet::new();
    while keys.len() < KEYS {
        let delivery = consumer.next().await.unwrap();
        for record in delivery.records() {
            assert!(record.version().0 > *confirmed, "a confirmed ack was undone: {record:?}");
            keys.extend((record.version().0 == version).then(|| record.key().to_owned()));
        }
        delivery.ack();
    }
    if consumer.flush().await.unwrap().is_clean() {
        *confirmed = version;
    }
}

#[test]
#[ignore = "needs etcd"]
fn followers_and_consumers_carry_on_across_a_drain_a_freeze_and_a_kill() {
    let mut fleet = Fleet::start();
    let client = fleet.client();
    block_on(async {
        client.create_group("shared", "t/**", GroupChange::new()).await.unwrap();
        client.create_group("one", "t/**", GroupChange::new().exclusive(true)).await.unwrap();
        let mut follower = client.read("t/**").follow().await.unwrap();
        let mut shared = client.consumer("shared").await.unwrap();
        let mut one = client.consumer("one").await.unwrap();
        let (mut version, mut confirmed, mut epochs) = (0, [0; 2], BTreeSet::new());
        let mut round = async || {
            version += 1;
            append_round(&client, version).await;
            read_round(&mut follower, version).await;
            consume_round(&mut shared, version, &mut confirmed[0]).await;
            consume_round(&mut one, version, &mut confirmed[1]).await;
            assert!(epochs.last().is_none_or(|&last| one.epoch() >= Some(last)));
            epochs.extend(one.epoch());
        };
        round().await;

        let address = fleet.nodes[fleet.owner(0)].address().to_owned();
        client.drain(&address).await.unwrap();
        round().await;
        client.resume(&address).await.unwrap();
        fleet.settle();
        round().await;

        let frozen = fleet.owner(client.group("one").await.unwrap().home.0);
        fleet.nodes[frozen].freeze();
        round().await;
        fleet.nodes[frozen].resume();
        fleet.settle();

        let lead = fleet.owner(0);
        fleet.nodes[lead].wipe();
        round().await;
        assert!(epochs.len() > 1, "a consumer that has lost its home shard takes over anew");
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_plain_read_a_listing_and_a_wait_go_on_where_they_stood() {
    let mut fleet = Fleet::plan().nodes(2).start();
    let client = fleet.client();
    block_on(async {
        // Far more than the reader and the listing fetch ahead.
        let (mut producer, keys) = (client.producer(), 2400);
        let name = |key: usize| format!("big/{key:0400}");
        for key in 0..keys {
            producer.push(NewRecord::new(name(key))).await.unwrap();
        }
        producer.flush().await.unwrap();
        client.create_group("g", "t/**", GroupChange::new()).await.unwrap();
        let mut waits = Vec::new();
        for key in 0..KEYS {
            waits.push(
                producer.push(NewRecord::new(format!("t/{key}")).wait_for("g")).await.unwrap(),
            );
        }
        for wait in &mut waits {
            wait.stored().await.unwrap();
        }
        let mut reader = client.read("big/**").buffer(1).await.unwrap();
        let mut listing = client.children("big", "", "").await.unwrap();
        let (mut read, mut listed) = (BTreeSet::new(), 0);
        for (part, share) in [keys / 8, keys / 8, keys - keys / 4].into_iter().enumerate() {
            match part {
                1 => client.drain(fleet.nodes[0].address()).await.unwrap(),
                2 => {
                    client.resume(fleet.nodes[0].address()).await.unwrap();
                    fleet.nodes[1].wipe();
                }
                _ => {}
            }
            for _ in 0..share {
                read.insert(reader.next().await.unwrap().unwrap().key().to_owned());
                assert_eq!(listing.next().await.unwrap().unwrap().path(), name(listed));
                listed += 1;
            }
        }
        assert!(reader.next().await.unwrap().is_none() && listing.next().await.unwrap().is_none());
        assert_eq!(read.len(), keys);
        consume_round(&mut client.consumer("g").await.unwrap(), 1, &mut 0).await;
        try_join_all(waits).await.unwrap();
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_drain_fails_no_call_and_leaves_no_ack_in_doubt() {
    let fleet = Fleet::plan().nodes(2).flags(&["--lease", "30s"]).start();
    let (client, done) = (fleet.client(), Arc::new(AtomicBool::new(false)));
    let work = |worker: usize| {
        let (client, done) = (client.clone(), done.clone());
        runtime().spawn(async move {
            let (group, key) = (format!("g{worker}"), format!("t/{worker}"));
            while !done.load(Ordering::Relaxed) {
                client.append(&key, "v").await.unwrap();
                // A second try of either would not be answered as the first.
                assert_eq!(client.delete(&key).await.unwrap().records, 1);
                if worker < 2 {
                    client.create_group(&group, "u/**", GroupChange::new()).await.unwrap();
                    client.delete_group(&group).await.unwrap();
                }
            }
        })
    };
    block_on(async {
        client.create_group("all", "t/**", GroupChange::new()).await.unwrap();
        let (consumer, (stop, stopped)) =
            (client.consumer("all").await.unwrap(), tokio::sync::oneshot::channel::<()>());
        let handle = |job: strandlog_client::Job| async move {
            assert_eq!(job.attempt(), 1, "a move has cost an attempt");
            Ok::<_, String>(())
        };
        let consuming = runtime().spawn(consumer.run(8, handle, stopped));
        let workers: Vec<_> = (0..12).map(work).collect();
        for node in [0, 1, 0] {
            tokio::time::sleep(Duration::from_millis(200)).await;
            client.drain(fleet.nodes[node].address()).await.unwrap();
            client.resume(fleet.nodes[node].address()).await.unwrap();
        }
        done.store(true, Ordering::Relaxed);
        try_join_all(workers).await.unwrap();
        drop(stop);
        assert_eq!(consuming.await.unwrap().unwrap().unconfirmed, 0);
    });
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_follower_is_told_when_a_failover_has_cut_its_tail() {
    let mut fleet = Fleet::plan().nodes(2).s3().start();
    let (client, doomed) = (fleet.client(), 1 - fleet.owner(0));
    let shard: ShardId = fleet.shards_of(doomed)[0];
    let mut keys = (0..).map(|key| format!("t/{key}"));
    let key = keys.find(|key| KeyHash::of(key.as_bytes()).shard(6) == shard).unwrap();
    let lead = &fleet.nodes[1 - doomed];
    lead.run(&["topic", "create", "t", "--durability", "disk", "--accept-loss"]).ok();
    let mut command = lead.spawn(&["--json", "read", "t/**", "--follow"]);
    block_on(async {
        let mut follower = client.read("t/**").follow().await.unwrap();
        client.append(&key, "kept").await.unwrap();
        client.flush_to_store().await.unwrap();
        assert_eq!(command.json()["value"], "kept");
        fleet.nodes[doomed].store().cut(Cut::BlackHole);
        client.append(&key, "lost").await.unwrap();
        assert_eq!(command.json()["value"], "lost");
        for value in ["kept", "lost"] {
            assert_eq!(follower.next().await.unwrap().unwrap().text(), Some(value));
        }
        fleet.nodes[doomed].wipe();

        let error = follower.next().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::CursorLost && error.message().contains("failover"),
            "{error}"
        );
        command.wait().fails(1, "failover");
        assert_eq!(client.append(&key, "anew").await.unwrap().version.0, 2);
        let mut cursor = follower.cursor();
        let setbacks = client.salvage("t/**", &mut cursor).await.unwrap();
        assert_eq!(setbacks, [Setback::TailLost { shard, records: 1 }]);
        let rest = client.read("t/**").after(cursor).await.unwrap().collect().await.unwrap();
        assert_eq!(Vec::from_iter(rest.iter().map(|it| it.text())), [Some("anew")]);
    });
}
