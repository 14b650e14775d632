//! The command line through any node, and `cluster` itself.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fleet::{Cut, Fleet};
use crate::harness::{Server, wait_until};

fn lines(keys: usize, value: &str) -> String {
    (0..keys)
        .map(|key| format!("{}\n", json!({ "key": format!("t/{key}"), "value": value })))
        .collect()
}

fn row<'a>(rows: &'a [Value], address: &str) -> &'a Value {
    rows.iter().find(|row| row["address"] == address).unwrap()
}

#[test]
fn a_lone_server_is_shown_as_one_node_and_cannot_be_drained() {
    let server = Server::start();
    let rows = server.json(&["cluster", "status"]);
    assert_eq!(
        (rows.len(), &rows[0]["shards"], &rows[0]["lease"]),
        (1, &json!([0, 1]), &json!(null))
    );
    server.run(&["cluster", "drain", server.address()]).fails(2, "cluster");
}

#[test]
#[ignore = "needs etcd"]
fn every_node_takes_every_command_with_tokens_and_tls() {
    let fleet = Fleet::plan().tls().flags(&["--auth", "--lease", "30s"]).start();
    let [a, b, c] = &fleet.nodes[..] else { panic!("it has three nodes") };
    a.run(&["group", "create", "g", "t/**"]).ok();
    b.pipe(&["import", "-"], lines(60, "v").as_bytes()).ok();
    for node in [a, b, c] {
        assert_eq!(node.json(&["read", "t/**"]).len(), 60);
        assert_eq!(node.json(&["keys", "t/**", "--count"]), [json!({ "keys": 60 })]);
        assert_eq!(node.json(&["group", "show", "g"])[0]["unread"], 60);
        assert_eq!(node.json(&["cluster", "status"]), a.json(&["cluster", "status"]));
    }
    assert_eq!(c.json(&["consume", "g", "--limit", "60"]).len(), 60);
    c.run(&["flush"]).ok();
    let top = &b.json(&["top", "--interval", "100ms"])[0];
    assert_eq!((&top["now"]["records"], &top["groups"][0]["lag"]), (&json!(60), &json!(0)));

    let shards = a.json(&["stats", "--by-shard"]);
    let nodes: BTreeSet<_> = shards.iter().map(|shard| shard["node"].as_str().unwrap()).collect();
    assert_eq!(nodes, [a, b, c].iter().map(|node| node.address()).collect());
    // A figure of the process counts once for each node.
    assert_eq!((a.figure("records_appended"), a.figure("shards_in_memory")), (60, 6));

    let token = a.json(&["token", "create", "default", "--allow", "read:t/**"]).remove(0);
    let scoped =
        |args: &[&str]| c.run(&[&["--token", token["token"].as_str().unwrap()], args].concat());
    assert_eq!(scoped(&["read", "t/**"]).ok().lines().count(), 60);
    scoped(&["cluster", "drain", a.address()]).fails(1, "admin");
    b.run(&["token", "revoke", token["id"].as_str().unwrap()]).ok();
    scoped(&["read", "t/**"]).fails(1, "token");
}

#[test]
#[ignore = "needs etcd"]
fn a_node_is_drained_and_resumed_under_an_import_and_consumers() {
    let fleet = Fleet::plan().nodes(2).flags(&["--lease", "30s"]).start();
    let (lead, other) = (&fleet.nodes[fleet.owner(0)], &fleet.nodes[1 - fleet.owner(0)]);
    for group in ["exec", "manual"] {
        lead.run(&["group", "create", group, "t/**"]).ok();
    }
    let mut import = lead.spawn(&["--json", "import", "-"]);
    let script = "echo $STRANDLOG_KEY $STRANDLOG_VERSION $STRANDLOG_ATTEMPT";
    let mut exec = lead.spawn(&["consume", "exec", "--exec", script]);
    let mut manual = lead.spawn(&["consume", "manual", "--manual"]);
    let mut round = |version: u64| {
        import.send(lines(12, "v").trim_end());
        let (mut run, mut shown) = (BTreeSet::new(), BTreeSet::new());
        while run.len() < 12 {
            let line = exec.line();
            assert!(line.ends_with(" 1"), "a move has cost an attempt: {line}");
            run.extend(line.strip_suffix(&format!(" {version} 1")).map(str::to_owned));
        }
        while shown.len() < 12 {
            let it = manual.json();
            manual.send(
                &json!({ "op": "ack", "key": it["key"], "version": it["version"] }).to_string(),
            );
            shown.extend((it["version"] == version).then(|| it["key"].to_string()));
        }
    };
    round(1);
    let drained = lead.json(&["cluster", "drain", lead.address()]);
    assert_eq!(drained, [json!({ "node": lead.address(), "drained": true })]);
    let rows = lead.json(&["cluster", "status"]);
    assert_eq!(row(&rows, lead.address())["state"], "drained");
    assert_eq!(row(&rows, other.address())["shards"], json!([0, 1, 2, 3, 4, 5]));
    let table = lead.run(&["cluster", "status"]).ok();
    assert!(table.starts_with("ADDRESS") && table.contains("6 (0-5)"), "{table}");
    round(2);

    lead.run(&["cluster", "drain", other.address()]).fails(1, "room");
    lead.run(&["cluster", "drain", "nowhere:1"]).fails(1, "nowhere:1");
    other.run(&["cluster", "resume", lead.address()]).ok();
    round(3);
    fleet.settle();
    round(4);
    assert_eq!(import.finish().json()[0]["records"], 48);
    manual.finish().ok();
    exec.signal(Signal::TERM);
    exec.wait().ok();
}

#[test]
#[ignore = "needs etcd"]
fn status_needs_no_owner_and_a_command_says_why_it_waits() {
    let mut fleet = Fleet::plan().nodes(2).flags(&["--max-shards", "3"]).start();
    let lead = fleet.owner(0);
    let orphans: Vec<_> = fleet.shards_of(lead).iter().map(|shard| shard.0).collect();
    fleet.nodes[lead].kill();
    let node = &fleet.nodes[1 - lead];
    let unowned = json!({ "address": null, "state": "unowned", "shards": orphans });
    wait_until("the lease has passed", || {
        let status = node.run(&["--json", "cluster", "status"]);
        status.code == Some(0) && status.json().contains(&unowned)
    });
    node.run(&["append", "t/a", "v", "--timeout", "1s"]).fails(1, "shard 0");

    node.etcd().cut(Cut::Refuse);
    let follower = node.spawn(&["read", "t/**", "--follow"]);
    wait_until("it has noticed", || node.run(&["cluster", "status"]).code == Some(1));
    let status = node.run(&["cluster", "status"]);
    status.fails(1, "etcd");
    assert!(String::from_utf8_lossy(&status.stdout).contains(node.address()));
    wait_until("the follower says why it waits", || follower.stderr().contains("note: waiting"));
    node.run(&["append", "t/a", "v", "--timeout", "1s"]).fails(1, "etcd");
}

#[test]
#[ignore = "needs etcd"]
fn a_consumer_that_waits_for_a_failover_is_not_idle() {
    let fleet = Fleet::plan().nodes(2).start();
    let (lead, other) = (&fleet.nodes[fleet.owner(0)], &fleet.nodes[1 - fleet.owner(0)]);
    lead.run(&["group", "create", "g", "t/**"]).ok();
    lead.pipe(&["import", "-"], lines(30, "v").as_bytes()).ok();
    let mut consumer = lead.spawn(&["consume", "g", "--manual", "--idle-exit", "500ms"]);
    let ack = |it: &Value| json!({ "op": "ack", "key": it["key"], "version": 1 }).to_string();
    let held: Vec<_> = (0..30).map(|_| consumer.json()).collect();
    other.freeze();
    held.iter().for_each(|it| consumer.send(&ack(it)));

    // The frozen node never confirms its acks, so its successor delivers those records again.
    let mut again = vec![consumer.json()];
    wait_until("all are delivered", || lead.json(&["group", "show", "g"])[0]["unread"] == 0);
    let count = lead.json(&["group", "show", "g"])[0]["unacked"].as_u64().unwrap();
    again.extend((1..count).map(|_| consumer.json()));
    again.iter().for_each(|it| consumer.send(&ack(it)));
    let ended = consumer.wait();
    assert!(ended.ok().is_empty() && ended.stderr.contains("did not confirm"), "{ended:?}");
    assert_eq!(lead.json(&["group", "show", "g"])[0]["unacked"], 0);
}
