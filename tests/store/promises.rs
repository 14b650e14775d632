//! What must hold with every kind of store.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Place;
use crate::harness::{Server, wait_until};

/// Appends `records` records of `bytes` random letters to 100 keys of the topic `t`.
pub fn fill(server: &Server, records: usize, bytes: usize) -> crate::harness::Finished {
    let letters: String = (0..bytes + 4096).map(|_| fastrand::alphanumeric()).collect();
    let line = |n: usize| {
        format!("{{\"key\":\"t/{}\",\"value\":\"{}\"}}\n", n % 100, &letters[n % 4096..][..bytes])
    };
    server.pipe(&["import", "-"], (0..records).map(line).collect::<String>().as_bytes())
}

pub fn lines(text: &str) -> BTreeSet<&str> {
    text.lines().collect()
}

fn names(records: &[Value]) -> BTreeSet<String> {
    records.iter().map(|record| format!("{}@{}", record["key"], record["version"])).collect()
}

/// `import` appends `records` records to `topic`.
pub fn a_restore_gives_every_record_and_the_other_half(
    place: &Place,
    (topic, records): (&str, usize),
    import: impl Fn(&Server),
) {
    let (mut server, all) = (place.start(&[]), format!("{topic}/**"));
    server.run(&["topic", "create", topic, "--dedupe-window", "2h"]).ok();
    import(&server);
    server.run(&["group", "create", "g", &all]).ok();
    let first = names(&server.json(&["consume", "g", "--limit", &(records / 2).to_string()]));
    assert_eq!(server.json(&["flush"]), [json!({"flushed": true})]);
    assert!(server.figure("store_puts") > 0 && server.figure("store_failures") == 0);
    let before = server.run(&["read", &all, "--json"]).ok();
    server.kill();
    drop(server);

    place.refuses(&[], 2, "add --restore");
    let mut server = place.start(&["--restore"]);
    let after = server.run(&["read", &all, "--json"]).ok();
    assert!(lines(&before).len() == records && lines(&before) == lines(&after));
    assert_eq!(server.json(&["topic", "show", topic])[0]["dedupe_window"], "2h");
    let second = server.json(&["consume", "g", "--idle-exit", "3s"]);
    assert_eq!((first.len(), second.len()), (records / 2, records - records / 2));
    assert_eq!(first.union(&names(&second)).count(), records);

    // It is an ordinary server from here on, with the flag or without.
    let key = second[0]["key"].as_str().unwrap();
    let last = server.json(&["read", key, "--last"])[0]["version"].as_u64().unwrap();
    server.restart();
    assert_eq!(server.json(&["append", key, "next"])[0]["version"], last + 1);
}

/// The bytes that the files under `path` take of their disk.
fn disk_use(path: &Path) -> u64 {
    let each =
        path.read_dir().into_iter().flatten().flatten().map(|entry| match entry.metadata() {
            Ok(facts) if facts.is_dir() => disk_use(&entry.path()),
            facts => facts.map_or(0, |facts| facts.blocks() * 512),
        });
    each.sum()
}

pub fn ten_times_the_local_disk_is_written_and_read_back(place: &Place) {
    const BUDGET: usize = 32 << 20;
    const VALUE: usize = 64 << 10;
    let mut server = place.start(&["--shards", "1", "--local-disk", "32MiB"]);
    let (data, is_done) = (server.data(), AtomicBool::new(false));
    let most = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            // A walk is not one moment, so it takes two in a row to show an excess.
            let mut most = 0;
            while !is_done.load(Relaxed) {
                most = most.max(disk_use(&data).min(disk_use(&data)));
                std::thread::sleep(Duration::from_millis(5));
            }
            most
        });
        let _stop = Raise(&is_done);
        let (mut sent, per_round) = (Vec::new(), BUDGET / VALUE);
        for round in 0..10 {
            fastrand::seed(round);
            fill(&server, per_round, VALUE).ok();
            fastrand::seed(round);
            let letters: String = (0..VALUE + 4096).map(|_| fastrand::alphanumeric()).collect();
            sent.push(letters);
        }
        server.kill();
        server.restart();
        let values = server.run(&["read", "t/**", "--raw"]);
        let wanted = sent.iter().flat_map(|it| (0..per_round).map(|n| &it[n..][..VALUE]));
        assert!(values.ok().lines().eq(wanted));
        assert_eq!(server.json(&["read", "t/7"]).len(), 10 * per_round.div_ceil(100));
        is_done.store(true, Relaxed);
        watcher.join().unwrap()
    });
    assert!((BUDGET as u64 / 2..=BUDGET as u64).contains(&most), "{most} bytes on the disk");
    assert!(server.figure("cold_chunks_fetched") > 0);
    server.stop();
    let mut verify = server.command(&["verify", "--data", data.to_str().unwrap()]);
    verify.envs(place.environment.iter().cloned());
    assert!(crate::harness::run(verify, b"").ok().starts_with("no damage in 5"));
}

/// Sets its flag when it is dropped, so that a failure ends a watcher too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub fn a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced(place: &Place) {
    let mut former = place.start(&["--upload-after", "1h"]);
    former.run(&["topic", "create", "t", "--durability", "store"]).ok();
    fill(&former, 1000, 20).ok();

    let server = place.start(&["--restore"]);
    assert_eq!(server.json(&["read", "t/**"]).len(), 1000);
    former.run(&["append", "t/1", "late"]).fails(1, "another server has taken over");
    assert_eq!(server.json(&["append", "t/1", "next"])[0]["version"], 11);
    former.kill();
    former.launch().wait().fails(1, "another server has taken over");
    assert_eq!(server.json(&["append", "t/1", "next"])[0]["version"], 12);
}

pub fn retention_frees_the_store_and_a_restore_has_what_is_owed(place: &Place) {
    let flags = ["--shards", "1", "--segment-size", "1MB"];
    let mut server = place.start(&flags);
    server.run(&["group", "create", "g", "t/7"]).ok();
    fill(&server, 400, 30_000).ok();
    server.run(&["flush"]).ok();
    server.run(&["topic", "set", "t", "--retain-for", "1s"]).ok();
    wait_until("nothing can be read", || server.run(&["read", "t/**"]).ok().is_empty());
    wait_until("the store needs a tenth", || {
        server.figure("segments_thinned") > 0 && server.figure("tiered_bytes") < 1_200_000
    });
    server.kill();
    let server = place.start(&[&flags[..], &["--restore"]].concat());
    assert_eq!(server.run(&["read", "t/**"]).ok(), "");
    let owed = server.json(&["consume", "g", "--idle-exit", "2s"]);
    assert_eq!(names(&owed), (1..=4).map(|version| format!("\"t/7\"@{version}")).collect());
}
