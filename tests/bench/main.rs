//! `strandlog bench` at small sizes. These tests judge counted work, and never time.

mod extensions;
mod gateways;
#[path = "../harness/mod.rs"]
pub mod harness;
mod in_process;
mod own_server;
mod paired;
mod reads;
mod speed;
mod stuck_keys;

use std::path::Path;
use std::process::Command;

use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// A directory on a disk, for the servers that `bench` starts.
fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// `bench` with the words of `line`, and its servers' data in `dir`.
fn bench(line: &str, dir: &Path) -> Command {
    let mut command = harness::command(&["bench"]);
    command.args(line.split(' ')).arg("--dir").arg(dir);
    command
}

/// Runs `bench` on servers of its own, checks that it leaves no file, and gives its report.
#[track_caller]
fn report<Report: DeserializeOwned>(line: &str) -> Report {
    let dir = scratch();
    let printed = harness::run(bench(&format!("{line} --json"), dir.path()), b"").ok();
    assert_eq!(dir.path().read_dir().unwrap().count(), 0, "files were left");
    serde_json::from_str(&printed).unwrap()
}
