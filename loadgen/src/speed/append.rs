//! `append` and `latency`: from when an append is due to its answer.

use strandlog_model::Result;

use super::{Run, Spent};
use crate::data::random_keys;
use crate::feed::Schedule;
use crate::report::Speed;

/// The lone appends that go before `records` timed ones, so that connections and caches are warm.
pub fn warm_up_appends(records: u64) -> u64 {
    (records / 10).clamp(1, 1000)
}

/// Appends as fast as the server takes them.
pub async fn pipelined(run: &Run<'_>, address: &str) -> Result<Speed> {
    let client = run.connect(address).await?;
    let mut feed = run.feed(&client).await?;
    run.progress.begin("appending", run.records);
    let keys = random_keys(run.keys).take(run.records as usize);
    let (spent, ()) = Spent::on(&client, feed.flood(keys)).await?;
    Ok(run.report(run.records, spent, &feed.take_latencies()))
}

/// Appends one at a time, or at the run's rate.
pub async fn latency(run: &Run<'_>, address: &str) -> Result<Speed> {
    let client = run.connect(address).await?;
    let (mut feed, mut draw) = (run.feed(&client).await?, random_keys(run.keys));
    for key in draw.by_ref().take(warm_up_appends(run.records) as usize) {
        feed.append(key).await?;
    }
    feed.take_latencies();
    run.progress.begin("appending", run.records);
    let work = async {
        let keys = draw.take(run.records as usize);
        if let Some(rate) = run.rate {
            return feed.pace(keys, Schedule::from_now(rate)).await;
        }
        for key in keys {
            feed.append(key).await?;
        }
        Ok(())
    };
    let (spent, ()) = Spent::on(&client, work).await?;
    Ok(run.report(run.records, spent, &feed.take_latencies()))
}
