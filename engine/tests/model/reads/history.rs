//! Reads that end.

use std::collections::BTreeMap;

use strandlog_engine::catalog::Wish;
use strandlog_model::file::Kind;
use strandlog_model::{ErrorKind, Offset, Position, Selection, TopicChange};
use strandlog_sim::host::Fault;

use super::{PATTERNS, expected, some_drafts, some_selection};
use crate::rig::{self, Record, Rig, SECOND, TENANT, drafts, names, pattern};
use crate::seeds;

/// The seconds over which [`filled`] appends.
const SECONDS: usize = 40;

/// A shard with records in packed and plain segments and in memory, and their model.
fn filled(seed: u64) -> (Rig, Vec<Record>) {
    let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
    for second in 0..SECONDS {
        rig.wait(SECOND);
        (0..10).for_each(|_| rig.store(&mut log, some_drafts(&rig, 5)));
        if second == 30 {
            rig.crash();
        }
    }
    assert!(rig.count("segments_packed") > 0 && log.len() > 1000);
    (rig, log)
}

#[test]
fn a_read_gives_what_its_terms_select() {
    seeds::each(2, |seed| {
        let (rig, log) = filled(seed);
        for _ in 0..80 {
            let selection = some_selection(&rig, SECONDS);
            let (records, _) = rig.read(&selection, None).unwrap();
            assert_eq!(records, expected(&selection, &log), "{selection:?}");
        }
    });
}

#[test]
fn a_selective_pattern_examines_only_its_own_records() {
    let (rig, log) = filled(0);
    for (keys, by_index) in [("t/rare/1", true), ("t/rare/*", true), ("t/busy/*", false)] {
        let before = rig.count("records_examined");
        let found = rig.read(&Selection::new(pattern(keys)), None).unwrap().0.len();
        let examined = (rig.count("records_examined") - before) as usize;
        assert_eq!(examined, if by_index { found } else { log.len() }, "{keys}");
    }
}

#[test]
fn a_read_resumes_after_any_record_also_across_a_restart() {
    seeds::each(1, |seed| {
        let (mut rig, mut log) = filled(seed);
        let selections = [("t/rare/**", false), ("t/rare/1", false), ("t/**", true)].map(|terms| {
            let mut selection = Selection::new(pattern(terms.0));
            selection.last = terms.1;
            let (records, end) = rig.read(&selection, None).unwrap();
            assert_eq!(records, expected(&selection, &log));
            (selection, records, end)
        });
        let history = log.len();
        rig.crash();
        rig.store(&mut log, drafts("rare/1 busy/0 rare/1", "later"));
        for (selection, mut records, end) in selections {
            let points = records.len();
            records.extend(
                log[history..].iter().filter(|r| selection.pattern.matches(&r.key)).cloned(),
            );
            for at in 0..points {
                let position = Position { next: Offset(records[at].offset as u64 + 1), ..end };
                let (rest, _) = rig.read(&selection, Some(position)).unwrap();
                assert_eq!(rest, records[at + 1..], "{selection:?}");
            }
        }
    });
}

#[test]
fn keys_are_listed_in_order_with_their_newest_visible_version() {
    let (rig, log) = filled(0);
    rig.thread.settle();
    rig.disk.faults.stalled.set(true);
    rig.send(None, &drafts("busy/0 busy/0 rare/new", "not yet durable")).unwrap();
    for keys in PATTERNS.map(pattern) {
        let matching = log.iter().filter(|record| keys.matches(&record.key));
        let newest: BTreeMap<_, _> = matching.map(|r| (&r.key, (r.version, r.time))).collect();
        let (mut listing, mut listed) = (rig.shard().keys(TENANT, keys.clone(), ""), Vec::new());
        loop {
            let page = rig.thread.finish(listing.next(60)).unwrap();
            listed.extend(rig::decode(&page.records));
            listing.rest();
            if page.end {
                break;
            }
        }
        let listed: Vec<_> = listed.iter().map(|r| (&r.key, (r.version, r.time))).collect();
        assert_eq!(listed, Vec::from_iter(newest), "{keys}");
        let count = rig.thread.finish(rig.shard().count_keys(TENANT, &keys));
        assert_eq!(count, Ok(listed.len() as u64));
    }
}

#[test]
fn a_segment_reads_the_same_during_and_after_its_packing() {
    seeds::each(24, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        // The segment's new map is written under this name, just before readers are switched to it.
        let is_switching = || rig.disk.has(&format!("next-{}", Kind::Segment as u16));
        while !is_switching() {
            let drafts = some_drafts(&rig, 1);
            rig.send(None, &drafts).unwrap();
            rig::extend(&mut log, drafts, rig.now());
            while !is_switching() && !rig.thread.run(1) {}
        }
        rig.thread.run(rig.thread.below(24));
        let during = rig.records();
        assert_eq!(during, log[..during.len()]);
        rig.thread.settle();
        assert!(rig.count("segments_packed") == 1 && !rig.disk.has("0000000001.log"));
        assert_eq!(rig.records(), log);
        rig.crash();
        assert_eq!(rig.records(), log);
    });
}

#[test]
fn a_read_that_a_deletion_overtakes_says_so() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.append(None, &drafts("a", &"v".repeat(100_000))).unwrap();
    rig.restart();
    let opened = rig.shard().read(TENANT, Selection::new(pattern("t/a")), None);
    let mut read = rig.thread.finish(opened).unwrap();
    rig.thread.finish(read.next(0)).unwrap();
    // Its next step waits for the device, while the topic's index and records may go.
    rig.disk.faults.set(Fault::Slow, 1);
    let mut step = Box::pin(read.next(1 << 20));
    assert!(rig.thread.attempt(&mut step).is_none());
    rig.disk.faults.set(Fault::Slow, 0);
    rig.wish("t", &Wish::DeleteTopic);
    rig.wait(10 * SECOND);
    assert_eq!(rig.thread.finish(step).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_read_ends_at_its_deadline_although_damage_hid_that_place_when_it_began() {
    let (mut rig, log) = filled(0);
    rig.restart();
    let maps = rig.disk.names().into_iter().filter(|name| name.ends_with(".map"));
    maps.for_each(|map| rig.disk.flip_bit(&map, 80, 0));
    let until = log.iter().map(|record| record.time).find(|&time| time > log[0].time).unwrap();
    let mut early = Selection::new(pattern("t/**"));
    early.until = Some(until);
    let mut read = rig.thread.finish(rig.shard().read(TENANT, early, None)).unwrap();
    rig.disk.mend();
    let pages = (0..100).filter_map(|_| rig.thread.finish(read.next(1 << 20)).unwrap());
    let mut records = Vec::new();
    let has_ended = pages.inspect(|page| records.extend(rig::decode(&page.records))).any(|p| p.end);
    assert!(has_ended);
    assert_eq!(records, log[..log.partition_point(|record| record.time < until)]);
}

#[test]
fn a_quiet_shard_merges_its_index_so_that_a_cold_key_takes_fewer_reads() {
    let reads_after = |quiet_secs| {
        let (mut rig, mut log) = (Rig::new(0, TopicChange::new()), Vec::new());
        for _ in 0..6 {
            rig.store(&mut log, drafts("a b", "v"));
            rig.restart();
        }
        (0..quiet_secs).for_each(|_| rig.wait(SECOND));
        rig.restart();
        let before = rig.count("device_reads");
        let read = rig.read(&Selection::new(pattern("t/a")), None).unwrap().0;
        assert_eq!(names(&read), "a1 a2 a3 a4 a5 a6");
        rig.count("device_reads") - before
    };
    let (busy, quiet) = (reads_after(1), reads_after(5));
    assert!(quiet + 10 < busy, "{quiet} against {busy}");
}

#[test]
fn a_scan_is_read_ahead_only_while_it_is_quick_and_reads_nothing_twice() {
    for (pause, is_read_ahead) in [(SECOND / 2, true), (2 * SECOND, false)] {
        let mut rig = Rig::with_memory(0, TopicChange::new(), 256 << 20);
        let batch = drafts(&"a ".repeat(100), &"v".repeat(1000));
        (0..60).for_each(|_| _ = rig.append(None, &batch).unwrap());
        rig.restart();
        let before = rig.count("device_bytes_read");
        let what = Selection::new(pattern("t/**"));
        let mut read = rig.thread.finish(rig.shard().read(TENANT, what, None)).unwrap();
        let mut bytes = 0;
        while let Some(page) = rig.thread.finish(read.next(256 << 10)).unwrap().filter(|it| !it.end)
        {
            bytes += page.records.len() as u64;
            rig.wait(pause);
        }
        assert!(bytes > 5_500_000 && rig.count("device_bytes_read") - before < 6_800_000);
        assert_eq!(rig.count("bytes_read_ahead") > bytes / 2, is_read_ahead);
    }
}
