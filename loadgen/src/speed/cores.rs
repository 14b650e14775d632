//! `cores`: two shards on two cores against one shard, driven in this process.
//!
//! Each shard's thread makes its own records and checks its own answers, so no core
//! is spent on a client. The directory should be in memory, so that no disk is shared.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::{Error, KeyHash, Result, ShardId};

use super::{Run, Spent};
use crate::data::{Keys, random_keys};
use crate::ledger::{Ledger, broken};
use crate::machine::{Cores, Scratch};
use crate::report::{Bound, Cost, Latencies, Speed, Verdict};
use crate::{Drive, Options};

/// The size at which the client ends a batch.
const BATCH_BYTES: usize = 256 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub async fn run(run: &Run<'_>) -> Result<Speed> {
    let Cores { server: first, load: second } = Cores::pick()?;
    if first == second {
        return Err(Error::bad_input("the workload cores needs two cores, and may use only one"));
    }
    let (one, _) = append_on(run, &[first]).await?;
    let (two, latencies) = append_on(run, &[first, second]).await?;

    let speeds = [two, one].map(|spent| run.records as f64 / spent.elapsed.as_secs_f64()).into();
    // The kernel's workers may give one shard a part of the other core.
    let [busy_two, busy_one] =
        [two, one].map(|spent| spent.server.cpu_nanos as f64 / spent.elapsed.as_nanos() as f64);
    let unit = format!("records/s, with {busy_two:.2} and {busy_one:.2} cores busy");
    let verdict =
        Verdict::ratio("two shards' speed over one's", speeds, &unit, Bound::AtLeast(1.8));
    Ok(Speed { also: vec![verdict], ..run.report(run.records, two, &latencies) })
}

/// Shares the run's records among a shard on each of `cores`.
async fn append_on(run: &Run<'_>, cores: &[usize]) -> Result<(Spent, Latencies)> {
    let (scratch, shards) = (Scratch::inside(&run.options.launch.dir)?, cores.len() as u16);
    let mut crew = Crew::default();
    run.progress.begin(&format!("appending on {shards} of 2 cores"), run.records);
    for shard in (0..shards).map(ShardId) {
        let mut names = Keys::of(&run.options.topic);
        let is_own = |&key: &u32| KeyHash::of(names.name(key).as_bytes()).shard(shards) == shard;
        let own: Vec<u32> = (0..run.keys).filter(is_own).collect();
        if own.is_empty() {
            return Err(Error::bad_input("a shard would have no key; raise --keys"));
        }
        let records = (run.records + u64::from(shard.0)) / u64::from(shards);
        let keys = random_keys(own.len() as u32).map(move |place| own[place as usize]);
        let load = Load::new(run.ledger(), keys.take(records as usize), crew.shared.clone());
        let (options, dir, cores) =
            (run.options.clone(), scratch.path().to_owned(), cores.to_vec());
        let thread = std::thread::Builder::new()
            .spawn(move || load.drive(&options, &dir, &cores, shard))
            .map_err(|error| Error::io("start a thread", &error))?;
        crew.threads.push(thread);
    }
    let parts = crew.finish(run).await?;

    let (mut server, mut latencies) = (Cost::default(), Latencies::default());
    for part in &parts {
        server = server.plus(part.cost);
        latencies.add(&part.latencies);
    }
    let first = parts.iter().map(|part| part.first).min().expect("there is a shard");
    let last = parts.iter().map(|part| part.last).max().expect("there is a shard");
    // Each shard reports the CPU time of the whole process, in which the load is too.
    server.cpu_nanos = (last.cpu - first.cpu).as_nanos() as u64;
    Ok((Spent { elapsed: last.time - first.time, server, load_cpu: Duration::ZERO }, latencies))
}

/// The shards' threads. Dropping it ends them, before their directory goes.
#[derive(Default)]
struct Crew {
    threads: Vec<JoinHandle<Result<Part>>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The records that were answered since the progress was last told.
    answered: AtomicU64,
    stop: AtomicBool,
}

impl Crew {
    async fn finish(mut self, run: &Run<'_>) -> Result<Vec<Part>> {
        while !self.threads.iter().all(JoinHandle::is_finished) {
            tokio::time::sleep(LOOK_EVERY).await;
            run.progress.advance(self.shared.answered.swap(0, Relaxed));
        }
        let join = |thread: JoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        self.threads.drain(..).map(join).collect()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// The clock, and the CPU time that the process had used by then.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    time: Instant,
    cpu: Duration,
}

impl Moment {
    fn now() -> Self {
        Self { time: Instant::now(), cpu: crate::machine::own_cpu_time() }
    }
}

/// What one shard did between its first batch and its last answer.
struct Part {
    first: Moment,
    last: Moment,
    cost: Cost,
    latencies: Latencies,
}

/// Both ends of one shard's appends.
struct Load<Draw> {
    keys: Draw,
    sent: Ledger,
    /// Each unanswered batch: when it was made, and its keys with their due versions.
    unanswered: VecDeque<(Instant, Vec<(u32, u32)>)>,
    latencies: Latencies,
    first: Option<Moment>,
    last: Moment,
    shared: Arc<Shared>,
}

impl<Draw: Iterator<Item = u32>> Load<Draw> {
    fn new(sent: Ledger, keys: Draw, shared: Arc<Shared>) -> Self {
        let (unanswered, latencies) = Default::default();
        Self { keys, sent, unanswered, latencies, first: None, last: Moment::now(), shared }
    }

    fn drive(self, options: &Options, dir: &Path, cores: &[usize], shard: ShardId) -> Result<Part> {
        let load = RefCell::new(self);
        let stats = (options.inside.drive)(Drive {
            dir,
            cores,
            shard,
            memory: options.launch.memory,
            topic: &options.topic,
            fill: &mut |batch| load.borrow_mut().fill(batch),
            answer: &mut |outcomes| load.borrow_mut().answer(outcomes),
        })?;
        let Self { sent, unanswered, latencies, first, last, .. } = load.into_inner();
        if !unanswered.is_empty() || stats.get("records") != Some(sent.records()) {
            return Err(broken(format!("a shard does not hold its {} records", sent.records())));
        }
        Ok(Part { first: first.unwrap_or(last), last, cost: Cost::of(&stats)?, latencies })
    }

    fn fill(&mut self, batch: &mut Vec<u8>) {
        if self.shared.stop.load(Relaxed) {
            return;
        }
        self.first.get_or_insert_with(Moment::now);
        let mut dues = Vec::new();
        while batch.len() < BATCH_BYTES
            && let Some(key) = self.keys.next()
        {
            let (name, value, version) = self.sent.issue(key);
            let body = Body { key: name.as_bytes(), value: Some(value), ..Body::default() };
            Item::encode(Terms::default(), &body, batch);
            dues.push((key, version));
        }
        if !dues.is_empty() {
            self.unanswered.push_back((Instant::now(), dues));
        }
    }

    fn answer(&mut self, outcomes: &[u8]) -> Result<()> {
        let (made, dues) = self
            .unanswered
            .pop_front()
            .ok_or_else(|| broken("a batch was answered twice".into()))?;
        let mut outcomes = Reader::new(outcomes);
        for &(key, due) in &dues {
            match Outcome::decode(&mut outcomes)? {
                Outcome::Stored(version) => self.sent.check_version(key, due, version)?,
                other => return Err(broken(format!("an append was answered with {other:?}"))),
            }
        }
        self.last = Moment::now();
        self.latencies.record(self.last.time - made);
        self.shared.answered.fetch_add(dues.len() as u64, Relaxed);
        Ok(())
    }
}
