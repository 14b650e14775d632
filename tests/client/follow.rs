//! Followers: history, then live records, with no gap and no repeat.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use strandlog_client::{ErrorKind, Event};

use crate::scene::*;

#[tokio::test]
async fn a_follower_may_come_before_its_topic() {
    let (_server, client) = start().await;
    let mut reader = client.read("t/a*").follow().await.unwrap();
    assert_eq!(show(&history(&mut reader).await), "");
    assert!(reader.try_next().unwrap().is_none());
    total_topic(&client, "t").await;
    append(&client, "t/a t/b t/ab t/a").await;
    assert_eq!(show(&take(&mut reader, 3).await), "t/a:1 t/ab:1 t/a:2");

    client.delete_topic("t").await.unwrap();
    assert_eq!(kind(soon(reader.next()).await), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_follower_crosses_restarts_and_catches_up_once() {
    let (mut server, client) = start().await;
    fill(&client, 50, 5000).await;
    let mut reader = client.read("t/**").follow().await.unwrap();
    let mut records = history(&mut reader).await;
    assert_eq!(records.len(), 5000);
    for round in 1..=4 {
        fill(&client, 50, 5000).await;
        if round % 2 == 0 {
            server.kill();
        }
        server.restart();
        fill(&client, 50, 5000).await;
        for _ in 0..10_000 {
            let event = soon(reader.next_event()).await.unwrap();
            let Some(Event::Record(record)) = event else { panic!("{event:?}") };
            records.push(record);
        }
    }
    assert_complete(&records, 45_000);
}

#[tokio::test]
async fn a_slow_follower_holds_up_no_append_and_misses_nothing() {
    let (_server, client) = start().await;
    let mut reader = client.read("t/**").follow().await.unwrap();
    fill(&client, 100, 300_000).await;
    assert_complete(&take(&mut reader, 300_000).await, 300_000);
}

#[tokio::test]
async fn last_and_follow_give_the_state_and_then_every_change() {
    let (_server, client) = start().await;
    fill(&client, 500, 5000).await;
    let watch = async {
        let mut reader = client.read("t/**").last().follow().await.unwrap();
        let state = history(&mut reader).await;
        let mut versions: HashMap<_, _> =
            state.iter().map(|record| (record.key().to_owned(), record.version().0)).collect();
        assert_eq!((state.len(), versions.len()), (500, 500));
        for _ in 0..versions.values().map(|version| 110 - version).sum() {
            let record = take(&mut reader, 1).await.remove(0);
            let before = versions.insert(record.key().to_owned(), record.version().0);
            assert_eq!(before, Some(record.version().0 - 1));
        }
    };
    let write = async {
        for _ in 0..100 {
            fill(&client, 500, 500).await;
        }
    };
    tokio::join!(write, watch);
}

#[tokio::test]
async fn a_conflating_follower_skips_to_each_keys_newest() {
    let (_server, client) = start().await;
    let mut reader = client.read("t/**").follow().conflate().await.unwrap();
    history(&mut reader).await;
    for _ in 0..100 {
        fill(&client, 10, 1000).await;
    }
    let (mut versions, mut count) = (HashMap::new(), 0);
    while versions.values().sum::<u64>() < 100_000 {
        let record = take(&mut reader, 1).await.remove(0);
        assert!(
            versions.insert(record.key().to_owned(), record.version().0) < Some(record.version().0)
        );
        count += 1;
    }
    assert!(count < 10_000, "{count}");
}

#[tokio::test]
async fn each_of_many_followers_gets_its_own_key() {
    let (_server, client) = start().await;
    let open = (0..1000).map(|n| client.read(format!("t/{n}")).follow().into_future());
    let mut readers = soon(try_join_all(open)).await.unwrap();
    fill(&client, 1000, 1000).await;
    for (n, reader) in (0..).zip(&mut readers) {
        assert_eq!(number(&take(reader, 1).await[0]), n);
    }
}
