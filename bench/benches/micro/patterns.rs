//! Matching keys against one pattern, as a scan does for every record.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use strandlog_model::Pattern;

const KEYS: usize = 1000;
/// A name, a pattern, and how many of the keys it matches.
const CASES: [(&str, &str, usize); 5] = [
    ("whole topic", "orders/**", KEYS),
    ("one key", "orders/bid/7000000000000420", 1),
    ("last level", "orders/bid/*", KEYS / 2),
    ("middle level", "orders/*/7000000000000420", 1),
    ("prefixes", "orders/b*/70000000000004*/**", 50),
];

pub fn measure(criterion: &mut Criterion) {
    let key = |id: usize| format!("orders/{}/7{id:015}", ["bid", "ask"][id % 2]);
    let keys: Vec<String> = (0..KEYS).map(key).collect();
    let mut group = criterion.benchmark_group("pattern");
    group.throughput(Throughput::Elements(KEYS as u64));
    for (name, pattern, matches) in CASES {
        let pattern = Pattern::new(pattern).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let matching = keys.iter().filter(|key| black_box(&pattern).matches(key));
                assert_eq!(matching.count(), matches);
            });
        });
    }
    group.finish();
}
