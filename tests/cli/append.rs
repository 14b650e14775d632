//! `append`.

use serde_json::json;

use crate::harness::Server;

#[test]
fn a_record_comes_back_as_it_was_appended() {
    let server = Server::start();
    let flags = ["--header", "a=b=c", "--event-time", "2026-05-02 04:36:23.5", "--tz", "+02:00"];
    let answer = server.run(&[&["append", "t/a", "-5", "--json"][..], &flags].concat()).ok();
    assert_eq!(answer, "{\"key\":\"t/a\",\"version\":1,\"duplicate\":false}\n");
    server.pipe(&["append", "t/a"], b"\xff\n").ok();

    let records = server.json(&["read", "t/a"]);
    assert_eq!(records[0]["value"], "-5");
    assert_eq!(records[0]["headers"], json!({"a": "b=c"}));
    assert_eq!(records[0]["event_time"], "2026-05-02T02:36:23.500000000Z");
    assert_eq!(records[1]["value_base64"], "/wo=");
}

#[test]
fn a_wrong_expected_version_exits_with_3() {
    let server = Server::start();
    server.run(&["append", "t/a", "x", "--expect-version", "0"]).ok();
    server.run(&["append", "t/a", "y", "--expect-version", "0"]).fails(3, "at version 1");
    assert_eq!(server.json(&["append", "t/a", "z", "--expect-version", "1"])[0]["version"], 2);
}

#[test]
fn a_repeated_id_gives_the_first_version() {
    let server = Server::start();
    server.run(&["append", "t/a", "x", "--id", "once"]).ok();
    let again = server.json(&["append", "t/a", "y", "--id", "once"]);
    assert_eq!(again, [json!({"key": "t/a", "version": 1, "duplicate": true})]);
}

#[test]
fn the_retry_of_a_conditional_append_reports_its_success_after_a_kill() {
    let mut server = Server::start();
    let append = ["append", "t/a", "x", "--id", "once", "--expect-version", "0"];
    let row = br#"{"key":"t/b","value":"x","id":"once","expect_version":0}"#;
    server.run(&append).ok();
    server.pipe(&["import", "-"], row).ok();
    server.kill();
    server.restart();
    assert_eq!(server.json(&append), [json!({"key": "t/a", "version": 1, "duplicate": true})]);
    let imported = server.pipe(&["import", "-", "--json"], row).json();
    assert_eq!(imported, [json!({"records": 0, "rejected": 0, "duplicates": 1})]);
}

#[test]
fn bad_input_exits_with_2() {
    let server = Server::start();
    server.run(&["append", "t//a", "x"]).fails(2, "empty level");
    server.run(&["append", "t/a", "x", "--header", "bare"]).fails(2, "NAME=VALUE");
    server.run(&["append", "t/a", "x", "--event-time", "01/02/2026"]).fails(2, "YYYY-MM-DD");
    server.pipe(&["append", "t/a"], &vec![b'x'; (8 << 20) + 1]).fails(2, "limit");
    assert_eq!(server.run(&["read", "t/**"]).ok(), "");
}

#[test]
fn a_server_that_does_not_answer_is_timed_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let append = ["--server", &address, "append", "t/a", "x", "--timeout", "100ms"];
    crate::harness::run(crate::harness::command(&append), b"").fails(1, "100ms");
}
