//! Races and corners that the model reaches seldom or never.

use std::iter::once;

use futures_util::FutureExt;
use strandlog_engine::catalog::{Change, Wish};
use strandlog_model::{ErrorKind, GroupChange, Key, OnExhausted, Order, TopicChange, Version};

use crate::rig::{Rig, SECOND, TENANT, drafts, pattern};
use crate::seeds;

#[test]
fn a_skip_that_an_ack_overtakes_is_a_conflict() {
    let mut conflicts = 0;
    let is_usual = seeds::each(4, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        rig.create_group("t/**", GroupChange::new());
        let keys: Vec<_> = (0..12).map(|number| format!("k{number}")).collect();
        rig.append(None, &drafts(&keys.join(" "), "")).unwrap();
        rig.pull(&rig.group().join(None).unwrap(), 1);
        // So that the records have left the group's window, and a skip has to read them back.
        rig.restart();
        rig.wait(SECOND);
        let (group, consumer) = (rig.group(), rig.group().join(None).unwrap());
        for (polls, (handout, key)) in rig.pull(&consumer, 12).0.iter().zip(keys).enumerate() {
            let key = Key::new(format!("t/{key}")).unwrap();
            let mut skip = Box::pin(group.skip(&key, Some(Version(1))));
            let early = (0..polls).find_map(|_| (&mut skip).now_or_never());
            consumer.ack(once((handout.id, 1)), &mut Vec::new());
            if let Err(error) = early.unwrap_or_else(|| rig.thread.finish(skip)) {
                assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
                conflicts += 1;
            }
        }
    });
    assert!(conflicts > 0 || !is_usual);
}

#[test]
fn a_record_that_fails_again_while_its_letter_is_on_its_way_still_leaves() {
    let mut rig = Rig::new(0, TopicChange::new());
    let policy = OnExhausted::DeadLetter("dead".into());
    rig.create_group("t/**", GroupChange::new().max_attempts(1).on_exhausted(policy));
    rig.append(None, &drafts("a a", "")).unwrap();
    rig.mailbox.stall(true);
    let consumer = rig.group().join(None).unwrap();
    let fail = || {
        consumer.nack(rig.pull(&consumer, 1).0[0].id, None, "no", &mut Vec::new());
        rig.wait(SECOND);
    };
    fail();
    assert_eq!(rig.thread.finish(rig.group().retry(&pattern("t/a"))), Ok(1));
    fail();
    rig.mailbox.stall(false);
    assert_eq!(rig.pull(&consumer, 1).1, "a2");
}

#[test]
fn acks_of_a_deleted_topic_cover_nothing_of_its_namesake() {
    seeds::each(4, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        rig.create_group("t/**", GroupChange::new());
        rig.append(None, &drafts("a", &"v".repeat(seed as usize % 2 * 200_000))).unwrap();
        let consumer = rig.group().join(None).unwrap();
        consumer.ack(once((rig.pull(&consumer, 1).0[0].id, 1)), &mut Vec::new());
        rig.thread.finish(consumer.commit()).unwrap();
        rig.wish("t", &Wish::DeleteTopic);
        assert_eq!(consumer.check().unwrap_err().kind(), ErrorKind::Moved);
        rig.wish("t", &Wish::CreateTopic { settings: TopicChange::new() });
        rig.append(None, &drafts("a a", "")).unwrap();
        rig.crash();
        assert_eq!(rig.pull(&rig.group().join(None).unwrap(), 1).1, "a1 a2");
    });
}

#[test]
fn a_key_stays_with_its_consumer_however_often_it_is_skipped() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.create_group("t/**", GroupChange::new());
    rig.append(None, &drafts("a", "")).unwrap();
    let [holder, other] = [(); 2].map(|()| rig.group().join(None).unwrap());
    let held = rig.pull(&holder, 1).0[0].id;
    for _ in 0..3 {
        rig.thread.finish(rig.group().skip(&Key::new("t/a").unwrap(), None)).unwrap();
        rig.append(None, &drafts("a", "")).unwrap();
        assert_eq!(rig.pull(&other, 1).1, "");
    }
    holder.ack(once((held, 1)), &mut Vec::new());
    assert_eq!(rig.pull(&other, 1).1, "a4");
}

#[test]
fn a_record_that_was_skipped_inside_a_delivery_cannot_fail() {
    let mut rig = Rig::new(0, TopicChange::new().order(Order::Total));
    rig.create_group("t/**", GroupChange::new().exclusive(true));
    rig.append(None, &drafts("a b c b", "")).unwrap();
    let consumer = rig.group().join(None).unwrap();
    let held = rig.pull(&consumer, 1).0[0].id;
    rig.thread.finish(rig.group().skip(&Key::new("t/b").unwrap(), None)).unwrap();
    consumer.ack(once((held, 1)), &mut Vec::new());
    consumer.nack(held, None, "no", &mut Vec::new());
    let (handouts, records) = rig.pull(&consumer, 1);
    assert_eq!((handouts[0].attempt, records.as_str()), (1, "c1 b2"));
}

#[test]
fn a_group_with_timers_rests_if_the_catalog_has_lost_its_topic() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.create_group("t/**", GroupChange::new());
    rig.append(None, &drafts("a", "")).unwrap();
    let consumer = rig.group().join(None).unwrap();
    consumer.nack(rig.pull(&consumer, 1).0[0].id, None, "", &mut Vec::new());
    rig.thread.finish(consumer.commit()).unwrap();
    drop(consumer);
    rig.stop();
    rig.catalog.apply(&Change::DeleteTopic { tenant: TENANT, name: "t".into() });
    rig.start().unwrap();
    rig.wait(3600 * SECOND);
    assert_eq!(rig.pull(&rig.group().join(None).unwrap(), 1).0, []);
}
