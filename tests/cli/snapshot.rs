//! `snapshot` and `delete`, and what `read` and `import` make of them.

use serde_json::json;

use crate::harness::{Server, wait_until};
use crate::{fill, names};

/// `t/a` has the versions 1 to 3, and a snapshot through 2.
fn server_with_snapshot() -> Server {
    let server = Server::start();
    fill(&server, ["t/a", "t/a", "t/a"]);
    let taken = server.json(&["snapshot", "t/a", "--through", "2", r#"{"sum":1}"#]);
    assert_eq!(taken, [json!({"key": "t/a", "version": 2, "snapshot": true})]);
    server
}

#[test]
fn a_snapshot_is_marked_in_every_form() {
    let server = server_with_snapshot();
    let records = server.json(&["read", "t/a"]);
    assert_eq!(names(&records), ["t/a@2", "t/a@3"]);
    assert_eq!((&records[0]["snapshot"], records[1].get("snapshot")), (&json!(true), None));
    assert!(server.run(&["read", "t/a"]).ok().contains("t/a  v2  snapshot  {\"sum\":1}\n"));
    let sheet = server.run(&["read", "t/a", "--csv"]).ok();
    let cells: Vec<_> = sheet.lines().map(|line| line.splitn(5, ',').last().unwrap()).collect();
    assert_eq!(cells, ["sum,_snapshot,value", "1,true,", ",,2"]);
}

#[test]
fn a_snapshot_comes_from_stdin_up_to_the_limit_and_within_the_keys_history() {
    let server = server_with_snapshot();
    let (snapshot, value) = (["snapshot", "t/a", "--through", "3"], vec![b'x'; (8 << 20) + 1]);
    server.pipe(&snapshot, &value).fails(2, "limit");
    server.run(&["snapshot", "t/a", "--through", "4", "x"]).fails(2, "version 3");
    server.run(&["snapshot", "t/a", "--through", "1", "x"]).fails(2, "t/a");
    server.run(&["snapshot", "t/a", "--through", "0", "x"]).fails(2, "--through");
    server.run(&["snapshot", "u/a", "--through", "1", "x"]).fails(2, "no records");
    server.pipe(&snapshot, &value[1..]).ok();
    assert_eq!(server.run(&["read", "t/a", "--raw"]).ok().len(), value.len());
}

#[test]
fn a_copy_keeps_a_snapshot_and_replaces_no_other_records() {
    let (source, target) = (server_with_snapshot(), Server::start());
    let lines = source.run(&["read", "t/**", "--json"]).stdout;
    assert_eq!(target.pipe(&["import", "-", "--json"], &lines).json()[0]["records"], 2);
    let copy = target.json(&["read", "t/a"]);
    assert_eq!(names(&copy), ["t/a@1", "t/a@2"]);
    assert_eq!((&copy[0]["snapshot"], &copy[0]["value"]), (&json!(true), &json!(r#"{"sum":1}"#)));

    target.pipe(&["import", "-"], &lines).fails(3, "line 1");
    assert_eq!(target.json(&["read", "t/a"]), copy);
    let null = br#"{"key":"t/b","snapshot":true,"value":null}"#;
    target.pipe(&["import", "-"], null).fails(2, "null");
}

#[test]
fn asking_for_removed_records_is_noted_and_is_no_failure() {
    let server = Server::start();
    fill(&server, ["t/a", "t/a", "t/a"]);
    server.run(&["read", "t/**", "--limit", "1", "--cursor", "cursor"]).ok();
    let deleted = server.json(&["delete", "t/a"]);
    assert_eq!(deleted, [json!({"key": "t/a", "version": 3, "records": 3})]);
    assert_eq!(server.run(&["delete", "t/a"]).ok(), "t/a had no records to read\n");
    server.run(&["delete", "t/*"]).fails(2, "*");
    fill(&server, ["t/a"]);

    for read in [["t/**", "--cursor", "cursor"], ["t/a", "--from-version", "2"]] {
        let read = server.run(&[&["read", "--json"], &read[..]].concat());
        assert_eq!(names(&read.json()), ["t/a@4"]);
        assert!(read.stderr.starts_with("gap: ") && read.stderr.contains("removed"), "{read:?}");
    }
    for read in [&["read", "t/a"][..], &["read", "t/**", "--cursor", "cursor"]] {
        assert_eq!(server.run(read).stderr, "");
    }
}

#[test]
fn an_imported_snapshot_outlasts_a_wait_and_a_second_run_undoes_no_later_one() {
    let server = Server::start();
    server.run(&["group", "create", "g", "t/**"]).ok();
    server.run(&["topic", "create", "t", "--commit-group", "g"]).ok();
    let lines = br#"{"key":"t/a","value":"120","snapshot":true,"id":"1"}
        {"key":"t/a","value":"+5","id":"2"}"#;
    server.pipe(&["import", "-", "--timeout", "100ms"], lines).fails(1, "line 1");
    assert_eq!(server.json(&["read", "t/a"])[0]["snapshot"], true);

    server.run(&["topic", "set", "t", "--commit-group", "none"]).ok();
    for (through, left) in [("1", "121\n+5\n"), ("2", "121\n")] {
        server.run(&["snapshot", "t/a", "--through", through, "121"]).ok();
        server.pipe(&["import", "-"], lines).ok();
        assert_eq!(server.run(&["read", "t/a", "--raw"]).ok(), left);
    }
}

#[test]
fn a_duplicate_is_not_told_of_the_ack_of_a_keys_next_life() {
    let server = Server::start();
    server.run(&["topic", "create", "t", "--forget-after", "1s"]).ok();
    server.run(&["group", "create", "g", "t/**"]).ok();
    server.run(&["append", "t/a", "first", "--id", "A"]).ok();
    server.run(&["delete", "t/a"]).ok();
    let as_new = ["append", "t/a", "second", "--expect-version", "0"];
    wait_until("it is forgotten", || server.run(&as_new).code == Some(0));
    server.run(&["consume", "g", "--exec", "cat", "--reply", "--limit", "1"]).ok();
    let again = server.run(&["append", "t/a", "first", "--id", "A", "--wait-for", "g"]);
    again.fails(1, "no longer knows");
}

#[test]
#[ignore = "takes a minute"]
fn a_million_records_load_from_a_snapshot_as_a_few_do_and_a_group_still_gets_them() {
    let mut server = Server::start_with(&["--shards", "1"]);
    server.run(&["group", "create", "behind", "t/long"]).ok();
    fill(&server, std::iter::repeat_n("t/long", 1_000_000));
    fill(&server, ["t/long", "t/short", "t/long", "t/short", "t/short"]);
    server.run(&["snapshot", "t/long", "--through", "1000000", "state"]).ok();
    let [short, long] = ["t/short", "t/long"].map(|key| {
        server.stop();
        server.restart();
        server.wait_for_rest();
        let before = server.figure("index_lookups");
        assert_eq!(server.json(&["read", key]).len(), 3);
        server.figure("index_lookups") - before
    });
    assert!(long <= short + 8, "{long} lookups against {short}");
    let owed = server.run(&["consume", "behind", "--limit", "1000002", "--json"]).json();
    assert!(owed.iter().map(|record| record["version"].as_u64().unwrap()).eq(1..=1_000_002));
}
