//! A stuck record holds up its own key, and nothing else.

use std::collections::HashSet;

use strandlog_client::{GroupChange, KeyState};

use crate::scene::*;

#[tokio::test]
async fn a_held_record_blocks_its_key_for_every_consumer_and_no_other_key() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    append(&client, "t/a").await;
    let (mut first, mut second) = (join(&client).await, join(&client).await);
    let held = pull(&mut first).await;
    append(&client, "t/a t/b t/b").await;

    assert_eq!(show(&drain(&mut second, 2).await), "t/b:1 t/b:2");
    tokio::join!(assert_idle(&mut first), assert_idle(&mut second));
    held.ack();
    assert_eq!(show(&drain(&mut second, 1).await), "t/a:2");
}

#[tokio::test]
async fn a_consumer_that_joins_while_a_key_is_stuck_gets_work() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    fill(&client, 1, 50_000).await;
    let mut first = join(&client).await;
    let _held = pull(&mut first).await;
    append(&client, "t/b t/c t/d t/e").await;

    let records = drain(&mut join(&client).await, 4).await;
    assert_eq!(show_by_key(&records), "t/b:1 t/c:1 t/d:1 t/e:1");
}

#[tokio::test]
async fn a_restart_redelivers_exactly_250_000_scattered_records() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new().backoff(MS)).await;
    fill(&client, 500_000, 500_000).await;
    // Several consumers, since one may hold only so many deliveries from a shard.
    let (mut consumers, mut held) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        let mut consumer = client.consumer("g").prefetch(4000).await.unwrap();
        for _ in 0..125_000 {
            let delivery = pull(&mut consumer).await;
            match number(&delivery.records()[0]) % 2 {
                0 => delivery.ack(),
                _ => held.push(delivery),
            }
        }
        assert!(soon(consumer.flush()).await.unwrap().is_clean());
        consumers.push(consumer);
    }
    server.kill();
    drop((consumers, held));
    server.restart();

    let mut consumer = client.consumer("g").prefetch(4000).await.unwrap();
    let again: HashSet<_> = drain(&mut consumer, 250_000).await.iter().map(number).collect();
    assert_eq!(again.len(), 250_000);
    assert!(again.iter().all(|n| n % 2 == 1));
    let status = client.group_status("g").await.unwrap();
    assert_eq!((status.unacked, status.unread), (0, 0));
}

#[tokio::test]
async fn looking_at_an_exhausted_record_changes_nothing() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new().max_attempts(2).backoff(MS)).await;
    append(&client, "t/a t/a").await;
    let mut consumer = join(&client).await;
    for _ in 0..2 {
        pull(&mut consumer).await.nack("poison", None);
    }
    consumer.flush().await.unwrap();

    let why = client.why("g", "t/a").await.unwrap();
    assert_eq!(
        (why.state, why.attempts, why.reason.as_deref()),
        (KeyState::Blocked, 2, Some("poison"))
    );
    for _ in 0..2 {
        assert_eq!(show(&collect(client.read("t/a")).await), "t/a:1 t/a:2");
        let stuck = client.stuck_keys("g", None).await.unwrap().collect().await.unwrap();
        assert_eq!(stuck, std::slice::from_ref(&why));
        assert_eq!(client.why("g", "t/a").await.unwrap(), why);
        assert_idle(&mut consumer).await;
        server.kill();
        server.restart();
    }
    assert_eq!(client.retry("g", "t/**").await, Ok(1));
    assert_eq!(show(&drain(&mut consumer, 2).await), "t/a:1 t/a:2");
}

#[tokio::test]
async fn a_late_ack_acknowledges_nothing() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().ack_wait(500 * MS).backoff(MS)).await;
    append(&client, "t/a").await;
    let mut slow = join(&client).await;
    let late = pull(&mut slow).await;
    until(async || client.why("g", "t/a").await.unwrap().attempts == 1).await;
    client.set_group("g", GroupChange::new().ack_wait(HOUR)).await.unwrap();
    append(&client, "t/a").await;
    let mut other = join(&client).await;
    let held = pull(&mut other).await;
    assert_eq!((held.records()[0].version().0, held.attempt()), (1, 2));

    late.ack();
    assert_eq!(slow.flush().await.unwrap().stale, 1);
    held.release();
    assert_eq!(show(&drain(&mut other, 2).await), "t/a:1 t/a:2");
}

#[tokio::test]
async fn a_repeated_ack_or_one_for_an_undelivered_record_acknowledges_nothing_else() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    append(&client, "t/a t/a t/a").await;
    let mut consumer = join(&client).await;
    let delivery = pull(&mut consumer).await;
    append(&client, "t/a").await;
    for _ in 0..3 {
        delivery.ack_first(1);
        consumer.flush().await.unwrap();
    }
    delivery.ack_through(&collect(client.read("t/a")).await[3]);
    consumer.flush().await.unwrap();
    assert_eq!(client.why("g", "t/a").await.unwrap().version, Some(2.into()));

    delivery.ack_first(usize::MAX);
    consumer.flush().await.unwrap();
    assert_eq!(client.why("g", "t/a").await.unwrap().version, Some(4.into()));
}
