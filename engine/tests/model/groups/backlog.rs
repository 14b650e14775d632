//! One key's long backlog, which has left the window and is read back from the disk.

use std::iter::once;

use strandlog_engine::{Consumer, Parcel};
use strandlog_model::{GroupChange, TopicChange};

use crate::rig::{self, Rig, SECOND, drafts};

const BACKLOG: u64 = 2000;

/// A consumer that holds `a1`, behind which no two records of `a` share a read.
fn parked() -> (Rig, Consumer, u64) {
    let mut rig = Rig::with_memory(0, TopicChange::new(), 4 << 20);
    rig.create_group("t/a", GroupChange::new());
    let consumer = rig.group().join(None).unwrap();
    rig.append(None, &drafts("a", "")).unwrap();
    let (held, _) = rig.pull(&consumer, u32::MAX);
    let (small, large) = (drafts("a", &"x".repeat(900)), drafts("other", &"x".repeat(9000)));
    for _ in 0..BACKLOG / 20 {
        rig.append(None, &vec![[small[0].clone(), large[0].clone()]; 20].concat()).unwrap();
    }
    rig.thread.settle();
    (rig, consumer, held[0].id)
}

/// Acknowledges a delivery, and gives the next with its versions.
fn next(rig: &Rig, consumer: &Consumer, (id, records): (u64, u32)) -> Option<(u64, Vec<u64>)> {
    consumer.ack(once((id, records)), &mut Vec::new());
    rig.thread.settle();
    let mut parcel = Parcel::default();
    consumer.take(&mut parcel).unwrap();
    let versions = rig::decode(&parcel.records).iter().map(|record| record.version).collect();
    Some((parcel.handouts.first()?.id, versions))
}

#[test]
fn a_backlog_is_read_ahead_of_its_consumer_and_no_record_twice() {
    let (rig, consumer, held) = parked();
    let before = rig.count("records_examined");
    let (mut out, mut versions, mut lead) = ((held, 1), vec![1], 0);
    while let Some((id, run)) = next(&rig, &consumer, out) {
        out = (id, run.len() as u32);
        versions.extend(run);
        lead = lead
            .max((rig.count("records_examined") - before).saturating_sub(versions.len() as u64));
    }
    assert_eq!(versions, Vec::from_iter(1..=BACKLOG + 1));
    assert!((500..800).contains(&lead), "{lead} records were read ahead");
    assert!(rig.count("records_examined") - before <= BACKLOG);
}

#[test]
fn nacks_do_not_outrun_the_flush_of_their_retries() {
    const KEYS: usize = 8000;
    const MEMORY: usize = 4 << 20;
    let mut rig = Rig::with_memory(0, TopicChange::new(), MEMORY);
    rig.create_group("t/**", GroupChange::new());
    let keys: Vec<_> = (0..KEYS).map(|key| key.to_string()).collect();
    rig.append(None, &drafts(&keys.join(" "), "")).unwrap();
    rig.thread.settle();
    let (consumer, reason) = (rig.group().join(None).unwrap(), "x".repeat(1000));
    let (mut nacked, mut most) = (0, 0);
    consumer.grant(100, u32::MAX);
    while nacked < KEYS {
        // The consumer answers at once, and the flush gets only a few steps meanwhile.
        rig.thread.run(3);
        let mut parcel = Parcel::default();
        consumer.take(&mut parcel).unwrap();
        for handout in &parcel.handouts {
            consumer.nack(handout.id, Some(3600 * SECOND), &reason, &mut Vec::new());
        }
        consumer.try_commit();
        consumer.grant(parcel.handouts.len() as u32, 0);
        nacked += parcel.handouts.len();
        most = most.max(rig.count("index_memory_bytes") as usize);
    }
    // The index's shares come to half of the memory.
    assert!(most < MEMORY / 2, "{most}");
}
