//! How a node starts and stops: founding a cluster, joining one, and all that is refused.

mod conversion;
#[cfg(feature = "encryption")]
mod keys;
mod life;
mod refusals;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::fleet::{Fleet, Node, Plan};
use crate::harness::Server;

/// Few shards, and a lease that a busy machine does not outlast.
fn plan(nodes: usize) -> Plan {
    Fleet::plan().nodes(nodes).flags(&["--shards", "3", "--lease", "20s"])
}

/// Appends a record to each of 30 keys of the topic `t`.
#[track_caller]
fn write(server: &Server, value: &str) {
    let line = |key| format!("{{\"key\":\"t/{key}\",\"value\":\"{value}\"}}\n");
    server.pipe(&["import", "-"], (0..30).map(line).collect::<String>().as_bytes()).ok();
}

/// Checks that each of those keys has just `values`, in order.
#[track_caller]
fn check(server: &Server, values: &[&str]) {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for record in server.json(&["read", "t/**"]) {
        keys.entry(record["key"].to_string()).or_default().push(record["value"].clone());
    }
    assert_eq!(keys.len(), 30);
    keys.values().for_each(|found| assert_eq!(found, values));
}

/// Every file under `directory`, with its bytes.
fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let each = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => fs::read(&path).map(|bytes| (path, bytes)).into_iter().collect(),
    };
    each.flat_map(read).collect()
}

/// Checks that a start exits with `code`, names `cause`, and changes no file of its directory.
#[track_caller]
fn refuses(server: &mut Server, code: i32, cause: &str) -> String {
    let before = files(&server.data());
    let ended = server.launch().wait();
    ended.fails(code, cause);
    assert!(files(&server.data()) == before, "a refused start has changed its directory");
    ended.stderr
}

/// Has `node` run as a single server from its next start on.
fn part(node: &mut Node) {
    ["--etcd", "--lease"].into_iter().for_each(|flag| node.remove_flag(flag));
}

/// Undoes [`part`].
fn rejoin(node: &mut Node) {
    let url = format!("http://{}", node.etcd().address());
    node.set_flag("--etcd", &url);
    node.set_flag("--lease", "20s");
    node.flags().retain(|flag| flag != "--restore");
}

/// Starts a single server that takes the fleet's store over, and gives its index.
#[track_caller]
fn restore(fleet: &mut Fleet) -> usize {
    let index = fleet.prepare_node();
    part(&mut fleet.nodes[index]);
    fleet.nodes[index].flags().push("--restore".into());
    fleet.nodes[index].restart();
    index
}
