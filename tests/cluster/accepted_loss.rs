//! Topics below `store`: they must say so, show what is at stake, and lose no more than that.

use serde_json::Value;

use crate::fleet::Fleet;
use crate::harness::Server;

/// Appends a record to each of 30 keys of the topic `t`.
fn write(server: &Server) {
    let line = |key| format!("{{\"key\":\"t/{key}\",\"value\":\"x\"}}\n");
    server.pipe(&["import", "-"], (0..30).map(line).collect::<String>().as_bytes()).ok();
}

fn show(server: &Server, topic: &str) -> Value {
    server.json(&["topic", "show", topic]).remove(0)
}

/// The records of `t`, and how many of them the store lacks.
fn counts(server: &Server) -> [u64; 2] {
    let topic = show(server, "t");
    ["records", "records_not_in_store"].map(|name| topic[name].as_u64().unwrap())
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_is_back_in_time_loses_nothing_and_a_failover_only_what_was_shown() {
    let flags = ["--shards", "2", "--lease", "20s", "--upload-after", "1h"];
    let mut fleet = Fleet::plan().nodes(2).flags(&flags).start();
    let (stays, fails) = (fleet.owner(0), fleet.owner(1));
    let node = &fleet.nodes[stays];
    node.run(&["append", "new/key", "x"]).ok();
    assert_eq!(show(node, "new")["durability"], "store");
    node.run(&["topic", "set", "new", "--durability", "disk"]).fails(2, "--accept-loss");
    node.run(&["topic", "create", "t", "--durability", "disk"]).fails(2, "--accept-loss");
    node.run(&["topic", "delete", "new", "--yes"]).ok();
    node.run(&["topic", "create", "t", "--durability", "disk", "--accept-loss"]).ok();
    write(node);
    assert_eq!(counts(node), [30, 30]);

    fleet.nodes[fails].kill();
    fleet.nodes[fails].restart();
    fleet.settle();
    let node = &fleet.nodes[stays];
    assert_eq!(counts(node)[0], 30);
    node.run(&["flush"]).ok();
    write(node);
    assert_eq!(counts(node), [60, 30]);

    fleet.nodes[fails].kill();
    fleet.settle();
    let [left, unstored] = counts(&fleet.nodes[stays]);
    assert!((31..60).contains(&left) && left - unstored == 30, "{left} and {unstored}");

    // Its directory has the lost records, and is stale.
    fleet.nodes[fails].restart();
    fleet.settle();
    assert_eq!(fleet.nodes[fails].json(&["read", "t/**"]).len() as u64, left);
}
