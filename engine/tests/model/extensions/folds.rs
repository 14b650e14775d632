//! Whenever a key is folded, what it holds comes to the same as its whole history.

use std::collections::BTreeMap;

use strandlog_engine::Batch;
use strandlog_engine::catalog::Wish;
use strandlog_model::{
    Durability, GroupChange, Key, Offset, Position, Selection, TableSettings, TopicChange, Version,
};

use super::named;
use crate::rig::{Record, Rig, SECOND, TENANT, drafts, encode, names, pattern};
use crate::seeds;

fn start(seed: u64, after: u64) -> Rig {
    let rig = Rig::new(seed, TopicChange::new().fold(named("toy")).fold_after(after));
    rig.spawn(rig.shard().clone().keep_folding());
    rig
}

fn rest(rig: &Rig) {
    (0..5).for_each(|_| rig.wait(SECOND));
}

/// A read that no fold has overtaken.
fn history(rig: &Rig, key: &str) -> Vec<Record> {
    let read = |_| rig.read(&Selection::new(pattern(key)), None).ok();
    (0..5).find_map(read).unwrap().0
}

fn joined(records: &[Record]) -> Vec<u8> {
    records.iter().flat_map(|record| record.value.clone()).collect()
}

#[test]
fn folds_keep_each_key_short_and_whole() {
    seeds::each(16, |seed| {
        let after = [2, 5, 20][seed as usize % 3];
        let (mut rig, mut model) = (start(seed, after), BTreeMap::<String, Vec<u8>>::new());
        for step in 0..500 {
            let thread = rig.thread.clone();
            let name = format!("t/{}", thread.below(6).min(thread.below(6)));
            let (key, whole) = (Key::new(&*name).unwrap(), model.entry(name.clone()).or_default());
            match thread.below(100) {
                0..70 => {
                    let value = format!("{step},").into_bytes();
                    let all = vec![(name, value); 1 + thread.below(4)];
                    rig.append(None, &all).unwrap();
                    whole.extend(all.into_iter().flat_map(|draft| draft.1));
                }
                70..85 => thread.advance(SECOND),
                85..94 => assert_eq!(joined(&history(&rig, &name)), *whole),
                94..96 => {
                    rig.finish(rig.shard().delete(TENANT, &key)).unwrap();
                    whole.clear();
                }
                // A user's own snapshot says something else, which a fold under way must not undo.
                96..98 => {
                    let Some(last) = history(&rig, &name).pop() else { continue };
                    *whole = b"own,".to_vec();
                    let through = Version(last.version);
                    rig.finish(rig.shard().snapshot(TENANT, &key, through, Some(whole))).unwrap();
                }
                _ => {
                    rig.crash();
                    rig.spawn(rig.shard().clone().keep_folding());
                }
            }
            thread.run(1 << thread.below(8) >> 1);
        }
        rest(&rig);
        for (key, whole) in &model {
            let records = history(&rig, key);
            assert_eq!(joined(&records), *whole);
            assert!(records.len() as u64 <= 2 * after, "{key} has {records:?}");
        }
        assert_eq!(rig.count("folds_failed"), 0);
    });
}

#[test]
fn a_fold_that_is_set_later_finds_every_long_key_and_groups_lose_nothing() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.spawn(rig.shard().clone().keep_folding());
    rig.create_group("t/short", GroupChange::new());
    // More keys than can be noted at once.
    let keys: Vec<_> = (0..150).map(|number| number.to_string()).collect();
    (0..3).for_each(|_| _ = rig.append(None, &drafts(&keys.join(" "), "y")).unwrap());
    rig.append(None, &drafts("short short", "y")).unwrap();
    let settings = TopicChange::new().fold(named("toy")).fold_after(3);
    rig.wish("t", &Wish::SetTopic { settings });
    rest(&rig);
    assert_eq!((rig.records().len(), rig.count("snapshots_stored")), (152, 150));
    rig.append(None, &drafts("short", "y")).unwrap();
    rest(&rig);
    assert_eq!(names(&history(&rig, "t/short")), "short3");
    let (consumer, mut got) = (rig.group().join(None).unwrap(), Vec::new());
    while let (handouts, names) = rig.pull(&consumer, 1)
        && let [out] = handouts[..]
    {
        consumer.ack([(out.id, out.records)].into_iter(), &mut Vec::new());
        got.push(names);
    }
    assert_eq!(got.join(" "), "short1 short2 short3");
}

#[test]
fn a_key_that_fails_keeps_its_history_and_is_tried_ever_more_rarely() {
    let mut rig = start(0, 2);
    rig.append(None, &drafts("a", "x")).unwrap();
    for _ in 0..64 {
        rig.append(None, &drafts("a a b b", "y")).unwrap();
        rest(&rig);
    }
    assert_eq!((history(&rig, "t/a").len(), history(&rig, "t/b").len()), (129, 1));
    assert!((1..=7).contains(&rig.count("folds_failed")));
    let error = |rig: &Rig| rig.shard().usage(TENANT, "t").unwrap().fold_error;
    assert!(error(&rig).unwrap().ends_with("failed on version 1 of t/a: it trapped"));

    rig.wish("t", &Wish::SetTopic { settings: TopicChange::new().fold(named("lenient")) });
    rest(&rig);
    assert_eq!((names(&history(&rig, "t/a")), error(&rig)), ("a129".into(), None));
}

#[test]
fn a_fold_leaves_what_a_table_has_not_committed() {
    let mut rig = start(0, 2);
    let settings = TableSettings::new(pattern("t/a"), "sink");
    rig.wish("copy", &Wish::CreateTable { tenant: None, settings });
    rig.append(None, &drafts("a a a a a a b b", "y")).unwrap();
    rest(&rig);
    assert_eq!(names(&rig.records()), "a1 a2 a3 a4 a5 a6 b2");
    let topic = rig.catalog.topics.get(TENANT, "t").unwrap().id;
    let epoch = rig.shard().epoch();
    let position = Position { topic, epoch, next: Offset(3), ..Position::default() };
    rig.shard().note_copied(rig.catalog.table("copy").unwrap().id, position);
    rest(&rig);
    assert_eq!(names(&rig.records()), "a3 a4 a5 a6 b2");
    rig.wish("copy", &Wish::DeleteTable);
    rest(&rig);
    assert_eq!(names(&rig.records()), "a6 b2");
}

#[test]
fn a_tables_position_in_a_lost_tail_does_not_cover_the_records_that_follow() {
    let mut rig = start(0, 2);
    rig.wish(
        "t",
        &Wish::SetTopic { settings: TopicChange::new().durability(Durability::Buffered) },
    );
    let settings = TableSettings::new(pattern("t/a"), "sink");
    rig.wish("copy", &Wish::CreateTable { tenant: None, settings });
    rig.append(None, &drafts("a a a", "y")).unwrap();
    rest(&rig);
    rig.disk.faults.stalled.set(true);
    rig.send(None, &drafts("a a a", "lost")).unwrap();
    let (topic, epoch) = (rig.catalog.topics.get(TENANT, "t").unwrap().id, rig.shard().epoch());
    rig.crash();
    rig.spawn(rig.shard().clone().keep_folding());
    rig.append(None, &drafts("a a a", "y")).unwrap();
    let position = Position { topic, epoch, next: Offset(6), ..Position::default() };
    let table = rig.catalog.table("copy").unwrap().id;
    rig.shard().note_copied(table, position);
    rest(&rig);
    assert!(names(&rig.records()).ends_with("a3 a4 a5 a6"));
    rig.shard().note_copied(table, Position { epoch: rig.shard().epoch(), ..position });
    rest(&rig);
    assert_eq!(names(&rig.records()), "a6");
}

#[test]
fn keys_that_wait_for_a_table_hold_up_no_other_topic() {
    let mut rig = start(0, 2);
    let settings = TableSettings::new(pattern("held/**"), "sink");
    rig.wish("copy", &Wish::CreateTable { tenant: None, settings });
    let settings = TopicChange::new().fold(named("toy")).fold_after(2);
    rig.wish("held", &Wish::CreateTopic { settings });
    let twice =
        |topic, keys| (0..2 * keys).map(|n| (format!("{topic}/{}", n / 2), vec![])).collect();
    let (held, own): (Vec<_>, Vec<_>) = (twice("held", 100), twice("t", 30));
    let topic = rig.catalog.topics.get(TENANT, "held").unwrap().id;
    let batch = Batch { tenant: TENANT, topic, sender: None, records: &encode(&held) };
    rig.finish(rig.shard().append(&batch)).unwrap();
    rest(&rig);
    rig.append(None, &own).unwrap();
    rest(&rig);
    assert_eq!(rig.count("snapshots_stored"), 30);
}
