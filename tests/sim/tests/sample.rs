//! A quick sample of the simulator, and the proof that a seed fixes a run.

use std::process::Command;

use strandlog_sim::REACHED;
use strandlog_sim::host::Counts;

/// A sample has this many seeds, and more only while it has missed something.
const SEEDS: u64 = 48;
const MOST_SEEDS: u64 = 500;

fn missed(totals: &Counts) -> Vec<&'static str> {
    let is_missed = |name: &&str| totals.get(*name).is_none_or(|&count| count == 0);
    REACHED.split_whitespace().filter(is_missed).collect()
}

#[test]
fn a_sample_of_seeds_keeps_every_promise_and_reaches_every_fault() {
    let (mut totals, mut seeds) = (Counts::new(), 0);
    while seeds < SEEDS || !missed(&totals).is_empty() {
        assert!(seeds < MOST_SEEDS, "no seed has any {:?}", missed(&totals));
        for (name, count) in strandlog_sim::run(seeds, false) {
            *totals.entry(name).or_default() += count;
        }
        seeds += 1;
    }
    println!("{seeds} seeds reached {totals:#?}");
}

/// Each in a process of its own, whose hash maps and addresses are another's.
fn trace(arguments: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_strandlog-sim")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_seed_fixes_every_event_and_every_byte_written() {
    let [first, second] = [(); 2].map(|()| trace(&["0..4", "--trace"]));
    assert!(first.lines().filter(|line| line.contains("checksum")).count() > 100);
    first.lines().zip(second.lines()).for_each(|(first, second)| assert_eq!(first, second));
    assert_eq!(first.len(), second.len());
    assert!(!first.contains(&trace(&["4", "--trace"])[..4000]));
    // Watching a run does not change it, so the replay of a failure fails too.
    assert!(first.ends_with(&trace(&["0..4"])));
}

/// Each takes a path so rare that only a long range finds it.
#[test]
fn the_seeds_of_rare_races_keep_every_promise() {
    for seed in [
        22_097, // A seek by time, while a rewrite joins the blocks that it has probed.
        8_258,  // A delete, after a segment in a reused file has failed to be shortened.
        21_812, // The delete of a forgotten key, whose value is in the spare file.
        18_515, // A key is forgotten while damage hides one of its records.
        25_553, // A second repair, after the gap of the first has expired between owed records.
        30_545, // A crash leaves an absorbed segment's file under the store's older map.
        34_061, // A former owner deletes the link that a restore has just found to be the newest.
    ] {
        assert!(strandlog_sim::run(seed, false)["records_appended"] > 0);
    }
}
