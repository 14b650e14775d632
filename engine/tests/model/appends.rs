//! What a producer is promised.

use std::collections::{BTreeMap, BTreeSet};

use strandlog_engine::{Receipt, Sender, Ticket};
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::record::Body;
use strandlog_model::report::Stats;
use strandlog_model::{ErrorKind, ProducerId, Result, Selection, TopicChange, Version};
use strandlog_sim::host::Fault;

use crate::rig::{self, Draft, Rig, SECOND, TENANT, drafts, names};
use crate::seeds;

fn sender(number: u64, seen: u64) -> Option<Sender> {
    Some(Sender { producer: ProducerId(7), number, seen, ..Sender::default() })
}

fn answer(receipt: Receipt) -> impl PartialEq + std::fmt::Debug {
    (receipt.time, receipt.first_offset, receipt.outcomes)
}

fn kind(result: Result<Receipt>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// A few records that may span many blocks, and that no other batch has.
fn some_drafts(rig: &Rig) -> Vec<Draft> {
    let below = |limit| rig.thread.below(limit);
    let draft = |_| {
        let mut value = vec![b'v'; below([30, 30, 30, 9000][below(4)])];
        value.extend(below(usize::MAX).to_le_bytes());
        (format!("t/{}", below(200)), value)
    };
    (0..=below(6)).map(draft).collect()
}

#[test]
fn appends_survive_a_loss_of_power_once_in_order_and_in_whole_batches() {
    let (mut totals, mut losses) = (Stats::default(), 0);
    let is_usual = seeds::each(6, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        for _ in 0..12 {
            // Where each batch ends, and what its producer waits for.
            let mut ends = vec![(log.len(), Ticket::default())];
            for _ in 0..rig.thread.below(120) {
                rig.thread.run(1 << rig.thread.below(8) >> 1);
                if rig.thread.below(30) == 0 {
                    rig.disk.faults.full.set(rig.thread.below(3) == 0);
                    rig.wait(SECOND);
                }
                let drafts = some_drafts(&rig);
                match rig.send(None, &drafts) {
                    Ok(receipt) => {
                        rig::extend(&mut log, drafts, rig.now());
                        ends.push((log.len(), receipt.ticket));
                    }
                    Err(error) => assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}"),
                }
            }
            rig.thread.run(rig.thread.below(12));
            let confirmed = ends.iter().rposition(|end| rig.shard().outcome(end.1).is_some());
            rig.crash();
            let records = rig.records();
            assert!(ends[confirmed.unwrap()..].iter().any(|&(end, _)| end == records.len()));
            losses += usize::from(records.len() < log.len());
            log.truncate(records.len());
            assert_eq!(records, log);
        }
        totals.add(&rig.stats());
    });
    if is_usual {
        assert!(losses > 0 && totals.get("checkpoints") > Some(0), "{totals:?}");
    }
}

#[test]
fn a_loss_of_power_while_files_come_and_go_loses_nothing() {
    seeds::each(3, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        for _ in 0..16 {
            // Checkpoints, compactions, rolls and packing all show as edits to the directory.
            let (mut edits, mut left) = (rig.disk.unsynced_edits(), 1 + rig.thread.below(16));
            let mut confirmed = log.len();
            while left > 0 {
                let drafts = some_drafts(&rig);
                let ticket = rig.send(None, &drafts).unwrap().ticket;
                rig::extend(&mut log, drafts, rig.now());
                while left > 0 && !rig.thread.run(1) {
                    let before = std::mem::replace(&mut edits, rig.disk.unsynced_edits());
                    left -= usize::from(edits > before);
                }
                if rig.shard().outcome(ticket).is_some() {
                    confirmed = log.len();
                }
            }
            rig.crash();
            let count = rig.shard().usage(TENANT, "t").unwrap().records as usize;
            assert!((confirmed..=log.len()).contains(&count));
            log.truncate(count);
            let keys: BTreeSet<_> = log.iter().map(|record| &record.key).collect();
            let listed = rig.thread.finish(rig.shard().count_keys(TENANT, &rig::pattern("t/**")));
            assert_eq!(listed, Ok(keys.len() as u64));
        }
        assert_eq!(rig.records(), log);
    });
}

#[test]
fn a_checkpoint_never_outlives_its_tables() {
    seeds::each(16, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        rig.store(&mut log, drafts("a b", &"v".repeat(100_000)));
        rig.send(None, &drafts("c", "")).unwrap();
        while !rig.disk.has("checkpoint") {
            assert!(!rig.thread.run(1), "no checkpoint is made");
        }
        rig.crash();
        let (records, _) = rig.read(&Selection::new(rig::pattern("t/b")), None).unwrap();
        assert_eq!(records, log[1..]);
    });
}

#[test]
fn ids_and_expected_versions_hold_across_crashes_and_checkpoints() {
    seeds::each(3, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        let (mut versions, mut ids) = ([Version(0); 40], BTreeMap::new());
        for round in 0..200 {
            let (mut batch, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..4 {
                let below = |limit| rig.thread.below(limit);
                let (key, id) = (below(versions.len()), (below(2) == 0).then(|| [below(5) as u8]));
                let version = &mut versions[key];
                let expect = [None, Some(*version), Some(Version(below(9) as u64))][below(3)];
                let (name, bytes) = (format!("t/{key}"), id.as_ref().map(|id| &id[..]));
                let body = Body { key: name.as_bytes(), id: bytes, ..Body::default() };
                Item::encode(Terms { expect, joined: false }, &body, &mut batch);
                let outcome = match id.and_then(|id| ids.get(&(key, id))) {
                    Some(&first) => Outcome::Duplicate(first),
                    None if expect.is_some_and(|v| v != *version) => Outcome::Conflict(*version),
                    None => {
                        *version = version.next();
                        ids.extend(id.map(|id| ((key, id), *version)));
                        Outcome::Stored(*version)
                    }
                };
                outcome.encode(&mut expected);
            }
            let receipt = rig.send_encoded(None, &batch).unwrap();
            assert_eq!(receipt.outcomes, expected, "round {round}");
            if rig.thread.below(30) == 0 {
                rig.thread.finish(rig.shard().durable(receipt.ticket)).unwrap();
                rig.crash();
            }
            rig.thread.run(rig.thread.below(60));
        }
        assert!(rig.count("checkpoints") > 0);
    });
}

#[test]
fn a_resend_is_stored_once_and_gets_its_first_answer_across_crashes_and_checkpoints() {
    let mut totals = Stats::default();
    let is_usual = seeds::each(4, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        let (mut number, mut seen) = (0, 0);
        for _ in 0..8 {
            let mut unanswered = Vec::new();
            for _ in 0..=rig.thread.below(40) {
                rig.thread.run(rig.thread.below(30));
                number += 1 + rig.thread.below(3) as u64;
                let drafts = some_drafts(&rig);
                unanswered.push((number, rig.send(sender(number, seen), &drafts).unwrap(), drafts));
            }
            let confirmed =
                unanswered.partition_point(|b| rig.shard().outcome(b.1.ticket).is_some());
            rig.thread.advance(SECOND);
            rig.crash();
            for (at, (number, first, drafts)) in unanswered.into_iter().enumerate() {
                let again = rig.append(sender(number, seen), &drafts).unwrap();
                rig::extend(&mut log, drafts, again.time);
                if at < confirmed {
                    assert_eq!(answer(again), answer(first));
                }
            }
            seen = number;
        }
        assert_eq!(rig.records(), log);
        totals.add(&rig.stats());
    });
    if is_usual {
        assert!(
            totals.get("batches_resent").min(totals.get("checkpoints")) > Some(0),
            "{totals:?}"
        );
    }
}

#[test]
fn a_resend_whose_answer_was_let_go_is_not_stored_again() {
    let rig = Rig::new(0, TopicChange::new());
    rig.append(sender(1, 0), &drafts("a", "")).unwrap();
    rig.append(sender(2, 1), &drafts("b", "")).unwrap();
    assert_eq!(kind(rig.append(sender(1, 0), &drafts("a", ""))), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(names(&rig.records()), "a1 b1");
}

#[test]
fn a_resend_that_cannot_be_looked_up_is_not_called_unstored() {
    let mut rig = Rig::new(0, TopicChange::new());
    let (batch, faults) = (drafts("a", &"v".repeat(100_000)), rig.disk.faults.clone());
    rig.append(sender(1, 0), &batch).unwrap();
    rig.restart();
    faults.set(Fault::FailedRead, 1);
    assert_eq!(kind(rig.append(sender(1, 0), &batch)), Some(ErrorKind::OutcomeUnknown));
    faults.set(Fault::FailedRead, 0);
    let next = rig.append(sender(2, 0), &drafts("b", ""));
    assert_eq!(kind(next), Some(ErrorKind::EarlierBatchFailed));
    rig.append(sender(1, 0), &batch).unwrap();
    assert_eq!(names(&rig.records()), "a1");
}

#[test]
fn a_dead_connection_cannot_undo_a_failure_that_came_before_its_successor_was_admitted() {
    let mut rig = Rig::new(0, TopicChange::new());
    let on = |incarnation, number| sender(number, 1).map(|it| Sender { incarnation, ..it });
    rig.append(sender(1, 0), &drafts("a", &"v".repeat(100_000))).unwrap();
    rig.restart();
    rig.disk.faults.set(Fault::FailedRead, 1);
    assert_eq!(kind(rig.append(on(2, 2), &drafts("b", ""))), Some(ErrorKind::OutcomeUnknown));
    rig.disk.faults.set(Fault::FailedRead, 0);
    assert_eq!(kind(rig.append(on(1, 2), &drafts("b", ""))), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(kind(rig.append(on(2, 3), &drafts("b", ""))), Some(ErrorKind::EarlierBatchFailed));
    assert_eq!(names(&rig.records()), "a1");
}

#[test]
fn a_dead_connections_backlog_cannot_overtake_the_resend() {
    let rig = Rig::new(0, TopicChange::new());
    let reborn = |number| sender(number, 0).map(|sender| Sender { incarnation: 1, ..sender });
    rig.append(reborn(1), &drafts("a", "")).unwrap();
    assert_eq!(kind(rig.append(sender(3, 0), &drafts("c", ""))), Some(ErrorKind::OutcomeUnknown));
    rig.append(reborn(2), &drafts("b", "")).unwrap();
    assert_eq!(names(&rig.records()), "a1 b1");
}

#[test]
fn a_failed_batch_blocks_later_ones_until_it_is_seen_or_sent_again() {
    let (rig, mut filler) = (Rig::new(0, TopicChange::new()), Vec::new());
    let send = |number, seen, keys| kind(rig.append(sender(number, seen), &drafts(keys, "")));
    assert_eq!(send(1, 0, "a *"), Some(ErrorKind::BadInput));
    assert_eq!(send(2, 0, "b"), Some(ErrorKind::EarlierBatchFailed));
    while rig.count("checkpoints") == 0 {
        rig.store(&mut filler, drafts("filler", ""));
    }
    assert_eq!(send(3, 0, "c"), Some(ErrorKind::EarlierBatchFailed));
    assert_eq!(send(4, 3, "d"), None);
    assert_eq!(send(5, 4, "*"), Some(ErrorKind::BadInput));
    assert_eq!([send(5, 4, "e"), send(6, 4, "f")], [None, None]);
    assert_eq!(names(&rig.records()[filler.len()..]), "d1 e1 f1");
}
