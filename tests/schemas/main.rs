//! Schemas, as users meet them: through the command line, against a real server.
#![cfg(feature = "schemas")]

#[path = "../harness/mod.rs"]
pub mod harness;

mod asyncapi;
mod catalog;
mod import;
mod real_orders;
mod values;

use crate::harness::{Finished, Server};

/// One record in the three languages, under the extension of each.
const ORDERS: [(&str, &str); 3] = [
    (
        "json",
        r#"{"type":"object","required":["id","price"],"properties":{
            "id":{"type":"integer"},"price":{"type":"number","multipleOf":0.01}MORE}}"#,
    ),
    (
        "avsc",
        r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},
            {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":12,"scale":2}}MORE]}"#,
    ),
    ("proto", r#"syntax = "proto3"; message Order { int64 id = 1; double price = 2; MORE }"#),
];

/// The record of [`ORDERS`], which from version 2 on has an optional `note`.
fn order(extension: &str, version: u32) -> String {
    let note = match extension {
        _ if version == 1 => "",
        "json" => r#","note":{"type":"string"}"#,
        "avsc" => r#",{"name":"note","type":["null","string"],"default":null}"#,
        _ => "optional string note = 3;",
    };
    ORDERS.iter().find(|it| it.0 == extension).unwrap().1.replace("MORE", note)
}

fn file(server: &Server, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = server.scratch().join(name);
    std::fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

fn add(server: &Server, name: &str, extension: &str, text: impl AsRef<[u8]>) -> Finished {
    server.run(&[
        "schema",
        "add",
        name,
        &file(server, &format!("schema.{extension}"), text),
        "--json",
    ])
}

/// Makes the topic `name`, with a schema of that name.
fn topic(server: &Server, name: &str, extension: &str, text: &str) {
    add(server, name, extension, text).ok();
    server.run(&["topic", "create", name, "--schema", name]).ok();
}

/// The values of a key, as `read --json` gives them.
fn values(server: &Server, key: &str) -> Vec<String> {
    let records = server.json(&["read", key]);
    records.iter().map(|record| record["value"].as_str().unwrap_or("none").to_owned()).collect()
}
