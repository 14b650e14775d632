//! Appends that wait for groups: nobody is told of an ack that did not happen, or that a crash can undo.

use std::collections::BTreeMap;

use strandlog_engine::catalog::Wish;
use strandlog_engine::{Batch, Consumer, Parcel, Pending, Receipt, Sender, Wait, WaitFor};
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::wait::{Awaited, Miss, Resumption, Verdict};
use strandlog_model::{
    Durability, ErrorKind, GroupChange, Key, Offset, OnExhausted, Result, Start, TopicChange,
    Version, limits,
};

use crate::rig::{Rig, SECOND, TENANT, decode, drafts, encode, names, pattern};
use crate::seeds;

fn rig(settings: GroupChange) -> Rig {
    let mut rig = Rig::new(1, TopicChange::new().commit_group(Some("g".into())));
    rig.create_group("t/**", settings);
    rig
}

fn send(rig: &Rig, sender: Option<Sender>, records: &[u8]) -> (Receipt, Option<Pending>) {
    let topic = rig.catalog.topics.get(TENANT, "t").unwrap().id;
    let batch = Batch { tenant: TENANT, topic, sender, records };
    rig.finish(rig.shard().append_waiting(&batch, WaitFor::CommitGroup)).unwrap()
}

/// Appends to `keys`. Gives their wait, and what takes it up again.
fn append(rig: &Rig, keys: &str) -> (Wait, Resumption) {
    let drafts = drafts(keys, "");
    let (receipt, pending) = send(rig, None, &encode(&drafts));
    rig.finish(rig.shard().durable(receipt.ticket)).unwrap();
    let (Pending { groups, epoch, wait }, first) = (pending.unwrap(), receipt.first_offset.0);
    let end = first + drafts.len() as u64;
    let resumption = Resumption {
        topic: rig.catalog.topics.get(TENANT, "t").unwrap().id,
        epoch,
        end: Offset(end),
        groups: groups.into_iter().map(|(id, _)| id).collect(),
        records: (first..end).map(|offset| Awaited::At(Offset(offset))).collect(),
    };
    (wait.unwrap(), resumption)
}

fn resume(rig: &Rig, asked: &Resumption) -> Result<Wait> {
    rig.finish(rig.shard().resume_wait(TENANT, asked))
}

/// The verdicts that it gives without time going by, each with its record's place.
fn verdicts(rig: &Rig, wait: &Wait) -> Vec<(u32, Verdict)> {
    let next = || rig.thread.attempt(wait.next())?.unwrap();
    std::iter::from_fn(next).flatten().map(|told| (told.record, told.verdict)).collect()
}

fn told(rig: &Rig, wait: &Wait) -> String {
    let each = verdicts(rig, wait).into_iter().map(|(record, verdict)| match verdict {
        Verdict::Acked(Some(reply)) => format!("{record}={}", str::from_utf8(&reply).unwrap()),
        Verdict::Acked(None) => format!("{record}:Acked"),
        Verdict::Missed(miss) => format!("{record}:{miss:?}"),
        earlier => format!("{record}:{earlier:?}"),
    });
    each.collect::<Vec<_>>().join(" ")
}

fn join(rig: &Rig) -> Consumer {
    rig.group().join(None).unwrap()
}

fn skip(rig: &Rig, key: &str) -> Result<Version> {
    rig.finish(rig.group().skip(&Key::new(key).unwrap(), None))
}

#[test]
fn each_record_is_told_of_its_own_ack_and_reply() {
    let rig = rig(GroupChange::new());
    let ((wait, _), consumer) = (append(&rig, "a b a"), join(&rig));
    let (handouts, delivered) = rig.pull(&consumer, 9);
    assert_eq!((&*delivered, &*told(&rig, &wait)), ("a1 a2 b1", ""));
    let stale = &mut Vec::new();
    consumer.reply(handouts[0].id, 2, &[0; limits::REPLY_BYTES + 1], stale).unwrap_err();
    consumer.reply(handouts[0].id, 2, b"second", stale).unwrap();
    assert_eq!((&*told(&rig, &wait), rig.count("waiting_records")), ("0:Acked 2=second", 1));
    drop(wait);
    assert_eq!(rig.count("waiting_records"), 0);
}

#[test]
fn a_lone_wait_costs_two_writes_and_no_read() {
    let rig = rig(GroupChange::new());
    let consumer = join(&rig);
    let exchange = || {
        let (wait, _) = append(&rig, "a");
        consumer.ack([(rig.pull(&consumer, 1).0[0].id, 1)].into_iter(), &mut Vec::new());
        consumer.try_commit().unwrap();
        assert_eq!(told(&rig, &wait), "0:Acked");
        [rig.count("commits"), rig.count("device_reads")]
    };
    let [writes, reads] = exchange();
    assert_eq!(exchange(), [writes + 2, reads]);
}

#[test]
fn a_verdict_waits_for_the_disk() {
    let rig = rig(GroupChange::new());
    let ((wait, _), consumer) = (append(&rig, "a"), join(&rig));
    let (handouts, _) = rig.pull(&consumer, 1);
    rig.disk.faults.stalled.set(true);
    consumer.ack([(handouts[0].id, 1)].into_iter(), &mut Vec::new());
    assert_eq!(told(&rig, &wait), "");
}

#[test]
fn every_way_past_a_record_has_its_own_verdict() {
    for (policy, expected) in
        [(OnExhausted::Skip, "0:Skipped"), (OnExhausted::DeadLetter("d".into()), "0:DeadLettered")]
    {
        let rig = rig(GroupChange::new().max_attempts(1).on_exhausted(policy));
        let ((wait, asked), consumer) = (append(&rig, "a"), join(&rig));
        consumer.nack(rig.pull(&consumer, 1).0[0].id, None, "no", &mut Vec::new());
        rig.wait(SECOND);
        assert_eq!(told(&rig, &wait), expected);
        assert_eq!(told(&rig, &resume(&rig, &asked).unwrap()), expected);
    }

    let mut rig = rig(GroupChange::new());
    let (wait, asked) = append(&rig, "a b c");
    skip(&rig, "t/a").unwrap();
    assert_eq!(told(&rig, &wait), "0:Skipped");
    rig.finish(rig.group().reset(None, Start::Earliest)).unwrap();
    assert_eq!(told(&rig, &wait), "");
    rig.finish(rig.group().reset(Some(pattern("t/b")), Start::Now)).unwrap();
    assert_eq!(told(&rig, &wait), "1:Passed");
    let (unexamined, _) = append(&rig, "d");
    rig.finish(rig.group().reset(None, Start::Now)).unwrap();
    assert_eq!([told(&rig, &wait), told(&rig, &unexamined)], ["2:Passed", "0:Passed"]);

    let (wait, _) = append(&rig, "e");
    rig.wish("g", &Wish::DeleteGroup);
    assert_eq!(told(&rig, &wait), "0:GroupDeleted");
    rig.create_group("t/**", GroupChange::new());
    assert!(told(&rig, &resume(&rig, &asked).unwrap()).starts_with("0:GroupDeleted"));
    let (wait, asked) = append(&rig, "f");
    rig.wish("t", &Wish::DeleteTopic);
    assert_eq!(told(&rig, &wait), "0:TopicDeleted");
    assert_eq!(told(&rig, &resume(&rig, &asked).unwrap()), "0:TopicDeleted");
}

#[test]
fn a_record_that_its_group_would_not_get_is_refused_alone() {
    let mut rig = Rig::new(1, TopicChange::new().commit_group(Some("g".into())));
    let outcomes = |rig: &Rig, number: u64| {
        let mut records = Vec::new();
        for (key, joined) in [("t/a", false), ("t/b", false), ("t/b", true), ("t/a", false)] {
            let body = Body { key: key.as_bytes(), ..Body::default() };
            Item::encode(Terms { joined, expect: None }, &body, &mut records);
        }
        let (receipt, pending) = send(rig, Some(Sender { number, ..Sender::default() }), &records);
        let mut outcomes = Reader::new(&receipt.outcomes);
        let each = [(); 4].map(|()| match Outcome::decode(&mut outcomes).unwrap() {
            Outcome::Refused(error) => format!("{:?}", error.kind()),
            Outcome::Stored(version) => version.to_string(),
            other => panic!("{other:?}"),
        });
        (each.join(" "), pending.map(|it| (it.groups[0].0.0 > 0, it.wait.is_some())))
    };
    assert_eq!(outcomes(&rig, 1), ("NotFound NotFound NotFound NotFound".into(), None));
    rig.create_group("t/a", GroupChange::new());
    let stored = "1 BadInput BadInput 2".to_owned();
    assert_eq!(outcomes(&rig, 2), (stored.clone(), Some((true, true))));
    assert_eq!(outcomes(&rig, 2), (stored.clone(), Some((true, false))));
    // Another group of that name is not the one that the resend waits for.
    rig.wish("g", &Wish::DeleteGroup);
    rig.create_group("t/b", GroupChange::new().from(Start::At(rig.now().after(SECOND))));
    assert_eq!(outcomes(&rig, 2), (stored, Some((false, false))));
    assert_eq!(outcomes(&rig, 3).0, "BadInput BadInput BadInput BadInput");
    rig.thread.settle();
    assert_eq!(names(&rig.records()), "a1 a2");

    let sender = Sender { number: 4, ..Sender::default() };
    assert_eq!(rig.send(Some(sender), &drafts("a", "")).unwrap_err().kind(), ErrorKind::Moved);
}

#[test]
fn a_shard_lets_only_so_many_records_wait() {
    let mut rig = Rig::with_memory(1, TopicChange::new().commit_group(Some("g".into())), 64 << 20);
    rig.create_group("t/**", GroupChange::new());
    let keys = "a ".repeat(limits::BATCH_RECORDS);
    let waits = [append(&rig, &keys), append(&rig, &keys)];
    assert_eq!(rig.count("waiting_records"), limits::WAITING_RECORDS as u64);
    let outcome = || {
        let (receipt, _) = send(&rig, None, &encode(&drafts("b", "")));
        Outcome::decode(&mut Reader::new(&receipt.outcomes)).unwrap()
    };
    assert!(matches!(outcome(), Outcome::Refused(error) if error.kind() == ErrorKind::Limit));
    rig.append(None, &drafts("c", "")).unwrap();
    drop(waits);
    assert_eq!(outcome(), Outcome::Stored(Version(1)));
}

#[test]
fn a_wait_for_what_a_crash_took_is_not_given_another_records_ack() {
    let topic = TopicChange::new().commit_group(Some("g".into())).durability(Durability::Buffered);
    let mut rig = Rig::new(1, topic);
    rig.create_group("t/**", GroupChange::new());
    rig.append(None, &drafts("a", "")).unwrap();
    rig.wait(SECOND);
    rig.disk.faults.stalled.set(true);
    let (_, asked) = append(&rig, "a");
    rig.kill();
    rig.start().unwrap();
    assert_eq!(append(&rig, "a").1.records, asked.records);
    assert_eq!(resume(&rig, &asked).err().unwrap().kind(), ErrorKind::CursorLost);
}

#[test]
fn no_verdict_is_untrue_or_undone_across_crashes_skips_and_resets() {
    let mut kinds = BTreeMap::new();
    let is_whole = seeds::each(12, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new().commit_group(Some("g".into())));
        rig.create_group("t/**", GroupChange::new());
        // By offset: whether it was ever acknowledged, and whether a wait has heard its verdict.
        let (mut acked, mut heard) = (Vec::<bool>::new(), Vec::<bool>::new());
        let (mut waits, mut consumer) = (Vec::<(Option<Wait>, Resumption)>::new(), join(&rig));
        for _ in 0..150 {
            let key = ["a", "b", "c", "d"][rig.thread.below(4)];
            match rig.thread.below(40) {
                0..14 => {
                    let (wait, asked) = append(&rig, key);
                    waits.push((Some(wait), asked));
                    acked.push(false);
                    heard.push(false);
                }
                14..26 => {
                    let mut parcel = Parcel::default();
                    consumer.grant(2, u32::MAX);
                    rig.thread.settle();
                    consumer.take(&mut parcel).unwrap();
                    let mut records = decode(&parcel.records).into_iter();
                    for handout in parcel.handouts {
                        for (count, record) in (1..=handout.records).zip(&mut records) {
                            assert!(!heard[record.offset], "{record:?} came after its verdict");
                            let (reply, mut stale) = (record.offset.to_string(), Vec::new());
                            consumer
                                .reply(handout.id, count, reply.as_bytes(), &mut stale)
                                .unwrap();
                            acked[record.offset] |= stale.is_empty();
                        }
                    }
                    // So that nothing is on its way to it while others act.
                    consumer.leave(strandlog_engine::Leaving::Cleanly);
                    consumer = join(&rig);
                    consumer.try_commit();
                }
                26 if seed % 2 == 0 => _ = skip(&rig, &format!("t/{key}")),
                27 if seed % 2 == 0 => {
                    let keys = rig.thread.one_in(2).then(|| pattern(&format!("t/{key}")));
                    rig.finish(rig.group().reset(keys, Start::Now)).unwrap();
                }
                28..30 => waits.iter_mut().for_each(|(wait, _)| *wait = None),
                30..32 => {
                    waits.iter_mut().for_each(|(wait, _)| *wait = None);
                    drop(consumer);
                    rig.crash();
                    consumer = join(&rig);
                }
                _ => waits.retain_mut(|(wait, asked)| {
                    let wait = wait.get_or_insert_with(|| resume(&rig, asked).unwrap());
                    let Some((_, verdict)) = verdicts(&rig, wait).pop() else { return true };
                    let offset = asked.end.0 as usize - 1;
                    let kind = match verdict {
                        Verdict::Acked(reply) => {
                            assert_eq!(reply.as_deref(), Some(offset.to_string().as_bytes()));
                            "Acked".to_owned()
                        }
                        Verdict::Missed(miss) => {
                            assert!(seed % 2 == 0, "{miss:?}, though nothing was given up");
                            format!("{miss:?}")
                        }
                        Verdict::AckedEarlier => "AckedEarlier".to_owned(),
                    };
                    assert!(acked[offset] || !kind.starts_with("Acked"), "{offset} had no ack");
                    heard[offset] = true;
                    *kinds.entry(kind).or_insert(0) += 1;
                    false
                }),
            }
        }
    });
    let misses = [Miss::Passed, Miss::Skipped, Miss::Unknown].map(|miss| format!("{miss:?}"));
    let all = ["Acked", "AckedEarlier"].into_iter().chain(misses.iter().map(String::as_str));
    assert!(!is_whole || kinds.keys().eq(all), "{kinds:?}");
}
