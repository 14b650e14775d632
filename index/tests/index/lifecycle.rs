//! Races, recovery, and what compaction drops.

use std::num::NonZeroU16;
use std::pin::pin;

use futures_lite::future::block_on;
use strandlog_index::{Head, PLAIN_KEY_BYTES, PLAIN_VALUE_BYTES};
use strandlog_model::codec::{Codec, Coding, Place};
use strandlog_model::{KeyHash, Offset, Result, Timestamp, TopicId, Version};

use crate::{NO_CACHES, ROOMY, Rig, TOPIC, TREE, Wanted, key, poll};

#[test]
fn a_load_that_a_flush_overtakes_installs_no_stale_head() {
    let (rig, hash) = (Rig::new(NO_CACHES), KeyHash::of(b"a"));
    rig.append(TOPIC, b"a", 0);
    rig.save();
    rig.files.is_slow.set(true);
    let mut load = pin!(rig.load(TOPIC, b"a", hash));
    assert!(poll(load.as_mut()).is_pending());
    rig.append(TOPIC, b"a", 1);
    rig.save();
    block_on(load).unwrap();
    assert_eq!(rig.head_at(rig.slot(TOPIC, b"a", hash).unwrap()).unwrap().version, Version(2));
}

#[test]
fn replay_reads_nothing_and_keeps_gaps() {
    let rig = Rig::new(NO_CACHES);
    rig.append(TOPIC, b"a", 10);
    rig.save();
    for version in [2, 3, 3, 7, 8] {
        let (offset, time) = (Offset(10 * version), Timestamp(0));
        rig.replay(
            TOPIC,
            b"a",
            KeyHash::of(b"a"),
            Head { version: Version(version), offset, time },
        );
    }
    assert_eq!(rig.files.reads.get(), 0);
    let expected = [1, 2, 3, 7, 8].map(|version| (Version(version), Offset(10 * version)));
    for _ in 0..2 {
        assert_eq!(block_on(rig.history(TOPIC, b"a", Version(0), 9)).unwrap(), expected);
        assert_eq!(block_on(rig.history(TOPIC, b"a", Version(5), 1)).unwrap(), expected[3..4]);
        rig.save();
        rig.sweep_keys();
        rig.settle();
    }
}

#[test]
fn a_slot_without_a_push_is_not_written() {
    let rig = Rig::new(ROOMY);
    rig.slot(TOPIC, b"a", KeyHash::of(b"a")).unwrap();
    rig.save();
    assert_eq!(rig.tables(), []);
}

#[test]
fn a_dropped_entry_uncovers_no_older_value() {
    let rig = Rig::new(ROOMY);
    (0..2000).for_each(|number| rig.put(TREE, &key(number), b"old"));
    rig.save();
    for number in 0..4 {
        rig.put(TREE, &key(number), b"dead");
        rig.save();
    }
    rig.settle();
    assert_eq!(rig.tables().len(), 2);
    assert_eq!(block_on(rig.get(TREE, &key(0))), Ok(None));
}

#[test]
fn deleted_entries_and_dead_topics_give_back_all_their_space() {
    let rig = Rig::new(ROOMY);
    for number in 0..2000 {
        rig.put(TREE, &key(number), &[0; 100]);
        rig.append(TopicId(13), &key(number), number);
    }
    rig.save();
    (0..2000).for_each(|number| rig.delete(TREE, &key(number)));
    rig.save();
    rig.sweep_keys();
    rig.settle();
    assert_eq!(rig.tables(), []);
    rig.assert_holds_only_its_manifest();
}

#[test]
fn a_table_is_released_only_when_its_last_scan_ends() {
    let rig = Rig::new(NO_CACHES);
    (0..2000).for_each(|number| rig.put(TREE, &key(number), b"value"));
    rig.save();
    let (old, mut scan) = (rig.tables()[0], rig.scan(TREE, b"", b""));
    block_on(scan.next()).unwrap();
    rig.sweep(TREE);
    rig.settle();
    assert!(!rig.tables().contains(&old) && rig.files.held.borrow().contains(&old));
    assert_eq!(std::iter::from_fn(|| block_on(scan.next()).unwrap().map(drop)).count(), 1999);
    rig.assert_holds_only_its_manifest();
}

#[test]
fn a_flush_can_fail_at_any_step_and_be_repeated() {
    let rig = Rig::new(ROOMY);
    rig.fill(0..5000);
    rig.put(TREE, b"k", b"v");
    rig.freeze();
    let failures = (0..).take_while(|&step| {
        rig.assert_holds_only_its_manifest();
        assert!(rig.is_frozen() && rig.tables().is_empty());
        rig.files.fails_after.set(Some(step));
        block_on(rig.flush()).is_err()
    });
    assert!(failures.count() >= 9);
    rig.files.fails_after.set(None);
    assert_eq!(block_on(rig.reopen(ROOMY).get(TREE, b"k")), Ok(Some(b"v".into())));
}

#[test]
fn the_longest_keys_and_values_come_back() {
    let rig = Rig::new(ROOMY);
    let long = |number: u8| vec![number; PLAIN_KEY_BYTES];
    let value = |number| vec![number; if number == 7 { PLAIN_VALUE_BYTES } else { 1 }];
    (0..=255).for_each(|number| rig.put(TREE, &long(number), &value(number)));
    rig.save();
    rig.sweep(TREE);
    rig.settle();
    let mut scan = rig.scan(TREE, b"", b"");
    for number in 0..=255 {
        assert_eq!(block_on(rig.get(TREE, &long(number))), Ok(Some(value(number))));
        assert_eq!(block_on(scan.next()), Ok(Some((&long(number)[..], &value(number)[..]))));
    }
}

#[test]
fn a_large_memtable_comes_out_sorted() {
    let (rig, mut rng) = (Rig::new(ROOMY), fastrand::Rng::with_seed(1));
    let mut keys: Vec<_> = (0..30_000)
        .map(|n| format!("{}/{}/same-for-a-while/{n}", n % 3, "x".repeat(n % 20)).into_bytes())
        .collect();
    rng.shuffle(&mut keys);
    keys.iter().for_each(|key| rig.append(TOPIC, key, 0));
    keys.sort();
    for _ in 0..2 {
        let mut scan = rig.heads(TOPIC, b"", None);
        let found = std::iter::from_fn(|| block_on(scan.next()).unwrap().map(|e| e.0.to_vec()));
        assert!(found.eq(keys.iter().cloned()));
        rig.save();
    }
}

#[test]
fn a_history_passes_its_forgotten_runs_in_memory_and_in_tables() {
    let rig = Rig::new(ROOMY);
    (0..700).for_each(|offset| rig.append(TOPIC, b"a", offset));
    rig.files.remembered_from.set(Offset(650));
    for _ in 0..2 {
        let history = block_on(rig.history(TOPIC, b"a", Version(1), usize::MAX)).unwrap();
        assert!(history[0].0 > Version(256) && history.len() >= 50, "{:?}", history[0]);
        assert_eq!(history.last(), Some(&(Version(700), Offset(699))));
        rig.save();
    }
}

struct Reversed;

impl Codec for Reversed {
    fn id(&self) -> NonZeroU16 {
        NonZeroU16::MAX
    }

    fn encode(&self, _: &Place<'_>, contents: &[u8], out: &mut Vec<u8>) {
        out.extend(contents.iter().rev());
    }

    fn decode(&self, _: &Place<'_>, stored: &[u8]) -> Result<Vec<u8>> {
        Ok(stored.iter().rev().copied().collect())
    }
}

#[test]
fn a_recoding_that_fails_holds_up_no_other_merge() {
    let plain = Rig::new(NO_CACHES);
    plain.append(TOPIC, b"a", 0);
    plain.save();
    plain.files.coding.replace(Some(Coding::new(Reversed)));
    let rig = plain.reopen(NO_CACHES);
    rig.sweep_outdated();
    assert_eq!(rig.outdated_outcome(), None);
    rig.files.fails_after.set(Some(0));
    block_on(rig.compact(&Wanted)).unwrap();
    rig.settle();
    assert!(rig.outdated_outcome().unwrap().is_err());
    rig.sweep_outdated();
    rig.settle();
    assert_eq!(rig.outdated_outcome(), Some(Ok(())));
}
