//! `table …`, with a directory as the warehouse.

use std::fs;

use serde_json::json;

use super::reader::{self, check, hex};
use super::{append, create, folder, names, rows, show, sync};
use crate::harness::{Server, run, wait_until};

#[test]
fn a_table_has_all_of_each_record_that_matches() {
    let server = Server::start();
    server.run(&["topic", "create", "t", "--order", "total"]).ok();
    let flags = ["--header", "a=1", "--header", "a=2", "--id", "x", "--event-time"];
    let when = "2026-05-02T02:36:23.201000007Z";
    server.run(&[&["append", "t/in/1", "é"], &flags[..], &[when]].concat()).ok();
    create(&server, "t/in/*", &[]);
    server.pipe(&["append", "t/in/1"], &[0xff, 0]).ok();
    append(&server, &["t/out/1"]);
    server.pipe(&["import", "-"], br#"{"key":"t/in/2","value":null}"#).ok();
    server.run(&["append", "t/in/2", ""]).ok();

    let rows = rows(&server);
    assert_eq!(names(&rows), ["t/in/1@1", "t/in/1@2", "t/in/2@1", "t/in/2@2"]);
    check(&rows[0], &[("value", &hex("é")), ("append_id", &hex("x")), ("snapshot", "false")]);
    check(&rows[0], &[("headers", "[{name: a, value: 31}, {name: a, value: 32}]"), ("seq", "0")]);
    check(&rows[0], &[("event_time", "2026-05-02T02:36:23.201Z")]);
    check(&rows[0], &[("event_time_ns", "1777689383201000007")]);
    check(&rows[1], &[("value", "ff00"), ("headers", "[]"), ("event_time", "")]);
    assert_eq!((rows[2].get("value"), &*rows[3]["value"], &*rows[3]["seq"]), (None, "", "4"));
    let instant = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_microsecond();
    let stored = server.json(&["read", "t/in/1"]).remove(0);
    assert_eq!(instant(&rows[0]["time"]), instant(stored["time"].as_str().unwrap()));

    let synced = sync(&server);
    assert_eq!(sync(&server), synced, "a sync with nothing new writes nothing");
    let hint = fs::read_to_string(folder(&server).join("metadata/version-hint.text")).unwrap();
    let newest = folder(&server).join(format!("metadata/v{hint}.metadata.json"));
    assert_eq!(reader::local(synced["metadata_location"].as_str().unwrap()), newest);
    assert_eq!(server.json(&["table", "list"]), [show(&server)]);
    assert_eq!(show(&server)["metadata_location"], synced["metadata_location"]);
}

#[test]
fn a_table_commits_by_itself_and_has_a_thread_only_while_it_exists() {
    let server = Server::start();
    let threads = || {
        let tasks = reader::files_in(format!("/proc/{}/task", server.pid()).as_ref());
        let name = |task: &std::path::PathBuf| fs::read_to_string(task.join("comm")).ok();
        tasks.iter().filter_map(name).filter(|name| name.starts_with("table")).count()
    };
    assert_eq!(threads(), 0);
    create(&server, "t/**", &["--commit-after", "10ms"]);
    for records in 1..3 {
        append(&server, &["t/a"]);
        wait_until("the record is committed", || show(&server)["records"] == records);
    }
    assert!(threads() > 0);
    server.run(&["table", "delete", "t"]).ok();
    wait_until("the table's threads end", || threads() == 0);
    server.run(&["table", "sync", "t"]).fails(1, "no table");
}

#[test]
fn a_table_made_again_goes_on_only_with_the_same_records() {
    let server = Server::start();
    create(&server, "t/**", &[]);
    create(&server, "t/**", &[]);
    append(&server, &["t/a"]);
    sync(&server);
    server.run(&["table", "delete", "t"]).ok();
    append(&server, &["t/a"]);
    let lake = server.scratch().join("lake");
    let again = |pattern| ["table", "create", "t", pattern, "--warehouse", lake.to_str().unwrap()];
    server.run(&again("t/*")).fails(2, "the records of the pattern t/**");
    Server::start().run(&again("t/**")).fails(2, "the records of another server");
    create(&server, "t/**", &[]);
    assert_eq!(names(&rows(&server)), ["t/a@1", "t/a@2"]);
}

#[test]
fn a_bad_table_is_refused_with_its_cause() {
    let server = Server::start();
    fs::write(server.scratch().join("file"), "").unwrap();
    for (args, code, cause) in [
        ("t t/** --warehouse ftp://127.0.0.1/x", 2, "is no absolute path"),
        ("t t/** --warehouse file://lake", 2, "is no absolute path"),
        ("t t/** --warehouse s3://me:se/cret@lake", 2, "takes no credentials"),
        ("t t/** --warehouse file/lake", 1, "cannot use the warehouse"),
        ("t t/** --warehouse a#b", 2, "must have no '#'"),
        ("t t/** --warehouse lake --catalog lake", 2, "--catalog must be a URL"),
        ("t t/** --warehouse lake --commit-after 2d", 2, "from 10ms to 1d"),
        ("t t/** --warehouse lake --tenant nobody", 1, "nobody"),
        (".. t/** --warehouse lake", 2, "must start with a letter"),
        ("t */a --warehouse lake", 2, "topic"),
    ] {
        let args: Vec<_> = ["table", "create"].into_iter().chain(args.split(' ')).collect();
        server.run(&args).fails(code, cause);
    }
    assert_eq!(server.run(&["table", "list"]).ok(), "");
    assert!(!server.scratch().join("lake").exists());
}

#[test]
fn a_missing_warehouse_is_shown_and_outlasted() {
    let server = Server::start();
    server.run(&["table", "create", "t", "t/**", "--warehouse", "a lake/é"]).ok();
    append(&server, &["t/a"]);
    sync(&server);
    let [lake, away] = ["a lake", "away"].map(|name| server.scratch().join(name));
    fs::rename(&lake, &away).unwrap();
    server.run(&["table", "sync", "t"]).fails(1, "cannot use the warehouse");
    append(&server, &["t/a"]);
    assert!(show(&server)["error"].as_str().unwrap().contains("a lake"));
    fs::rename(&away, &lake).unwrap();
    wait_until("it goes on by itself", || show(&server)["error"].is_null());
    assert_eq!(names(&rows(&server)), ["t/a@1", "t/a@2"]);

    fs::remove_dir_all(lake.join("é/t")).unwrap();
    assert_eq!(names(&rows(&server)), ["t/a@1", "t/a@2"], "a removed table is filled again");
}

#[test]
fn only_an_admin_makes_tables_and_each_reads_one_tenant_behind_tls() {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth"]);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let files =
        [("CERT", "ca.pem", made.cert.pem()), ("KEY", "key", made.signing_key.serialize_pem())];
    for (variable, name, text) in files {
        let path = server.scratch().join(name);
        fs::write(&path, text).unwrap();
        server.set_variable(&format!("STRANDLOG_TLS_{variable}"), path.to_str().unwrap());
    }
    server.restart();
    server.run(&["tenant", "create", "acme"]).ok();
    let token = server.json(&["token", "create", "acme"]).remove(0);
    let as_acme = |args: &[&str]| {
        let mut command = server.command(args);
        command.env("STRANDLOG_TOKEN", token["token"].as_str().unwrap());
        run(command, b"")
    };
    as_acme(&["append", "t/theirs", "v"]).ok();
    append(&server, &["t/ours"]);
    as_acme(&["table", "create", "t", "t/**", "--warehouse", "lake"]).fails(1, "admin");
    assert!(!server.scratch().join("lake").exists());
    create(&server, "t/**", &["--tenant", "acme"]);
    as_acme(&["table", "sync", "t"]).fails(1, "admin");
    assert_eq!(names(&rows(&server)), ["t/theirs@1"]);
    assert_eq!(show(&server)["error"], json!(null));
}
