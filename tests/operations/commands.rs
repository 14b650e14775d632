//! Logs, `top`, `doctor` and completions.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Server, command, run};

#[test]
fn a_log_in_json_has_an_object_on_each_line_and_keeps_names_as_text() {
    let mut server = Server::start_with(&["--auth", "--log-format", "json"]);
    server.run(&["tenant", "create", r#"a", "level": "x"#]).ok();
    let admin = server.json(&["token", "list"])[0]["id"].clone();
    let log = server.stop();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let event = |message: &str| events.iter().find(|event| event["message"] == message).unwrap();
    assert_eq!((&event("serving")["shards"], &event("serving")["auth"]), (&json!(2), &json!(true)));
    let made = event("made a tenant");
    assert_eq!(
        [&made["tenant"], &made["level"], &made["by"]],
        [&json!(r#"a", "level": "x"#), &json!("INFO"), &admin]
    );
}

#[test]
fn top_shows_rates_and_the_groups_that_are_behind_first() {
    let server = Server::start();
    server.run(&["group", "create", "ahead", "u/**"]).ok();
    server.run(&["group", "create", "behind", "t/**"]).ok();
    let mut top = server.spawn(&["--json", "top", "--interval", "100ms", "--limit", "100000"]);
    top.json();
    (0..5).for_each(|_| _ = server.run(&["append", "t/a", "v"]).ok());
    let (mut appended, mut is_timed) = (0.0, false);
    while appended < 4.99 {
        let view = top.json();
        appended += view["per_second"]["records_appended"].as_f64().unwrap()
            * view["seconds"].as_f64().unwrap();
        is_timed |= view["latency"]["append"]["p99_micros"].is_u64();
    }
    assert!(appended < 5.01 && is_timed);
    let screen = server.run(&["top", "--interval", "100ms"]).ok();
    let rows: Vec<Vec<_>> =
        screen.lines().rev().take(2).map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(rows, [["ahead", "0"], ["behind", "5"]], "{screen}");
}

#[test]
fn doctor_measures_the_disk_leaves_nothing_and_fails_where_a_server_would() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let data = scratch.path().join("not/yet");
    let findings =
        run(command(&["doctor", "--json", "--data", data.to_str().unwrap()]), b"").json();
    let finding = |check: &str| findings.iter().find(|it| it["check"] == check).unwrap();
    for check in ["kernel", "io_uring", "locked memory", "open files", "governor", "sync latency"] {
        assert_eq!(finding(check)["advice"].is_null(), finding(check)["status"] == "ok");
    }
    assert!(finding("sync latency")["found"].as_str().unwrap().starts_with("p50 "));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);

    let mut limited = Command::new("sh");
    let line = r#"ulimit -l 64 && ulimit -n 100 && exec "$0" doctor --data /dev/null/data"#;
    limited.args(["-c", line, env!("CARGO_BIN_EXE_strandlog")]);
    let ended = run(limited, b"");
    ended.fails(1, "2 checks failed");
    assert!(String::from_utf8_lossy(&ended.stdout).contains("LimitNOFILE"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let mut bash = Command::new("bash");
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(strandlog tenant create --max-b) COMP_CWORD=3
        _strandlog strandlog --max-b create && echo "${COMPREPLY[@]}""#;
    bash.args(["-c", script, env!("CARGO_BIN_EXE_strandlog")]);
    assert_eq!(run(bash, b"").ok(), "--max-bytes\n");
    for shell in ["zsh", "fish"] {
        assert!(run(command(&["completions", shell]), b"").ok().contains("append-rate"));
    }
}
