//! A `buffered` topic may lose its tail, and then gives those offsets out again.

use std::iter::once;

use futures_util::FutureExt;
use strandlog_model::{Durability, ErrorKind, GroupChange, Selection, TopicChange};

use crate::rig::{Rig, TENANT, drafts, names, pattern};
use crate::seeds;

fn rig(seed: u64) -> Rig {
    let rig = Rig::new(seed, TopicChange::new().durability(Durability::Buffered));
    rig.append(None, &drafts("a", "kept")).unwrap();
    rig.thread.settle();
    rig
}

#[test]
fn a_cursor_into_a_lost_tail_is_refused() {
    let (mut rig, all) = (rig(0), Selection::new(pattern("t/**")));
    let (_, safe) = rig.read(&all, None).unwrap();
    rig.disk.faults.stalled.set(true);
    rig.send(None, &drafts("a", "lost")).unwrap();
    let (seen, lost) = rig.read(&all, None).unwrap();
    assert_eq!(names(&seen), "a1 a2");
    rig.crash();
    rig.append(None, &drafts("b b", "new")).unwrap();

    // The verdicts hold however the ends of epochs are recovered: from the log, or from a checkpoint.
    for _ in 0..3 {
        let refusal = rig.shard().read(TENANT, all.clone(), Some(lost));
        assert_eq!(
            rig.thread.finish(refusal.map(Result::err)).unwrap().kind(),
            ErrorKind::CursorLost
        );
        assert!(names(&rig.read(&all, Some(safe)).unwrap().0).starts_with("b1 b2"));
        rig.restart();
        rig.append(None, &drafts("c", &"v".repeat(100_000))).unwrap();
    }
    assert!(rig.count("checkpoints") > 0);
}

#[test]
fn acks_of_a_lost_tail_cover_no_new_record() {
    seeds::each(8, |seed| {
        let mut rig = rig(seed);
        rig.create_group("t/**", GroupChange::new());
        rig.disk.faults.stalled.set(true);
        // Large enough to ask for a checkpoint, which must not get ahead of the log.
        rig.send(None, &drafts("b", &"v".repeat(200_000))).unwrap();
        let consumer = rig.group().join(None).unwrap();
        for name in ["a1", "b1"] {
            let (handouts, got) = rig.pull(&consumer, 1);
            assert_eq!(got, name);
            consumer.ack(once((handouts[0].id, 1)), &mut Vec::new());
            consumer.try_commit().unwrap();
        }
        rig.thread.settle();
        rig.crash();
        rig.append(None, &drafts("b", "new")).unwrap();
        assert_eq!(rig.pull(&rig.group().join(None).unwrap(), 9).1, "a1 b1");
    });
}

#[test]
fn a_group_keeps_nothing_of_a_lost_tail_and_all_from_before_it() {
    seeds::each(8, |seed| {
        let mut rig = rig(seed);
        rig.create_group("t/**", GroupChange::new().max_attempts(1));
        let (consumer, stale) = (rig.group().join(None).unwrap(), &mut Vec::new());
        consumer.ack(once((rig.pull(&consumer, 1).0[0].id, 1)), stale);
        consumer.try_commit().unwrap();
        rig.thread.settle();

        // One record is acknowledged, one blocks its key, and the cursor has passed a third.
        rig.disk.faults.stalled.set(true);
        rig.send(None, &drafts("a b c", "lost")).unwrap();
        let (handouts, got) = rig.pull(&consumer, 2);
        assert_eq!(got, "a2 b1");
        consumer.ack(once((handouts[0].id, 1)), stale);
        consumer.nack(handouts[1].id, None, "it fails", stale);
        consumer.try_commit().unwrap();
        rig.thread.settle();
        rig.crash();

        // The same offsets, keys and versions, before the group has looked or after a restart.
        rig.append(None, &drafts("a b c", "new")).unwrap();
        if seed % 2 == 1 {
            rig.restart();
        }
        let (handouts, got) = rig.pull(&rig.group().join(None).unwrap(), 9);
        assert_eq!(got, "a2 b1 c1");
        assert!(handouts.iter().all(|handout| handout.attempt == 1));
    });
}

#[test]
fn no_more_is_acknowledged_ahead_of_the_disk_than_its_share_of_memory_and_one_batch() {
    const MEMORY: usize = 4 << 20;
    const VALUE: usize = 10_000;
    let rig = Rig::with_memory(0, TopicChange::new().durability(Durability::Buffered), MEMORY);
    let batch = drafts("a", &"v".repeat(VALUE));
    rig.append(None, &batch).unwrap();
    rig.thread.settle();
    rig.disk.faults.stalled.set(true);
    let taken = VALUE * (0..1000).take_while(|_| rig.try_send(&batch)).count();
    assert!((VALUE..=MEMORY / 25 + VALUE).contains(&taken), "{taken} bytes were at risk");
}
