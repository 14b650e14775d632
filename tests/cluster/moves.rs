//! What it costs a node to take a shard, in requests and bytes of the store.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use strandlog_client::{Client, NewRecord, ShardId};
use strandlog_model::KeyHash;

use crate::fleet::{Fleet, Proxy, Traffic, block_on};
use crate::harness::wait_until;

const VALUE_BYTES: usize = 64 << 10;
/// After this much log, or this many links, a cluster's shard takes a checkpoint.
const REPLAY_BYTES: u64 = 8 << 20;
const REPLAY_LINKS: u64 = 128;
/// A new owner also fetches the open segment, which holds that log.
const SEGMENT_BYTES: u64 = 16 << 20;

/// The value of `key` at `version`. It does not compress.
fn value(key: &str, version: u64) -> Vec<u8> {
    let mut value = vec![0; VALUE_BYTES];
    let seed = key.bytes().fold(version, |seed, byte| seed.wrapping_mul(257) ^ u64::from(byte));
    fastrand::Rng::with_seed(seed).fill(&mut value);
    value
}

fn key_on(shard: u16, shards: u16) -> String {
    let mut keys = (0..).map(|number| format!("t/{number}"));
    keys.find(|key| KeyHash::of(key.as_bytes()).shard(shards) == ShardId(shard)).unwrap()
}

/// Appends about `bytes` to `key`, which is at `version`. Gives its new version.
fn fill(client: &Client, key: &str, version: u64, bytes: u64) -> u64 {
    let last = version + bytes / VALUE_BYTES as u64;
    block_on(async {
        let mut producer = client.producer();
        for version in version + 1..=last {
            producer.push(NewRecord::new(key).value(value(key, version))).await?;
        }
        producer.flush().await
    })
    .unwrap();
    last
}

/// What has passed once nothing more does, so that work which was put off counts too.
fn at_rest(proxy: &Proxy) -> Traffic {
    let mut last = proxy.traffic();
    wait_until("the store is left alone", || {
        std::thread::sleep(Duration::from_millis(500));
        std::mem::replace(&mut last, proxy.traffic()) == last
    });
    last
}

fn bytes_in(path: &Path) -> u64 {
    let own = path.metadata().map_or(0, |found| found.blocks() * 512);
    own + path
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| bytes_in(&it.path()))
        .sum::<u64>()
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_takeover_costs_no_more_with_more_history() {
    let flags = ["--shards", "2", "--memory", "64MiB", "--lease", "10s"];
    let mut fleet = Fleet::plan().s3().nodes(2).flags(&flags).start();
    let (client, key, mut version) = (fleet.client(), key_on(1, 2), 0);
    let mut take_over_after = |bytes, lone_appends| {
        version = fill(&client, &key, version, bytes);
        for _ in 0..lone_appends {
            version = block_on(client.append(&key, "lone")).unwrap().version.0;
        }
        let owner = fleet.owner(1);
        at_rest(fleet.nodes[owner].store());
        let before = at_rest(fleet.nodes[1 - owner].store());
        fleet.nodes[owner].wipe();
        version += 1;
        assert_eq!(block_on(client.append(&key, "next")).unwrap().version.0, version);
        let cost = at_rest(fleet.nodes[1 - owner].store()) - before;
        fleet.nodes[owner].restart();
        fleet.settle();
        cost
    };
    let little = take_over_after(1 << 20, 10);
    let much = take_over_after(4 * (SEGMENT_BYTES + REPLAY_BYTES), 4 * REPLAY_LINKS);
    println!("{little:?}, and then {much:?}");
    assert!(little.requests > 10 && little.received > 1 << 20, "the shard came from the store");
    // They differ by where the last checkpoint happens to lie.
    assert!(much.received < little.received + REPLAY_BYTES + SEGMENT_BYTES);
    assert!(much.sent < little.sent + REPLAY_BYTES + SEGMENT_BYTES);
    assert!(much.requests < little.requests + REPLAY_LINKS + 32);
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_fourth_node_takes_its_share_without_its_history_and_reads_that_on_demand() {
    const HISTORY: u64 = 6 * REPLAY_BYTES;
    // Small segments keep the history small that dwarfs what a new owner fetches.
    let flags = ["--shards", "4", "--lease", "30s", "--segment-size", "1MiB"];
    let mut fleet = Fleet::plan().s3().flags(&flags).start();
    let client = fleet.client();
    let keys: Vec<_> = (0..4).map(|shard| key_on(shard, 4)).collect();
    let owners: Vec<_> = (0..4).map(|shard| fleet.owner(shard)).collect();
    // Only the node with two shards has one to give.
    let giver = (0..3).find(|&node| fleet.shards_of(node).len() == 2).unwrap();
    let fill =
        |(key, &owner): (&String, _)| (owner == giver).then(|| fill(&client, key, 0, HISTORY));
    let versions: Vec<_> = keys.iter().zip(&owners).map(fill).collect();
    at_rest(fleet.nodes[giver].store());

    let fourth = fleet.add_node();
    fleet.settle();
    let [ShardId(shard)] = fleet.shards_of(fourth)[..] else { panic!("{:?}", fleet.status()) };
    let moved: Vec<_> = (0..4).filter(|&it| fleet.owner(it) != owners[usize::from(it)]).collect();
    assert_eq!(moved, [shard], "no other shard moves");
    let (key, last) = (&keys[usize::from(shard)], versions[usize::from(shard)].unwrap());
    assert_eq!(block_on(client.append(key, value(key, last + 1))).unwrap().version.0, last + 1);

    let node = &fleet.nodes[fourth];
    let (joining, on_disk) = (at_rest(node.store()), bytes_in(&node.data()));
    println!("{joining:?} {on_disk}");
    assert!(joining.received + joining.sent < HISTORY / 4, "{joining:?}");
    assert!(on_disk < HISTORY / 4, "{on_disk} bytes");

    let records = block_on(async { client.read(key).await?.collect().await }).unwrap();
    assert_eq!(records.len() as u64, last + 1);
    assert!(records.iter().zip(1..).all(|(it, version)| it.value() == Some(&value(key, version))));
    let reading = node.store().traffic() - joining;
    assert!(reading.received > HISTORY / 4 * 3, "the history was in the store: {reading:?}");
}
