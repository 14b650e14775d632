//! `poison`: 10M records of 100,000 keys, of which one in a hundred always fails.

use std::time::Instant;

use strandlog_model::Result;

use super::Trial;
use crate::data::random_keys;
use crate::group::flush;
use crate::ledger::Ledger;
use crate::report::{Bound, Verdict};

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let keys = trial.records / 100;
    let mut feed = trial.feed(keys);
    trial.fill(&mut feed, random_keys(keys).take(trial.records as usize)).await?;

    let poisoned = speed(trial, "with poison", keys, &feed.sent, |key| key % 100 == 0).await?;
    trial.stop_meter().await?;
    if trial.is_largest {
        let usual = speed(trial, "without it", keys, &feed.sent, |_| false).await?;
        let figure = "healthy keys' speed over their usual";
        trial.also.push(Verdict::ratio(
            figure,
            (poisoned, usual),
            "records/s",
            Bound::AtLeast(0.9),
        ));
    }
    Ok(())
}

/// The healthy records a second of a new group, whose other keys are retried after its backoff.
async fn speed(
    trial: &Trial<'_>,
    stage: &str,
    keys: u32,
    sent: &Ledger,
    fails: impl Fn(u32) -> bool,
) -> Result<f64> {
    let healthy: u64 =
        (0..keys).filter(|&key| !fails(key)).map(|key| u64::from(sent.last(key))).sum();
    trial.begin(stage, healthy);
    let mut group = trial.group(keys).await?;
    let start = Instant::now();
    let mut consumer = group.join(&trial.client).await?;
    while group.acked.records() < healthy {
        let delivery = consumer.next().await?;
        if fails(group.acked.number(delivery.key())?) {
            group.expect(&delivery)?;
            delivery.nack("poison", None);
        } else {
            group.ack(delivery)?;
        }
    }
    flush(&consumer).await?;
    let speed = healthy as f64 / start.elapsed().as_secs_f64();
    group.check(&trial.client, sent, fails).await?;
    // Its retries would otherwise go on beside the baseline.
    trial.client.delete_group(&group.name).await?;
    Ok(speed)
}
