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
use crate::machine::{Device, ReadRates};
use crate::report::{Bound, Verdict};

const KEYS: u32 = 1000;
/// Its one record comes last, so its delivery shows that all before it is parked.
const LAST: u32 = KEYS;
const BASELINE_BYTES: u64 = 1 << 30;
/// The keys that are released between two looks at the disk itself.
const KEYS_A_TURN: usize = 100;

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

    let mut disk = if trial.is_largest { Some(Disk::new(trial)?) } else { None };
    trial.begin("draining", trial.records);
    let (before, mut spent) = (trial.counters().await?, Duration::ZERO);
    for turn in shuffled_keys(KEYS).chunks(KEYS_A_TURN) {
        let start = Instant::now();
        for &key in turn {
            group.ack(held.remove(&key).expect("each key is held, and released once"))?;
            while group.acked.last(key) < each {
                let delivery = group.next_of(&mut consumer, key).await?;
                group.ack(delivery)?;
            }
        }
        flush(&consumer).await?;
        spent += start.elapsed();
        disk.as_mut().map_or(Ok(()), |disk| disk.take_turn(trial))?;
    }
    let reads = trial.counters().await?.since(before).device_reads as f64;
    group.check(&trial.client, &feed.sent, |_| false).await?;

    if let Some(disk) = disk {
        let a_record = reads / f64::from(trial.records - KEYS);
        let rates = (reads / spent.as_secs_f64(), disk.rates.best());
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

/// The baseline: random reads in a file about as large as the log.
struct Disk {
    device: Device,
    rates: ReadRates,
}

impl Disk {
    fn new(trial: &Trial<'_>) -> Result<Self> {
        trial.begin("writing a file to measure the disk", 1_u32);
        let bytes = trial.filling.bytes_written.min(BASELINE_BYTES);
        let device = Device::create(&trial.server.scratch().join("baseline"), bytes);
        Ok(Self { device: device.map_err(unmeasured)?, rates: ReadRates::default() })
    }

    fn take_turn(&mut self, trial: &Trial<'_>) -> Result<()> {
        let each_depth = Duration::from_micros((trial.records / 200).clamp(2000, 50_000).into());
        let _suspended = trial.server.suspend()?;
        self.device.read_at_random(each_depth, &mut self.rates).map_err(unmeasured)
    }
}

fn unmeasured(error: std::io::Error) -> Error {
    Error::io("measure the disk with direct I/O", &error)
}
