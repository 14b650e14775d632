//! What has gone leaves the log, the index and the store.

use std::rc::Rc;

use strandlog_engine::Tiering;
use strandlog_engine::verify::verify;
use strandlog_model::{GroupChange, TopicChange};
use strandlog_sim::host::MemoryStore;

use super::for_seconds;
use crate::rig::{Rig, SECOND, drafts, names, pattern};
use crate::seeds;

const MIB: u64 = 1 << 20;

/// Appends `mib` MiB, to `keys` keys in turn.
fn fill(rig: &Rig, mib: u64, keys: u64) {
    for batch in 0..mib * 10 {
        let draft = |at| {
            (format!("t/{}", (batch * 100 + at) % keys), vec![rig.thread.below(256) as u8; 1020])
        };
        rig.append(None, &(0..100).map(draft).collect::<Vec<_>>()).unwrap();
    }
}

/// The files of sealed segments and their maps: how many, and their bytes.
fn sealed(rig: &Rig) -> (usize, u64) {
    let mut files = rig.disk.contents();
    files.retain(|name, _| [".log", ".packed", ".map"].iter().any(|end| name.ends_with(end)));
    let open = files.keys().rfind(|name| name.ends_with(".log")).unwrap().clone();
    files.remove(&open);
    (files.len(), files.values().map(|bytes| bytes.len() as u64).sum())
}

fn check_sound(rig: &mut Rig) {
    rig.stop();
    let report =
        rig.finish(verify(rig.options, rig.disk.clone(), rig.thread.clone(), &rig.catalog));
    assert_eq!(report.unwrap().findings, []);
    rig.start().unwrap();
}

#[test]
fn expired_records_leave_the_log_and_the_index_and_their_segments_go() {
    let mut rig = Rig::with_memory(0, for_seconds(5).forget_after(Some(5 * SECOND)), 16 << 20);
    fill(&rig, 20, 20_000);
    let index = rig.count("index_bytes");
    assert!(sealed(&rig).0 > 30 && index > 400_000);
    rig.pass(40);
    let (files, bytes) = sealed(&rig);
    assert!(files <= 4 && bytes < 40_000, "{files} files of {bytes} bytes");
    assert!(rig.shard().stats().get("index_bytes").unwrap() < index / 20);
    let files = rig.disk.contents().into_iter().map(|(name, bytes)| (name, bytes.len()));
    let files: Vec<_> = files.filter(|(name, _)| name != "reserve").collect();
    assert!(files.iter().map(|it| it.1 as u64).sum::<u64>() < 3 * MIB, "{files:?}");
    check_sound(&mut rig);
    rig.put("7");
    assert_eq!(rig.shows("t/**"), "71");
}

#[test]
fn one_owed_record_in_each_segment_pins_little_whenever_the_power_fails() {
    seeds::each(4, |seed| {
        let mut rig = Rig::with_memory(seed, for_seconds(5), 16 << 20);
        rig.create_group("t/**", GroupChange::new());
        fill(&rig, 12, u64::MAX);
        let mut held = rig.drain_but(|record| record.offset % 500 == 7);
        held.retain(|record| record.offset % 500 == 7);
        for _ in 0..30 {
            rig.thread.advance(SECOND);
            rig.thread.run(rig.thread.below(600));
            if rig.thread.below(5) == 0 {
                rig.crash();
            }
        }
        rig.pass(30);
        assert!(sealed(&rig).1 < 12 * MIB / 50, "{:?}", sealed(&rig));
        check_sound(&mut rig);
        rig.finish(rig.group().retry(&pattern("t/**"))).unwrap();
        assert_eq!(rig.drain_but(|_| false), held);
    });
}

#[test]
fn a_topic_that_keeps_one_version_stays_small_and_is_not_copied_over_and_over() {
    let mut rig = Rig::with_memory(0, TopicChange::new().keep_last(Some(1)), 16 << 20);
    let lasting: Vec<_> = (0..500).map(|key| (format!("t/lasting/{key}"), vec![7; 1000])).collect();
    rig.append(None, &lasting).unwrap();
    let mut written = 0;
    for round in 0..30 {
        fill(&rig, 1, 200);
        rig.pass(3);
        written = if round == 9 { rig.count("bytes_written") } else { written };
    }
    assert!(sealed(&rig).1 < 5 * MIB, "{:?}", sealed(&rig));
    let written = rig.count("bytes_written") - written;
    assert!(written < 2 * 20 * MIB, "{written} bytes written");
    check_sound(&mut rig);
    assert_eq!(rig.records().len(), 700);
}

fn tiered(settings: TopicChange) -> (Rig, MemoryStore) {
    let mut rig = Rig::with_memory(0, settings, 16 << 20);
    let store = MemoryStore::new(rig.thread.clone());
    rig.tiering = Some(Tiering::new(Rc::new(store.clone()), 1, Some(8 * MIB)));
    rig.restart();
    (rig, store)
}

fn restore(rig: &mut Rig) {
    rig.kill();
    rig.disk.take_away();
    let tiering = rig.tiering.as_mut().unwrap();
    (tiering.owner, tiering.is_restoring) = (tiering.owner + 1, true);
    rig.start().unwrap();
}

#[test]
fn expired_records_leave_the_store_and_a_restore_has_what_is_owed() {
    let (mut rig, store) = tiered(TopicChange::new());
    rig.create_group("t/**", GroupChange::new());
    fill(&rig, 16, u64::MAX);
    rig.drain_but(|record| record.offset % 4000 == 7);
    rig.pass(20);
    let objects = || store.objects.borrow().len();
    let before = (rig.count("tiered_bytes"), objects());
    assert!(before.0 > 14 * MIB && rig.count("files_evicted") > 0);
    rig.set(for_seconds(5));
    rig.pass(150);
    let left = rig.shard().stats().get("tiered_bytes").unwrap();
    assert!(
        left < before.0 / 20 && objects() < before.1 / 2,
        "{left} bytes, {} objects",
        objects()
    );
    restore(&mut rig);
    rig.finish(rig.group().retry(&pattern("t/**"))).unwrap();
    assert_eq!(
        (&*rig.shows("t/**"), &*names(&rig.drain_but(|_| false))),
        ("", "71 40071 80071 120071")
    );
}

#[test]
fn a_deleted_keys_values_leave_every_file_and_object() {
    const SECRET: &str = "a value that has to go";
    let (mut rig, store) = tiered(TopicChange::new());
    for round in 0..12 {
        fill(&rig, 1, 50);
        rig.append(None, &drafts("doomed", SECRET)).unwrap();
        if round % 4 == 1 {
            rig.snapshot("doomed", round, SECRET).unwrap();
        }
    }
    let has_secret = |bytes: &[u8]| memchr::memmem::find(bytes, SECRET.as_bytes()).is_some();
    let places = |rig: &Rig| {
        let files = rig.disk.contents().into_values().filter(|it| has_secret(it)).count();
        (files, store.objects.borrow().values().filter(|it| has_secret(it)).count())
    };
    rig.pass(20);
    assert!(places(&rig).0 > 0 && places(&rig).1 > 0, "{:?}", places(&rig));
    rig.delete("doomed");
    rig.pass(5);
    rig.crash();
    rig.pass(180);
    assert_eq!(places(&rig), (0, 0));
    restore(&mut rig);
    assert_eq!((rig.records().len(), &*rig.shows("t/doomed")), (12_000, ""));
}

#[test]
fn deleting_a_forgotten_key_erases_what_is_left_of_it_also_across_a_crash() {
    const SECRET: &str = "a value that has to go";
    let mut rig = Rig::new(0, for_seconds(1).forget_after(Some(SECOND)));
    let is_stored = |rig: &Rig| {
        let mut files = rig.disk.contents().into_values();
        files.any(|bytes| memchr::memmem::find(&bytes, SECRET.as_bytes()).is_some())
    };
    rig.append(None, &drafts("doomed", SECRET)).unwrap();
    rig.pass(60);
    assert!(is_stored(&rig), "so little is not worth a rewrite by itself");
    assert_eq!(rig.delete("doomed").version, strandlog_model::Version(0));
    rig.crash();
    rig.pass(30);
    assert!(!is_stored(&rig));
}

#[test]
fn a_shard_whose_records_have_all_settled_sleeps() {
    let rig = Rig::new(0, TopicChange::new().forget_after(None));
    rig.put("a a b");
    rig.delete("a");
    rig.pass(60);
    assert_eq!(rig.thread.until_alarm(), None);
}

#[test]
fn a_deleted_value_leaves_in_seconds_also_where_live_and_dead_records_lie_mixed() {
    const SECRET: &str = "a value that has to go";
    let rig = Rig::with_memory(0, TopicChange::new().keep_last(Some(1)), 16 << 20);
    rig.append(None, &drafts("doomed", SECRET)).unwrap();
    for _ in 0..100 {
        let draft = |_| (format!("t/{}", rig.thread.below(40_000)), vec![7]);
        rig.append(None, &(0..1000).map(draft).collect::<Vec<_>>()).unwrap();
    }
    rig.pass(12);
    let has_secret = |bytes: &Vec<u8>| memchr::memmem::find(bytes, SECRET.as_bytes()).is_some();
    assert!(rig.disk.contents().values().any(has_secret));
    rig.delete("doomed");
    rig.pass(16);
    assert!(!rig.disk.contents().values().any(has_secret));
}
