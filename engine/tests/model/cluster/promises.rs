//! What was promised to producers, readers and consumers still holds under the next owner.

use strandlog_engine::Sender;
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::{Durability, ErrorKind, GroupChange, ProducerId, Selection, Version};

use super::{clustered, fail_over, flush, rest};
use crate::rig::{Rig, SECOND, TENANT, drafts, names, pattern};

fn sender(number: u64, seen: u64, incarnation: u32) -> Option<Sender> {
    Some(Sender { producer: ProducerId(7), number, seen, incarnation, ..Sender::default() })
}

#[test]
fn a_resend_gets_its_first_answer_or_is_stored_once_and_in_order() {
    for (level, has_checkpoint) in
        [(Durability::Store, false), (Durability::Store, true), (Durability::Disk, false)]
    {
        let (mut rig, store) = clustered(level);
        let batch = |number: u64| drafts("a", &number.to_string());
        let first = rig.append(sender(1, 0, 1), &batch(1)).unwrap();
        if has_checkpoint {
            (0..140).for_each(|_| _ = rig.append(None, &drafts("other", "")).unwrap());
            rest(&rig);
        }
        flush(&rig);
        store.is_down.set(true);
        (2..4).for_each(|number| _ = rig.send(sender(number, 0, 1), &batch(number)).unwrap());
        rig.wait(SECOND);
        rig.kill();
        store.is_down.set(false);
        fail_over(&mut rig);

        let again = rig.append(sender(1, 0, 2), &batch(1)).unwrap();
        assert_eq!((again.time, again.outcomes), (first.time, first.outcomes));
        for number in [2, 3, 2, 3] {
            rig.append(sender(number, 0, 2), &batch(number)).unwrap();
        }
        let stored = rig.read(&Selection::new(pattern("t/a")), None).unwrap().0;
        assert!(stored.iter().map(|record| &record.value[..]).eq([b"1", b"2", b"3"]));
    }
}

#[test]
fn a_producer_goes_on_past_answered_batches_that_a_failover_has_cut() {
    let (mut rig, _) = clustered(Durability::Disk);
    rig.append(sender(1, 0, 1), &drafts("a", "")).unwrap();
    flush(&rig);
    rig.append(sender(2, 1, 1), &drafts("b", "")).unwrap();
    fail_over(&mut rig);
    rig.append(sender(3, 2, 2), &drafts("c", "")).unwrap();
    assert_eq!(names(&rig.records()), "a1 c1");
}

fn encoded(expect: Option<u64>, id: Option<&[u8]>) -> Vec<u8> {
    let (terms, mut records) = (Terms { joined: false, expect: expect.map(Version) }, Vec::new());
    Item::encode(terms, &Body { key: b"t/a", id, ..Body::default() }, &mut records);
    records
}

fn outcome(rig: &Rig, records: &[u8]) -> Outcome {
    let receipt = rig.send_encoded(None, records).unwrap();
    rig.finish(rig.shard().durable(receipt.ticket)).unwrap();
    Outcome::decode(&mut Reader::new(&receipt.outcomes)).unwrap()
}

#[test]
fn a_conflict_or_a_duplicate_rests_only_on_what_the_next_owner_has() {
    let (mut rig, store) = clustered(Durability::Store);
    outcome(&rig, &encoded(Some(0), Some(b"first")));
    store.is_down.set(true);
    let sent =
        [encoded(Some(1), Some(b"second")), encoded(Some(1), None), encoded(None, Some(b"second"))];
    let receipts = sent.map(|records| rig.send_encoded(None, &records).unwrap());
    rig.wait(SECOND);
    assert!(receipts.iter().all(|receipt| rig.shard().outcome(receipt.ticket).is_none()));
    rig.kill();
    store.is_down.set(false);
    fail_over(&mut rig);
    assert_eq!(outcome(&rig, &encoded(None, Some(b"first"))), Outcome::Duplicate(Version(1)));
    outcome(&rig, &encoded(Some(1), Some(b"second")));
    assert_eq!(names(&rig.records()), "a1 a2");
}

#[test]
fn a_batch_that_got_no_answer_in_an_outage_gets_its_own_once_the_store_is_back() {
    let (rig, store) = clustered(Durability::Store);
    store.is_down.set(true);
    let send = || rig.send(sender(1, 0, 1), &drafts("a", "")).unwrap().ticket;
    let ticket = send();
    let unknown = rig.finish(rig.shard().durable(ticket)).unwrap_err();
    assert!(unknown.kind() == ErrorKind::OutcomeUnknown && rig.shard().is_upload_stalled());
    store.is_down.set(false);
    rest(&rig);
    assert_eq!(rig.shard().outcome(ticket), Some(Ok(())));
    rig.finish(rig.shard().durable(send())).unwrap();
    assert!(names(&rig.records()) == "a1" && !rig.shard().is_upload_stalled());
}

#[test]
fn a_handover_loses_nothing_at_any_level_and_takes_one_put() {
    for level in [Durability::Buffered, Durability::Disk, Durability::Store] {
        let (mut rig, store) = clustered(level);
        rig.create_group("t/**", GroupChange::new());
        rig.append(None, &drafts("a a b", "")).unwrap();
        let (all, consumer) = (Selection::new(pattern("t/**")), rig.group().join(None).unwrap());
        let (cursor, handout) = (rig.read(&all, None).unwrap().1, rig.pull(&consumer, 1).0[0]);
        consumer.ack([(handout.id, 2)].into_iter(), &mut Vec::new());
        rig.send(None, &drafts("c", "")).unwrap();
        let puts = store.puts.get();
        rig.finish(rig.shard().stop()).unwrap();
        assert!(store.puts.get() - puts <= 1 + u64::from(level == Durability::Store));
        drop(consumer);
        fail_over(&mut rig);
        assert_eq!(names(&rig.read(&all, Some(cursor)).unwrap().0), "c1", "{level}");
        assert_eq!(rig.pull(&rig.group().join(None).unwrap(), 9).1, "b1 c1", "{level}");
    }
}

#[test]
fn only_a_cursor_into_a_cut_tail_is_lost_however_many_owners_follow() {
    let (mut rig, _) = clustered(Durability::Disk);
    let all = Selection::new(pattern("t/**"));
    rig.append(None, &drafts("a", "")).unwrap();
    flush(&rig);
    let (stored, mut cut) = (rig.read(&all, None).unwrap().1, Vec::new());
    for _ in 0..3 {
        rig.append(None, &drafts("lost", "")).unwrap();
        cut.push(rig.read(&all, None).unwrap().1);
        fail_over(&mut rig);
    }
    rig.append(None, &drafts("b c", "")).unwrap();
    assert_eq!(names(&rig.read(&all, Some(stored)).unwrap().0), "b1 c1");
    for cursor in cut {
        let error = rig.read(&all, Some(cursor)).unwrap_err();
        assert!(error.kind() == ErrorKind::CursorLost && error.message().contains("failover"));
    }
}

#[test]
fn no_epoch_of_an_exclusive_group_is_given_twice_whatever_the_topics_level() {
    let (mut rig, _) = clustered(Durability::Disk);
    rig.create_group("t/**", GroupChange::new().exclusive(true));
    let mut epochs = Vec::new();
    for _ in 0..3 {
        epochs.push(rig.finish(rig.group().join(None).unwrap().admitted()).unwrap().unwrap());
        fail_over(&mut rig);
    }
    assert!(epochs.is_sorted_by(|a, b| a < b), "{epochs:?}");
}

#[test]
fn broker_time_does_not_go_back_on_a_node_whose_clock_is_behind() {
    let (mut rig, _) = clustered(Durability::Store);
    let before = rig.append(None, &drafts("a", "")).unwrap().time;
    rig.thread.jump(-60_000_000_000);
    fail_over(&mut rig);
    assert!(rig.append(None, &drafts("a", "")).unwrap().time >= before);
}

#[test]
fn a_topic_counts_the_records_that_a_failover_would_lose() {
    for batches in [1, 100] {
        let ((mut rig, store), value) = (clustered(Durability::Disk), "x".repeat(5000));
        let unstored = |rig: &Rig| rig.shard().usage(TENANT, "t").unwrap().unstored.unwrap();
        rig.append(None, &drafts("a b", &value)).unwrap();
        assert_eq!(unstored(&rig).records, 2);
        flush(&rig);
        assert_eq!(unstored(&rig), Default::default());
        store.is_down.set(true);
        // The larger number passes several checkpoints.
        (0..batches).for_each(|_| _ = rig.append(None, &drafts("a b c", &value)).unwrap());
        rig.wait(3 * SECOND);
        let lacking = unstored(&rig);
        assert_eq!((lacking.records, lacking.bytes / 5000), (3 * batches, 3 * batches));
        assert!(lacking.age >= 3 * SECOND);
        rig.kill();
        store.is_down.set(false);
        fail_over(&mut rig);
        assert_eq!((rig.records().len(), unstored(&rig).records), (2, 0));
    }
}
