//! A codec whose key changes: what is left of the former one, and what a missing one does.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use strandlog_engine::Tiering;
use strandlog_engine::verify::{checksums, repair, verify};
use strandlog_model::codec::Coding;
use strandlog_model::file::Header;
use strandlog_model::{ErrorKind, GroupChange, Selection, TopicChange};
use strandlog_sim::host::{MemoryStore, Scrambler};

use crate::rig::{Record, Rig, SECOND, drafts, pattern};
use crate::seeds;

fn keys(range: RangeInclusive<u64>) -> Coding {
    Coding::new(Scrambler(range))
}

fn restart_with(rig: &mut Rig, coding: Coding) {
    rig.disk.coding.replace(coding);
    rig.crash();
}

fn fill(rig: &Rig, log: &mut Vec<Record>, batches: usize) {
    for _ in 0..batches {
        let value: String = (0..rig.thread.up_to(1500)).map(|it| format!("{it} ")).collect();
        rig.store(log, drafts("a b c d e f g h", &value));
    }
}

/// The keys that the files name, with `None` for plain ones.
fn keys_in_use(rig: &Rig) -> BTreeSet<Option<u64>> {
    let files = rig.disk.contents().into_iter().filter(|(name, _)| !name.ends_with(".torn"));
    let schemes = files.filter_map(|(_, file)| Some(Header::decode_any(&file).ok()?.scheme));
    schemes.map(|scheme| (!scheme.is_plain()).then_some(scheme.key.0)).collect()
}

#[test]
fn recoding_leaves_only_the_present_key_whenever_the_power_fails() {
    seeds::each(6, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        rig.create_group("t/**", GroupChange::new());
        for coding in [keys(1..=1), keys(1..=2)] {
            fill(&rig, &mut log, 60);
            restart_with(&mut rig, coding);
        }
        assert_eq!(keys_in_use(&rig), [None, Some(1), Some(2)].into());
        for _ in 0..6 {
            restart_with(&mut rig, keys(1..=2).recoding());
            fill(&rig, &mut log, 1);
            rig.thread.run(rig.thread.below(300));
        }
        rig.wait(5 * SECOND);
        rig.restart();
        assert_eq!(keys_in_use(&rig), [Some(2)].into());
        restart_with(&mut rig, keys(2..=2));
        assert_eq!(rig.records(), log);
        let status = rig.thread.finish(rig.group().status()).unwrap();
        assert_eq!(status.unacked + status.unread, log.len() as u64);
    });
}

#[test]
fn a_missing_key_is_never_damage_and_changes_nothing() {
    let (mut rig, mut log) = (Rig::new(0, TopicChange::new()), Vec::new());
    restart_with(&mut rig, keys(1..=1));
    // First with nothing but the log's end under the key, and then with a checkpoint too.
    for batches in [1, 60] {
        fill(&rig, &mut log, batches);
        rig.kill();
        let before = rig.disk.contents();
        for coding in [Coding::PLAIN, keys(2..=2)] {
            rig.disk.coding.replace(coding);
            let (disk, thread) = (|| rig.disk.clone(), || rig.thread.clone());
            let sums = rig.finish(checksums(disk(), thread())).unwrap();
            assert_eq!(sums.findings, []);
            let verified = rig.finish(verify(rig.options, disk(), thread(), &rig.catalog));
            let repaired = rig.finish(repair(rig.options, disk(), thread(), &rig.catalog));
            for outcome in [verified.map(drop), repaired.map(drop), rig.start()] {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unsupported);
            }
            assert!(rig.disk.contents() == before);
        }
        restart_with(&mut rig, keys(1..=1));
    }
    assert_eq!(rig.records(), log);
}

#[test]
fn a_read_names_the_missing_key_of_an_evicted_segment_and_tells_of_no_gap() {
    let (mut rig, mut log) = (Rig::new(0, TopicChange::new()), Vec::new());
    let store = Rc::new(MemoryStore::new(rig.thread.clone()));
    rig.tiering = Some(Tiering::new(store, 1, Some(2 << 20)));
    for coding in [keys(1..=1), keys(1..=2)] {
        restart_with(&mut rig, coding);
        fill(&rig, &mut log, 250);
    }
    rig.stop();
    restart_with_stopped(&mut rig, keys(2..=2));
    let error = rig.read(&Selection::new(pattern("t/**")), None).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.message().contains("needs the key 0000000000000001"), "{error}");
    assert_eq!(rig.count("files_healed"), 0);
    rig.stop();
    restart_with_stopped(&mut rig, keys(1..=2));
    assert_eq!(rig.records(), log);
}

fn restart_with_stopped(rig: &mut Rig, coding: Coding) {
    rig.disk.coding.replace(coding);
    rig.start().unwrap();
}
