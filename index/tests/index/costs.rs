//! Bounds on counted work and on memory.

use futures_lite::future::block_on;
use futures_util::future::try_join_all;
use strandlog_index::{BatchIds, Budget, Tree};
use strandlog_model::{KeyHash, Offset, Version};

use crate::{ROOMY, Rig, TOPIC, TREE, Wanted, key};

/// Visits `0..count` in a scattered order.
fn scattered(count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |number| number * 1_000_003 % count)
}

#[test]
fn memory_stays_within_the_budget_and_writes_grow_gently() {
    let budget = Budget { memtable: 64 << 10, heads: 48 << 10, cache: 256 << 10 };
    let written = [20_000, 40_000].map(|count| {
        let rig = Rig::new(budget);
        rig.fill(scattered(count).inspect(|number| {
            assert!(number % 100 != 0 || rig.stats().memory < (64 + 48 + 256 + 16) << 10);
        }));
        assert!(!rig.is_behind());
        rig.stats().bytes_written
    });
    assert!(written[1] < written[0] * 5 / 2, "{written:?}");
}

#[test]
fn a_new_key_seldom_needs_a_read_and_a_cold_one_needs_kilobytes() {
    let rig = Rig::new(ROOMY);
    rig.fill(scattered(60_000).map(|number| 2 * number));
    rig.save();
    while rig.wants_tidying() {
        block_on(rig.tidy(&Wanted)).unwrap();
    }
    let rig = rig.reopen(ROOMY);
    assert_eq!(block_on(rig.history(TOPIC, &key(5000), Version(1), 9)).unwrap().len(), 1);
    assert!(block_on(rig.head(TOPIC, &key(5000))).unwrap().is_some());
    assert!(rig.stats().bytes_read < 32 << 10, "{:?}", rig.stats());

    rig.files.reads.set(0);
    rig.fill(scattered(10_000).map(|number| 12 * number + 1));
    assert!(rig.files.reads.get() < 100, "{}", rig.files.reads.get());
}

#[test]
fn a_new_key_asks_one_filter_however_many_runs_there_are() {
    let rig = Rig::new(Budget { memtable: 128 << 10, ..ROOMY });
    rig.fill_in_batches(scattered(60_000));
    let stats = rig.stats();
    assert!(stats.flushes > 20 && stats.filter_bytes_asked < 60_000 * 4500, "{stats:?}");
}

#[test]
fn a_new_id_asks_one_filter_and_seldom_needs_a_read_however_many_runs_there_are() {
    let (rig, mut doubtful) = (Rig::new(Budget { memtable: 128 << 10, ..ROOMY }), 0);
    for numbers in Vec::from_iter(scattered(60_000)).chunks(500) {
        let mut batch = BatchIds::default();
        numbers.iter().for_each(|&number| batch.push(|out| out.extend(key(number))));
        rig.sift_ids(&mut batch);
        for number in 0..numbers.len() {
            doubtful += u64::from(batch.doubtful(number).is_some());
            rig.put_id(&batch, number, b"twelve bytes");
        }
        if rig.is_full() {
            rig.save();
            rig.settle();
        }
    }
    let stats = rig.stats();
    assert!(stats.flushes > 15 && stats.filter_bytes_asked < 60_000 * 4500, "{stats:?}");
    assert!(doubtful < 200, "{doubtful}");
    for number in (0..60_000).step_by(97) {
        assert!(block_on(rig.get(Tree::IDS, &key(number))).unwrap().is_some());
    }
}

#[test]
fn cold_keys_that_lie_together_share_their_blocks_and_others_are_still_found() {
    let rig = Rig::new(Budget { memtable: 256 << 10, heads: 0, ..ROOMY });
    rig.fill_in_batches(0..30_000);
    let before = rig.stats().bytes_asked;
    rig.fill_in_batches((0..2).flat_map(|_| 0..30_000));
    let a_key = (rig.stats().bytes_asked - before) / 60_000;
    assert!(a_key < 250, "{a_key} bytes a key");

    rig.save();
    let rig = rig.reopen(ROOMY);
    rig.fill_in_batches((0..30_000).step_by(300));
    for (number, version) in [(0, 4), (1, 3), (29_700, 4), (29_999, 3)] {
        assert_eq!(block_on(rig.head(TOPIC, &key(number))).unwrap().unwrap().version.0, version);
    }
}

#[test]
fn one_version_among_many_costs_a_few_blocks() {
    let rig = Rig::new(ROOMY);
    (0..300_000).for_each(|offset| rig.append(TOPIC, b"hot", offset));
    for is_flushed in [false, true] {
        let (asked, pauses) = (rig.stats().bytes_asked, rig.files.pauses.get());
        let found = block_on(rig.history(TOPIC, b"hot", Version(1001), 1)).unwrap();
        assert_eq!(found, [(Version(1001), Offset(1000))]);
        assert!(rig.stats().bytes_asked - asked <= u64::from(is_flushed) * (12 << 10));
        assert_eq!(rig.files.pauses.get(), pauses);
        rig.save();
    }
    assert!(rig.stats().table_bytes < 400_000);
}

#[test]
fn misses_on_one_block_share_one_read() {
    let rig = Rig::new(ROOMY);
    rig.fill(0..64);
    rig.save();
    let (rig, keys) = (rig.reopen(ROOMY), Vec::from_iter((0..64).map(key)));
    rig.files.is_slow.set(true);
    block_on(try_join_all(keys.iter().map(|key| rig.load(TOPIC, key, KeyHash::of(key))))).unwrap();
    assert_eq!(rig.files.reads.get(), 4, "the root, a filter page, a fence and a data block");
}

#[test]
fn a_long_scan_reads_ahead_pauses_and_leaves_the_cache_alone() {
    let rig = Rig::new(Budget { memtable: 8 << 20, heads: 0, cache: 128 << 10 });
    (0..20_000).for_each(|number| rig.put(TREE, &key(number), &[0; 200]));
    rig.save();
    block_on(rig.get(TREE, &key(10_000))).unwrap();
    rig.files.pauses.set(0);
    let mut scan = rig.scan(TREE, b"", b"");
    assert_eq!(std::iter::from_fn(|| block_on(scan.next()).unwrap().map(drop)).count(), 20_000);
    assert!(rig.files.reads.get() < 60, "{} reads of 1,000 blocks", rig.files.reads.get());
    assert!(rig.files.pauses.get() > 40);
    assert!(rig.try_get(TREE, &key(10_000)).is_some());
}

#[test]
fn narrow_scans_between_appends_do_not_sort_the_memtable_again() {
    let rig = Rig::new(Budget { memtable: 8 << 20, ..ROOMY });
    rig.fill(scattered(50_000));
    let first_head =
        |number| block_on(rig.heads(TOPIC, &key(number), None).next()).unwrap().is_some();
    assert!(first_head(0));
    let whole_sort = rig.files.pauses.replace(0);
    for number in 50_000..50_100 {
        rig.append(TOPIC, &key(number), number);
        assert!(first_head(number));
    }
    assert!(whole_sort > 50 && rig.files.pauses.get() <= 2 * 100);
}

#[test]
fn rising_keys_are_written_once_until_a_sweep() {
    let rig = Rig::new(Budget { memtable: 1 << 20, heads: 0, cache: 1 << 20 });
    for number in 0..8000_u32 {
        rig.put(TREE, &number.to_be_bytes(), &[7; 400]);
        if number % 1000 == 999 {
            rig.save();
        }
    }
    let settle = || {
        while rig.wants_compaction() {
            block_on(rig.compact(&Wanted)).unwrap();
        }
        rig.stats()
    };
    let joined = settle();
    assert!(joined.compactions > 0 && joined.bytes_written < 8000 * 450, "{joined:?}");
    rig.sweep(TREE);
    assert!(settle().bytes_written > joined.bytes_written + 8000 * 400);
    rig.save();
    let rig = rig.reopen(ROOMY);
    let mut scan = rig.scan(TREE, b"", b"");
    assert_eq!(std::iter::from_fn(|| block_on(scan.next()).unwrap().map(drop)).count(), 8000);
}
