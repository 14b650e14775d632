//! `consume`, in each of its three ways.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, wait_until};
use crate::{fill, name, names};

fn group_of(keys: &[&str], flags: &[&str]) -> Server {
    let server = Server::start();
    fill(&server, keys);
    server.run(&[&["group", "create", "g", "t/**"], flags].concat()).ok();
    server
}

fn figure(server: &Server, name: &str) -> u64 {
    server.json(&["group", "show", "g"])[0][name].as_u64().unwrap()
}

fn owed(server: &Server) -> u64 {
    figure(server, "unacked") + figure(server, "unread")
}

fn why(server: &Server, key: &str) -> Value {
    server.json(&["group", "why", "g", key]).remove(0)
}

fn answer(op: &str, record: &Value) -> String {
    json!({"op": op, "key": record["key"], "version": record["version"]}).to_string()
}

#[test]
fn only_what_was_printed_is_acknowledged() {
    let mut server = group_of(&["t/a", "t/a", "t/a", "t/b", "t/c"], &[]);
    let mut seen = server.json(&["consume", "g", "--limit", "2"]);
    assert_eq!(seen.len(), 2);
    server.kill();
    server.restart();
    seen.extend(server.json(&["consume", "g", "--limit", "3"]));
    assert_eq!(names(&seen), ["t/a@1", "t/a@2", "t/a@3", "t/b@1", "t/c@1"]);
    assert!(seen.iter().all(|record| record["attempt"] == 1), "handing back costs no attempt");
    assert_eq!(server.run(&["consume", "g", "--idle-exit", "100ms"]).ok(), "");
}

#[test]
fn what_cannot_be_written_is_not_acknowledged() {
    let server = group_of(&["t/a", "t/b"], &[]);
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let full = std::fs::File::create("/dev/full").unwrap();
    for (stdout, code) in [(Stdio::from(closed), 0), (Stdio::from(full), 1)] {
        let ended = server.command(&["consume", "g"]).stdout(stdout).output().unwrap();
        assert_eq!(ended.status.code(), Some(code));
        assert_eq!((owed(&server), &why(&server, "t/a")["attempts"]), (2, &json!(0)));
    }
}

#[test]
fn a_signal_ends_it_with_its_acks_durable() {
    let server = group_of(&["t/a"], &[]);
    let mut consume = server.spawn(&["consume", "g", "--json"]);
    assert_eq!(name(&consume.json()), "t/a@1");
    consume.signal(Signal::TERM);
    consume.finish().ok();
    assert_eq!(owed(&server), 0);
}

#[test]
fn a_command_gets_the_record_as_data() {
    let server = group_of(&[], &[]);
    server.run(&["append", "t/$(touch key)", "$(touch value)"]).ok();
    let script = r#"echo "$STRANDLOG_KEY $STRANDLOG_VERSION $STRANDLOG_ATTEMPT $(cat)" > got"#;
    server.run(&["consume", "g", "--exec", script, "--limit", "1"]).ok();
    let got = std::fs::read_to_string(server.scratch().join("got")).unwrap();
    assert_eq!(got, "t/$(touch key) 1 1 $(touch value)\n");
    assert!(!server.scratch().join("key").exists() && !server.scratch().join("value").exists());
    assert_eq!(owed(&server), 0);
}

#[test]
fn a_command_need_not_read_a_large_value() {
    let server = group_of(&[], &[]);
    server.pipe(&["append", "t/a"], &vec![b'x'; 1 << 20]).ok();
    server.run(&["consume", "g", "--exec", "true", "--limit", "1"]).ok();
    assert_eq!(owed(&server), 0);
}

#[test]
fn a_failed_command_is_tried_again_before_the_next_version() {
    let server = group_of(&["t/a", "t/a"], &["--backoff", "10ms"]);
    let script = "echo $STRANDLOG_VERSION.$STRANDLOG_ATTEMPT >> runs; test $(wc -l < runs) != 1";
    server.run(&["consume", "g", "--exec", script, "--jobs", "4", "--limit", "3"]).ok();
    assert_eq!(std::fs::read_to_string(server.scratch().join("runs")).unwrap(), "1.1\n1.2\n2.1\n");
}

#[test]
fn jobs_run_keys_side_by_side_and_outlast_the_ack_wait() {
    let server = group_of(&["t/a", "t/b"], &["--ack-wait", "1s"]);
    let script = "touch ${STRANDLOG_KEY#t/}; until test -e a -a -e b; do sleep 0.05; done; sleep 2";
    server.run(&["consume", "g", "--exec", script, "--jobs", "2", "--limit", "2"]).ok();
    assert_eq!(owed(&server), 0);
}

#[test]
fn a_command_that_takes_too_long_is_ended_with_its_children() {
    let server = group_of(&["t/a"], &["--backoff", "1h"]);
    // The run ends only once the child, which holds its stdout, is gone too.
    server
        .run(&["consume", "g", "--exec", "sleep 600; true", "--timeout", "100ms", "--limit", "1"])
        .ok();
    let why = why(&server, "t/a");
    assert_eq!(why["state"], "waiting");
    assert!(why["reason"].as_str().unwrap().contains("100ms"), "{why}");
}

#[test]
fn a_busy_consumer_leaves_other_keys_to_other_consumers() {
    let keys: Vec<_> = (0..20).map(|n| format!("t/{n}")).collect();
    let server = group_of(&keys.iter().map(String::as_str).collect::<Vec<_>>(), &[]);
    let script = "touch started; until test -e go; do sleep 0.05; done";
    let busy = server.spawn(&["consume", "g", "--exec", script]);
    wait_until("the command runs", || server.scratch().join("started").exists());
    assert_eq!(server.json(&["consume", "g", "--limit", "19"]).len(), 19);

    busy.signal(Signal::INT);
    std::fs::write(server.scratch().join("go"), "").unwrap();
    busy.finish().ok();
    assert_eq!(owed(&server), 0, "a running command is waited for");
}

#[test]
fn a_held_record_blocks_only_its_key() {
    let server = group_of(&["t/a", "t/a"], &[]);
    let mut manual = server.spawn(&["consume", "g", "--manual"]);
    let held = manual.json();
    assert_eq!(name(&held), "t/a@1");
    for expected in ["t/b@1", "t/b@2"] {
        fill(&server, ["t/b"]);
        let record = manual.json();
        assert_eq!(name(&record), expected);
        manual.send(&answer("ack", &record));
    }
    // Neither a version that was never printed nor a repeat acknowledges anything.
    manual.send(r#"{"op":"ack","key":"t/a","version":2}"#);
    manual.send(&answer("extend", &held));
    manual.send(&answer("ack", &held));
    manual.send(&answer("ack", &held));
    assert_eq!(name(&manual.json()), "t/a@2");
    assert_eq!(manual.finish().ok(), "");
    let why = why(&server, "t/a");
    assert_eq!([&why["version"], &why["attempts"]], [2, 0]);
    assert_eq!(owed(&server), 1);
}

#[test]
fn a_manual_nack_has_its_delay_and_reason() {
    let server = group_of(&["t/a"], &[]);
    let mut manual = server.spawn(&["consume", "g", "--manual"]);
    manual.line();
    manual.send(r#"{"op":"nack","key":"t/a","version":1,"delay":"1h","reason":"later"}"#);
    manual.send("ack");
    manual.finish().fails(2, "line 2");
    let why = why(&server, "t/a");
    assert_eq!([&why["state"], &why["reason"]], ["waiting", "later"]);
}

#[test]
fn an_unanswered_record_comes_again() {
    let server = group_of(&["t/a"], &["--ack-wait", "200ms", "--backoff", "0"]);
    let mut manual = server.spawn(&["consume", "g", "--manual", "--prefetch", "1"]);
    assert_eq!([&manual.json()["attempt"], &manual.json()["attempt"]], [1, 2]);
}

#[test]
fn a_standby_takes_over_with_a_higher_epoch() {
    let server = group_of(&["t/a"], &["--exclusive"]);
    let mut first = server.spawn(&["consume", "g", "--json"]);
    let before = first.json()["epoch"].as_u64().unwrap();
    let mut standby = server.spawn(&["consume", "g", "--json"]);
    wait_until("both have joined", || figure(&server, "consumers") == 2);
    first.signal(Signal::TERM);
    first.finish().ok();
    fill(&server, ["t/b"]);
    let record = standby.json();
    assert!(name(&record) == "t/b@1" && record["epoch"].as_u64() > Some(before), "{record}");
}
