//! `neighbour`: a quiet tenant appends 1,000 records a second, beside one that floods and replays
//! at its quotas, and alone.
//!
//! The loud one has a thread of the lowest priority on the load's core, so that the quiet one's
//! latency is the server's and not its own client's.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use strandlog_client::{Appended, Client, ClientBuilder, NewRecord, Role, TenantChange, Traffic};
use strandlog_model::{Error, Result};

use super::Run;
use crate::Progress;
use crate::data::random_keys;
use crate::feed::{Feed, Schedule};
use crate::ledger::{Ledger, broken};
use crate::machine::Alarm;
use crate::report::{Bound, Latencies, Side, Verdict};
use crate::server::rest;
use crate::spent::Spent;

/// The loud tenant's `--append-rate`, and its `--read-rate`.
const QUOTA: u64 = 32 << 20;
const QUIET_RATE: u64 = 1000;
const TURNS: u64 = 5;
/// The records that the loud one replays, for each of the quiet one's. At full size they are on the disk.
const HISTORY: u64 = 100;
/// How long the loud one has to get going.
const WARM_UP: Duration = Duration::from_millis(200);

/// What the loud tenant's thread needs.
#[derive(Clone)]
struct Loud {
    client: ClientBuilder,
    address: String,
    /// The topic that it replays, and its keys and the size of its values.
    topic: String,
    shape: (u32, usize),
}

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let (address, topic) = (run.server.address(), &run.options.topic);
    let client = run.tenant("loud", Role::Tenant).await?;
    let loud = Loud {
        client,
        address: address.to_owned(),
        topic: topic.clone(),
        shape: (run.keys, run.options.size),
    };
    run.progress.begin("filling", HISTORY * run.records);
    let filler = loud.client.clone().connect(address).await?;
    let history = random_keys(run.keys).take((HISTORY * run.records) as usize);
    Feed::new(&filler, run.ledger(run.keys), run.progress).flood(history).await?;
    let quotas = TenantChange::new().append_rate(Some(QUOTA)).read_rate(Some(QUOTA));
    run.client.set_tenant("loud", quotas).await?;

    let quiet = run.tenant("quiet", Role::Tenant).await?.connect(address).await?;
    let (mut sent, mut draw) = (run.ledger(run.keys), random_keys(run.keys));
    pace(&quiet, &mut sent, draw.by_ref().take(10), &mut Latencies::default()).await?;
    run.progress.begin("appending, beside the loud tenant and alone", 2 * run.records);
    let (mut latencies, mut spent) = <([Latencies; 2], [Spent; 2])>::default();
    let (mut moved, mut loud_time) = (Traffic::default(), Duration::ZERO);
    for turn in 0..2 * TURNS {
        let (side, stop) = (turn as usize % 2, Arc::new(AtomicBool::new(turn % 2 == 1)));
        let (keys, latencies) =
            (draw.by_ref().take((run.records / TURNS) as usize), &mut latencies[side]);
        rest(&run.client).await?;
        let work = async {
            tokio::time::sleep(WARM_UP).await;
            let (before, start) = (run.client.tenant_usage("loud").await?.traffic, Instant::now());
            spent[side]
                .add(Spent::on(&run.client, pace(&quiet, &mut sent, keys, latencies)).await?.0);
            let after = run.client.tenant_usage("loud").await?.traffic;
            moved.bytes_in += after.bytes_in - before.bytes_in;
            moved.bytes_out += after.bytes_out - before.bytes_out;
            loud_time += if side == 0 { start.elapsed() } else { Duration::ZERO };
            Ok(())
        };
        loud.beside(turn, &stop, work).await?;
        run.progress.advance(run.records / TURNS);
    }

    let p99s = latencies.each_ref().map(|side| side.percentiles().p99_micros);
    run.verdicts.push(Verdict::ratio("p99 over that alone", p99s.into(), "µs", Bound::AtMost(2.0)));
    for (what, bytes) in [("appends", moved.bytes_in), ("reads", moved.bytes_out)] {
        let rates = (bytes as f64 / loud_time.as_secs_f64() / 1e6, QUOTA as f64 / 1e6);
        let figure = format!("the loud one's {what} over their quota");
        run.verdicts.push(Verdict::ratio(&figure, rates, "MB/s", Bound::AtLeast(0.9)));
    }
    run.sides.push(Side::timed("appends beside the loud tenant", spent[0], &latencies[0]));
    run.sides.push(Side::timed("appends alone", spent[1], &latencies[1]));
    let mut found = run.ledger(run.keys);
    found.receive_all(quiet.read(run.pattern()).await?, run.progress).await?;
    found.check_complete(&sent, |_| false)?;
    run.held.push("the quiet tenant's topic had its own records, and none of the other's".into());
    Ok(())
}

/// Appends to each of `keys` when it is due, whether or not answers have come, and counts its
/// latency from then. It does not poll, which leaves the core to the loud tenant.
async fn pace(
    client: &Client,
    sent: &mut Ledger,
    keys: impl Iterator<Item = u32>,
    latencies: &mut Latencies,
) -> Result<()> {
    let (schedule, mut alarm) = (Schedule::from_now(QUIET_RATE), Alarm::new()?);
    let mut keys = keys.zip((0..).map(|place| schedule.due(place))).peekable();
    let (mut producer, mut unanswered) = (client.producer(), FuturesOrdered::new());
    loop {
        let next = keys.peek().map(|&(_, due)| due);
        tokio::select! {
            biased;
            Some((key, version, due, appended)) = unanswered.next() => {
                let (due, appended): (Instant, Result<Appended>) = (due, appended);
                latencies.record(due.elapsed());
                sent.check_version(key, version, appended?.version)?;
            }
            rung = alarm.until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                rung?;
                let Some((key, due)) = keys.next() else { continue };
                let (name, value, version) = sent.issue(key);
                let ticket = producer.push(NewRecord::new(name).value(value)).await?;
                unanswered.push_back(async move { (key, version, due, ticket.await) });
            }
            else => return Ok(()),
        }
    }
}

impl Loud {
    /// Does `work` while it floods and replays, unless `stop` is set already.
    async fn beside(
        &self,
        turn: u64,
        stop: &Arc<AtomicBool>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (loud, stopped) = (self.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19).ok();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(|error| Error::io("start", &error))?.block_on(loud.run(turn, &stopped))
        });
        let worked = work.await;
        stop.store(true, Relaxed);
        let was_loud = thread.join().map_err(|_| broken("the loud tenant's thread died".into()));
        worked.and(was_loud?)
    }

    async fn run(&self, turn: u64, stop: &AtomicBool) -> Result<()> {
        let client = self.client.clone().connect(&self.address).await?;
        let ledger = |topic: &str| Ledger::new(topic, self.shape.0, self.shape.1);
        let mut feed = Feed::new(&client, ledger(&format!("flood-{turn}")), &Progress::default());
        let flood = feed.flood(random_keys(self.shape.0).take_while(|_| !stop.load(Relaxed)));
        let replay = async {
            while !stop.load(Relaxed) {
                let mut reader = client.read(format!("{}/**", self.topic)).await?;
                let mut received = ledger(&self.topic);
                while !stop.load(Relaxed)
                    && let Some(record) = reader.next().await?
                {
                    received.receive(&record)?;
                }
            }
            Ok(())
        };
        tokio::try_join!(flood, replay).map(drop)
    }
}
