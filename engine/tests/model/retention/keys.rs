//! Deleting a key, giving it a snapshot, and forgetting it.

use futures_util::FutureExt;
use strandlog_engine::verify::{repair, verify};
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::{ErrorKind, GroupChange, Key, Selection, TopicChange, Version};

use super::{Got, for_seconds};
use crate::rig::{Rig, SECOND, TENANT, drafts, pattern};
use crate::seeds;

fn expect(rig: &Rig, key: &str, version: u64) -> Outcome {
    let (mut records, terms) =
        (Vec::new(), Terms { joined: false, expect: Some(Version(version)) });
    Item::encode(terms, &Body { key: key.as_bytes(), ..Body::default() }, &mut records);
    let receipt = rig.send_encoded(None, &records).unwrap();
    rig.finish(rig.shard().durable(receipt.ticket)).unwrap();
    Outcome::decode(&mut Reader::new(&receipt.outcomes)).unwrap()
}

#[test]
fn a_deleted_key_is_gone_at_once_for_readers_and_groups_and_keeps_its_version() {
    seeds::each(8, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        rig.create_group("t/**", GroupChange::new());
        rig.put("a a a b");
        rig.drain_but(|record| record.version == 2 || record.key == "t/b");
        rig.put("a b");
        rig.snapshot("a", 1, "state").unwrap();
        let deletion = rig.delete("a");
        assert_eq!((deletion.version, deletion.records), (Version(4), 4));
        for _ in 0..2 {
            assert_eq!((&*rig.shows("t/**"), &*rig.shows("t/a")), ("b1 b2", ""));
            let status = rig.status();
            assert_eq!((status.dropped, status.unacked + status.unread), (3, 2));
            rig.crash();
        }
        assert_eq!((rig.delete("a").records, rig.delete("none").version), (0, Version(0)));
        assert_eq!(expect(&rig, "t/a", 0), Outcome::Conflict(Version(4)));
        rig.put("a");
        assert_eq!((&*rig.shows("t/a"), &*rig.drain()), ("a5", "a5"));
    });
}

#[test]
fn a_deleted_key_that_is_out_stays_with_its_consumer() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.create_group("t/**", GroupChange::new());
    let (holder, other) = (rig.group().join(None).unwrap(), rig.group().join(None).unwrap());
    rig.put("a");
    let (out, _) = rig.pull(&holder, 1);
    rig.put("a");
    rig.delete("a");
    rig.put("a");
    assert_eq!(rig.pull(&other, 9).1, "");
    holder.ack(std::iter::once((out[0].id, 1)), &mut Vec::new());
    assert_eq!(rig.pull(&other, 0).1, "a3");
}

#[test]
fn a_long_key_is_deleted_in_steps_with_all_that_a_group_has_parked() {
    let mut rig = Rig::with_memory(0, TopicChange::new(), 16 << 20);
    rig.create_group("t/**", GroupChange::new());
    (0..80).for_each(|_| rig.put(&"a ".repeat(1000)));
    rig.drain_but(|_| true);
    rig.put("a b");
    assert_eq!(rig.delete("a").records, 80_001);
    rig.crash();
    assert_eq!((&*rig.shows("t/**"), rig.status().dropped, &*rig.drain()), ("b1", 80_001, "b1"));
}

#[test]
fn no_read_and_no_crash_finds_a_long_key_half_deleted() {
    let mut rig = Rig::with_memory(0, TopicChange::new(), 16 << 20);
    rig.create_group("t/**", GroupChange::new());
    (0..70).for_each(|_| rig.put(&"a ".repeat(1000)));
    let (shard, key) = (rig.shard().clone(), Key::new("t/a").unwrap());
    let mut deletion = Box::pin(async move { shard.delete(TENANT, &key).await });
    while rig.usage().owed != 70_000 - 32_768 {
        assert!((&mut deletion).now_or_never().is_none());
        assert!([0, 70_000].contains(&rig.usage().records));
        rig.thread.settle();
    }
    drop(deletion);
    rig.crash();
    assert_eq!((&*rig.shows("t/a"), rig.usage().owed), ("", 70_000 - 32_768));
    let start = rig.finish(rig.shard().key_start(TENANT, &Key::new("t/a").unwrap())).unwrap();
    assert_eq!([start.version, start.removed, start.deleted], [Version(70_000); 3]);
    rig.delete("a");
    assert_eq!((rig.status().dropped, &*rig.drain()), (70_000, ""));
}

#[test]
fn a_key_that_has_been_empty_for_long_enough_starts_again() {
    seeds::each(8, |seed| {
        let mut rig = Rig::new(seed, for_seconds(40).forget_after(Some(20 * SECOND)));
        rig.put("expired expired expired");
        rig.pass(40);
        rig.put("deleted deleted deleted revived");
        ["deleted", "revived"].into_iter().for_each(|key| _ = rig.delete(key));
        rig.put("revived");
        rig.pass(18);
        if seed % 2 == 0 {
            rig.restart();
        }
        for key in ["t/expired", "t/deleted"] {
            assert_eq!(expect(&rig, key, 0), Outcome::Conflict(Version(3)));
        }
        rig.pass(5);
        assert_eq!(expect(&rig, "t/deleted", 0), Outcome::Stored(Version(1)));
        rig.put("expired expired deleted revived");
        for _ in 0..3 {
            let each = ["t/expired", "t/deleted", "t/rev*"].map(|keys| rig.shows(keys));
            assert_eq!(each, ["expired1 expired2", "deleted1 deleted2", "revived2 revived3"]);
            if rig.thread.below(2) == 0 { rig.crash() } else { rig.restart() }
        }
    });
}

#[test]
fn a_read_gives_the_snapshot_and_what_follows_and_a_group_gets_every_record() {
    let mut rig = Rig::new(0, TopicChange::new().retain_for(Some(super::DAY)).drop_unacked(true));
    rig.create_group("t/**", GroupChange::new());
    rig.put("a b a a b a");
    rig.snapshot("a", 2, "first").unwrap();
    rig.snapshot("a", 3, "second").unwrap();
    rig.snapshot("a", 3, "third").unwrap();
    rig.snapshot("b", 2, "whole").unwrap();
    for _ in 0..2 {
        assert_eq!(
            (&*rig.shows("t/**"), &*rig.shows("t/a")),
            ("a3=third b2=whole a4", "a3=third a4")
        );
        let mut last = Selection::new(pattern("t/*"));
        last.last = true;
        assert_eq!(rig.get(&last, None).0, "b2=whole a4");
        rig.crash();
        rig.pass(20);
    }
    assert_eq!(rig.drain(), "a1 b1 a2 a3 b2 a4");

    rig.delete("b");
    for (key, through, cause) in [
        ("a", 5, "t/a is at version 4"),
        ("none", 1, "t/none is at version 0"),
        ("a", 2, "has a snapshot through version 3"),
        ("a", 0, "version 1 or a later"),
        ("b", 2, "has been removed"),
    ] {
        let refusal = rig.snapshot(key, through, "refused").unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::BadInput && refusal.message().contains(cause),
            "{refusal}"
        );
    }
}

#[test]
fn loading_a_long_key_after_a_snapshot_reads_about_as_much_as_a_short_one() {
    let mut rig = Rig::with_memory(0, TopicChange::new(), 16 << 20);
    rig.create_group("t/**", GroupChange::new());
    (0..100).for_each(|_| rig.put(&"long ".repeat(1000)));
    rig.put("short long short long short");
    rig.snapshot("long", 100_000, "state").unwrap();
    let [short, long] = ["t/short", "t/long"].map(|key| {
        rig.restart();
        let before = rig.count("bytes_read");
        assert_eq!(rig.shows(key).split(' ').count(), 3);
        rig.count("bytes_read") - before
    });
    assert!(long < 8 * short, "{long} bytes against {short}");
    assert_eq!(rig.drain_but(|_| false).len(), 100_005);
}

#[test]
fn deletions_and_snapshots_outlast_the_loss_of_the_index() {
    seeds::each(6, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        rig.create_group("t/**", GroupChange::new());
        for _ in 0..30 {
            rig.append(None, &drafts("a b c", &"v".repeat(9000))).unwrap();
        }
        rig.drain_but(|record| record.key == "t/c" && record.version == 29);
        rig.delete("a");
        rig.snapshot("b", 29, "of b").unwrap();
        rig.snapshot("c", 30, "of c").unwrap();
        rig.pass(seed % 3 * 10);
        assert_eq!(rig.count("segments_thinned") > 0, seed % 3 > 0);
        rig.stop();
        let host = || (rig.disk.clone(), rig.thread.clone());
        let report = rig.finish(verify(rig.options, host().0, host().1, &rig.catalog)).unwrap();
        assert_eq!(report.findings, []);
        rig.disk.flip_bit("checkpoint", 70, 0);
        let report = rig.finish(repair(rig.options, host().0, host().1, &rig.catalog)).unwrap();
        assert_eq!((report.findings.len(), report.losses.len()), (1, 0));

        rig.start().unwrap();
        let Got(records, gaps, _) = rig.get(&Selection::new(pattern("t/**")), None);
        assert_eq!((&*records, gaps.len()), ("b29=of b b30 c30=of c", 0));
        rig.finish(rig.group().retry(&pattern("t/**"))).unwrap();
        assert_eq!(rig.drain(), "c29 c30");
    });
}
