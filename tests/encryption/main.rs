//! Encryption at rest, with the real binary: what its files and objects show, and what a wrong key does.

#![cfg(feature = "encryption")]

mod embedded;
#[path = "../harness/mod.rs"]
pub mod harness;
mod keys;
mod rotation;
mod secrecy;
mod tampering;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Finished, Server};

/// Part of every name, key, value, header and id that the tests use.
const MARKER: &str = "hushhush-";
const TOPIC: &str = "hushhush-topic";
const GROUP: &str = "hushhush-group";

/// A server with one shard and small segments that has not started, and has no key yet.
fn prepare(flags: &[&str]) -> Server {
    let flags = [&["--shards", "1", "--segment-size", "1MB"], flags].concat();
    Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &flags)
}

/// Adds a key to the file `keys`, which the server has from its next start. Gives the key's id.
fn new_key(server: &mut Server) -> String {
    use_keys(server, "keys");
    server.json(&["encryption", "new-key", "keys"])[0]["key"].as_str().unwrap().to_owned()
}

fn use_keys(server: &mut Server, file: &str) {
    let path = server.scratch().join(file);
    server.set_variable("STRANDLOG_KEY_FILE", path.to_str().unwrap());
}

/// Gives it a store in its own scratch directory.
fn add_store(server: &mut Server) -> String {
    let url = format!("file://{}/store", server.scratch().display());
    server.set_variable("STRANDLOG_STORE", &url);
    url
}

/// A running server under a new key.
fn encrypted() -> (Server, String) {
    let mut server = prepare(&[]);
    let key = new_key(&mut server);
    server.restart();
    (server, key)
}

/// Imports `rows` records, and appends one with every part that a record can have.
fn write(server: &Server, round: &str, rows: usize) {
    let filling = "hushhush-value ".repeat(40);
    let row = |row| {
        format!("{{\"k\":\"hushhush-key-{}\",\"v\":\"{round} {row} {filling}\"}}\n", row % 50)
    };
    let (input, key): (String, _) = ((0..rows).map(row).collect(), format!("{TOPIC}/{{k}}"));
    server.pipe(&["import", "-", "--key", &key], input.as_bytes()).ok();
    let (key, id) = (format!("{TOPIC}/hushhush-{round}"), format!("hushhush-id-{round}"));
    server
        .run(&[
            "append",
            &key,
            "hushhush-lone",
            "--id",
            &id,
            "--header",
            "hushhush-name=hushhush-header",
        ])
        .ok();
}

fn read(server: &Server) -> Vec<Value> {
    server.json(&["read", &format!("{TOPIC}/**")])
}

fn verify(server: &Server, flags: &[&str]) -> Finished {
    server.run(&[&["verify", "--data", "data"], flags].concat())
}

/// What `encryption keys` says of each key, and of `plain`.
fn states(server: &Server) -> BTreeMap<String, String> {
    let lines = server.json(&["encryption", "keys", "--data", "data", "--key-file", "keys"]);
    let text = |value: &Value| value.as_str().unwrap_or("plain").to_owned();
    lines.iter().map(|line| (text(&line["key"]), text(&line["state"]))).collect()
}

/// Every file under `directory`, but for those that a running server has just removed.
fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let each = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => fs::read(&path).map(|bytes| (path, bytes)).into_iter().collect(),
    };
    each.flat_map(read).collect()
}

/// What a file's name says that it is.
fn kind(path: &Path) -> &str {
    path.extension().or(path.file_name()).unwrap().to_str().unwrap()
}

/// The files and objects that show the marker.
fn telling(server: &Server) -> Vec<PathBuf> {
    let mut all = files(server.scratch());
    all.retain(|_, bytes| memchr::memmem::find(bytes, MARKER.as_bytes()).is_some());
    all.into_keys().collect()
}
