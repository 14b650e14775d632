//! A quick sample of the simulator, and the proof that a seed fixes a run.

use std::process::Command;

use strandlog_sim::REACHED;
use strandlog_sim::host::Counts;

const SEEDS: u64 = 64;

#[test]
fn a_sample_of_seeds_keeps_every_promise_and_reaches_every_fault() {
    let mut totals = Counts::new();
    for (name, count) in (0..SEEDS).flat_map(|seed| strandlog_sim::run(seed, false)) {
        *totals.entry(name).or_default() += count;
    }
    println!("{totals:#?}");
    let is_missed = |name: &&str| totals.get(*name).is_none_or(|&count| count == 0);
    let missed: Vec<_> = REACHED.split_whitespace().filter(is_missed).collect();
    assert!(missed.is_empty(), "no seed has any {missed:?}");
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
    let [first, second] = [(); 2].map(|()| trace(&["0..6", "--trace"]));
    assert!(first.lines().filter(|line| line.contains("checksum")).count() > 100);
    first.lines().zip(second.lines()).for_each(|(first, second)| assert_eq!(first, second));
    assert_eq!(first.len(), second.len());
    assert!(first != trace(&["6..12", "--trace"]));
    // Watching a run does not change it, so the replay of a failure fails too.
    assert!(first.ends_with(&trace(&["0..6"])));
}
