//! The console in real Chromium. Each script beside this file gets a server of its own.

use std::process::Command;

use crate::harness::{Running, Server};
use crate::peer::Web;

/// Runs a script, and stops and starts the server when that asks for it.
fn perform(script: &str, flags: &[&str]) {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), flags);
    // An open page comes back to the same port.
    let host = server.reserve_port();
    server.set_variable("STRANDLOG_HTTP", &host);
    server.restart();

    assert!(std::env::var_os("CONSOLE_TOOLS").is_some(), "source .ci/console.sh first");
    let mut node = Command::new("node");
    node.arg(format!("{}/tests/http/console/{script}.mjs", env!("CARGO_MANIFEST_DIR")));
    node.env("STRANDLOG", env!("CARGO_BIN_EXE_strandlog"));
    node.env("STRANDLOG_SERVER", server.address()).env("CONSOLE_URL", format!("http://{host}"));
    node.env_remove("STRANDLOG_TOKEN");
    node.envs(server.admin_token().map(|token| ("STRANDLOG_TOKEN", token)));
    let mut node = Running::start(node);
    loop {
        match &*node.line() {
            "stop" => server.kill(),
            "start" => server.restart(),
            last => return assert_eq!(last, "done"),
        }
        node.send("");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_charts_and_the_tail_are_live() {
    perform("live", &[]);
}

#[test]
#[ignore = "needs Chromium"]
fn keys_and_values_stay_text() {
    perform("text", &[]);
}

#[test]
#[ignore = "needs Chromium"]
fn retry_and_skip_change_the_group() {
    perform("groups", &[]);
}

#[test]
#[ignore = "needs Chromium"]
fn each_token_sees_what_it_may() {
    perform("tokens", &["--auth"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_of_another_origin_gets_nothing() {
    perform("origins", &[]);
}

#[test]
fn all_of_its_source_is_served_without_a_token() {
    let web = Web::start(&["--auth"]);
    let page = web.get("/").send();
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"), "{policy}");
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("net/http/console");
    let files = ["", "views"].into_iter().flat_map(|it| source.join(it).read_dir().unwrap());
    let mut served = 0;
    for path in files.map(|file| file.unwrap().path()) {
        if path.extension().is_some_and(|it| it == "js" || it == "css" || it == "svg") {
            let target = format!("/console/{}", path.strip_prefix(&source).unwrap().display());
            assert!(web.get(&target).send().body == std::fs::read(path).unwrap(), "{target}");
            served += 1;
        }
    }
    assert!(served > 10);
    web.get("/console/../../Cargo.toml").send().fails(404, "no such file");
}
