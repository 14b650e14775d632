//! `append-store`: appends at `store` durability against one put, alone and in crowds.
//!
//! Each producer of a crowd has a connection and a topic of its own. Their appends are due at even
//! distances, whatever the answers do, so they meet the put that is under way at every stage of it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use strandlog_client::{Durability, TopicChange};
use strandlog_model::Result;
use strandlog_tier::Store as _;

use super::Run;
use crate::data::Values;
use crate::feed::Feed;
use crate::ledger::Ledger;
use crate::report::{Bound, Latencies, Side, Verdict};
use crate::spent::Spent;

/// The producers of each crowd.
const CROWDS: [usize; 2] = [16, 256];
/// The time from one append of such a producer to its next: that of several puts.
const PERIOD: Duration = Duration::from_millis(100);
/// The lone appends, or the puts, of a turn.
const EACH_TURN: u64 = 10;
/// The size of a put: that of the smallest write to the log.
const PUT_BYTES: usize = 4096;

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let most = CROWDS[CROWDS.len() - 1];
    run.progress.begin("making topics", 2 * most as u64);
    let mut topics = vec![run.options.topic.clone()];
    topics.extend((1..most).map(|number| format!("{}-{number}", run.options.topic)));
    let mut feeds = try_join_all(topics.iter().map(|topic| producer(run, topic))).await?;

    let put = alone(run, &mut feeds[0]).await?;
    for producers in CROWDS {
        crowd(run, &mut feeds[..producers], put).await?;
    }

    // Nothing is flushed: an answer alone promises that the store has the record.
    let sent: Vec<Ledger> = feeds.into_iter().map(|feed| feed.sent).collect();
    run.progress.begin("reading after a restore", sent.iter().map(Ledger::records).sum());
    run.restore().await?;
    for (topic, sent) in topics.iter().zip(&sent) {
        let mut received = Ledger::new(topic, 1, run.options.size);
        received.receive_all(run.client.read(format!("{topic}/**")).await?, run.progress).await?;
        received.check_complete(sent, |_| false)?;
    }
    run.held.push("after a kill and the loss of the disk, every answered append was there".into());
    Ok(())
}

/// A feed for the one key of a new `topic`. Its first append, which waits for the catalog, is made.
async fn producer(run: &Run<'_>, topic: &str) -> Result<Feed> {
    let client = run.server.connect().await?;
    client.create_topic(topic, TopicChange::new().durability(Durability::Store)).await?;
    run.progress.advance(1);
    let mut feed = Feed::new(&client, Ledger::new(topic, 1, run.options.size), run.progress);
    feed.append(0).await?;
    feed.take_latencies();
    Ok(feed)
}

/// Lone appends in turns with puts. Gives the median time of a put.
async fn alone(run: &mut Run<'_>, feed: &mut Feed) -> Result<Duration> {
    let (bucket, mut values) = (run.store().bucket.folder("baseline"), Values::of(PUT_BYTES));
    let (mut appending, mut putting, mut puts) =
        (Spent::default(), Spent::default(), Latencies::default());
    // The first pays for the connection.
    bucket.put("first", Vec::new()).await?;
    run.progress.begin("appending, in turns with puts", run.records);
    for first in (0..run.records).step_by(EACH_TURN as usize) {
        let turn = first..run.records.min(first + EACH_TURN);
        let append = async {
            for _ in turn.clone() {
                feed.append(0).await?;
            }
            Ok(())
        };
        appending.add(Spent::on(&run.client, append).await?.0);
        let put = async {
            for number in turn {
                let (contents, start) = (values.value(0, number as u32).to_vec(), Instant::now());
                bucket.create(&number.to_string(), contents).await?;
                puts.record(start.elapsed());
            }
            Ok(())
        };
        putting.add(Spent::alone(put).await?.0);
    }
    let put = Duration::from_secs_f64(puts.percentiles().p50_micros / 1e6);
    run.sides.push(Side::timed("puts", putting, &puts));
    judge(run, "lone appends", (appending, &feed.take_latencies()), put);
    Ok(put)
}

async fn crowd(run: &mut Run<'_>, feeds: &mut [Feed], put: Duration) -> Result<()> {
    let (producers, each) = (feeds.len() as u32, run.records as u32 / 4);
    // With a slower store, a producer would fall behind on its own appends.
    let period = PERIOD.max(4 * put);
    run.progress.begin(&format!("appending on {producers} topics"), u64::from(producers * each));
    let (latencies, before) = (RefCell::new(Latencies::default()), run.figure("store_puts").await?);
    let start = Instant::now();
    let produce = async |(place, feed): (u32, &mut Feed)| {
        for due in (0..each).map(|round| start + period * round + period * place / producers) {
            tokio::time::sleep_until(due.into()).await;
            feed.append(0).await?;
            latencies.borrow_mut().record(due.elapsed());
        }
        Ok(())
    };
    let (spent, _) = Spent::on(&run.client, try_join_all((0..).zip(feeds).map(produce))).await?;
    let puts = run.figure("store_puts").await? - before;

    let name = format!("appends of {producers} producers and topics");
    judge(run, &name, (spent, &latencies.into_inner()), put);
    let figure = format!("puts for the {name}, over one put after another");
    let rates = (puts as f64 / spent.elapsed.as_secs_f64(), 1.0 / put.as_secs_f64());
    // A checkpoint adds a few to the tails, of which one is under way at a time.
    run.verdicts.push(Verdict::ratio(&figure, rates, "puts/s", Bound::AtMost(1.2)));
    Ok(())
}

fn judge(run: &mut Run<'_>, name: &str, (spent, latencies): (Spent, &Latencies), put: Duration) {
    let p50s = (latencies.percentiles().p50_micros, put.as_secs_f64() * 1e6);
    let figure = format!("p50 of {name} over a put's");
    run.verdicts.push(Verdict::ratio(&figure, p50s, "µs", Bound::AtMost(2.0)));
    run.sides.push(Side::timed(name, spent, latencies));
}
