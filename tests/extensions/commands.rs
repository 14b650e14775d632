//! The built-in filter and folds, and what the catalog lets be named or removed.

use serde_json::{Value, json};

use crate::harness::{Server, wait_until};

fn values(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["value"].as_str().unwrap()).collect()
}

fn add_schema(server: &Server, name: &str, schema: &Value) {
    let file = server.scratch().join("schema.json");
    std::fs::write(&file, schema.to_string()).unwrap();
    server.run(&["schema", "add", name, file.to_str().unwrap()]).ok();
}

#[test]
fn where_picks_the_same_records_for_a_read_and_a_group_also_after_a_kill() {
    let mut server = Server::start();
    let all = [r#"{"p":"77999.99"}"#, r#"{"p":78000}"#, "text", r#"{"p":"7.9e4"}"#, r#"{"p":9e9}"#];
    all.iter().for_each(|value| _ = server.run(&["append", "t/a", value]).ok());
    let tests = ["--where", "p >= 78000", "--where", "p < 80000"];
    server.run(&[&["group", "create", "g", "t/**"], &tests[..]].concat()).ok();
    server.kill();
    server.restart();
    assert_eq!(values(&server.json(&[&["read", "t/**"], &tests[..]].concat())), [all[1], all[3]]);
    assert_eq!(values(&server.json(&["consume", "g", "--idle-exit", "2s"])), [all[1], all[3]]);
    let shown = server.json(&["group", "show", "g"]).remove(0);
    assert_eq!([&shown["unacked"], &shown["unread"], &shown["dropped"]], [0, 0, 0]);
    assert_eq!(shown["where"], json!([tests[1], tests[3]]));

    server.run(&["group", "set", "g", "--where", "none"]).ok();
    server.run(&["append", "t/a", "text"]).ok();
    assert_eq!(values(&server.json(&["consume", "g", "--limit", "1"])), ["text"]);
}

#[test]
fn an_append_that_waits_for_a_group_is_let_go_by_its_filter() {
    let server = Server::start();
    server.run(&["group", "create", "g", "t/**", "--where", "n = 1"]).ok();
    let _consumer = server.spawn(&["consume", "g"]);
    server.run(&["append", "t/a", r#"{"n":2}"#, "--wait-for", "g", "--timeout", "2m"]).ok();
}

#[test]
fn what_is_named_must_exist_and_fit_its_place() {
    let server = Server::start();
    for (command, code, cause) in [
        ("topic create t --schema s", 1, "no schema \"s\""),
        ("topic create t --on-append h", 1, "no extension \"h\""),
        ("topic create t --on-append last-value", 2, "is no append hook"),
        ("topic create t --fold merge-patch --fold-after 1", 2, "2 or more"),
        ("group create g t/** --filter last-value", 2, "is no filter"),
        ("group create g t/** --where price", 2, "price"),
        ("read t/** --where price", 2, "price"),
        ("read t/** --filter f", 1, "no extension \"f\""),
        ("read t/** --filter last-value", 2, "is no filter"),
        ("extension remove last-value", 2, "built in"),
        ("extension remove f", 1, "no extension \"f\""),
    ] {
        server.run(&Vec::from_iter(command.split(' '))).fails(code, cause);
    }
    assert!(
        server.json(&["topic", "list"]).is_empty() && server.json(&["group", "list"]).is_empty()
    );
}

#[test]
fn a_dead_letter_that_its_topic_refuses_blocks_its_key() {
    let server = Server::start();
    add_schema(&server, "s", &json!({"type": "object"}));
    server.run(&["topic", "create", "dead", "--schema", "s"]).ok();
    let policy = ["--max-attempts", "1", "--on-exhausted", "dead-letter:dead"];
    server.run(&[&["group", "create", "g", "t/**"], &policy[..]].concat()).ok();
    server.run(&["append", "t/a", "[]"]).ok();
    let _consumer = server.spawn(&["consume", "g", "--exec", "false"]);
    let why = || server.json(&["group", "why", "g", "t/a"]).remove(0);
    wait_until("the key is blocked", || why()["state"] == "blocked");
    assert!(why()["reason"].as_str().unwrap().contains("does not fit the schema"));
}

#[test]
fn merge_patch_folds_a_key_to_the_sum_of_its_patches_and_goes_on_after_a_kill() {
    let mut server = Server::start();
    server.run(&["topic", "create", "t", "--fold", "merge-patch"]).ok();
    for (round, expected) in [(0, json!({"0": 98, "1": 99})), (1, json!({"0": 198, "1": 199}))] {
        let patch =
            |n: u32| json!({"key": "t/a", "value": json!({(n % 2).to_string(): n}).to_string()});
        let lines: String = (0..100).map(|n| format!("{}\n", patch(100 * round + n))).collect();
        server.pipe(&["import", "-"], lines.as_bytes()).ok();
        server.kill();
        server.restart();
        wait_until("it is folded", || server.json(&["topic", "show", "t"])[0]["records"] == 1);
        let records = server.json(&["read", "t/a"]);
        assert_eq!(
            (&records[0]["snapshot"], &records[0]["version"]),
            (&json!(true), &json!(100 * round + 100))
        );
        assert_eq!(serde_json::from_str::<Value>(values(&records)[0]).unwrap(), expected);
    }
}

#[test]
fn schemas_come_back_from_the_store() {
    let store = tempfile::tempdir().unwrap();
    let url = format!("file://{}", store.path().display());
    let mut first = Server::start_with(&["--store", &url]);
    add_schema(&first, "s", &json!({"type": "object", "description": "x".repeat(200_000)}));
    first.run(&["topic", "create", "t", "--schema", "s"]).ok();
    first.stop();
    let second = Server::start_with(&["--store", &url, "--restore"]);
    second.run(&["append", "t/a", "[]"]).fails(2, "does not fit the schema");
    second.run(&["append", "t/a", "{}"]).ok();
}

#[test]
fn where_fails_on_a_binary_value_and_a_group_keeps_it() {
    let server = Server::start();
    let file = server.scratch().join("s.avsc");
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]});
    std::fs::write(&file, schema.to_string()).unwrap();
    server.run(&["schema", "add", "s", file.to_str().unwrap()]).ok();
    server.run(&["topic", "create", "t", "--schema", "s"]).ok();
    server.run(&["append", "t/a", r#"{"n":1}"#]).ok();
    server.run(&["read", "t/a", "--where", "n = 1"]).fails(1, "tests need JSON");
    server.run(&["group", "create", "g", "t/**", "--where", "n = 1"]).ok();
    let _consumer = server.spawn(&["consume", "g"]);
    wait_until("it blocks", || server.json(&["group", "show", "g"])[0]["blocked_keys"] == 1);
}
