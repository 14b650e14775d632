//! `key-read`: a key of 20 records is read from among 50M, and from among a tenth as many.
//!
//! The keys that are read lie far apart in the index, and their records far apart in the log.
//! Each is read once after a restart, so none finds a record or an index block cached. Half of
//! them go first and are not judged: they load the segments' maps and the tables' fences.

use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::{Error, Result};

use super::{Run, Spent};
use crate::data::{Keys, random_keys, shuffled_keys};
use crate::ledger::{Ledger, broken};
use crate::report::{Bound, Latencies, Speed, Verdict};
use crate::server::Server;

/// The keys that are read.
const PROBES: u32 = 64;
/// The records of each.
const EACH: u32 = 20;
/// The baseline's log is this many times smaller.
const SMALLER: u64 = 10;
/// From this many records on, the index has several runs.
const FLUSHED: u64 = 1_000_000;
/// Long enough for a server to find that it is quiet, and to start merging those.
const QUIET: Duration = Duration::from_millis(5500);

pub async fn run(run: &Run<'_>, server: &mut Server) -> Result<Speed> {
    let least = SMALLER * u64::from(PROBES * EACH);
    if run.records < least || run.keys < 2 * PROBES {
        let message =
            format!("key-read needs --records {least} and --keys {}, or more", 2 * PROBES);
        return Err(Error::bad_input(message));
    }
    let mut twin = server.twin()?;
    let mut small = Shelf::fill(run, &mut twin, run.records / SMALLER).await?;
    let mut large = Shelf::fill(run, server, run.records).await?;

    run.progress.begin("reading keys", PROBES.into());
    let mut after_restart = None;
    for (place, probe) in (0..).zip(shuffled_keys(PROBES)) {
        let key = probe * (run.keys / PROBES);
        let ours = large.read(run, key, &twin).await?;
        let usual = small.read(run, key, server).await?;
        after_restart.get_or_insert(ours.server.device_reads);
        if place >= PROBES / 2 {
            large.count(ours);
            small.count(usual);
        }
        run.progress.advance(1);
    }

    let judged = PROBES / 2;
    let basis = after_restart.map(|first| {
        format!("the worst of {judged} keys; the very first after a restart took {first}")
    });
    let figure = format!("device reads for a key among {} records", run.records);
    let reads = Verdict::new(&figure, large.most_reads as f64, "", Bound::AtMost(24.0));
    let growth = |what: &str, unit, cost: fn(&Shelf) -> f64| {
        let figure = format!("{what} over that among a tenth of the records");
        Verdict::ratio(&figure, (cost(&large), cost(&small)), unit, Bound::AtMost(1.5))
    };
    let also = vec![
        Verdict { basis, ..reads },
        growth("all keys' device reads", "reads", |it| it.spent.server.device_reads.max(1) as f64),
        growth("a key's median time", "µs", |it| it.latencies.percentiles().p50_micros),
    ];
    let speed = run.report((judged * EACH).into(), large.spent, &large.latencies);
    Ok(Speed { keys: judged, also, ..speed })
}

/// A cold server with its records, and what reading its keys has taken.
struct Shelf {
    client: Client,
    received: Ledger,
    spent: Spent,
    latencies: Latencies,
    most_reads: u64,
}

impl Shelf {
    async fn fill(run: &Run<'_>, server: &mut Server, records: u64) -> Result<Self> {
        let mut feed = run.feed(&server.connect().await?).await?;
        run.progress.begin(&format!("filling with {records} records"), records);
        feed.flood(layout(records, run.keys)).await?;
        drop(feed);
        if records >= FLUSHED {
            tokio::time::sleep(QUIET).await;
        }
        Ok(Self {
            client: server.go_cold().await?,
            received: run.ledger(),
            spent: Spent::default(),
            latencies: Latencies::default(),
            most_reads: 0,
        })
    }

    /// Reads and checks `key`, while the `other` server keeps off the core.
    async fn read(&mut self, run: &Run<'_>, key: u32, other: &Server) -> Result<Spent> {
        let _suspended = other.suspend()?;
        let name = Keys::of(&run.options.topic).name(key).to_owned();
        let work = async { self.client.read(&name).await?.collect().await };
        let (spent, records) = Spent::on(&self.client, work).await?;
        records.iter().try_for_each(|record| self.received.receive(record).map(drop))?;
        if (records.len(), self.received.last(key)) != (EACH as usize, EACH) {
            return Err(broken(format!("{name} gave {} records, not its {EACH}", records.len())));
        }
        Ok(spent)
    }

    fn count(&mut self, read: Spent) {
        self.spent.add(read);
        self.latencies.record(read.elapsed);
        self.most_reads = self.most_reads.max(read.server.device_reads);
    }
}

/// The key of each record: the probes in turn at even distances, and other keys in between.
fn layout(records: u64, keys: u32) -> impl Iterator<Item = u32> {
    let (spacing, slots) = (keys / PROBES, u64::from(PROBES * EACH));
    let is_probe = move |key: &u32| key.is_multiple_of(spacing) && key / spacing < PROBES;
    let (others, stride) = (random_keys(keys).filter(move |key| !is_probe(key)), records / slots);
    (0..records).zip(others).map(move |(place, other)| match (place / stride, place % stride) {
        (slot, 0) if slot < slots => slot as u32 % PROBES * spacing,
        _ => other,
    })
}
