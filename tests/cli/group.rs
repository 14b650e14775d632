//! `group`.

use serde_json::json;

use crate::harness::Server;
use crate::{fill, names};

/// A group `g` in which `t/a` is blocked at version 1 of 2, and `t/b` is done.
fn with_a_blocked_key() -> Server {
    let server = Server::start();
    fill(&server, ["t/a", "t/a", "t/b"]);
    server.run(&["group", "create", "g", "t/*", "--max-attempts", "1"]).ok();
    let script = "test $STRANDLOG_KEY = t/b || { echo no luck >&2; exit 1; }";
    server.run(&["consume", "g", "--exec", script, "--limit", "2"]).ok();
    server
}

fn consume(server: &Server, count: usize) -> Vec<String> {
    names(&server.json(&["consume", "g", "--limit", &count.to_string()]))
}

#[test]
fn creating_again_succeeds_only_with_the_same_settings() {
    let server = Server::start();
    let create = ["group", "create", "g", "t/**", "--ack-wait", "5s"];
    server.run(&create).ok();
    server.run(&create).ok();
    server.run(&["group", "create", "g", "t/**", "--ack-wait", "6s"]).fails(2, "g");
    server.run(&["group", "set", "g", "--on-exhausted", "dead-letter:dead", "--exclusive"]).ok();

    let group = &server.json(&["group", "list"])[0];
    assert_eq!([&group["ack_wait"], &group["on_exhausted"]], ["5s", "dead-letter:dead"]);
    assert_eq!(group["exclusive"], true);
    server.run(&["group", "delete", "g"]).ok();
    server.run(&["group", "show", "g"]).fails(1, "g");
    server.run(&["consume", "g"]).fails(1, "g");
}

#[test]
fn a_blocked_key_is_shown_with_its_reason() {
    let server = with_a_blocked_key();
    let group = &server.json(&["group", "show", "g"])[0];
    assert_eq!([&group["blocked_keys"], &group["in_flight"], &group["consumers"]], [1, 0, 0]);
    assert!(group["oldest_age_seconds"].is_number());

    let why = &server.json(&["group", "why", "g", "t/a"])[0];
    assert_eq!([&why["state"], &why["reason"]], ["blocked", "no luck"]);
    assert_eq!([&why["version"], &why["attempts"], &why["behind"]], [1, 1, 1]);
    assert_eq!(server.json(&["group", "why", "g", "t/b"])[0]["state"], "idle");
    assert_eq!(names(&server.json(&["group", "stuck", "g"])), ["t/a@1"]);
    assert!(server.run(&["group", "stuck", "g"]).ok().contains("no luck"));
}

#[test]
fn retry_frees_a_blocked_key() {
    let server = with_a_blocked_key();
    assert_eq!(server.json(&["group", "retry", "g", "t/*"]), [json!({"retried": 1})]);
    assert_eq!(consume(&server, 2), ["t/a@1", "t/a@2"]);
}

#[test]
fn skip_gives_up_only_the_version_named() {
    let server = with_a_blocked_key();
    server.run(&["group", "skip", "g", "t/a", "--version", "2"]).fails(3, "t/a");
    assert_eq!(server.json(&["group", "skip", "g", "t/a", "--version", "1"])[0]["version"], 1);
    assert_eq!(consume(&server, 1), ["t/a@2"]);
}

#[test]
fn reset_starts_some_keys_over() {
    let server = with_a_blocked_key();
    server.run(&["group", "reset", "g", "t/b", "--from", "earliest"]).ok();
    assert_eq!(consume(&server, 1), ["t/b@1"]);
    server.run(&["group", "reset", "g", "--from", "now"]).ok();
    let group = &server.json(&["group", "show", "g"])[0];
    assert_eq!([&group["unacked"], &group["unread"]], [0, 0]);
}
