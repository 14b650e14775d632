//! The server that `bench` starts for itself.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::harness::{Running, run, wait_until};
use crate::{bench, scratch};

/// Whether any process has `dir` among its arguments.
fn is_served(dir: &Path) -> bool {
    fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let arguments = fs::read(process.path().join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&arguments).contains(dir.to_str().unwrap())
    })
}

#[test]
fn an_interrupt_leaves_no_server_and_no_file() {
    for signal in [Signal::INT, Signal::TERM] {
        let dir = scratch();
        let mut bench = Running::start(bench("latency --rate 100 --records 100000", dir.path()));
        let entries = || dir.path().read_dir().unwrap().flatten();
        wait_until("it has data", || entries().any(|entry| entry.path().join("data").exists()));
        assert!(entries().all(|entry| is_served(&entry.path())));

        bench.signal(signal);
        bench.wait().fails(1, "interrupted");
        assert!(!is_served(dir.path()));
        assert_eq!(entries().count(), 0);
    }
}

#[test]
fn a_server_that_cannot_start_is_quoted() {
    let failed = run(bench("append --memory 1", scratch().path()), b"");
    failed.fails(1, "the server ended before it was ready; its log ends:");
    failed.fails(1, "memory");
}
