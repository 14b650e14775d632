//! The comparison's own baselines at a small size, on real sockets and a real disk.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use strandlog_loadgen::machine::Scratch;

/// Runs `compare` with the words of `line`, saving to `out`. Gives its tables.
fn compare(line: &str, dir: &Path, out: &Path) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_strandlog-bench"))
        .args(["compare", "--systems=hardware", "--shrink=1000", "--rounds=1"])
        .args(line.split(' '))
        .envs([("BENCH_BINARY", Path::new("unused")), ("BENCH_DIR", dir), ("BENCH_OUT", out)])
        .current_dir(out)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_hardware_is_measured_saved_and_drawn_again() {
    let [dir, out] =
        [(); 2].map(|()| Scratch::inside(env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap());
    let (dir, out) = (dir.path(), out.path());
    compare("--workloads tail", dir, out);
    let tables = compare("--from compare.json --workloads replay", dir, out);
    assert_eq!(dir.read_dir().unwrap().count(), 0, "files were left");

    let read = |name| std::fs::read_to_string(out.join(name)).unwrap();
    let saved: Value = serde_json::from_str(&read("compare.json")).unwrap();
    let tail = saved["workloads"][0]["rounds"][0].as_array().unwrap();
    let samples: Vec<_> = tail.iter().map(|run| run[1]["latency"]["samples"].as_u64()).collect();
    assert_eq!(samples, [Some(100); 6]);
    assert_eq!(saved["summary"], Value::Array(Vec::new()), "Strandlog did not run");
    for (file, system) in [
        ("latency.svg", "loopback round trip, spinning"),
        ("latency.svg", "the floor"),
        ("throughput.svg", "the disk, reading"),
    ] {
        assert!(read(file).contains(system) && tables.contains(system), "{system}: {tables}");
    }
}
