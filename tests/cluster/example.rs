//! `examples/cluster.sh`, and the commands that it tells its user to try.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Running, run};

fn script(temporary: &Path) -> Command {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cluster.sh"));
    script.env("STRANDLOG", env!("CARGO_BIN_EXE_strandlog")).env("TMPDIR", temporary);
    // Below the ports that other tests are given, and away from a real server's.
    script.env("FIRST_PORT", (20_000 + std::process::id() % 1000 * 10).to_string());
    script
}

/// The script would leave its processes behind if it were killed, as a [`Running`] is.
struct Example(Running);

impl Drop for Example {
    fn drop(&mut self) {
        if self.0.is_alive() {
            self.0.signal(Signal::TERM);
            self.0.wait();
        }
    }
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn the_example_starts_a_cluster_in_which_its_advice_works_and_leaves_nothing() {
    let temporary = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut example = Example(Running::start(script(temporary.path())));
    let lines = std::iter::repeat_with(|| example.0.line());
    let advice: Vec<_> = lines
        .take_while(|it| !it.starts_with("Ctrl-C"))
        .filter(|it| it.starts_with("  "))
        .collect();
    let children = format!("/proc/{0}/task/{0}/children", example.0.pid());
    let children = std::fs::read_to_string(children).unwrap();
    assert!(children.split_whitespace().count() >= 5, "etcd, MinIO and three nodes");

    let mut shell = Command::new("sh");
    shell.args(["-ec", &advice.join("\n")]);
    let printed = run(shell, b"").ok();
    assert!(printed.contains("created") && printed.contains("filled"), "{printed}");

    drop(example);
    assert!(!children.split_whitespace().any(|pid| Path::new("/proc").join(pid).exists()));
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_example_names_all_that_is_missing() {
    let temporary = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut script = script(temporary.path());
    script.env("ETCD_SERVER", "no-such-etcd").env("MINIO_SERVER", "no-such-minio");
    let ended = run(script, b"");
    ended.fails(1, "no-such-etcd is missing; install");
    ended.fails(1, "no-such-minio is missing; install");
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}
