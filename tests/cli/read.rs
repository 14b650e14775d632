//! `read` and `keys`.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::Server;
use crate::{fill, name, names};

#[test]
fn flags_select_records() {
    let server = Server::start();
    fill(&server, ["t/a/1", "t/a/1", "t/b/1", "t/a/2"]);
    let read = |args: &[&str]| names(&server.json(&[&["read"], args].concat()));
    assert_eq!(read(&["t/a/*"]), ["t/a/1@1", "t/a/1@2", "t/a/2@1"]);
    assert_eq!(read(&["t/**", "--last"]), ["t/a/1@2", "t/a/2@1", "t/b/1@1"]);
    assert_eq!(read(&["t/**", "--from-version", "2"]), ["t/a/1@2"]);
    assert_eq!(read(&["t/a/1", "--limit", "1"]), ["t/a/1@1"]);
    assert_eq!(read(&["t/**", "--since", "1h"]).len(), 4);
    for nothing in [&["t/**", "--until", "1h"][..], &["t/**", "--limit", "0"], &["none/**"]] {
        assert_eq!(read(nothing), [""; 0]);
    }
    server.run(&["read", "t/**/a"]).fails(2, "**");
}

#[test]
fn the_event_clock_selects_and_paces() {
    let server = Server::start();
    for time in ["2026-01-01 00:00:00", "2026-01-01 00:00:01", "2026-01-01 00:00:04"] {
        server.run(&["append", "t/a", "x", "--event-time", time]).ok();
    }
    let span = ["--since", "2026-01-01 00:00:01", "--until", "2026-01-01 00:00:04"];
    let within = server.json(&[&["read", "t/a", "--clock", "event"][..], &span].concat());
    assert_eq!(names(&within), ["t/a@2"]);

    let start = Instant::now();
    assert_eq!(server.json(&["read", "t/a", "--clock", "event", "--pace", "10"]).len(), 3);
    assert!(start.elapsed() >= Duration::from_millis(400));
}

#[test]
fn keys_are_listed_in_byte_order() {
    let server = Server::start();
    fill(&server, ["t/b", "t/a", "t/b", "t/C", "u/a"]);
    let keys: Vec<_> = server.json(&["keys", "t/*"]).iter().map(name).collect();
    assert_eq!(keys, ["t/C@1", "t/a@1", "t/b@2"]);
    assert_eq!(server.json(&["keys", "t/*", "--count"]), [json!({"keys": 3})]);
}

#[test]
fn a_follower_goes_from_state_to_live_and_across_a_restart() {
    let mut server = Server::start();
    fill(&server, ["t/a", "t/a"]);
    let mut read =
        server.spawn(&["read", "t/*", "--last", "--follow", "--mark-caught-up", "--json"]);
    assert_eq!(name(&read.json()), "t/a@2");
    assert_eq!(read.json(), json!({"caught_up": true}));
    fill(&server, ["t/b"]);
    assert_eq!(name(&read.json()), "t/b@1");
    server.kill();
    server.restart();
    fill(&server, ["t/a"]);
    assert_eq!(name(&read.json()), "t/a@3");
    read.signal(Signal::INT);
    assert_eq!(read.finish().ok(), "");
}

#[test]
fn a_cursor_file_resumes_with_no_gap_and_no_repeat() {
    let server = Server::start();
    let keys = || (0..50).map(|n| format!("t/{n}"));
    fill(&server, keys());
    let read = ["read", "t/*", "--cursor", "at"];
    let mut seen = server.json(&[&read[..], &["--limit", "17"]].concat());
    assert_eq!(seen.len(), 17);
    fill(&server, keys());
    seen.extend(server.json(&read));
    assert_eq!(names(&seen), names(&server.json(&["read", "t/*"])));
    assert_eq!(server.run(&read).ok(), "");

    std::fs::write(server.scratch().join("at"), "something else").unwrap();
    server.run(&read).fails(2, "at: ");
}

#[test]
fn a_printed_cursor_covers_the_lines_before_it() {
    let server = Server::start();
    fill(&server, ["t/a", "t/b"]);
    let lines = server.json(&["read", "t/*", "--mark-cursor", "1h"]);
    fill(&server, ["t/c"]);
    let cursor = lines.last().unwrap()["cursor"].as_str().unwrap();
    assert_eq!(names(&server.json(&["read", "t/*", "--after", cursor])), ["t/c@1"]);
}

#[test]
fn csv_has_every_field_and_no_formula() {
    let server = Server::start();
    server.run(&["append", "t/a", r#"{"n":-1.5}"#]).ok();
    server.run(&["append", "t/a", r#"{"note":"=1+1"}"#]).ok();
    let sheet = server.run(&["read", "t/a", "--csv"]).ok();
    let lines: Vec<_> = sheet.lines().collect();
    assert_eq!(lines[0], "key,version,time,event_time,n,note");
    assert!(lines[1].ends_with("Z,,-1.5,") && lines[2].ends_with("Z,,,'=1+1"), "{sheet}");
}

#[test]
fn output_for_people_escapes_control_characters() {
    let server = Server::start();
    server.run(&["append", "t/a", "\x1b[2J\n"]).ok();
    assert!(server.run(&["read", "t/a"]).ok().ends_with("t/a  v1  \\x1b[2J\\n\n"));
    assert_eq!(server.run(&["read", "t/a", "--raw"]).ok(), "\x1b[2J\n\n");
}

#[test]
fn a_closed_pipe_ends_a_read_quietly() {
    let server = Server::start();
    fill(&server, (0..20_000).map(|n| format!("t/{n}")));
    // The second has nothing more to write, and must notice all the same.
    for args in [&["read", "t/*"][..], &["read", "t/1", "--follow"], &["keys", "t/*"]] {
        let mut command = server.command(args);
        let mut read = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        read.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let ended = read.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]), "{args:?}");
    }
}
