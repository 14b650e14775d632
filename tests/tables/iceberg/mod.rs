//! Iceberg tables.

mod catalog;
mod columns;
mod commands;
mod gaps;
mod kills;
mod outside;
mod reader;
mod services;
mod writers;

use std::path::PathBuf;

use serde_json::Value;

use self::reader::Row;
use crate::harness::Server;

/// Makes the table `t` of `pattern`, in the directory `lake`.
#[track_caller]
fn create(server: &Server, pattern: &str, flags: &[&str]) {
    server.run(&[&["table", "create", "t", pattern, "--warehouse", "lake"], flags].concat()).ok();
}

fn folder(server: &Server) -> PathBuf {
    server.scratch().join("lake/t")
}

/// Syncs the table `t`, and gives what that prints.
#[track_caller]
fn sync(server: &Server) -> Value {
    server.json(&["table", "sync", "t"]).remove(0)
}

#[track_caller]
fn show(server: &Server) -> Value {
    server.json(&["table", "show", "t"]).remove(0)
}

/// Syncs it and reads it.
#[track_caller]
fn rows(server: &Server) -> Vec<Row> {
    let synced = sync(server);
    let rows = reader::read(synced["metadata_location"].as_str().unwrap());
    assert_eq!(synced["records"], rows.len());
    rows
}

/// Each row as `key@version`.
fn names(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| format!("{}@{}", row["key"], row["version"])).collect()
}

#[track_caller]
fn append(server: &Server, keys: &[&str]) {
    keys.iter().for_each(|key| _ = server.run(&["append", key, "v"]).ok());
}

/// Adds a version of the schema `s` from a file with `ending`, and puts the topic `t` under it.
#[track_caller]
fn set_schema(server: &Server, ending: &str, text: &str) {
    let file = format!("schema.{ending}");
    std::fs::write(server.scratch().join(&file), text).unwrap();
    server.run(&["schema", "add", "s", &file]).ok();
    server.run(&["topic", "create", "t"]).ok();
    server.run(&["topic", "set", "t", "--schema", "s"]).ok();
}
