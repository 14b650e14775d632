//! More keys than any bounded step of a group takes, so that each has to go on where it stopped.

use std::collections::BTreeSet;
use std::iter::once;

use strandlog_engine::{Consumer, Parcel};
use strandlog_model::report::GroupStatus;
use strandlog_model::{GroupChange, OnExhausted, Start, TopicChange};

use crate::rig::{self, Record, Rig, SECOND, pattern};
use crate::seeds;

const KEYS: usize = 2200;
const VERSIONS: usize = 4;

/// A group that is owed every version of every key. A tenth of the keys end in 7.
fn crowd(seed: u64, settings: GroupChange) -> Rig {
    let mut rig = Rig::with_memory(seed, TopicChange::new(), 8 << 20);
    rig.create_group("t/**", settings);
    let key = |number| format!("t/{}/{}", number / 10, number % 10);
    let drafts: Vec<_> = (0..KEYS).map(|number| (key(number), vec![0; 40])).collect();
    (0..VERSIONS).for_each(|_| _ = rig.append(None, &drafts).unwrap());
    rig
}

/// Takes deliveries while there are any, and answers each with `answer`. Gives their records.
fn consume(rig: &Rig, consumer: &Consumer, answer: impl Fn(u64, &[Record])) -> Vec<Record> {
    let mut all = Vec::new();
    consumer.grant(u32::MAX, u32::MAX);
    loop {
        rig.thread.settle();
        let mut parcel = Parcel::default();
        consumer.take(&mut parcel).unwrap();
        if parcel.handouts.is_empty() {
            rig.thread
                .finish(async { rig.shard().durable(consumer.commit().await?).await })
                .unwrap();
            return all;
        }
        let mut start = all.len();
        all.extend(rig::decode(&parcel.records));
        for handout in parcel.handouts {
            answer(handout.id, &all[start..][..handout.records as usize]);
            start += handout.records as usize;
        }
    }
}

/// Acknowledges all that comes, and gives its offsets. Each key must come in order.
fn drain(rig: &Rig) -> BTreeSet<usize> {
    let consumer = rig.group().join(None).unwrap();
    let ack = |id, run: &[Record]| consumer.ack(once((id, run.len() as u32)), &mut Vec::new());
    let mut offsets = BTreeSet::new();
    for Record { offset, .. } in consume(rig, &consumer, ack) {
        assert!(!offsets.contains(&(offset + KEYS)) && offsets.insert(offset), "{offset} is late");
    }
    offsets
}

fn status(rig: &Rig) -> GroupStatus {
    rig.thread.finish(rig.group().status()).unwrap()
}

fn offsets(picks: impl Fn(usize) -> bool) -> BTreeSet<usize> {
    (0..KEYS * VERSIONS).filter(|&offset| picks(offset)).collect()
}

#[test]
fn a_crash_redelivers_exactly_the_scattered_records_that_were_not_acknowledged() {
    let mut rig = crowd(0, GroupChange::new());
    let is_acked = |offset: usize| offset / KEYS < offset % KEYS % (VERSIONS + 1);
    let consumer = rig.group().join(None).unwrap();
    consume(&rig, &consumer, |id, run| {
        let count = run.iter().take_while(|record| is_acked(record.offset)).count();
        consumer.ack(once((id, count as u32)), &mut Vec::new());
    });
    rig.crash();
    assert_eq!(drain(&rig), offsets(|offset| !is_acked(offset)));
}

#[test]
fn every_key_of_a_lost_consumer_waits_and_then_flows_again() {
    let mut rig = crowd(0, GroupChange::new());
    consume(&rig, &rig.group().join(None).unwrap(), |_, _| ());
    rig.thread.settle();
    rig.crash();
    assert_eq!(status(&rig).waiting_keys, KEYS as u64);
    rig.wait(SECOND);
    assert_eq!(drain(&rig), offsets(|_| true));
}

#[test]
fn more_dead_letters_than_may_be_under_way_all_leave() {
    let policy = OnExhausted::DeadLetter("dead".into());
    let rig = crowd(0, GroupChange::new().max_attempts(1).on_exhausted(policy));
    let consumer = rig.group().join(None).unwrap();
    rig.mailbox.stall(true);
    consume(&rig, &consumer, |id, run| match run[0].offset {
        0..600 => consumer.nack(id, None, "no", &mut Vec::new()),
        _ => consumer.ack(once((id, run.len() as u32)), &mut Vec::new()),
    });
    drop(consumer);
    rig.mailbox.stall(false);
    assert_eq!(drain(&rig), offsets(|offset| offset >= KEYS && offset % KEYS < 600));
    assert_eq!((rig.mailbox.take().len(), status(&rig).dead_lettered), (600, 600));
}

#[test]
fn a_crash_never_leaves_a_reset_half_done() {
    seeds::each(4, |seed| {
        let mut rig = crowd(seed, GroupChange::new());
        // Nothing is acknowledged, so that the reset has every record to go through.
        consume(&rig, &rig.group().join(None).unwrap(), |_, _| ());
        rig.wait(SECOND);
        let (group, commits) = (rig.group(), rig.count("commits"));
        let keys = (seed % 2 == 1).then(|| pattern("t/*/7"));
        let expected = offsets(|offset| keys.is_some() && offset % 10 != 7);
        rig.spawn(async move { group.reset(keys, Start::Now).await.unwrap() });
        while rig.count("commits") == commits {
            assert!(!rig.thread.run(1));
        }
        // The crash comes as soon as its first step is on the disk.
        let first_step = rig.shard().ticket();
        rig.thread.finish(rig.shard().durable(first_step)).unwrap();
        rig.crash();
        rig.wait(SECOND);
        assert_eq!(drain(&rig), expected);
    });
}
