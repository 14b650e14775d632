//! A disk that tears, rots, fails or fills.

use std::iter::once;

use strandlog_model::bytes::Put;
use strandlog_model::file::{HEADER_BYTES, checksum};
use strandlog_model::{ErrorKind, GroupChange, Selection, TopicChange};
use strandlog_sim::host::Fault;

use crate::rig::{self, Rig, SECOND, drafts, names, pattern};
use crate::seeds;

const FIRST: &str = "0000000001.log";

fn place_of(rig: &Rig, file: &str, text: &str) -> usize {
    memchr::memmem::find(&rig.disk.contents()[file], text.as_bytes()).unwrap()
}

/// The numbers that follow the word "byte" in `message`.
fn bytes_named(message: &str) -> Vec<usize> {
    let number = |rest: &str| rest.split([' ', ',']).next()?.parse().ok();
    message.split("byte ").skip(1).filter_map(number).collect()
}

#[test]
fn a_torn_tail_is_set_aside() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.append(None, &drafts("a", "whole")).unwrap();
    let batch = [drafts("a", &"intact".repeat(1000)), drafts("b", "torn")].concat();
    rig.append(None, &batch).unwrap();
    // No later mark vouches for the last write, so a bad block in it is what a tear leaves.
    rig.kill();
    rig.disk.flip(FIRST, place_of(&rig, FIRST, "torn"));
    rig.start().unwrap();
    assert_eq!(names(&rig.records()), "a1");
    assert!(place_of(&rig, "0000000001.torn", "intact") > 0);

    rig.append(None, &drafts("a", "next")).unwrap();
    rig.crash();
    assert_eq!(names(&rig.records()), "a1 a2");
}

#[test]
fn a_flipped_bit_below_a_mark_is_reported_with_its_place_and_changes_no_file() {
    let later_write = |rig: &mut Rig| _ = rig.append(None, &drafts("c", "")).unwrap();
    // A pause that began before the last write does not count.
    let idle = |rig: &mut Rig| (0..2).for_each(|_| rig.wait(SECOND));
    let marks: [fn(&mut Rig); 4] = [later_write, idle, Rig::stop, Rig::restart];
    for mark in marks {
        let mut rig = Rig::new(0, TopicChange::new());
        rig.append(None, &drafts("a", "")).unwrap();
        rig.append(None, &drafts("b", "rotten")).unwrap();
        mark(&mut rig);
        rig.kill();
        let value = place_of(&rig, FIRST, "rotten");
        // The block's checksum, its length, its salt, its place and its contents.
        for rot in [0, 5, 10, 25, value % 4096].map(|within| value / 4096 * 4096 + within) {
            rig.disk.flip(FIRST, rot);
            let before = rig.disk.contents();
            let error = rig.start().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Damaged && error.message().contains(FIRST),
                "{error}"
            );
            let [from, to] = bytes_named(error.message())[..] else { panic!("{error}") };
            assert!((from..to).contains(&rot) && to - from <= 4096, "{rot}: {error}");
            assert!(rig.disk.contents() == before);
            rig.disk.flip(FIRST, rot);
        }
        rig.start().unwrap();
        assert!(names(&rig.records()).starts_with("a1 b1"));
    }
}

#[test]
fn a_flipped_bit_behind_the_checkpoint_costs_only_its_block() {
    let (mut rig, mut log) = (Rig::new(0, TopicChange::new()), Vec::new());
    rig.store(&mut log, drafts("a", "rotten"));
    (0..30).for_each(|_| rig.store(&mut log, drafts("b", &"v".repeat(50_000))));
    rig.restart();
    rig.disk.flip(FIRST, place_of(&rig, FIRST, "rotten"));
    let error = rig.read(&Selection::new(pattern("t/a")), None).unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.message().contains(FIRST), "{error}");
    assert_eq!(rig.read(&Selection::new(pattern("t/b")), None).unwrap().0, log[1..]);
}

#[test]
fn a_bit_that_flips_on_one_read_does_not_cut_off_the_last_write() {
    seeds::each(24, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        rig.append(None, &drafts("a", &"v".repeat(20_000))).unwrap();
        rig.kill();
        rig.disk.faults.set(Fault::FlippedRead, 2);
        let started = rig.start();
        rig.disk.faults.set(Fault::FlippedRead, 0);
        started.or_else(|_| rig.start()).unwrap();
        assert_eq!(names(&rig.records()), "a1");
    });
}

#[test]
fn a_failed_write_refuses_appends_and_keeps_serving_reads() {
    seeds::each(8, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        rig.append(None, &drafts("a", "")).unwrap();
        rig.thread.settle();
        rig.disk.faults.failing_commit.set(true);
        let kind = |keys| rig.append(None, &drafts(keys, "")).unwrap_err().kind();
        assert_eq!([kind("b b"), kind("c")], [ErrorKind::OutcomeUnknown, ErrorKind::Failed]);
        rig.wait(SECOND);
        assert_eq!((names(&rig.records()).as_str(), rig.count("failed_shards")), ("a1", 1));
        assert!(rig.thread.finish(rig.shard().stop()).is_err());

        rig.crash();
        rig.append(None, &drafts("d", "")).unwrap();
        let found = names(&rig.records());
        assert!(["a1 d1", "a1 b1 b2 d1"].contains(&found.as_str()), "{found}");
    });
}

#[test]
fn a_full_disk_is_an_ordinary_error_and_writing_resumes() {
    seeds::each(4, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        rig.create_group("t/b", GroupChange::new());
        rig.store(&mut log, drafts("b", ""));
        rig.disk.faults.full.set(true);
        let large = drafts("a", &"v".repeat(20_000));
        let error = loop {
            match rig.append(None, &large) {
                Ok(receipt) => rig::extend(&mut log, large.clone(), receipt.time),
                Err(error) => break error,
            }
        };
        assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
        assert_eq!(rig.records(), log);

        let consumer = rig.group().join(None).unwrap();
        consumer.ack(once((rig.pull(&consumer, 1).0[0].id, 1)), &mut Vec::new());
        let confirmed = async { rig.shard().durable(consumer.commit().await?).await };
        rig.thread.finish(confirmed).expect("the reserve takes an ack");

        if seed % 2 == 1 {
            rig.crash();
            assert_eq!(rig.records(), log);
            assert_eq!(rig.append(None, &large).unwrap_err().kind(), ErrorKind::DiskFull);
        }
        rig.disk.faults.full.set(false);
        rig.wait(SECOND);
        rig.store(&mut log, large);
        rig.crash();
        assert_eq!(rig.records(), log);
        assert_eq!(rig.pull(&rig.group().join(None).unwrap(), 1).1, "");
    });
}

#[test]
fn a_segment_that_runs_past_the_length_that_the_next_one_states_is_damage() {
    const SECOND_SEGMENT: &str = "0000000002.log";
    const STATED: usize = 4 * 4096;
    let mut rig = Rig::new(0, TopicChange::new());
    rig.append(None, &drafts("a b c d", &"v".repeat(10_000))).unwrap();
    rig.kill();
    rig.start().unwrap();
    rig.kill();

    // The opening is the file's first block: a header of 32 bytes, a kind, a length and a varint.
    let block = rig.disk.contents()[SECOND_SEGMENT][HEADER_BYTES..][..37].to_vec();
    let mut forged = block[..34].to_vec();
    forged.put_varint(STATED as u64);
    let sum = checksum(&forged[4..]);
    forged[..4].copy_from_slice(&sum.to_le_bytes());
    for bit in
        (0..8 * block.len()).filter(|bit| (block[bit / 8] ^ forged[bit / 8]) >> (bit % 8) & 1 == 1)
    {
        rig.disk.flip_bit(SECOND_SEGMENT, HEADER_BYTES + bit / 8, bit % 8);
    }

    let before = rig.disk.contents();
    let error = rig.start().unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.message().contains(FIRST), "{error}");
    assert_eq!(bytes_named(error.message())[0], STATED);
    assert!(rig.disk.contents() == before);
}
