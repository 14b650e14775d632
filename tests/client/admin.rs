//! Administration: paging, and adding up over shards.

use std::time::Duration;

use futures_util::future::try_join_all;
use strandlog_client::{
    Durability, ErrorKind, GroupChange, KeyState, OnExhausted, Order, Start, TopicChange, Version,
};

use crate::scene::*;

#[tokio::test]
async fn a_topic_is_created_changed_and_deleted() {
    let (_server, client) = start().await;
    assert_eq!(kind(client.topic("t").await), ErrorKind::NotFound);
    assert_eq!(kind(client.topic(&"t".repeat(50_000)).await), ErrorKind::BadInput);
    fill(&client, 50, 200).await;
    let buffered = TopicChange::new().durability(Durability::Buffered);
    assert_eq!(kind(client.create_topic("t", buffered.clone()).await), ErrorKind::BadInput);
    let changed = client.set_topic("t", buffered).await.unwrap();
    assert_eq!(changed.settings.durability, Durability::Buffered);
    assert_eq!(client.topic("t").await, Ok(changed));
    let total = TopicChange::new().order(Order::Total);
    assert_eq!(kind(client.set_topic("t", total).await), ErrorKind::BadInput);
    assert_eq!(client.topic_usage("t").await.unwrap().records, 200);

    client.delete_topic("t").await.unwrap();
    assert_eq!(client.topics().await, Ok(Vec::new()));
    assert_eq!(client.count_keys("t/**").await, Ok(0));
}

#[tokio::test]
async fn listings_run_past_one_page_and_calls_past_the_servers_limit() {
    let (_server, client) = start().await;
    let names: Vec<_> = (0..520).map(|n| format!("n{n:03}")).collect();
    let create = names.iter().map(async |name| {
        client.create_topic(name, TopicChange::new()).await?;
        client.create_group(name, format!("{name}/**"), GroupChange::new()).await
    });
    soon(try_join_all(create)).await.unwrap();
    assert!(client.topics().await.unwrap().iter().map(|topic| &topic.name).eq(&names));
    assert!(client.groups().await.unwrap().iter().map(|group| &group.name).eq(&names));
}

#[tokio::test]
async fn stats_add_up_over_shards() {
    let (_server, client) = start().await;
    fill(&client, 50, 200).await;
    let (before, all) = (client.shard_stats().await.unwrap(), client.stats().await.unwrap());
    assert_eq!(before.len(), 2);
    let figure = "records_appended";
    assert!(before.iter().all(|shard| shard.get(figure) < Some(200)));
    assert_eq!(all.get(figure), Some(200));
}

#[tokio::test]
async fn stuck_keys_come_oldest_first_from_all_shards_and_pages() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    for round in 0..30 {
        let keys: Vec<_> = (0..50).map(|n| format!("t/{round}/{n}")).collect();
        try_join_all(keys.iter().map(|key| client.append(key, ""))).await.unwrap();
    }
    let mut consumer = join(&client).await;
    let _held = pull(&mut consumer).await;
    for _ in 1..1500 {
        pull(&mut consumer).await.nack("later", Some(HOUR));
    }
    consumer.flush().await.unwrap();

    let list = async |older_than| client.stuck_keys("g", older_than).await?.collect().await;
    let stuck = list(None).await.unwrap();
    assert_eq!(stuck.len(), 1499);
    assert!(stuck.is_sorted_by_key(|status| status.time));
    assert!(stuck.iter().all(|status| status.state == KeyState::Waiting));
    assert_eq!(list(Some(Duration::ZERO)).await.unwrap().len(), 1500);
    let status = client.group_status("g").await.unwrap();
    assert_eq!((status.waiting_keys, status.in_flight, status.consumers), (1499, 1, 1));
    assert_eq!(client.retry("g", "t/29/*").await, Ok(50));
    assert_complete(&drain(&mut consumer, 50).await, 50);
}

#[tokio::test]
async fn skip_and_reset_reach_the_shard_of_the_key() {
    for total in [false, true] {
        let (_server, client) = start().await;
        if total {
            total_topic(&client, "t").await;
        }
        group(&client, GroupChange::new()).await;
        fill(&client, 8, 16).await;
        let mut consumer = join(&client).await;
        for _ in 0..8 {
            pull(&mut consumer).await.nack("no", Some(HOUR));
        }
        consumer.flush().await.unwrap();
        for key in (0..8).map(|n| format!("t/{n}")) {
            assert_eq!(kind(client.skip("g", &key, Some(Version(2))).await), ErrorKind::Conflict);
            assert_eq!(client.skip("g", &key, Some(Version(1))).await, Ok(Version(1)));
        }
        assert!(drain(&mut consumer, 8).await.iter().all(|record| record.version().0 == 2));

        client.reset_group("g", Some("t/3"), Start::Earliest).await.unwrap();
        assert_eq!(show(&drain(&mut consumer, 2).await), "t/3:1 t/3:2");
        client.reset_group("g", None, Start::Earliest).await.unwrap();
        assert_complete(&drain(&mut consumer, 16).await, 16);
    }
}

#[tokio::test]
async fn an_exhausted_record_goes_to_its_dead_letter_topic() {
    let (_server, client) = start().await;
    let policy = OnExhausted::DeadLetter("dead".into());
    group(&client, GroupChange::new().max_attempts(1).on_exhausted(policy)).await;
    append(&client, "t/a t/a").await;
    let mut consumer = join(&client).await;
    pull(&mut consumer).await.nack("poison", None);
    assert_eq!(show(&drain(&mut consumer, 1).await), "t/a:2");
    let letters = collect(client.read("dead/**")).await;
    assert_eq!(show(&letters), "dead/t/a:1");
    assert!(letters[0].headers().any(|(_, value)| value == Some(b"poison")));
}
