//! Snapshots, deleted keys, and the gaps that they leave.

use futures_util::future::join_all;
use strandlog_client::{ErrorKind, Event, GapReason, GroupChange, Miss, limits};

use crate::callbacks::{missed, store, waiting};
use crate::proxy::Proxy;
use crate::scene::*;

#[tokio::test]
async fn a_read_gives_the_snapshot_and_a_group_the_records() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new()).await;
    append(&client, "t/a t/a t/a t/b").await;
    client.snapshot("t/a", 2, "first").await.unwrap();
    client.snapshot("t/a", 2, "second").await.unwrap();
    server.kill();
    server.restart();

    let records = collect(client.read("t/a")).await;
    let each = records.iter().map(|it| (it.version().0, it.is_snapshot(), it.text().unwrap()));
    assert!(each.eq([(2, true, "second"), (3, false, "t/a")]), "{records:?}");
    let delivered = drain(&mut join(&client).await, 4).await;
    assert_eq!(show_by_key(&delivered), "t/a:1 t/a:2 t/a:3 t/b:1");
    assert!(!delivered.iter().any(|record| record.is_snapshot()));
}

#[tokio::test]
async fn a_refused_snapshot_takes_no_append_with_it_and_makes_no_topic() {
    let (_server, client) = start().await;
    append(&client, "t/a t/a t/a").await;
    client.snapshot("t/a", 2, "").await.unwrap();
    for (key, through) in [("t/a", 0), ("t/a", 1), ("t/a", 99), ("t/b", 1), ("u/a", 1), ("t/*", 1)]
    {
        let (refused, appended) =
            tokio::join!(client.snapshot(key, through, ""), client.append("t/a", ""));
        assert_eq!(
            (kind(refused), appended.is_ok()),
            (ErrorKind::BadInput, true),
            "{key} {through}"
        );
    }
    assert_eq!(kind(client.topic("u").await), ErrorKind::NotFound);
}

#[tokio::test]
async fn snapshots_of_eight_mebibytes_pass_on_credit_and_larger_ones_are_refused() {
    let (_server, client) = start().await;
    let keys = ["t/a", "t/b", "t/c", "t/d"];
    append(&client, &keys.join(" ")).await;
    let value: Vec<_> = (0..=limits::VALUE_BYTES).map(|at| (at % 251) as u8).collect();
    assert_eq!(kind(client.snapshot("t/a", 1, &value).await), ErrorKind::BadInput);
    let taken = soon(join_all(keys.map(|key| client.snapshot(key, 1, &value[1..])))).await;
    assert_eq!(taken, [Ok(()), Ok(()), Ok(()), Ok(())]);
    let records = collect(client.read("t/*")).await;
    assert!(records.len() == 4 && records.iter().all(|it| it.value() == Some(&value[1..])));
}

#[tokio::test]
async fn a_snapshot_is_sent_again_and_follows_a_topic_that_was_replaced() {
    let (server, direct) = start().await;
    let proxy = Proxy::start(&server).await;
    let client = connect(&proxy.address).await;
    let keys: Vec<_> = (0..8).map(|n| format!("t/{n}")).collect();
    append(&client, &keys.join(" ")).await;
    direct.delete_topic("t").await.unwrap();
    total_topic(&direct, "t").await;
    append(&direct, &keys.join(" ")).await;
    for key in &keys {
        soon(client.snapshot(key, 1, "moved")).await.unwrap();
    }

    proxy.lose_answers();
    let cut = async {
        until(async || collect(direct.read("t/0")).await[0].text() == Some("again")).await;
        proxy.cut();
    };
    soon(async { tokio::join!(client.snapshot("t/0", 1, "again"), cut) }).await.0.unwrap();
    assert!(collect(direct.read("t/*")).await.iter().all(|record| record.is_snapshot()));
}

#[tokio::test]
async fn a_deleted_key_is_gone_for_readers_and_groups_and_its_versions_go_on() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new()).await;
    append(&client, "t/a t/a t/b").await;
    let deletion = client.delete("t/a").await.unwrap();
    assert_eq!((deletion.version.0, deletion.records), (2, 2));
    for key in ["t/a", "t/never", "u/never"] {
        assert_eq!(client.delete(key).await.unwrap().records, 0);
    }
    assert_eq!(kind(client.delete("t/*").await), ErrorKind::BadInput);
    server.kill();
    server.restart();

    assert_eq!(show(&collect(client.read("t/*")).await), "t/b:1");
    assert_eq!(client.append("t/a", "").await.unwrap().version.0, 3);
    assert_eq!(show_by_key(&drain(&mut join(&client).await, 2).await), "t/a:3 t/b:1");
}

#[tokio::test]
async fn an_append_that_waits_hears_that_its_record_was_dropped() {
    let (mut server, direct) = start().await;
    group(&direct, GroupChange::new()).await;
    let proxy = Proxy::start(&server).await;
    let client = connect(&proxy.address).await;
    // Before the group has come to it, and while a consumer holds it.
    let unread = store(&client, waiting("t/a")).await;
    direct.delete("t/a").await.unwrap();
    assert_eq!(missed(unread).await, (1, Miss::Dropped));
    let (held, mut consumer) = (store(&client, waiting("t/a")).await, join(&direct).await);
    let delivery = pull(&mut consumer).await;
    direct.delete("t/a").await.unwrap();
    delivery.ack();
    assert_eq!(missed(held).await, (2, Miss::Dropped));
    consumer.close().await.unwrap();

    // And while its producer is away, until the group has gone past it.
    let away = store(&client, waiting("t/a")).await;
    proxy.freeze();
    direct.delete("t/a").await.unwrap();
    append(&direct, "t/a").await;
    drain(&mut join(&direct).await, 1).await;
    server.restart();
    assert_eq!(missed(away).await, (3, Miss::Unknown));
}

#[tokio::test]
async fn a_read_that_asks_for_removed_records_is_told_and_goes_on() {
    let (_server, client) = start().await;
    total_topic(&client, "t").await;
    append(&client, "t/a t/a t/b t/a t/a").await;
    let mut reader = client.read("t/*").limit(1).await.unwrap();
    take(&mut reader, 1).await;
    client.snapshot("t/a", 3, "").await.unwrap();

    let reads = [
        (client.read("t/*").after(reader.cursor()), "t/b:1 t/a:3 t/a:4"),
        (client.read("t/a").from_version(2), "t/a:3 t/a:4"),
    ];
    for (read, expected) in reads {
        let (mut reader, mut records, mut gaps) = (read.await.unwrap(), Vec::new(), Vec::new());
        while let Some(event) = soon(reader.next_event()).await.unwrap() {
            match event {
                Event::Record(record) => records.push(record),
                Event::Gap(gap) => gaps.push(gap.reason),
                _ => {}
            }
        }
        assert_eq!((&*show(&records), &*gaps), (expected, &[GapReason::Removed][..]));
    }
}
