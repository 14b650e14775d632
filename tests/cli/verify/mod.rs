//! `verify` and `--repair` on real files, and what readers and groups get before and after.

mod files;
mod gaps;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Finished, Server, command, run};

/// Enough for more than one segment of one shard.
const RECORDS: usize = 1500;
const KEYS: usize = 50;

/// A stopped server with sealed and live segments, an index, and a group that has had nothing.
fn stopped() -> Server {
    let mut server = Server::start_with(&["--shards", "1", "--segment-size", "1MB"]);
    server.run(&["group", "create", "g", "orders/**"]).ok();
    let line = |number: usize| {
        format!(
            "{{\"key\":\"orders/{}\",\"value\":\"<{number}>{}\"}}\n",
            number % KEYS,
            "x".repeat(900)
        )
    };
    for start in (0..RECORDS).step_by(RECORDS / 5) {
        let lines: String = (start..start + RECORDS / 5).map(line).collect();
        server.pipe(&["import", "-"], lines.as_bytes()).ok();
    }
    server.run(&["append", "other/k", "untouched"]).ok();
    server.stop();
    server
}

fn verify(server: &Server, flags: &[&str]) -> Finished {
    let mut verify = command(&["verify", "--data"]);
    verify.arg(server.data()).args(flags);
    run(verify, b"")
}

fn lines(finished: &Finished) -> Vec<Value> {
    let text = String::from_utf8_lossy(&finished.stdout);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Repairs, and checks that neither a check nor a second repair then finds anything.
#[track_caller]
fn repair(server: &Server) -> Value {
    let summary = verify(server, &["--repair", "--yes", "--json"]).json().pop().unwrap();
    let repaired = contents(&server.data());
    let again = verify(server, &["--repair", "--yes", "--json"]).json();
    assert_eq!((again.len(), &again[0]["damaged_files"]), (1, &0.into()), "{again:?}");
    assert!(contents(&server.data()) == repaired);
    summary
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => all.extend(contents(&path)),
            false => _ = all.insert(path.clone(), fs::read(path).unwrap()),
        }
    }
    all
}

fn flip(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 4;
    fs::write(path, bytes).unwrap();
}

/// Flips a bit of the record with that number, and says where.
fn rot(server: &Server, number: usize) -> (PathBuf, usize) {
    let needle = format!("<{number}>x");
    let place = |(path, bytes): (PathBuf, Vec<u8>)| {
        let is_segment = path.extension().is_some_and(|kind| kind == "log" || kind == "packed");
        Some((path, memchr::memmem::find(&bytes, needle.as_bytes()).filter(|_| is_segment)? + 20))
    };
    let (path, at) = contents(&server.data()).into_iter().find_map(place).unwrap();
    flip(&path, at);
    (path, at)
}

/// The numbers of the records that were printed, each of which must be as it was appended.
fn numbers(finished: &Finished) -> Vec<usize> {
    let number = |record: &Value| {
        let (number, rest) = record["value"].as_str().unwrap()[1..].split_once('>').unwrap();
        let number: usize = number.parse().unwrap();
        assert_eq!(record["key"], format!("orders/{}", number % KEYS));
        assert_eq!((&record["version"], rest), (&(number / KEYS + 1).into(), &*"x".repeat(900)));
        number
    };
    lines(finished).iter().map(number).collect()
}

fn absent(numbers: &[usize]) -> Vec<usize> {
    let present: std::collections::BTreeSet<_> = numbers.iter().collect();
    (0..RECORDS).filter(|number| !present.contains(number)).collect()
}

fn gaps(finished: &Finished) -> usize {
    finished
        .stderr
        .lines()
        .filter(|line| line.starts_with("gap: ") && line.contains("\"orders\""))
        .count()
}
