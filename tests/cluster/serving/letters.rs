//! Dead letters reach shards on other nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use strandlog_client::{Client, GroupChange, OnExhausted};

use super::{shard_of, start, while_shards_move};
use crate::fleet::block_on;

async fn until_buried(client: &Client, records: usize) {
    loop {
        let status = client.group_status("g").await.unwrap();
        assert_eq!(status.blocked_keys, 0);
        if status.dead_lettered == records as u64 && status.unacked == 0 {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[test]
#[ignore = "needs etcd"]
fn each_exhausted_record_becomes_one_letter_while_shards_move() {
    let (fleet, mut keys) = (start(3), BTreeSet::new());
    let client = fleet.client();
    let settings =
        GroupChange::new().max_attempts(1).on_exhausted(OnExhausted::DeadLetter("dead".into()));
    block_on(client.create_group("g", "t/**", settings)).unwrap();
    let mut consumer = block_on(client.consumer("g").into_future()).unwrap();
    let refusing = crate::fleet::runtime().spawn(async move {
        loop {
            consumer.next().await.unwrap().nack("poison", None);
        }
    });

    // Only a node that is not the lead needs the topic, and only for another node's shard.
    let owners: Vec<_> = (0..super::SHARDS).map(|shard| fleet.owner(shard)).collect();
    let owner = |key: &str| owners[usize::from(shard_of(key))];
    let is_far = |key: &String| ![owners[0], owner(&format!("dead/{key}"))].contains(&owner(key));
    let first = (0..).map(|number| format!("t/first-{number}")).find(is_far).unwrap();
    block_on(client.append(&*first, "v")).unwrap();
    keys.insert(format!("dead/{first}"));
    block_on(until_buried(&client, 1));

    while_shards_move(&fleet, 1, async || {
        let key = format!("t/{}", keys.len());
        client.append(&*key, "v").await.unwrap();
        keys.insert(format!("dead/{key}"));
    });
    block_on(until_buried(&client, keys.len()));
    refusing.abort();
    let letters = block_on(async { client.read("dead/**").await?.collect().await }).unwrap();
    assert_eq!(letters.len(), keys.len());
    assert_eq!(letters.iter().map(|it| it.key().to_owned()).collect::<BTreeSet<_>>(), keys);
}
