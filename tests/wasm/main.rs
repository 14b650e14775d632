//! WASM modules in a real server, through the command line.

#![cfg(feature = "wasm")]

#[path = "../harness/mod.rs"]
pub mod harness;

mod examples;
mod filters;
mod folds;
mod hooks;
mod modules;

use serde_json::{Value, json};

use crate::harness::{Finished, Server, wait_until};

/// It works at all three points, and goes wrong as a value's first byte tells it to.
const MOODY: &str = include_str!("moody.wat");

/// Each value that has it go wrong, and what the user must then be told.
const FAULTS: [(&str, &str); 5] = [
    ("Loop", "ran out of fuel"),
    ("Trap", "trapped"),
    ("Hoard", "bytes of memory"),
    ("Recurse", "ran out of stack"),
    ("Fail", "not today"),
];

fn add(server: &Server, name: &str, module: impl AsRef<[u8]>) -> Finished {
    std::fs::write(server.scratch().join("module"), module).unwrap();
    server.run(&["--json", "extension", "add", name, "module"])
}

/// A server that has [`MOODY`] as `moody`.
fn with_moody() -> Server {
    let server = Server::start();
    add(&server, "moody", MOODY).ok();
    server
}

/// Runs the words of `line`.
#[track_caller]
fn run(server: &Server, line: &str) -> Finished {
    server.run(&line.split(' ').collect::<Vec<_>>())
}

fn lines(records: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Vec<u8> {
    let line = |key: &str, value: &str| format!("{}\n", json!({"key": key, "value": value}));
    records.into_iter().flat_map(|it| line(it.0.as_ref(), it.1.as_ref()).into_bytes()).collect()
}

#[track_caller]
fn fill(server: &Server, records: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) {
    server.pipe(&["import", "-"], &lines(records)).ok();
}

/// The values that `line` prints as JSON, key by key.
#[track_caller]
fn values(server: &Server, line: &str) -> Vec<String> {
    let mut records = run(server, &format!("--json {line}")).json();
    records.sort_by_key(|record| record["key"].to_string());
    records.iter().map(|record| record["value"].as_str().unwrap().to_owned()).collect()
}

/// Waits until `key` starts with a snapshot through `version` or later, and gives its records.
#[track_caller]
fn folded(server: &Server, key: &str, version: u64) -> Vec<Value> {
    let mut records = Vec::new();
    wait_until("the key is folded", || {
        records = server.json(&["read", key]);
        records[0]["snapshot"] == true && records[0]["version"].as_u64() >= Some(version)
    });
    records
}
