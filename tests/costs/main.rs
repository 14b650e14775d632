//! The work that makes the server fast or slow, counted and not timed.
//!
//! The server runs in this process, so that its allocations can be counted. Those of the
//! client are counted with them.

use std::alloc::System;
use std::sync::{Mutex, PoisonError};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use strandlog_client::{Client, GroupChange, NewRecord};
use strandlog_loadgen::data::{Keys, Values, random_keys};
use strandlog_node::{Config, Node};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
/// The count of allocations is the process's, so one test runs at a time.
static ALONE: Mutex<()> = Mutex::new(());

const RECORDS: usize = 100_000;
/// What a record with a key of 10 bytes and a value of 100 takes of the log, at most.
const STORED_BYTES: f64 = 138.0;

struct Scene {
    node: Option<Node>,
    client: Client,
    data: tempfile::TempDir,
}

fn start(data: &tempfile::TempDir) -> Node {
    let mut config = Config::default();
    (config.data, config.listen) = (data.path().into(), "127.0.0.1:0".into());
    (config.shards, config.memory) = (Some(2), 512 << 20);
    Node::start(config).unwrap()
}

async fn connect(node: &Node) -> Client {
    let client = Client::connect(node.address().to_string()).await.unwrap();
    // It asks every shard, and so opens every connection.
    client.stats().await.unwrap();
    client
}

/// Runs `test` on a fresh server, whose topic `t` has been used.
fn on_a_server(test: impl AsyncFnOnce(&mut Scene)) {
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let data = tempfile::tempdir().unwrap();
        let node = start(&data);
        let client = connect(&node).await;
        client.append("t/first", "").await.unwrap();
        test(&mut Scene { node: Some(node), client, data }).await;
    });
}

impl Scene {
    async fn restart(&mut self) {
        self.node.take().unwrap().stop().unwrap();
        self.client = connect(self.node.insert(start(&self.data))).await;
    }

    async fn flood(&self) {
        let (mut producer, mut keys, mut values) =
            (self.client.producer(), Keys::of("t"), Values::of(100));
        for (version, key) in (0..).zip(random_keys(20_000).take(RECORDS)) {
            let record = NewRecord::new(keys.name(key)).value(values.value(key, version));
            producer.push(record).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// Checks that `work` raises each of the named counts by at most its bound for each of `records`.
    async fn check(&self, records: usize, bounds: &[(&str, f64)], work: impl Future<Output = ()>) {
        let allocations = || ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations;
        let (before, allocated) = (self.client.stats().await.unwrap(), allocations());
        work.await;
        let (allocated, after) = (allocations() - allocated, self.client.stats().await.unwrap());
        for &(name, most) in bounds {
            let rise = match name {
                "allocations" => allocated as u64,
                _ => after.get(name).unwrap() - before.get(name).unwrap(),
            };
            let each = rise as f64 / records as f64;
            println!("{name}: {each} a record");
            assert!(each <= most, "{name}: {each} a record, where {most} is the most");
        }
    }
}

#[test]
fn pipelined_appends_share_their_allocations_and_writes() {
    on_a_server(async |scene| {
        let bounds = [
            ("allocations", 0.1),
            ("device_writes", 0.002),
            ("bytes_logged", STORED_BYTES),
            ("bytes_written", 1.05 * STORED_BYTES),
            ("device_reads", 0.0),
            ("messages_between_cores", 0.0),
        ];
        scene.check(RECORDS, &bounds, scene.flood()).await;
    });
}

#[test]
fn a_lone_append_is_one_write_of_one_page() {
    on_a_server(async |scene| {
        let appends = async {
            for number in 0..1000 {
                scene.client.append(format!("t/{number}"), "value").await.unwrap();
            }
        };
        let bounds = [
            ("allocations", 60.0),
            ("device_writes", 1.05),
            // The page, and the zeros that went there first.
            ("bytes_written", 2.6 * 4096.0),
            ("messages_between_cores", 0.0),
        ];
        scene.check(1000, &bounds, appends).await;
    });
}

#[test]
fn a_group_reads_each_block_once_and_logs_a_few_bytes_an_ack() {
    on_a_server(async |scene| {
        scene.flood().await;
        scene.client.create_group("g", "t/**", GroupChange::new()).await.unwrap();
        scene.restart().await;
        let consume = async {
            let mut consumer = scene.client.consumer("g").prefetch(4096).await.unwrap();
            let (mut deliveries, mut left) = (Vec::new(), RECORDS + 1);
            while left > 0 {
                consumer.next_many(&mut deliveries, 64).await.unwrap();
                assert!((1..=64).contains(&deliveries.len()));
                for delivery in deliveries.drain(..) {
                    left -= delivery.records().len();
                    delivery.ack();
                }
            }
            assert!(consumer.close().await.unwrap().is_clean());
        };
        let bounds = [
            ("allocations", 0.6),
            ("device_bytes_read", 1.15 * STORED_BYTES),
            ("device_reads", 0.002),
            ("bytes_logged", 8.0),
            ("index_lookups", 0.001),
            ("messages_between_cores", 0.0),
        ];
        scene.check(RECORDS, &bounds, consume).await;
    });
}

#[test]
fn a_replay_reads_each_block_once_and_mostly_ahead() {
    on_a_server(async |scene| {
        scene.flood().await;
        scene.restart().await;
        let replay = async {
            let (mut reader, mut records) = (scene.client.read("t/**").await.unwrap(), 0);
            while reader.next().await.unwrap().is_some() {
                records += 1;
            }
            assert_eq!(records, RECORDS + 1);
        };
        let bounds = [
            ("allocations", 0.1),
            ("device_bytes_read", 1.15 * STORED_BYTES),
            ("device_reads", 0.002),
            ("messages_between_cores", 0.0),
        ];
        scene.check(RECORDS, &bounds, replay).await;
        let ahead = scene.client.stats().await.unwrap().get("bytes_read_ahead").unwrap();
        assert!(ahead as f64 > 0.5 * STORED_BYTES * RECORDS as f64, "{ahead}");
    });
}

#[test]
fn a_follower_that_waits_holds_little_memory() {
    const FOLLOWERS: usize = 2000;
    on_a_server(async |scene| {
        let held = || ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated;
        let (before, mut readers) = (held(), Vec::new());
        for number in 0..FOLLOWERS {
            readers.push(scene.client.read(format!("t/{number}")).follow().await.unwrap());
        }
        let each = (held() - before) / FOLLOWERS;
        println!("{each} bytes a follower");
        // The client's part is counted too. With the state of a read in its task, it is twice as much.
        assert!(each <= 9000, "{each} bytes a follower");
    });
}

#[test]
fn a_change_of_the_catalog_is_counted_as_messages_between_cores() {
    on_a_server(async |scene| {
        let messages = async || scene.client.stats().await.unwrap().get("messages_between_cores");
        let before = messages().await;
        scene.client.append("another/key", "").await.unwrap();
        assert!(messages().await > before);
    });
}
