//! `append-upload`: appends while a store takes the log, against those with no store.
//!
//! Uploads that fall behind cost the appends nothing, so the speed is also judged with the time that
//! they take to catch up. A flood's latency is that of its own queue, so the p99 is of a paced load.

use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::Result;

use super::Run;
use super::plain::Plain;
use crate::data::random_keys;
use crate::feed::{Feed, Schedule};
use crate::ledger::broken;
use crate::report::{Bound, Side, Verdict};
use crate::server::Server;
use crate::spent::Spent;

const SPEED: Bound = Bound::AtLeast(0.8);
/// The paced records, which are half as many as the flood's, come in this many turns.
const TURNS: u64 = 5;

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let (mut feed, mut plain) = (run.feed(run.keys), Plain::beside(run).await?);
    let names = ["appends while uploading", "appends with no store"];
    let floods = plain.race(run, &mut feed, names).await?;
    let (lag, flushing) = {
        let _suspended = plain.server.suspend()?;
        (run.figure("upload_lag_bytes").await?, Spent::alone(flush(run)).await?.0.elapsed)
    };
    let speeds = (floods[0].speed(), floods[1].speed());
    let flushed = (run.records as f64 / (floods[0].seconds + flushing.as_secs_f64()), speeds.1);
    let left = format!("records/s, with {} MB to upload after the last answer", lag / 1_000_000);
    run.verdicts.extend([
        Verdict::ratio("speed over that with no store", speeds, "records/s", SPEED),
        Verdict::ratio("the same until the store has every record", flushed, &left, SPEED),
    ]);
    run.sides.extend(floods);

    let (rate, each_turn) = ((speeds.1 as u64 / 2).max(1), run.records / 2 / TURNS);
    run.progress.begin("appending at a fixed rate", 2 * TURNS * each_turn);
    let mut draw = random_keys(run.keys).skip(run.records as usize);
    let (mut ours, mut usual) = (Spent::default(), Spent::default());
    for _ in 0..TURNS {
        let keys: Vec<u32> = draw.by_ref().take(each_turn as usize).collect();
        ours.add(pace((&run.client, &mut feed), &keys, rate, &plain.server).await?);
        usual.add(pace((&plain.client, &mut plain.feed), &keys, rate, &run.server).await?);
    }
    let (with, without) = (feed.take_latencies(), plain.feed.take_latencies());
    drop(plain);
    let p99s = (with.percentiles().p99_micros, without.percentiles().p99_micros);
    let (figure, unit) = ("p99 over that with no store", format!("µs, at {rate} records/s"));
    run.verdicts.push(Verdict::ratio(figure, p99s, &unit, Bound::AtMost(1.5)));
    run.sides.push(Side::timed("paced appends while uploading", ours, &with));
    run.sides.push(Side::timed("paced appends with no store", usual, &without));

    flush(run).await?;
    run.progress.begin("restoring", 1);
    run.restore().await?;
    check_heads(run, &feed).await
}

/// Appends to `keys` at `rate`, while the `other` server keeps off the core.
async fn pace(
    (client, feed): (&Client, &mut Feed),
    keys: &[u32],
    rate: u64,
    other: &Server,
) -> Result<Spent> {
    let _suspended = other.suspend()?;
    let work = async { feed.pace(keys.iter().copied(), Schedule::from_now(rate)).await };
    Ok(Spent::on(client, work).await?.0)
}

/// Waits until the store has all. While uploads move, that is no stall.
async fn flush(run: &Run<'_>) -> Result<()> {
    run.progress.begin("uploading the rest", u64::MAX);
    let watch = async {
        let mut last = 0;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let puts = run.figure("store_puts").await?;
            run.progress.advance(puts - std::mem::replace(&mut last, puts));
        }
    };
    tokio::select! {
        flushed = run.client.flush_to_store() => flushed,
        failed = watch => failed,
    }
}

/// Checks that a server which has only the store knows each key's last version.
async fn check_heads(run: &mut Run<'_>, feed: &Feed) -> Result<()> {
    let (mut found, mut keys) = (run.ledger(run.keys), run.client.keys(run.pattern()).await?);
    while let Some(head) = keys.next().await? {
        found.start_at(&head.key, head.version)?;
    }
    found.check_complete(&feed.sent, |_| false)?;
    let (stored, sent) =
        (run.client.topic_usage(&run.options.topic).await?.records, feed.sent.records());
    if stored != sent {
        return Err(broken(format!("the store has {stored} records of {sent} sent")));
    }
    run.held.push("after a restore, each key was at its last version".into());
    Ok(())
}
