//! `blocked-keys`: 2M keys are each nacked for an hour with 4 records behind, and one is live.

use std::time::{Duration, Instant};

use strandlog_model::Result;

use super::Trial;
use super::live::Live;
use crate::group::{HOUR, flush};
use crate::ledger::broken;
use crate::report::{Bound, Verdict};

const RECORDS_A_KEY: u32 = 5;
const IDLE: Duration = Duration::from_secs(1);

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let blocked = trial.records / RECORDS_A_KEY;
    let live = blocked;
    let (mut feed, mut group) = (trial.feed(blocked + 1), trial.group(blocked + 1).await?);
    // The live key's record comes last, so its delivery shows that all before it was examined.
    trial.fill(&mut feed, (0..RECORDS_A_KEY).flat_map(|_| 0..blocked).chain([live])).await?;

    trial.begin("nacking", blocked + 1);
    let mut consumer = group.join(&trial.client).await?;
    let mut nacked = vec![false; blocked as usize];
    for _ in 0..=blocked {
        let delivery = consumer.next().await?;
        let key = group.expect(&delivery)?;
        if key == live {
            group.ack(delivery)?;
        } else if std::mem::replace(&mut nacked[key as usize], true) {
            return Err(broken(format!("{} came again before its hour", delivery.key())));
        } else {
            delivery.nack("put off", Some(HOUR));
            trial.progress.advance(1);
        }
    }
    flush(&consumer).await?;
    let waiting = group.check(&trial.client, &feed.sent, |key| key != live).await?.waiting_keys;
    if waiting != u64::from(blocked) {
        return Err(broken(format!("{waiting} keys wait, where {blocked} were nacked")));
    }

    trial.stop_meter().await?;
    if trial.is_largest {
        let idle = idleness(trial).await?;
        let mut live =
            Live { key: live, feed: &mut feed, group: &mut group, consumer: &mut consumer };
        let latency = live.judge(trial).await?;
        trial.also.extend([latency, idle]);
    }
    Ok(())
}

async fn idleness(trial: &Trial<'_>) -> Result<Verdict> {
    trial.begin("idling", 1_u32);
    let (before, start) = (trial.counters().await?, Instant::now());
    tokio::time::sleep(IDLE).await;
    let used = Duration::from_nanos(trial.counters().await?.since(before).cpu_nanos);
    let percent = 100.0 * used.div_duration_f64(start.elapsed());
    Ok(Verdict::new("the idle server's use of its core", percent, "%", Bound::Under(1.0)))
}
