//! The example in `examples/` does what it says.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Server, run};

/// `cargo test` builds the examples, unless it is asked for one test binary alone.
fn quickstart() -> PathBuf {
    let profile = Path::new(env!("CARGO_BIN_EXE_strandlog")).parent().unwrap();
    let path = profile.join("examples/quickstart");
    if !path.exists() {
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--example", "quickstart"]);
        build.args(profile.ends_with("release").then_some("--release"));
        assert!(build.status().unwrap().success());
    }
    path
}

#[test]
fn the_quickstart_appends_reads_and_consumes() {
    let server = Server::start();
    let mut by_argument = Command::new(quickstart());
    by_argument.arg(server.address());
    let expected = "appended version 1\nappended version 2\nappended version 3\n\
        read shop/orders/42 placed\nread shop/orders/42 paid\nread shop/orders/42 shipped\n\
        consumed shop/orders/42 version 1\nconsumed shop/orders/42 version 2\n\
        consumed shop/orders/42 version 3";
    assert_eq!(run(by_argument, b"").ok().trim_end(), expected);

    let mut by_variable = Command::new(quickstart());
    by_variable.env("STRANDLOG_SERVER", server.address());
    let output = run(by_variable, b"").ok();
    let first_consumed = output.lines().find(|line| line.starts_with("consumed"));
    assert_eq!(first_consumed, Some("consumed shop/orders/42 version 4"));
}
