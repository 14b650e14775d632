//! `pinned`: 10 GB pass their retention, while a group is still owed a record of each segment.
//!
//! Each such record, a pin, is the only one of its key, and is put off for an hour. The retention
//! is set last, so that what remains is held against all that there was.

use std::time::{Duration, Instant};

use strandlog_client::{Start, TopicChange};
use strandlog_model::{Error, Result};

use super::Run;
use crate::data::{MAX_KEYS, random_keys};
use crate::group::{Group, HOUR, flush};
use crate::ledger::broken;
use crate::machine::disk_usage;
use crate::report::{Bound, Side, Verdict};
use crate::server::rest;
use crate::spent::Spent;

const TARGET: Bound = Bound::Under(5.0);
const RETAIN_FOR: Duration = Duration::from_secs(1);
/// More than the log adds to a value, beside the topic's name.
const FRAMING_BYTES: u64 = 48;
const POLL: Duration = Duration::from_millis(500);
/// What meets the target is taken as final once it has not shrunk for this long.
const SETTLED: Duration = Duration::from_secs(3);
/// What misses it, only after this long, which is twice a store's grace.
const GIVING_UP: Duration = Duration::from_secs(120);

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    // With a store, a checkpoint ends a segment that has an eighth of its size.
    let shortest = run.segment_bytes / if run.store.is_some() { 8 } else { 1 };
    // A little closer than segments are long, since a commit's padding takes room too.
    let record_bytes = (run.options.size + run.options.topic.len()) as u64 + FRAMING_BYTES;
    let stride = (shortest / record_bytes * 15 / 16).max(1);
    let (others, pins) = (run.keys, run.records.div_ceil(stride));
    if u64::from(others) + pins > MAX_KEYS.into() {
        return Err(Error::bad_input(format!("no room for {pins} more keys; lower --keys")));
    }
    let (keys, is_pin) = (others + pins as u32, |key| key >= others);
    let layout = (0..run.records).zip(random_keys(others)).map(|(at, other)| match at % stride {
        0 => others + (at / stride) as u32,
        _ => other,
    });

    let (topic, start) = (&run.options.topic, (Start::Earliest, run.ledger(keys)));
    let mut group = Group::create(&run.client, topic, start, run.progress).await?;
    let mut feed = run.feed(keys);
    run.progress.begin("filling and acknowledging", 2 * run.records - pins);
    tokio::try_join!(feed.flood(layout), ack_all_but_pins(run, &mut group, is_pin))?;
    group.check(&run.client, &feed.sent, is_pin).await?;
    if run.store.is_some() {
        run.client.flush_to_store().await?;
    }
    rest(&run.client).await?;
    let segments = run.figure("segments_started").await?;

    expire(run).await?;
    let usage = run.client.topic_usage(&run.options.topic).await?;
    if (usage.records, usage.owed) != (0, pins) {
        let (records, owed) = (usage.records, usage.owed);
        return Err(broken(format!("{records} can be read, and {owed} are kept for {pins} pins")));
    }

    // After a restart, the pins can only come from what is left.
    run.progress.begin("releasing the pins", pins);
    run.client = run.server.go_cold().await?;
    if run.store.is_some() {
        run.restore().await?;
    }
    group.check(&run.client, &feed.sent, is_pin).await?;
    run.client.retry(&group.name, run.pattern()).await?;
    let mut consumer = group.join(&run.client).await?;
    group.ack_until(&mut consumer, run.records).await?;
    group.check(&run.client, &feed.sent, |_| false).await?;
    let after = if run.store.is_some() { "restore" } else { "restart" };
    run.held.push(format!(
        "after a {after}, the group got exactly its {pins} records of {segments} segments"
    ));
    Ok(())
}

async fn ack_all_but_pins(
    run: &Run<'_>,
    group: &mut Group,
    is_pin: impl Fn(u32) -> bool,
) -> Result<()> {
    let (mut consumer, mut put_off) = (group.join(&run.client).await?, 0);
    while group.acked.records() + put_off < run.records {
        let delivery = consumer.next().await?;
        if is_pin(group.expect(&delivery)?) {
            delivery.nack("left as a pin", Some(HOUR));
            put_off += 1;
        } else {
            group.ack(delivery)?;
        }
    }
    flush(&consumer).await
}

/// Sets the retention, waits for the space to be freed, and judges what remains.
async fn expire(run: &mut Run<'_>) -> Result<()> {
    let mut gauges: Vec<Gauge> = usage(run).await?.into_iter().map(Gauge::at).collect();
    let work = async {
        let retention = TopicChange::new().retain_for(Some(RETAIN_FOR));
        run.client.set_topic(&run.options.topic, retention).await?;
        // This wait has an end of its own, so each look counts as progress.
        run.progress.begin("waiting for space to be freed", u64::MAX);
        while !gauges.iter().all(Gauge::is_final) {
            tokio::time::sleep(POLL).await;
            gauges.iter_mut().zip(usage(run).await?).for_each(|(gauge, bytes)| gauge.note(bytes));
            run.progress.advance(1);
        }
        Ok(())
    };
    let (spent, ()) = Spent::on(&run.client, work).await?;
    run.sides.push(Side::new("freeing the space", run.records, spent));
    run.verdicts.extend(gauges.iter().zip(["on the disk", "in the store"]).map(Gauge::verdict));
    Ok(())
}

/// The bytes on the disk, and those in the store if there is one.
async fn usage(run: &Run<'_>) -> Result<Vec<u64>> {
    let mut usage = vec![disk_usage(&run.server.data())?];
    if let Some(store) = &run.store {
        usage.push(store.bytes().await?);
    }
    Ok(usage)
}

/// The bytes in one place, as they shrink.
struct Gauge {
    start: Instant,
    before: u64,
    now: u64,
    /// The least so far, and when that was reached.
    least: (u64, Instant),
}

impl Gauge {
    fn at(bytes: u64) -> Self {
        let start = Instant::now();
        Self { start, before: bytes, now: bytes, least: (bytes, start) }
    }

    fn note(&mut self, bytes: u64) {
        self.now = bytes;
        if bytes < self.least.0 {
            self.least = (bytes, Instant::now());
        }
    }

    fn percent(&self) -> f64 {
        100.0 * self.now as f64 / self.before as f64
    }

    fn is_final(&self) -> bool {
        self.least.1.elapsed() > if TARGET.admits(self.percent()) { SETTLED } else { GIVING_UP }
    }

    fn verdict((gauge, place): (&Self, &str)) -> Verdict {
        let [now, before] = [gauge.now, gauge.before].map(|bytes| bytes as f64 / 1e6);
        let seconds = (gauge.least.1 - gauge.start).as_secs();
        let basis = Some(format!("{now:.1} of {before:.0} MB, after {seconds} s"));
        Verdict {
            basis,
            ..Verdict::new(&format!("bytes that remain {place}"), gauge.percent(), "%", TARGET)
        }
    }
}
