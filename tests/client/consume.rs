//! Plain pulling: answers, prefetching, leaving and coming back.

use futures_util::future::join_all;
use strandlog_client::{ErrorKind, GroupChange, KeyState};

use crate::proxy::Proxy;
use crate::scene::*;

#[tokio::test]
async fn consumers_share_a_group_with_each_key_in_order() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new()).await;
    fill(&client, 20_000, 60_000).await;
    let records = std::sync::Mutex::new(Vec::new());
    let consume = async |prefetch| {
        let mut consumer = client.consumer("g").prefetch(prefetch).await.unwrap();
        while records.lock().unwrap().len() < 60_000 {
            if let Ok(delivery) = tokio::time::timeout(50 * MS, consumer.next()).await {
                let delivery = delivery.unwrap();
                records.lock().unwrap().extend_from_slice(delivery.records());
                delivery.ack();
            }
        }
        assert!(consumer.close().await.unwrap().is_clean());
    };
    soon(join_all([1, 100, 10_000].map(consume))).await;
    assert_complete(&records.into_inner().unwrap(), 60_000);

    server.kill();
    server.restart();
    assert_idle(&mut join(&client).await).await;
}

#[tokio::test]
async fn a_nack_fails_the_first_unacknowledged_record() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().backoff(HOUR)).await;
    append(&client, "t/a t/a t/a").await;
    let mut consumer = join(&client).await;
    let delivery = pull(&mut consumer).await;
    assert_eq!((show(delivery.records()).as_str(), delivery.attempt()), ("t/a:1 t/a:2 t/a:3", 1));
    delivery.ack_through(&delivery.records()[0]);
    assert_eq!(show(delivery.unacked()), "t/a:2 t/a:3");
    delivery.nack("not yet", Some(10 * MS));

    let delivery = pull(&mut consumer).await;
    assert_eq!((delivery.records()[0].version().0, delivery.attempt()), (2, 2));
    delivery.nack("é".repeat(5000), None);
    assert!(consumer.flush().await.unwrap().is_clean());
    let why = client.why("g", "t/a").await.unwrap();
    assert_eq!((why.state, why.attempts, why.behind), (KeyState::Waiting, 2, 1));
    assert_eq!(why.reason, Some("é".repeat(512)));
}

#[tokio::test]
async fn handing_back_costs_no_attempt_but_a_lost_connection_does() {
    let (server, client) = start().await;
    group(&client, GroupChange::new().backoff(MS)).await;
    append(&client, "t/a").await;
    let mut consumer = join(&client).await;
    pull(&mut consumer).await.release();
    drop(pull(&mut consumer).await);
    let _held = pull(&mut consumer).await;
    drop(consumer);
    let mut consumer = join(&connect(server.address()).await).await;
    let _held = pull(&mut consumer).await;
    consumer.close().await.unwrap();

    let proxy = Proxy::start(&server).await;
    let mut consumer = join(&connect(&proxy.address).await).await;
    let lost = pull(&mut consumer).await;
    assert_eq!((lost.attempt(), lost.is_lost()), (1, false));
    proxy.cut();
    let again = pull(&mut consumer).await;
    assert_eq!((again.attempt(), lost.is_lost()), (2, true));
    lost.ack();
    assert_eq!(consumer.flush().await.unwrap().stale, 1);
    assert_eq!(client.why("g", "t/a").await.unwrap().state, KeyState::InFlight);
}

#[tokio::test]
async fn an_ack_whose_answer_is_lost_is_reported_as_unconfirmed() {
    let (server, client) = start().await;
    group(&client, GroupChange::new()).await;
    append(&client, "t/a").await;
    let proxy = Proxy::start(&server).await;
    let mut consumer = join(&connect(&proxy.address).await).await;
    let delivery = pull(&mut consumer).await;
    proxy.freeze();
    delivery.ack();
    proxy.cut();
    let flushed = soon(consumer.flush()).await.unwrap();
    assert_eq!((flushed.stale, flushed.unconfirmed), (0, 1));
    assert_eq!(show(&drain(&mut consumer, 1).await), "t/a:1");
}

#[tokio::test]
async fn prefetched_keys_do_not_sit_behind_a_stuck_user() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    fill(&client, 100, 100).await;
    let mut stuck = join(&client).await;
    let held = pull(&mut stuck).await;

    let mut other = join(&client).await;
    for _ in 0..99 {
        let delivery = pull(&mut other).await;
        assert_eq!(delivery.attempt(), 1);
        assert_ne!(delivery.key(), held.key());
        delivery.ack();
    }
    other.close().await.unwrap();
    append(&client, "t/new").await;
    assert_eq!(pull(&mut stuck).await.key(), "t/new");
}

#[tokio::test]
async fn a_consumer_outlives_restarts_and_its_topic_but_not_its_group() {
    let (mut server, client) = start().await;
    assert_eq!(kind(client.consumer("g").await), ErrorKind::NotFound);
    group(&client, GroupChange::new()).await;
    let mut consumer = join(&client).await;
    append(&client, "t/a").await;
    assert_eq!(show(&drain(&mut consumer, 1).await), "t/a:1");

    server.kill();
    server.restart();
    append(&client, "t/a t/b").await;
    assert_eq!(show_by_key(&drain(&mut consumer, 2).await), "t/a:2 t/b:1");

    client.delete_topic("t").await.unwrap();
    append(&client, "t/a").await;
    assert_eq!(show(&drain(&mut consumer, 1).await), "t/a:1");

    client.delete_group("g").await.unwrap();
    assert_eq!(kind(soon(consumer.next()).await), ErrorKind::NotFound);
}
