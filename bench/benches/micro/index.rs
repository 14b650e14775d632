//! The index by itself. Its tables are in memory, so a read costs only a copy.

#[path = "../../../index/tests/index/disk.rs"]
mod disk;

use std::cell::LazyCell;
use std::rc::Rc;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use futures_lite::future::block_on;
use strandlog_index::{Budget, Index, Liveness, Tree};
use strandlog_loadgen::data::{Keys, shuffled_keys};
use strandlog_model::{KeyHash, Offset, Timestamp, TopicId, Version};

use crate::KEYS;

const TOPIC: TopicId = TopicId(1);
/// With no head cache, a key that was flushed is looked up in the tables.
const BUDGET: Budget = Budget { memtable: 64 << 20, heads: 0, cache: 64 << 20 };
/// The flushes after which a merge is due, of key states and of histories.
const RUNS: usize = 8;
const LOOKUPS: usize = 10_000;

type Key = (Vec<u8>, KeyHash);

pub fn measure(criterion: &mut Criterion) {
    let mut names = Keys::of(crate::TOPIC);
    let key = |number| names.name(number).as_bytes().to_vec();
    let hashed = |key: Vec<u8>| (key.clone(), KeyHash::of(&key));
    let all: Vec<Key> = shuffled_keys(2 * KEYS).into_iter().map(key).map(hashed).collect();
    let (keys, strangers) = all.split_at(KEYS as usize);

    let mut group = criterion.benchmark_group("index");
    group.sampling_mode(SamplingMode::Flat).sample_size(20);
    group.throughput(Throughput::Elements(KEYS.into()));
    let mut time = |name: &str, set_up: &dyn Fn() -> Index, work: &dyn Fn(&Index)| {
        group.bench_function(name, |bencher| {
            bencher.iter_batched_ref(set_up, |index| work(index), BatchSize::PerIteration);
        });
    };
    time("insert/new keys", &|| holding(&[]), &|index| insert(index, keys, 0));
    time("insert/known keys", &|| holding(keys), &|index| insert(index, keys, keys.len()));
    time("flush", &|| holding(keys), &flush);
    time("compact", &|| in_runs(keys), &|index| {
        assert!(index.wants_compaction());
        while index.wants_compaction() {
            block_on(index.compact(&Everything)).unwrap();
        }
    });

    group.throughput(Throughput::Elements(LOOKUPS as u64));
    let (fresh, flushed) = (LazyCell::new(|| holding(keys)), LazyCell::new(|| in_runs(keys)));
    let mut look_up = |name: &str, index: &dyn Fn() -> Index, keys: &[Key], version| {
        group.bench_function(format!("lookup/{name}"), |bencher| {
            let index = index();
            let work = async || {
                // Spread over all runs, and not only those of the first flush.
                for (key, _) in keys.iter().step_by(keys.len() / LOOKUPS) {
                    let head = index.head(TOPIC, key).await.unwrap();
                    assert_eq!(head.map(|head| head.version), version);
                }
            };
            bencher.iter(|| block_on(work()));
        });
    };
    look_up("in the memtable", &|| fresh.clone(), keys, Some(Version(1)));
    look_up("in tables", &|| flushed.clone(), keys, Some(Version(1)));
    look_up("absent", &|| flushed.clone(), strangers, None);
    group.finish();
}

/// An index with a record of each of `keys` in its memtable.
fn holding(keys: &[Key]) -> Index {
    let index = Index::open(Rc::new(disk::Disk(Rc::default())), BUDGET, None).unwrap();
    insert(&index, keys, 0);
    index
}

/// An index with a record of each of `keys`, in runs that overlap.
fn in_runs(keys: &[Key]) -> Index {
    let (index, each) = (holding(&[]), keys.len() / RUNS);
    for (run, keys) in keys.chunks(each).enumerate() {
        insert(&index, keys, run * each);
        flush(&index);
    }
    index
}

fn insert(index: &Index, keys: &[Key], first_offset: usize) {
    for (offset, (key, hash)) in (first_offset as u64..).zip(keys) {
        let slot = loop {
            match index.slot(TOPIC, key, *hash) {
                Some(slot) => break slot,
                None => block_on(index.load(TOPIC, key, *hash)).unwrap(),
            }
        };
        index.push(slot, Offset(offset), Timestamp(offset as i64));
    }
}

fn flush(index: &Index) {
    index.freeze();
    block_on(index.flush()).unwrap();
}

struct Everything;

impl Liveness for Everything {
    fn topic(&self, _: TopicId) -> bool {
        true
    }

    fn entry(&self, _: Tree, _: &[u8], _: &[u8]) -> bool {
        true
    }
}
