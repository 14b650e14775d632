//! What the nodes do together, below any client's retries: one catalog, one bill, and clean moves.

mod catalog;
mod letters;
mod moves;
#[path = "../../server/peer.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod peer;
mod quotas;
mod redirects;
mod usage;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::try_join_all;
use strandlog_client::{Client, NewToken, Result, Role, ShardId, TenantChange};
use strandlog_model::KeyHash;

use self::peer::Peer;
use crate::fleet::{Fleet, block_on};

const SHARDS: u16 = 6;

/// With tokens, and a lease that no busy machine outlasts.
fn start(nodes: usize) -> Fleet {
    Fleet::plan().nodes(nodes).flags(&["--auth", "--lease", "30s"]).start()
}

/// A connection to each shard, at its owner.
fn peers(fleet: &Fleet, token: Option<&str>) -> Vec<Peer> {
    (0..SHARDS).map(|it| Peer::at(&fleet.nodes[fleet.owner(it)], ShardId(it), token)).collect()
}

/// A shard that the node with shard 0 does not have.
fn far_shard(fleet: &Fleet) -> u16 {
    (1..SHARDS).find(|&shard| fleet.owner(shard) != fleet.owner(0)).unwrap()
}

fn shard_of(key: &str) -> u16 {
    KeyHash::of(key.as_bytes()).shard(SHARDS).0
}

/// A key of `topic` that lies on `shard`.
fn key_on(topic: &str, shard: u16) -> String {
    (0..).map(|number| format!("{topic}/{number}")).find(|key| shard_of(key) == shard).unwrap()
}

/// Makes the tenant `acme`, and gives its client and its token.
fn acme(fleet: &Fleet, quotas: TenantChange) -> (Client, NewToken) {
    let admin = fleet.client();
    block_on(async {
        admin.create_tenant("acme", quotas).await.unwrap();
        let new = admin.create_token("acme", Role::Tenant).await.unwrap();
        let client = Client::builder().token(new.token.reveal()).connect(fleet.addresses());
        (client.await.unwrap(), new)
    })
}

/// Appends `value` to a key of `topic` on each shard, all at once.
async fn append_everywhere(client: &Client, topic: &str, value: &[u8]) -> Result<()> {
    let keys: Vec<_> = (0..SHARDS).map(|shard| key_on(topic, shard)).collect();
    try_join_all(keys.iter().map(|key| client.append(&**key, value))).await.map(drop)
}

/// Drains each node and has it take shards again, so many `times`, while `work` is done over and over.
fn while_shards_move(fleet: &Fleet, times: usize, mut work: impl AsyncFnMut()) {
    let (admin, is_over) = (fleet.client(), AtomicBool::new(false));
    let addresses: Vec<_> = fleet.nodes.iter().map(|node| node.address().to_owned()).collect();
    let moves = async {
        for address in addresses.iter().cycle().take(times * addresses.len()) {
            admin.drain(address).await.unwrap();
            admin.resume(address).await.unwrap();
        }
        is_over.store(true, Relaxed);
    };
    let work = async {
        while !is_over.load(Relaxed) {
            work().await;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    block_on(async { tokio::join!(moves, work) });
    fleet.settle();
}
