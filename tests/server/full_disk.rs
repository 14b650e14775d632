//! A server restarted on a full disk serves reads, takes acks and deletes, and so gets room again.

use std::collections::HashMap;
use std::fs::File;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};
use strandlog_client::{Client, ErrorKind, GroupChange, NewRecord, Result};

use crate::harness::{PATIENCE, Server};
use crate::mount::Mount;

const DISK: u64 = 48 << 20;
/// Each is a write of its own, and together they take more than the reserve has for acks.
const ACKS: u64 = 1200;
const KEYS: u64 = 16;
const VALUE: usize = 40_000;

#[tokio::test]
#[ignore = "needs root, to mount a file system"]
async fn with_all_in_the_open_segment() {
    recovers("ext4", &["--shards", "1"]).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a file system"]
async fn with_many_segments_on_two_shards() {
    recovers("ext4", &["--segment-size", "1MB", "--memory", "32MiB"]).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a file system"]
async fn in_memory() {
    recovers("tmpfs", &["--segment-size", "4MiB"]).await;
}

async fn recovers(kind: &str, flags: &[&str]) {
    let mount = Mount::new(kind, DISK);
    let mut server = Server::start_in(&mount.path(), flags);
    let builder = Client::builder().connect_timeout(PATIENCE).silence_timeout(PATIENCE);
    let client = builder.retry_for(PATIENCE).connect(server.address()).await.unwrap();
    for group in ["jobs", "spare"] {
        let settings = GroupChange::new().ack_wait(10 * PATIENCE);
        client.create_group(group, "jobs/**", settings).await.unwrap();
    }
    let mut producer = client.producer();
    for job in 0..=ACKS {
        producer.push(NewRecord::new(format!("jobs/{job}")).value("v")).await.unwrap();
    }
    producer.flush().await.unwrap();

    // The two topics share every segment, so none can simply be removed.
    let mut stored = HashMap::new();
    fill(&client, &mut stored, &["junk", "kept", "junk"]).await;
    let junk =
        stored.iter().filter(|(key, _)| key.starts_with("junk")).map(|(_, last)| last).sum::<u64>();
    assert!(junk * VALUE as u64 > DISK / 6, "only {junk} records fitted");
    let mut filler = Filler { file: File::create(mount.path().join("filler")).unwrap(), len: 0 };
    restart_full(&mut server, &mut filler);
    check(&client, &stored).await;

    let mut consumer = client.consumer("jobs").prefetch(1).await.unwrap();
    for _ in 0..ACKS {
        consumer.next().await.unwrap().ack();
        assert!(consumer.flush().await.unwrap().is_clean());
    }
    consumer.close().await.unwrap();
    restart_full(&mut server, &mut filler);
    let status = client.group_status("jobs").await.unwrap();
    assert_eq!(status.unacked + status.unread, 1);
    fill(&client, &mut stored, &["kept"]).await;
    filler.take_all();
    server.wait_for_rest();

    server.run(&["group", "delete", "spare"]).ok();
    server.run(&["topic", "delete", "junk", "--yes"]).ok();
    stored.retain(|key, _| !key.starts_with("junk"));
    let (start, mut regained) = (Instant::now(), 0);
    while regained < junk / 2 {
        assert!(start.elapsed() < PATIENCE, "there is room for {regained} records of {junk}");
        tokio::time::sleep(Duration::from_millis(50)).await;
        regained += fill(&client, &mut stored, &["kept"]).await;
    }
    restart_full(&mut server, &mut filler);
    check(&client, &stored).await;
    assert_eq!(server.figure("failed_shards"), 0);
    server.stop();
}

fn value(key: &str, version: u64) -> Vec<u8> {
    format!("{key}#{version}").bytes().cycle().take(VALUE).collect()
}

async fn append(client: &Client, stored: &mut HashMap<String, u64>, key: String) -> Result<()> {
    let version = stored.get(&key).map_or(1, |last| last + 1);
    assert_eq!(client.append(key.as_str(), value(&key, version)).await?.version.0, version);
    stored.insert(key, version);
    Ok(())
}

/// Appends to `topics` in turn until every key is refused. Gives how many records were stored.
async fn fill(client: &Client, stored: &mut HashMap<String, u64>, topics: &[&str]) -> u64 {
    let mut count = 0;
    loop {
        let before = count;
        for key in
            (0..KEYS).flat_map(|key| topics.iter().map(move |topic| format!("{topic}/{key}")))
        {
            match append(client, stored, key).await {
                Ok(()) => count += 1,
                Err(error) => assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}"),
            }
        }
        if count == before {
            return count;
        }
    }
}

async fn check(client: &Client, stored: &HashMap<String, u64>) {
    for (key, &last) in stored {
        let records = client.read(key.as_str()).await.unwrap().collect().await.unwrap();
        let values = records.iter().map(|record| record.value().unwrap());
        assert!(values.eq((1..=last).map(|version| value(key, version))), "{key} has changed");
    }
}

/// Another program, which takes every page that is free.
struct Filler {
    file: File,
    len: u64,
}

impl Filler {
    fn take_all(&mut self) {
        // So that the pages that were just freed count too.
        rustix::fs::syncfs(&self.file).unwrap();
        for step in [1 << 20, 4096] {
            while fallocate(&self.file, FallocateFlags::empty(), self.len, step).is_ok() {
                self.len += step;
            }
        }
    }
}

fn restart_full(server: &mut Server, filler: &mut Filler) {
    server.kill();
    filler.take_all();
    server.restart();
    filler.take_all();
}
