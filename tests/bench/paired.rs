//! The workloads of the object tier, of a system of record and of tenants. Each checks its own records.

use std::path::Path;

use strandlog_loadgen::report::{Contrast, Cost};

use crate::harness::run;
use crate::{bench, report, scratch};

fn records(contrast: &Contrast) -> Vec<u64> {
    contrast.sides.iter().map(|side| side.records).collect()
}

fn cost(contrast: &Contrast, side: usize) -> Cost {
    contrast.sides[side].server.unwrap()
}

#[track_caller]
fn assert_all_met(contrast: &Contrast, figures: usize) {
    assert_eq!(contrast.verdicts.len(), figures);
    contrast.verdicts.iter().for_each(|verdict| assert!(verdict.met, "{verdict}"));
}

fn files_under(directory: &Path) -> usize {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { files_under(&path) } else { 1 }).sum()
}

#[test]
fn both_servers_log_every_record_and_the_store_gets_them() {
    let contrast: Contrast = report("append-upload --records 20000 --keys 500");
    assert_eq!(records(&contrast), [20_000, 20_000, 10_000, 10_000]);
    for (side, records) in records(&contrast).into_iter().enumerate() {
        assert!(cost(&contrast, side).bytes_logged >= records * 100, "{contrast:?}");
    }
    assert!(contrast.held[0].contains("each key was at its last version"));
}

#[test]
fn appends_at_store_durability_outlive_the_disk_whatever_the_crowd() {
    let contrast: Contrast = report("append-store --records 12");
    assert_eq!(records(&contrast), [12, 12, 3 * 16, 3 * 256]);
    assert!(contrast.held[0].contains("every answered append was there"));
}

#[test]
fn a_cold_scan_looks_at_each_record_once() {
    let contrast: Contrast = report("cold-scan --records 10000 --keys 500");
    assert_eq!(cost(&contrast, 0).records_examined, 10_000);
    assert!(contrast.sides[1].records >= 2 * 10, "too few objects: {contrast:?}");
}

#[test]
fn a_cold_keys_requests_follow_its_chunks_and_not_its_records() {
    let contrast: Contrast = report("cold-key --records 25600 --keys 500");
    assert_eq!(records(&contrast), [16, 1600, 64]);
    assert_all_met(&contrast, 2);
}

#[test]
fn a_store_of_the_users_is_left_as_it_was() {
    let store = scratch();
    std::fs::write(store.path().join("theirs"), "precious").unwrap();
    let url = format!("file://{}", store.path().display());
    let _: Contrast = report(&format!("cold-scan --records 10000 --keys 500 --store {url}"));
    assert_eq!(store.path().read_dir().unwrap().count(), 2, "it made no folder of its own");
    assert!(files_under(store.path()) == 1 && store.path().join("theirs").exists());
}

#[test]
fn an_expected_version_adds_nothing_to_the_log_and_an_id_adds_itself() {
    for (workload, added) in [("append-expect", 0..4), ("append-id", 16..24)] {
        let contrast: Contrast = report(&format!("{workload} --records 20000 --keys 500"));
        assert_eq!(records(&contrast), [20_000; 2]);
        let [guarded, plain] = [0, 1].map(|side| cost(&contrast, side).bytes_logged);
        assert!(added.contains(&(guarded.abs_diff(plain) / 20_000)), "{contrast:?}");
    }
}

#[test]
fn each_append_that_waits_is_delivered_and_acknowledged() {
    let contrast: Contrast = report("wait-for --records 120 --keys 7");
    assert_eq!(records(&contrast), [120; 2]);
    let [waiting, lone] = [0, 1].map(|side| cost(&contrast, side));
    assert!(waiting.records_examined >= 120 && lone.records_examined == 0, "{contrast:?}");
}

#[test]
fn tenants_are_made_in_turns_with_those_of_an_empty_server() {
    let contrast: Contrast = report("tenants --records 600");
    assert_eq!(records(&contrast), [60; 2]);
    assert!(contrast.held[0].contains("each had its one topic"));
}

#[test]
#[cfg(feature = "standard")]
fn the_loud_neighbour_works_in_its_own_turns_only() {
    let contrast: Contrast = report("neighbour --records 1000 --keys 500");
    assert_eq!(records(&contrast), [1000; 2]);
    let [beside, alone] = [0, 1].map(|side| cost(&contrast, side));
    // It has the lowest priority, so on a busy machine it may get round to only one of its jobs.
    let has_worked = beside.records_examined > 0 || beside.bytes_logged > 2 * alone.bytes_logged;
    assert!(has_worked && alone.records_examined == 0, "{contrast:?}");
}

#[test]
fn appends_over_tls_log_what_plain_ones_do() {
    let contrast: Contrast = report("append-tls --records 20000 --keys 500");
    let [sealed, plain] = [0, 1].map(|side| cost(&contrast, side).bytes_logged);
    assert!(sealed.abs_diff(plain) < plain / 50 && plain > 2_000_000, "{contrast:?}");
}

#[test]
fn people_get_each_side_and_the_verdicts() {
    let printed = run(bench("append-expect --records 1000", scratch().path()), b"").ok();
    for words in ["\nplain appends\n", "p99.9", "at its peak", "target at least 0.8×"] {
        assert!(printed.contains(words), "no {words:?} in {printed}");
    }
}
