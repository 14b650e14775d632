//! Batches that the caller builds for one shard: in order, and stored once by their origin.

use strandlog_client::{
    Body, Client, ErrorKind, Origin, Result, ShardBatch, ShardId, TopicChange, TopicInfo,
};

use crate::harness::Server;
use crate::proxy::Proxy;
use crate::scene::*;

const SHARD: ShardId = ShardId(0);

async fn start() -> (Server, Client, TopicInfo) {
    let server = Server::start_with(&["--shards", "1"]);
    let client = connect(server.address()).await;
    let topic = client.create_topic("t", TopicChange::new()).await.unwrap();
    (server, client, topic)
}

/// A record for each of `keys`, under the `number` and `digest` of one producer.
fn batch(keys: &str, origin: Option<(u64, u64)>) -> ShardBatch {
    let mut batch = ShardBatch::default();
    for key in keys.split_whitespace() {
        batch.push(&Body { key: key.as_bytes(), ..Body::default() }).unwrap();
    }
    if let Some((number, digest)) = origin {
        batch.set_origin(Origin { producer: 9.into(), number, digest });
    }
    batch
}

async fn first_offset(
    client: &Client,
    topic: &TopicInfo,
    batch: ShardBatch,
) -> Result<Option<u64>> {
    let ticket = client.relay().send(topic, SHARD, batch).await?;
    Ok(soon(ticket.placed()).await?.first_offset.map(|offset| offset.0))
}

#[tokio::test]
async fn a_shard_knows_the_last_eight_batches_of_an_origin_through_any_client_and_restart() {
    let (mut server, client, topic) = start().await;
    let nth = |n: u64| batch("t/a", Some(((u64::MAX - 3).wrapping_add(n), 1)));
    for n in 0..9 {
        assert_eq!(first_offset(&client, &topic, nth(n)).await, Ok(Some(n)));
    }
    for is_kill in [true, false] {
        if is_kill {
            server.kill();
        }
        server.restart();
        let other = connect(server.address()).await;
        assert_eq!(kind(first_offset(&other, &topic, nth(0)).await), ErrorKind::Fenced);
        for n in 1..9 {
            assert_eq!(first_offset(&other, &topic, nth(n)).await, Ok(Some(n)));
        }
    }
    let send = async |keys, origin| first_offset(&client, &topic, batch(keys, origin)).await;
    assert_eq!(send("t/a", Some((4, 2))).await, Ok(Some(9)));
    assert_eq!(kind(send("t/a t/a", Some((4, 2))).await), ErrorKind::BadInput);
    assert_eq!(send("", Some((5, 0))).await, Ok(None));
    assert_eq!(kind(send("", None).await), ErrorKind::BadInput);
    assert_complete(&collect(client.read("t/**")).await, 10);
}

#[tokio::test]
async fn nothing_follows_a_failed_batch_until_a_new_relay_starts() {
    let (_server, client, topic) = start().await;
    let (mut relay, mut tickets) = (client.relay(), Vec::new());
    for keys in ["t/a", "other/a", "t/b", "t/c"] {
        tickets.push(relay.send(&topic, SHARD, batch(keys, None)).await.unwrap());
    }
    let mut kinds = Vec::new();
    for ticket in tickets {
        kinds.push(soon(ticket.placed()).await.err().map(|error| error.kind()));
    }
    let behind = ErrorKind::EarlierBatchFailed;
    assert_eq!(kinds, [None, Some(ErrorKind::BadInput), Some(behind), Some(behind)]);
    assert_eq!(kind(relay.send(&topic, SHARD, batch("t/d", None)).await), behind);
    assert_eq!(first_offset(&client, &topic, batch("t/e", None)).await, Ok(Some(1)));
    assert_eq!(show(&collect(client.read("t/**")).await), "t/a:1 t/e:1");
}

#[tokio::test]
async fn a_batch_for_a_former_topic_or_no_shard_is_not_sent_on() {
    let (_server, client, topic) = start().await;
    assert_eq!(
        kind(client.relay().send(&topic, ShardId(1), batch("t/a", None)).await),
        ErrorKind::BadInput
    );
    client.delete_topic("t").await.unwrap();
    append(&client, "t/new").await;
    assert_eq!(kind(first_offset(&client, &topic, batch("t/a", None)).await), ErrorKind::Moved);
    assert_eq!(show(&collect(client.read("t/**")).await), "t/new:1");
}

#[tokio::test]
async fn pipelined_batches_survive_connections_that_are_cut_at_any_byte() {
    let (server, direct, topic) = start().await;
    let mut random = fastrand::Rng::with_seed(7);
    let proxy =
        Proxy::cutting(&server, move || [random.u64(300..9000), random.u64(600..4000)]).await;
    let (mut relay, mut tickets) = (connect(&proxy.address).await.relay(), Vec::new());
    for n in 0..400 {
        let batch = batch("t/a t/b", (n % 3 > 0).then_some((n, 0)));
        tickets.push(soon(relay.send(&topic, SHARD, batch)).await.unwrap());
    }
    for (n, ticket) in (0..).zip(tickets) {
        assert_eq!(soon(ticket.placed()).await.unwrap().first_offset, Some((2 * n).into()));
    }
    assert_complete(&collect(direct.read("t/**")).await, 800);
}
