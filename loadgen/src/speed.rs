//! The workloads that measure speed: `append`, `latency` and `consume`.

use std::time::Instant;

use strandlog_client::{Client, Start};
use strandlog_model::Result;

use crate::data::random_keys;
use crate::feed::Feed;
use crate::group::{Group, flush};
use crate::ledger::Ledger;
use crate::machine::{Cores, own_cpu_time};
use crate::report::{Cost, Latencies, Speed};
use crate::server::Server;
use crate::{Options, Progress, Timed};

const KEYS: u32 = 100_000;
/// The length of a paced run, unless its records are given.
const PACED_SECS: u64 = 10;

/// The lone appends that go before `records` timed ones, so that connections and caches are warm.
pub fn warm_up_appends(records: u64) -> u64 {
    (records / 10).clamp(1, 1000)
}

pub async fn run(workload: Timed, options: &Options, progress: &Progress) -> Result<Speed> {
    if let Some(address) = &options.server {
        let client = Client::connect(address).await?;
        return progress.watch(Run::new(workload, options, &client, progress).measure()).await;
    }
    let cores = Cores::pick()?;
    let mut server = Server::start(&options.launch, cores)?;
    cores.pin_load()?;
    let client = server.connect().await?;
    let speed = progress.watch(Run::new(workload, options, &client, progress).measure()).await;
    speed.map_err(|error| server.explain(error))
}

struct Run<'a> {
    workload: Timed,
    options: &'a Options,
    client: &'a Client,
    progress: &'a Progress,
    records: u64,
    keys: u32,
}

impl<'a> Run<'a> {
    fn new(
        workload: Timed,
        options: &'a Options,
        client: &'a Client,
        progress: &'a Progress,
    ) -> Self {
        // The long runs take in several flushes and compactions of the index.
        let records = options.records.unwrap_or(match (workload, options.rate) {
            (Timed::Append, _) => 10_000_000,
            (Timed::Consume, _) => 5_000_000,
            (Timed::Latency, Some(rate)) => rate * PACED_SECS,
            (Timed::Latency, None) => 20_000,
        });
        Self { workload, options, client, progress, records, keys: options.keys.unwrap_or(KEYS) }
    }

    async fn measure(self) -> Result<Speed> {
        let mut feed = Feed::new(self.client, self.present_versions().await?, self.progress);
        let mut draw = random_keys(self.keys);
        let records = self.records as usize;
        match self.workload {
            Timed::Append => {
                let work = async {
                    feed.flood(draw.take(records)).await?;
                    Ok(feed.take_latencies())
                };
                self.time("appending", work).await
            }
            Timed::Latency => {
                for key in draw.by_ref().take(warm_up_appends(self.records) as usize) {
                    feed.append(key).await?;
                }
                feed.take_latencies();
                let work = async {
                    if let Some(rate) = self.options.rate {
                        feed.pace(draw.take(records), rate).await?;
                    } else {
                        for key in draw.take(records) {
                            feed.append(key).await?;
                        }
                    }
                    Ok(feed.take_latencies())
                };
                self.time("appending", work).await
            }
            Timed::Consume => {
                let start = (Start::Now, feed.sent.clone());
                let mut group =
                    Group::create(self.client, &self.options.topic, start, self.progress).await?;
                let speed = self.consume(&mut feed, &mut group).await;
                let deleted = self.client.delete_group(&group.name).await;
                speed.and_then(|speed| deleted.map(|()| speed))
            }
        }
    }

    async fn consume(&self, feed: &mut Feed, group: &mut Group) -> Result<Speed> {
        self.progress.begin("filling", self.records);
        feed.flood(random_keys(self.keys).take(self.records as usize)).await?;
        let work = async {
            let (mut waits, mut last) = (Latencies::default(), Instant::now());
            let mut consumer = group.join(self.client).await?;
            while group.acked.records() < self.records {
                group.ack(consumer.next().await?)?;
                let now = Instant::now();
                waits.record(now - std::mem::replace(&mut last, now));
            }
            flush(&consumer).await?;
            Ok(waits)
        };
        let speed = self.time("consuming", work).await?;
        group.check(self.client, &feed.sent, |_| false).await?;
        Ok(speed)
    }

    /// Where the keys stand, since a server that is already running may have some of them.
    async fn present_versions(&self) -> Result<Ledger> {
        let Options { topic, size, .. } = self.options;
        let mut ledger = Ledger::new(topic, self.keys, *size);
        self.progress.begin("listing keys", u64::MAX);
        let mut keys = self.client.keys(format!("{topic}/*")).await?;
        while let Some(found) = keys.next().await? {
            ledger.start_at(&found.key, found.version)?;
            self.progress.advance(1);
        }
        Ok(ledger)
    }

    async fn time(
        &self,
        stage: &str,
        work: impl Future<Output = Result<Latencies>>,
    ) -> Result<Speed> {
        self.progress.begin(stage, self.records);
        let before = Cost::of(&self.client.stats().await?)?;
        let (start, cpu_before) = (Instant::now(), own_cpu_time());
        let latencies = work.await?;
        let (elapsed, load_cpu) = (start.elapsed(), own_cpu_time() - cpu_before);
        let records_per_second = self.records as f64 / elapsed.as_secs_f64();
        Ok(Speed {
            workload: self.workload.name().into(),
            records: self.records,
            size: self.options.size,
            keys: self.keys,
            rate: self.options.rate,
            seconds: elapsed.as_secs_f64(),
            records_per_second,
            value_bytes_per_second: records_per_second * self.options.size as f64,
            latency: latencies.percentiles(),
            server: Cost::of(&self.client.stats().await?)?.since(before),
            load_cpu_nanos: load_cpu.as_nanos() as u64,
        })
    }
}
