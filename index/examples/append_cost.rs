//! Measures what the index adds to an append, flushes and compactions included.
//!
//! `append_cost RECORDS KEYS MIB` draws keys at random. Of the `MIB` mebibytes, the
//! memtable and the head cache get two sevenths each. Tables are kept in memory,
//! so a read costs only a copy.

#[path = "../tests/index/disk.rs"]
mod disk;

use std::rc::Rc;
use std::time::{Duration, Instant};

use disk::{Disk, Files};
use futures_lite::future::block_on;
use strandlog_index::{BatchSlots, Budget, Index, Liveness, Tree};
use strandlog_model::{KeyHash, Offset, Result, Timestamp, TopicId};

const TOPIC: TopicId = TopicId(1);
const BATCH: u64 = 64;
const CHECKPOINT_RECORDS: u64 = 1 << 20;

struct Everything;

impl Liveness for Everything {
    fn topic(&self, _: TopicId) -> bool {
        true
    }

    fn entry(&self, _: Tree, _: &[u8], _: &[u8]) -> bool {
        true
    }
}

fn draw_key(rng: &mut fastrand::Rng, keys: u64) -> ([u8; 18], KeyHash) {
    let (mut key, mut number) = (*b"bench/key/00000000", rng.u64(..keys));
    for digit in key[10..].iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    (key, KeyHash::of(&key))
}

async fn run(records: u64, keys: u64, budget: Budget) -> Result<()> {
    let files = Rc::new(Files::default());
    let index = Index::open(Rc::new(Disk(files.clone())), budget, None)?;
    let (mut rng, mut batch) = (fastrand::Rng::with_seed(1), Vec::new());
    let [mut appending, mut flushing, mut compacting] = [Duration::ZERO; 3];
    for first in (0..records).step_by(BATCH as usize) {
        batch.clear();
        batch.extend((0..BATCH).map(|_| draw_key(&mut rng, keys)));
        let start = Instant::now();
        let mut found = BatchSlots::default();
        index.slots(TOPIC, batch.iter().map(|(key, hash)| (&key[..], *hash)), &mut found);
        for ((offset, (key, hash)), mut slot) in (first..).zip(&batch).zip(found.each()) {
            let slot = loop {
                match slot {
                    Some(slot) => break slot,
                    None => index.load(TOPIC, key, *hash).await?,
                }
                slot = index.slot(TOPIC, key, *hash);
            };
            index.push(slot, Offset(offset), Timestamp(offset as i64));
        }
        let is_due = index.is_full() || (first + BATCH).is_multiple_of(CHECKPOINT_RECORDS);
        appending += start.elapsed();
        if is_due {
            let start = Instant::now();
            index.freeze();
            index.flush().await?;
            flushing += start.elapsed();
            let start = Instant::now();
            while index.wants_compaction() {
                index.compact(&Everything).await?;
            }
            compacting += start.elapsed();
        }
    }
    let each = |total: Duration| total.as_nanos() / u128::from(records);
    let [append, flush, compact] = [appending, flushing, compacting].map(each);
    let all = each(appending + flushing + compacting);
    println!("{all} ns a record: append {append}, flush {flush}, compaction {compact}");
    let stretch = (flushing + compacting).as_micros() / u128::from(files.pauses.get().max(1));
    println!("{} reads; {stretch} µs between pauses on average", files.reads.get());
    println!("{:?}", index.stats());
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<u64> = std::env::args().skip(1).map_while(|a| a.parse().ok()).collect();
    let [records @ (1..), keys @ (1..), mebibytes] = arguments[..] else {
        return Err(strandlog_model::Error::bad_input("usage: append_cost RECORDS KEYS MIB"));
    };
    let seventh = ((mebibytes as usize) << 20) / 7;
    let budget = Budget { memtable: 2 * seventh, heads: 2 * seventh, cache: 3 * seventh };
    block_on(run(records, keys, budget))
}
