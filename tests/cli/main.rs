//! The command line, run as users run it, against a real server.

#[path = "../harness/mod.rs"]
pub mod harness;

mod append;
mod callbacks;
mod consume;
mod group;
mod import;
mod read;
mod real_orders;
mod retention;
mod serve;
mod snapshot;
mod topic;
mod verify;

use serde_json::Value;

use crate::harness::Server;

/// Appends one record for each of `keys`, whose value is its place in the list.
fn fill(server: &Server, keys: impl IntoIterator<Item = impl AsRef<str>>) {
    let line =
        |(place, key): (usize, &str)| format!("{{\"key\":\"{key}\",\"value\":\"{place}\"}}\n");
    let keys: Vec<_> = keys.into_iter().collect();
    let lines: String = keys.iter().map(AsRef::as_ref).enumerate().map(line).collect();
    server.pipe(&["import", "-"], lines.as_bytes()).ok();
}

/// A record as `key@version`.
fn name(record: &Value) -> String {
    format!("{}@{}", record["key"].as_str().unwrap(), record["version"])
}

/// The names of `records`, sorted, since the order across keys is not fixed.
fn names(records: &[Value]) -> Vec<String> {
    let mut names: Vec<_> = records.iter().map(name).collect();
    names.sort();
    names
}
