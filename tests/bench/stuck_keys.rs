//! The work that stuck keys cause grows with the backlog, and not with its square.

use strandlog_loadgen::report::{Cost, Growth, MAX_GROWTH, Step};

use crate::report;

/// A counter's name, how to get it, and how far timing alone may move it.
type Counter = (&'static str, fn(&Cost) -> u64, u64);

const COUNTERS: [Counter; 4] = [
    ("records examined", |cost| cost.records_examined, 500),
    ("index lookups", |cost| cost.index_lookups, 100),
    ("bytes read", |cost| cost.bytes_read, 256 << 10),
    // Not all bytes written: each commit is padded, and timing decides how many there are.
    ("bytes logged", |cost| cost.bytes_logged, 256 << 10),
];

/// Runs a workload, and checks the growth of each counter at each doubling.
#[track_caller]
fn check(workload: &str, records: u64) -> Growth {
    let growth: Growth = report(&format!("{workload} --records {records}"));
    let sizes: Vec<u64> = growth.steps.iter().map(|step| step.records).collect();
    assert_eq!(sizes, [records / 4, records / 2, records]);
    for (name, counter, noise) in COUNTERS {
        let counts: Vec<u64> = growth.steps.iter().map(|step| counter(&step.server)).collect();
        for pair in counts.windows(2) {
            let limit = MAX_GROWTH * pair[0] as f64 + noise as f64;
            assert!(pair[1] as f64 <= limit, "{workload}: {name} grew as {counts:?}");
        }
    }
    assert!(growth.memory.met, "{}", growth.memory);
    growth
}

/// Checks that the group did go through the backlog, since no work at all would also not grow.
#[track_caller]
fn check_group(workload: &str, records: u64) -> Growth {
    let growth = check(workload, records);
    for Step { records, server, .. } in &growth.steps {
        assert!(server.records_examined >= records * 9 / 10, "{workload}: {server:?}");
    }
    growth
}

#[track_caller]
fn assert_met(growth: &Growth, figure: &str) {
    let verdict = growth.also.iter().find(|verdict| verdict.figure.contains(figure)).unwrap();
    assert!(verdict.met, "{verdict}");
}

#[test]
fn a_blocked_key_costs_in_line_with_its_records() {
    check_group("blocked-key", 40_000);
}

#[test]
fn one_hole_keeps_the_groups_state_small() {
    assert_met(&check_group("one-hole", 40_000), "stored state");
}

#[test]
fn many_holes_come_again_after_a_kill() {
    check_group("many-holes", 40_000);
}

#[test]
fn a_slow_consumer_causes_no_rescans() {
    check_group("slow-consumer", 40_000);
}

#[test]
fn blocked_keys_cost_in_line_with_their_number() {
    check_group("blocked-keys", 40_000);
}

#[test]
fn poison_costs_in_line_with_the_backlog() {
    check_group("poison", 40_000);
}

#[test]
fn churn_costs_nothing_for_the_keys_that_are_out() {
    check_group("churn", 24_000);
}

#[test]
fn a_drain_costs_in_line_with_the_backlog() {
    check_group("drain", 40_000);
}

#[test]
fn a_drain_beyond_the_caches_reads_each_parked_record_once() {
    let growth: Growth = report("drain --records 16000 --size 1KiB --memory 64MiB");
    assert_met(&growth, "device reads a record");
    let Step { records, server, .. } = growth.steps.last().unwrap();
    assert!(server.device_reads > records / 2, "the caches hid the disk: {server:?}");
    // Once as it is parked, and once as it is delivered.
    assert!(server.records_examined <= 2 * records, "{server:?}");
}

#[test]
fn subscriptions_cost_in_line_with_the_records() {
    check("wide", 40_000);
}
