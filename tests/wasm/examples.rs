//! The modules of `examples/wasm`, built from their Rust.
//!
//! `WASM_RUST` names the `bin` directory of a Rust with the target `wasm32-unknown-unknown`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::harness::Server;
use crate::{add, fill, folded, run, values};

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let bin = PathBuf::from(env::var_os("WASM_RUST").expect("WASM_RUST is set"));
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wasm-examples");
    let mut cargo = Command::new(bin.join("cargo"));
    cargo.args(["build", "--locked", "--release", "--target", "wasm32-unknown-unknown"]);
    cargo.arg("--target-dir").arg(&target).env("RUSTC", bin.join("rustc"));
    let built = cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wasm")).output();
    let built = built.expect("cargo starts");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    target.join("wasm32-unknown-unknown/release")
});

/// A server with the example `name`, which must work at `points`.
fn with_example(name: &str, points: &[&str]) -> Server {
    let module = std::fs::read(BUILT.join(name.replace('-', "_") + ".wasm")).unwrap();
    let server = Server::start();
    assert_eq!(add(&server, name, module).json()[0]["points"], json!(points));
    server
}

#[test]
#[ignore = "needs WASM_RUST"]
fn the_hook_redacts_and_rejects() {
    let server = with_example("redact", &["hook"]);
    run(&server, "topic create pay --on-append redact").ok();
    server.run(&["append", "pay/1", r#"{"card":"4111 1111 1111 1234","sum":10.50}"#]).ok();
    run(&server, r#"append pay/1 {"sum":1}"#).fails(2, "a payment needs a card");
    run(&server, "append pay/1 cash").fails(2, "it is no JSON object");
    assert_eq!(values(&server, "read pay/1"), [r#"{"card":"1234","sum":10.50}"#]);

    // The limits leave room for real work on the largest of values.
    let items = r#"{"price":10.5,"name":"a thing"},"#.repeat((8 << 20) / 33);
    let payment = |card| format!(r#"{{"card":"{card}","items":[{items}null]}}"#);
    server.pipe(&["append", "pay/2"], payment("411111111111").as_bytes()).ok();
    assert!(run(&server, "read pay/2 --raw").ok().trim_end() == payment("1111"));
}

#[test]
#[ignore = "needs WASM_RUST"]
fn the_filter_keeps_large_orders_and_fails_on_what_is_none() {
    let server = with_example("large-orders", &["filter"]);
    let orders = [0.1, 0.2, 0.01, 3.0].map(|it| json!({"price": 78_000, "volume": it}).to_string());
    fill(&server, orders.iter().map(|order| ("orders/1", order)));
    run(&server, "group create g orders/* --filter large-orders").ok();
    for line in ["read orders/* --filter large-orders", "consume g --limit 2"] {
        assert_eq!(values(&server, line), [&*orders[1], &orders[3]]);
    }
    run(&server, r#"append orders/1 {"price":1}"#).ok();
    run(&server, "read orders/* --filter large-orders").fails(1, "missing field `volume`");
}

#[test]
#[ignore = "needs WASM_RUST"]
fn the_fold_adds_up_a_balance() {
    let server = with_example("balance", &["fold"]);
    run(&server, "topic create accounts --fold balance").ok();
    let entry = |cents: i64| json!({"cents": cents}).to_string();
    for (version, balance) in [(100, 4050), (200, 8100)] {
        fill(&server, (-9..=90).map(|cents| ("accounts/1", entry(cents))));
        assert_eq!(folded(&server, "accounts/1", version)[0]["value"], entry(balance));
    }
}

#[test]
#[ignore = "needs WASM_RUST"]
fn the_guest_crate_shows_all_of_a_record_and_tells_of_a_panic() {
    let server = with_example("describe", &["hook", "filter", "fold"]);
    run(&server, "topic create hooked --on-append describe").ok();
    run(&server, "topic create folded --fold describe --fold-after 2").ok();
    let seen = |line| serde_json::from_str::<Value>(&values(&server, line)[0]).unwrap();
    let append = |key: &str| {
        let flags = "--header a=1 --header é= --id once --event-time 2026-01-01T00:00:00Z";
        run(&server, &format!("append {key} four {flags}")).ok();
    };
    let mut expected = json!({
        "key": "hooked/é", "value_bytes": 4, "headers": [["a", "1"], ["é", ""]], "id": "once",
        "version": 0, "time": 0, "event_time": 1_767_225_600_000_000_000_i64,
        "initialized": true,
    });
    run(&server, "append hooked/é v --header panic=1").fails(1, "hooked/é asked for it");
    append("hooked/é");
    assert_eq!(seen("read hooked/é"), expected);
    assert_eq!(values(&server, "read hooked/é --filter describe"), [""; 0]);

    run(&server, "append folded/a first").ok();
    append("folded/a");
    let time: jiff::Timestamp =
        folded(&server, "folded/a", 2)[0]["time"].as_str().unwrap().parse().unwrap();
    (expected["key"], expected["version"]) = ("folded/a".into(), 2.into());
    expected["time"] = (time.as_nanosecond() as i64).into();
    assert_eq!(seen("read folded/a --filter describe"), expected);
}
