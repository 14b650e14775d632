//! Starting and stopping a server, and what every command has in common.

use rustix::process::Signal;

use crate::harness::{Port, Running, Server, command, run};
use crate::{fill, names};

#[test]
fn either_signal_stops_it_cleanly() {
    let mut server = Server::start();
    fill(&server, ["t/a"]);
    for signal in [Signal::TERM, Signal::INT] {
        assert_eq!(server.end(signal).ok(), "", "stdout has only the ready line");
        server.restart();
        assert_eq!(names(&server.json(&["read", "t/**"])), ["t/a@1"]);
    }
}

#[test]
fn a_flag_beats_a_variable_and_a_variable_beats_the_file() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let settings = "data = 'file'\nlisten = '127.0.0.1:0'\nshards = 1";
    std::fs::write(scratch.path().join("s.toml"), settings).unwrap();
    for (flags, variable, expected) in
        [(&["--data", "flag"][..], true, "flag"), (&[], true, "variable"), (&[], false, "file")]
    {
        let mut serve = command(&["serve", "--config", "s.toml"]);
        serve
            .args(flags)
            .current_dir(&scratch)
            .envs(variable.then_some(("STRANDLOG_DATA", "variable")));
        assert!(!scratch.path().join(expected).exists());
        assert!(Running::start(serve).line().starts_with("strandlog ready on 127.0.0.1:"));
        assert!(scratch.path().join(expected).is_dir());
    }
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let server = Server::start();
    let serve = |flags: &[&str]| server.run(&[&["serve"], flags].concat());
    std::fs::write(server.scratch().join("s.toml"), "memroy = '1GiB'").unwrap();
    serve(&["--listen", "127.0.0.1:0", "--config", "s.toml"]).fails(2, "memroy");
    serve(&["--listen", "127.0.0.1:0", "--memory", "lots"]).fails(2, "64MiB");
    serve(&["--listen", "127.0.0.1:0", "--data", "data"]).fails(1, "data");
    serve(&["--listen", server.address(), "--data", "other"]).fails(1, server.address());
}

#[test]
fn an_unreachable_server_is_named() {
    let port = Port::reserve();
    run(command(&["stats", "--server", port.address()]), b"").fails(1, port.address());
}

#[test]
fn the_server_may_come_from_a_variable() {
    let server = Server::start();
    fill(&server, ["t/a"]);
    let mut stats = command(&["stats", "--json"]);
    stats.env("STRANDLOG_SERVER", server.address());
    let stats = run(stats, b"").json();
    assert!(stats[0].as_object().unwrap().values().any(|figure| figure.as_u64() > Some(0)));
}
