//! The programs in `examples/` do what they say.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use strandlog_client::NewRecord;

use crate::harness::{Running, Server, run};
use crate::scene::*;

/// `cargo test` builds the examples, unless it is asked for one test binary alone.
fn built(name: &str) -> PathBuf {
    let profile = Path::new(env!("CARGO_BIN_EXE_strandlog")).parent().unwrap();
    let path = profile.join("examples").join(name);
    if !path.exists() {
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--example", name]);
        build.args(profile.ends_with("release").then_some("--release"));
        assert!(build.status().unwrap().success());
    }
    path
}

/// The example and the arguments that `line` names, aimed at `server`.
fn example(server: &Server, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(built(words.next().unwrap()));
    command.args(words).env("STRANDLOG_SERVER", server.address()).current_dir(server.scratch());
    command
}

#[test]
fn the_quickstart_appends_reads_and_consumes() {
    let server = Server::start();
    let mut by_argument = Command::new(built("quickstart"));
    by_argument.arg(server.address());
    let expected = "appended version 1\nappended version 2\nappended version 3\n\
        read shop/orders/42 placed\nread shop/orders/42 paid\nread shop/orders/42 shipped\n\
        consumed shop/orders/42 version 1\nconsumed shop/orders/42 version 2\n\
        consumed shop/orders/42 version 3";
    assert_eq!(run(by_argument, b"").ok().trim_end(), expected);

    let output = run(example(&server, "quickstart"), b"").ok();
    let first_consumed = output.lines().find(|line| line.starts_with("consumed"));
    assert_eq!(first_consumed, Some("consumed shop/orders/42 version 4"));
}

#[test]
fn the_embedded_server_runs_its_programs_own_hook_filter_and_fold() {
    assert_eq!(
        run(Command::new(built("embedded")), b"").ok().trim_end(),
        "the extension \"ledger\" refused the record for accounts/7: an amount is a whole number \
         of cents\nversion 2 is a withdrawal\nthe balance is 410"
    );
}

#[test]
fn the_order_books_standby_goes_on_with_the_same_book() {
    let server = Server::start();
    let place = |order: &str| run(example(&server, &format!("order_book {order}")), b"").ok();
    let mut first = Running::start(example(&server, "order_book match"));
    assert_eq!(first.line(), "ready at version 0");
    assert_eq!(place("sell 10 101"), "resting\n");
    assert_eq!(first.line(), "in charge at version 0");
    let mut standby = Running::start(example(&server, "order_book match"));
    assert_eq!(standby.line(), "ready at version 1");
    // Enough for a snapshot, which the standby must get past.
    let rows = r#"{"key":"exchange/acme","value":{"buys":false,"quantity":1,"price":105}}"#;
    let rows = format!("{rows}\n").repeat(60);
    server.pipe(&["import", "-", "--wait-for", "matcher"], rows.as_bytes()).ok();
    assert_eq!(place("sell 5 100"), "resting\n");
    assert_eq!(place("buy 7 102"), "5 at 100, 2 at 101\n");

    first.signal(Signal::KILL);
    first.wait();
    assert_eq!(place("buy 9 105"), "8 at 101, 1 at 105\n");
    assert!(standby.line().starts_with("in charge"));
    // What comes again is in the journal already, and is not traded twice.
    server.run(&["group", "reset", "matcher", "--from", "earliest"]).ok();
    assert_eq!(place("buy 1 104"), "resting\n");
    let journal = server.json(&["read", "books/acme"]);
    assert_eq!((&journal[0]["snapshot"], journal.len()), (&true.into(), 65 - 49));
}

#[test]
fn the_accounts_view_has_each_write_when_it_returns() {
    let mut server = Server::start();
    let view = Running::start(example(&server, "accounts view bank.db"));
    let changes = run(example(&server, "accounts change bank.db ada +100 -30 -500"), b"").ok();
    let expected =
        "+100: the view shows 100\n-30: the view shows 70\n-500 is refused: ada has 70\n";
    assert_eq!(changes, expected);

    let many = format!("accounts change bank.db ada{}", " +1".repeat(60));
    let (mut writer, mut _view) = (Running::start(example(&server, &many)), view);
    for balance in 71..=130 {
        assert_eq!(writer.line(), format!("+1: the view shows {balance}"));
        if balance == 75 {
            server.kill();
            server.restart();
        } else if balance % 20 == 0 {
            _view = Running::start(example(&server, "accounts view bank.db"));
        }
    }
    writer.wait().ok();

    drop(_view);
    server.run(&["snapshot", "accounts/ada", "--through", "60", "128"]).ok();
    let kept = || server.json(&["topic", "show", "accounts"])[0]["kept_for_groups"].clone();
    crate::harness::wait_until("what it replaces has gone", || kept() == 0);
    server.run(&["group", "reset", "balances", "--from", "earliest"]).ok();
    let _view = Running::start(example(&server, "accounts view new.db"));
    let rebuilt = run(example(&server, "accounts change new.db ada +1"), b"").ok();
    assert_eq!(rebuilt, "+1: the view shows 131\n");
}

#[tokio::test]
async fn the_pipeline_stores_each_result_once_across_kills() {
    const READINGS: u64 = 6000;
    let (mut server, client) = start().await;
    let mut producer = client.producer();
    for n in 0..READINGS {
        let reading = NewRecord::new(format!("fahrenheit/{}", n % 40));
        producer.push(reading.value((32 + 9 * (n / 40)).to_string())).await.unwrap();
    }
    producer.flush().await.unwrap();

    let mut results = client.read("celsius/**").follow().await.unwrap();
    for round in 0..6 {
        let mut pipeline = Running::start(example(&server, "pipeline"));
        assert_eq!(pipeline.line(), "ready");
        take(&mut results, 400).await;
        if round % 2 == 1 {
            server.kill();
            server.restart();
        }
    }
    // Wherever the kills fell, this has it convert again what it has stored.
    client.reset_group("to-celsius", None, strandlog_client::Start::Earliest).await.unwrap();
    let _pipeline = Running::start(example(&server, "pipeline"));
    let status = async || client.group_status("to-celsius").await.unwrap();
    until(async || Some(status().await).is_some_and(|it| it.unacked + it.unread == 0)).await;

    let results = collect(client.read("celsius/**")).await;
    assert_complete(&results, READINGS as usize);
    for result in results {
        assert_eq!(result.text().unwrap(), format!("{}.0", 5 * (result.version().0 - 1)));
    }
}
