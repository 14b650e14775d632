//! Exclusive groups: one consumer, and standbys that take over.

use strandlog_client::{Client, Consumer, GroupChange};

use crate::proxy::Proxy;
use crate::scene::*;

async fn lead(client: &Client) -> Consumer {
    let consumer = join(client).await;
    until(async || consumer.epoch().is_some()).await;
    consumer
}

#[tokio::test]
async fn one_consumer_gets_a_total_topic_in_order_and_the_standby_goes_on() {
    let (_server, client) = start().await;
    total_topic(&client, "t").await;
    group(&client, GroupChange::new().exclusive(true)).await;
    let (mut leader, mut standby) = (lead(&client).await, join(&client).await);
    fill(&client, 30, 3000).await;
    assert_idle(&mut standby).await;

    let mut records = drain(&mut leader, 1000).await;
    let epoch = leader.epoch();
    leader.close().await.unwrap();
    records.extend(drain(&mut standby, 3000 - records.len()).await);
    assert!(records.iter().map(number).eq(0..3000));
    assert!(standby.epoch() > epoch);
}

#[tokio::test]
async fn an_idle_leader_keeps_its_lease() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().exclusive(true).ack_wait(2000 * MS)).await;
    let (leader, standby) = (lead(&client).await, join(&client).await);
    let epoch = leader.epoch();
    tokio::time::sleep(5000 * MS).await;
    assert_eq!((leader.epoch(), standby.epoch()), (epoch, None));
}

#[tokio::test]
async fn a_silent_leader_is_replaced_and_comes_back_as_a_standby() {
    let (server, client) = start().await;
    group(&client, GroupChange::new().exclusive(true).ack_wait(3000 * MS).backoff(MS)).await;
    let proxy = Proxy::start(&server).await;
    let mut old = lead(&connect(&proxy.address).await).await;
    let mut new = join(&client).await;
    fill(&client, 20, 20).await;
    let held = pull(&mut old).await;

    proxy.freeze();
    assert_complete(&drain(&mut new, 20).await, 20);
    let takeover = new.epoch();
    assert!(takeover > held.epoch());
    proxy.cut();
    until(async || old.epoch().is_none()).await;
    held.ack();
    assert_eq!(old.flush().await.unwrap().stale, 1);

    append(&client, "t/x").await;
    assert_idle(&mut old).await;
    new.close().await.unwrap();
    let delivery = pull(&mut old).await;
    assert_eq!(delivery.key(), "t/x");
    assert!(delivery.epoch() > takeover);
}

#[tokio::test]
async fn a_stalled_leader_is_fenced_and_discards_what_it_had_prefetched() {
    let (server, client) = start().await;
    group(&client, GroupChange::new().exclusive(true).ack_wait(2000 * MS).backoff(MS)).await;
    let mut old = lead(&client).await;
    fill(&client, 20, 20).await;
    let held = pull(&mut old).await;

    // Waiting for this thread stalls the runtime, and the leader with it.
    let address = server.address().to_owned();
    let standby = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut new = join(&connect(&address).await).await;
            assert_complete(&drain(&mut new, 20).await, 20);
            new.epoch()
        })
    });
    let takeover = standby.join().unwrap();
    assert!(takeover > held.epoch());
    held.ack();
    assert!(!old.flush().await.unwrap().is_clean());

    append(&client, "t/x").await;
    let delivery = pull(&mut old).await;
    assert_eq!(delivery.key(), "t/x");
    assert!(delivery.epoch() > takeover);
}

#[tokio::test]
async fn the_epoch_rises_across_a_restart_and_goes_when_the_group_is_shared() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new()).await;
    let mut consumer = join(&client).await;
    client.set_group("g", GroupChange::new().exclusive(true)).await.unwrap();
    until(async || consumer.epoch().is_some()).await;
    let first = consumer.epoch();

    server.kill();
    server.restart();
    until(async || consumer.epoch() > first).await;
    client.set_group("g", GroupChange::new().exclusive(false)).await.unwrap();
    append(&client, "t/a").await;
    assert_eq!(pull(&mut consumer).await.epoch(), None);
}
