//! One shard's offsets, epochs and pages.

use strandlog_client::{
    ErrorKind, Offset, Pattern, Position, Selection, ShardId, ShardReader, Stored,
};

use crate::scene::*;

async fn offsets(reader: &mut ShardReader, count: usize) -> Vec<u64> {
    let mut all = Vec::new();
    while all.len() < count {
        let page = soon(reader.next()).await.unwrap().expect("the read ended");
        all.extend(Stored::each(&page.records).map(|record| record.unwrap().stamp.offset.0));
    }
    all
}

#[tokio::test]
async fn a_shard_is_read_from_an_offset_and_followed_across_a_kill() {
    let (mut server, client) = start().await;
    total_topic(&client, "t").await;
    fill(&client, 7, 5000).await;
    let topic = client.topic("t").await.unwrap();
    let extent = client.extent("t", topic.home).await.unwrap();
    assert_eq!((extent.topic, extent.first.0, extent.next.0), (topic.id, 0, 5000));

    let mut selection = Selection::new(Pattern::new("t/**").unwrap());
    let from =
        Position { topic: topic.id, epoch: extent.epoch, next: Offset(10), ..Position::default() };
    let mut plain = client.read_shard(topic.home, selection.clone(), Some(from), 1).unwrap();
    assert_eq!(offsets(&mut plain, 4990).await, Vec::from_iter(10..5000));
    assert!(soon(plain.next()).await.unwrap().is_none());

    selection.follow = true;
    let mut live = client.read_shard(topic.home, selection, Some(from), 1).unwrap();
    let mut seen = offsets(&mut live, 1).await;
    server.kill();
    server.restart();
    live.widen(1 << 20);
    append(&client, "t/late").await;
    seen.extend(offsets(&mut live, 4991 - seen.len()).await);
    assert_eq!(seen, Vec::from_iter(10..5001));

    assert!(client.epoch(topic.home).await.unwrap() > extent.epoch);
    assert_eq!(client.end_of_epoch(&topic, topic.home, extent.epoch).await, Ok(Offset(5000)));
    assert_eq!(kind(client.extent("t", ShardId(2)).await), ErrorKind::BadInput);
    client.delete_topic("t").await.unwrap();
    append(&client, "t/new").await;
    assert_eq!(
        kind(client.end_of_epoch(&topic, topic.home, extent.epoch).await),
        ErrorKind::NotFound
    );
}
