//! `drain`: 1,000 interleaved keys of 10,000 records are released one at a time, in random order.
//!
//! No two records of a key share a block, so this is the worst case for the disk. The keys stay
//! 1,000 at every size, since fewer would let them share one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use strandlog_model::{Error, Result};

use super::Trial;
use crate::data::shuffled_keys;
use crate::group::flush;
use crate::ledger::broken;
use crate::machine::Device;
use crate::report::{Bound, Verdict};

const KEYS: u32 = 1000;
/// Its one record comes last, so its delivery shows that all before it is parked.
const LAST: u32 = KEYS;
const BASELINE_BYTES: u64 = 1 << 30;

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let each = trial.records / KEYS;
    let (mut feed, mut group) = (trial.feed(KEYS + 1), trial.group(KEYS + 1).await?);
    trial.fill(&mut feed, 0..KEYS).await?;
    let mut consumer = group.join(&trial.client).await?;
    let mut held = HashMap::new();
    for _ in 0..KEYS {
        let delivery = consumer.next().await?;
        if let Some(twice) = held.insert(group.expect(&delivery)?, delivery) {
            return Err(broken(format!("{} came again while it was held", twice.key())));
        }
    }
    let filling = trial.fill(&mut feed, (1..each).flat_map(|_| 0..KEYS).chain([LAST]));
    let (_, last) = tokio::try_join!(filling, group.next_of(&mut consumer, LAST))?;
    group.ack(last)?;

    trial.begin("draining", trial.records);
    let (before, start) = (trial.counters().await?, Instant::now());
    for key in shuffled_keys(KEYS) {
        group.ack(held.remove(&key).expect("each key is held, and released once"))?;
        while group.acked.last(key) < each {
            let delivery = group.next_of(&mut consumer, key).await?;
            group.ack(delivery)?;
        }
    }
    flush(&consumer).await?;
    let seconds = start.elapsed().as_secs_f64();
    let reads = trial.counters().await?.since(before).device_reads as f64;
    group.check(&trial.client, &feed.sent, |_| false).await?;

    trial.stop_meter().await?;
    if trial.is_largest {
        let a_record = reads / f64::from(trial.records - KEYS);
        let rates = (reads / seconds, best_read_rate(trial)?);
        trial.also.extend([
            Verdict::new("device reads a record", a_record, "", Bound::AtMost(1.1)),
            Verdict::ratio(
                "their rate over the disk's best",
                rates,
                "reads/s",
                Bound::AtLeast(0.5),
            ),
        ]);
    }
    Ok(())
}

/// The disk's best rate of random reads, in a file about as large as the log.
fn best_read_rate(trial: &Trial<'_>) -> Result<f64> {
    trial.begin("measuring the disk", 1_u32);
    let bytes = trial.filling.bytes_written.min(BASELINE_BYTES);
    let each_depth = Duration::from_micros((trial.records / 20).clamp(20_000, 500_000).into());
    Device::create(&trial.server.scratch().join("baseline"), bytes)
        .and_then(|mut device| device.best_read_rate(each_depth))
        .map_err(|error| Error::io("measure the disk with direct I/O", &error))
}
