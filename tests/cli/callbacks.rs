//! `--wait-for`, a topic's commit group, and the replies of `consume`.

use serde_json::{Value, json};

use crate::harness::{Finished, Running, Server, wait_until};

fn server_with_group() -> Server {
    let server = Server::start();
    server.run(&["group", "create", "g", "t/in/*", "--ack-wait", "1h", "--backoff", "1ms"]).ok();
    server
}

/// Starts an append to `t/in/a` that waits for `g`, and returns once it is stored.
fn waiting(server: &Server, flags: &[&str]) -> Running {
    let append = server.spawn(&[&["append", "t/in/a", "x", "--wait-for", "g"], flags].concat());
    wait_until("it waits", || server.figure("waiting_records") > 0);
    append
}

/// Appends one record to `t/in/a`, again and again until the time is not up before it is stored.
fn timed_out(server: &Server, flags: &[&str]) -> Finished {
    let append =
        [&["append", "t/in/a", "x", "--id", "timed", "--timeout", "500ms"], flags].concat();
    let mut tries = std::iter::repeat_with(|| server.run(&append)).take(100);
    tries.find(|ended| !ended.stderr.contains("did not answer")).expect("the server is stuck")
}

#[test]
fn a_manual_consumer_replies_with_text_json_or_bytes() {
    let server = server_with_group();
    let mut consumer = server.spawn(&["consume", "g", "--manual"]);
    let mut exchange = |flags: &[&str], fields: &str| {
        let mut append = waiting(&server, flags);
        let version = &consumer.json()["version"];
        consumer.send(&format!(r#"{{"op":"ack","key":"t/in/a","version":{version}{fields}}}"#));
        append.wait().ok()
    };
    for (version, (fields, printed)) in (1..).zip([
        ("", ""),
        (r#","reply":null"#, ""),
        (r#","reply":"é\n""#, r#","reply":"é\n""#),
        (r#","reply":{"n":1.50}"#, r#","reply":"{\"n\":1.50}""#),
        (r#","reply_base64":"/w==""#, r#","reply_base64":"/w==""#),
    ]) {
        let expected =
            format!(r#"{{"key":"t/in/a","version":{version},"duplicate":false{printed}}}"#);
        assert_eq!(exchange(&["--json"], fields), expected + "\n");
    }
    assert_eq!(
        exchange(&[], r#","reply":"a\u001b""#),
        "t/in/a is at version 6\ng replied: a\\x1b\n"
    );
    consumer.finish().ok();

    for (answer, cause) in [
        (json!({"op": "ack", "reply": "x".repeat(4097)}), "the limit is 4096"),
        (json!({"op": "nack", "reply": "x"}), "only an ack"),
        (json!({"op": "ack", "reply_base64": "*"}), "base64"),
    ] {
        let Value::Object(mut answer) = answer else { unreachable!() };
        answer.extend([("key".into(), "t/in/a".into()), ("version".into(), 7.into())]);
        let line = Value::from(answer).to_string();
        server.pipe(&["consume", "g", "--manual"], line.as_bytes()).fails(2, cause);
    }
}

#[test]
fn a_commands_output_is_its_reply_if_that_is_asked_for() {
    let server = server_with_group();
    server.run(&["group", "create", "h", "t/**"]).ok();
    let mut append = waiting(&server, &["--wait-for", "h", "--json"]);
    let script = r#"[ "$STRANDLOG_ATTEMPT" = 1 ] && head -c 100000 /dev/zero || echo "got $(cat)""#;
    let consumed = server.run(&["consume", "g", "--exec", script, "--reply", "--limit", "2"]);
    assert_eq!(consumed.ok(), "");
    assert!(consumed.stderr.contains("its reply is over 4096 bytes"), "{}", consumed.stderr);
    assert_eq!(server.run(&["consume", "h", "--exec", "echo hi", "--limit", "1"]).ok(), "hi\n");
    let printed = &append.wait().json()[0];
    assert_eq!(printed["reply"], "got x");
    assert_eq!(printed["replies"], json!({"g": "got x", "h": null}));
}

#[test]
fn a_wait_without_an_ack_exits_with_1_and_names_the_version() {
    let server = server_with_group();
    let mut append = waiting(&server, &[]);
    wait_until("it says that it waits", || append.stderr().contains("stored at version 1"));
    server.run(&["group", "skip", "g", "t/in/a"]).ok();
    append.wait().fails(1, "t/in/a is stored at version 1, but it was skipped");

    let timed = timed_out(&server, &["--wait-for", "g"]);
    timed.fails(1, "stored at version 2, but the wait for the group \"g\" timed out");

    server.run(&["append", "t/out", "x", "--wait-for", "g"]).fails(2, "does not match t/in/*");
    server.run(&["append", "t/in/a", "x", "--wait-for", "h"]).fails(1, "no group \"h\"");
    assert_eq!(server.json(&["read", "t/**"]).len(), 2);
}

#[test]
fn a_commit_group_that_would_have_every_append_refused_gets_a_warning() {
    let server = server_with_group();
    for (command, warning) in [
        ("topic create t --commit-group g", ""),
        ("topic create u --commit-group g", "\"g\" reads another topic"),
        ("topic set u --commit-group h", "\"h\" does not exist"),
        ("topic set u --commit-group none", ""),
        ("group delete g", "it was the commit group of t"),
    ] {
        let done = server.run(&command.split(' ').collect::<Vec<_>>());
        done.fails(0, warning);
        assert_eq!(done.stderr.is_empty(), warning.is_empty(), "{command}: {}", done.stderr);
    }
}

#[test]
fn an_import_waits_for_the_commit_group() {
    let server = server_with_group();
    server.run(&["topic", "create", "t", "--commit-group", "g"]).ok();
    std::fs::write(server.scratch().join("rows.csv"), "dir,id\nin,a\nin,b\nout,c\n").unwrap();
    let import = |flags: &[&'static str]| {
        let start = ["import", "rows.csv", "--key", "t/{dir}/{id}", "--id", "{_line}", "--json"];
        server.spawn(&[&start, flags].concat())
    };
    let timed = import(&["--skip-bad", "--timeout", "50ms"]).wait();
    timed.fails(1, "line 2: t/in/a is stored at version 1, but the wait");
    timed.fails(1, "2 records were stored");

    wait_until("its waits have ended", || server.figure("waiting_records") == 0);
    let mut again = import(&["--skip-bad"]);
    wait_until("it waits", || server.figure("waiting_records") == 2);
    server.run(&["consume", "g", "--limit", "2"]).ok();
    assert_eq!(again.wait().json(), [json!({"records": 0, "rejected": 1, "duplicates": 2})]);

    assert_eq!(import(&["--no-wait"]).wait().json()[0]["records"], 1);
    server.run(&["append", "t/in/a", "x", "--no-wait"]).ok();
    timed_out(&server, &[]).fails(1, "stored at version 3");
}
