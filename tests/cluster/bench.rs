//! `bench failover` at its least size. Its times are not judged here.

use strandlog_loadgen::report::{Bound, Contrast};

use crate::harness::{Etcd, command, run};

#[test]
#[ignore = "needs etcd"]
fn the_failover_workload_judges_four_failures_and_leaves_no_file() {
    let (etcd, dir) = (Etcd::start(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mut bench = command(&["bench", "failover", "--json", "--etcd", &etcd.url()]);
    bench
        .args(["--lease", "2s", "--records", "1000", "--memory", "192MiB", "--dir"])
        .arg(dir.path());
    let report: Contrast = serde_json::from_str(&run(bench, b"").ok()).unwrap();
    let targets: Vec<_> = report.verdicts.iter().map(|verdict| verdict.target).collect();
    assert_eq!(targets, [Bound::AtMost(4.0); 4]);
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_failover_workload_refuses_flags_that_do_not_fit() {
    for (line, cause) in [
        ("failover", "name an etcd in --etcd"),
        ("failover --etcd http://127.0.0.1:0 --keys 5", "--keys is 5"),
        ("failover --etcd http://127.0.0.1:0 --lease 1h", "--lease is at most 20s"),
        ("append --lease 2s", "--lease applies to failover only"),
    ] {
        let mut bench = command(&["bench"]);
        bench.args(line.split(' '));
        run(bench, b"").fails(2, cause);
    }
}
