//! Microbenchmarks of the steps that every record takes. `bench/micro.sh` runs them.

mod frames;
mod index;
mod patterns;
mod shard;

use criterion::Criterion;
use strandlog_loadgen::data::{Keys, Values};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::Body;

/// The server's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TOPIC: &str = "bench";
const KEYS: u32 = 100_000;
/// About as many records as fill a batch of the client.
const BATCH: usize = 2000;

/// A batch with a value of 100 bytes for each of `keys`.
fn batch(keys: impl Iterator<Item = u32>) -> Vec<u8> {
    let (mut names, mut values, mut batch) = (Keys::of(TOPIC), Values::of(100), Vec::new());
    for key in keys {
        let (value, key) = (Some(values.value(key, 1)), names.name(key).as_bytes());
        Item::encode(Terms::default(), &Body { key, value, ..Body::default() }, &mut batch);
    }
    batch
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    frames::measure(&mut criterion);
    patterns::measure(&mut criterion);
    index::measure(&mut criterion);
    shard::measure(&mut criterion);
    criterion.final_summary();
}
