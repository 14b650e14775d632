//! A tenant's usage, which a bill can rest on.

use std::fs;

use serde_json::Value;

use crate::Holder;
use crate::harness::{Server, wait_until};

fn usage(server: &Server, names: &str) -> Vec<u64> {
    let usage = server.json(&["tenant", "usage", "acme"]).remove(0);
    names.split(' ').map(|name| usage[name].as_u64().unwrap()).collect()
}

fn work(server: &Server) -> Holder {
    let acme = Holder::of_new(server, "acme", &[]);
    acme.run(server, &["group", "create", "g", "t/**"]).ok();
    acme.import(server, "t", 100).ok();
    acme.run(server, &["read", "t/**"]).ok();
    acme.run(server, &["read", "t/**", "--last"]).ok();
    acme.run(server, &["consume", "g", "--limit", "100"]).ok();
    acme
}

#[test]
fn appends_count_exactly_through_kills_duplicates_and_deletes() {
    let mut server = Server::start_with(&["--auth"]);
    let acme = Holder::of_new(&server, "acme", &[]);
    acme.import(&server, "t", 100).ok();
    (0..2).for_each(|_| _ = acme.run(&server, &["append", "u/a", "v", "--id", "once"]).ok());
    acme.run(&server, &["append", "u/a", "v", "--expect-version", "9"]).fails(3, "version 1");
    let bytes = ["t", "u"]
        .map(|it| acme.json(&server, &["topic", "show", it])[0]["bytes"].as_u64().unwrap());
    let figures = "records_in bytes_in records_stored bytes_stored";
    for (stored, bytes_stored) in [(101, bytes[0] + bytes[1]), (1, bytes[1])] {
        server.kill();
        server.restart();
        assert_eq!(usage(&server, figures), [101, bytes[0] + bytes[1], stored, bytes_stored]);
        acme.run(&server, &["topic", "delete", "t", "--yes"]);
    }
    assert_eq!(server.json(&["tenant", "usage", "default"])[0]["bytes_in"], 0);
}

#[test]
fn what_was_shown_outlasts_a_kill_and_asking_costs_nothing() {
    let mut server = Server::start_with(&["--auth"]);
    let acme = work(&server);
    let shown = usage(&server, "records_out bytes_out requests");
    assert!(shown[0] == 250 && (250_000..275_000).contains(&shown[1]) && shown[2] > 5, "{shown:?}");
    server.kill();
    server.restart();
    assert_eq!(
        acme.json(&server, &["tenant", "usage"])
            .iter()
            .map(|it| &it["name"])
            .collect::<Vec<&Value>>(),
        ["acme"]
    );
    assert_eq!(usage(&server, "records_out bytes_out requests"), shown);
}

#[test]
fn it_is_saved_though_nobody_asks() {
    let mut server = Server::start_with(&["--auth"]);
    work(&server);
    let catalog =
        || String::from_utf8_lossy(&fs::read(server.data().join("catalog")).unwrap()).into_owned();
    wait_until("it is in the catalog", || catalog().contains("\"records_out\":250"));
    server.kill();
    server.restart();
    assert_eq!(usage(&server, "records_out"), [250]);
}

#[test]
fn tenants_tokens_quotas_and_usage_come_back_from_the_store() {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth"]);
    server.set_variable("STRANDLOG_STORE", &format!("file://{}/store", server.scratch().display()));
    server.restart();
    let acme = work(&server);
    server.run(&["tenant", "set", "acme", "--max-topics", "1"]).ok();
    server.run(&["flush"]).ok();
    acme.run(&server, &["read", "t/0"]).ok();
    server.stop();
    fs::remove_dir_all(server.data()).unwrap();
    server.set_variable("STRANDLOG_RESTORE", "true");
    server.restart();
    assert_eq!(usage(&server, "records_in records_out records_stored"), [100, 252, 100]);
    acme.run(&server, &["append", "u/a", "v"]).fails(1, "max-topics");
}

#[test]
fn a_restore_does_not_bring_a_revoked_token_back() {
    let mut server =
        Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth", "--upload-after", "1h"]);
    server.set_variable("STRANDLOG_STORE", &format!("file://{}/store", server.scratch().display()));
    server.restart();
    let acme = Holder::of_new(&server, "acme", &[]);
    server.run(&["flush"]).ok();
    server.run(&["token", "revoke", &acme.id]).ok();
    server.kill();
    fs::remove_dir_all(server.data()).unwrap();
    server.set_variable("STRANDLOG_RESTORE", "true");
    server.restart();
    acme.run(&server, &["topic", "list"]).fails(1, "revoked");
}

#[test]
fn a_deleted_tenants_last_usage_has_every_append_that_was_answered() {
    let server = Server::start_with(&["--auth"]);
    let acme = Holder::of_new(&server, "acme", &[]);
    let (address, token) = (server.address().to_owned(), acme.token.clone());
    let appender = std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client =
                strandlog_client::Client::builder().token(token).connect(address).await.unwrap();
            let mut answered = 0;
            while client.append("t/a", "v").await.is_ok() {
                answered += 1;
            }
            answered
        })
    });
    wait_until("it appends", || usage(&server, "records_in")[0] > 10);
    let billed =
        server.json(&["tenant", "delete", "acme", "--yes"])[0]["records_in"].as_u64().unwrap();
    let answered = appender.join().unwrap();
    assert!((answered..=answered + 1).contains(&billed), "{billed} for {answered}");
}
