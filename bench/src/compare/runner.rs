//! Makes a row's runs, each at its size.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use strandlog_loadgen::Timed;
use strandlog_loadgen::machine::{Cores, Scratch};

use super::peer::{self, Job};
use super::row::Row;
use super::run::{LARGE, Mode, Peer, Run, SMALL, Waiting, Work};
use super::sample::Sample;
use super::summary::Round;
use super::{Args, disk, floor, valkey};

/// The lone appends or round trips of a run, of which a hundred lie beyond its p99.
const LONE: u64 = 10_000;
/// The length of a run at half the full speed, which takes in several flushes of the index.
const PACED_SECS: u64 = 6;
/// Three seconds at the rate of `tail`.
const TAIL: u64 = 30_000;
const NEW_KEYS: u64 = 10_000_000;
/// The fewest records that `--shrink` leaves, and the fewest for `key-read`.
const LEAST: u64 = 100;
const LEAST_FOR_KEY_READ: u64 = 12_800;

/// What `--systems` chooses among.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum System {
    Strandlog,
    Nats,
    Valkey,
    /// The floor, the loopback round trip and the disk
    #[value(alias = "floor")]
    Hardware,
}

/// Measures rows. A run that an earlier row has just made is not made again.
pub struct Runner<'a> {
    args: &'a Args,
    cores: Cores,
    /// The round that is under way, and its runs that a later row may share.
    shared: (u32, Round),
}

impl<'a> Runner<'a> {
    /// Moves this thread to the load's core.
    pub fn new(args: &'a Args) -> Result<Self> {
        let cores = Cores::pick()?;
        cores.pin_load()?;
        Ok(Self { args, cores, shared: Default::default() })
    }

    /// Makes each run of `row`.
    pub fn measure(&mut self, row: Row, round: u32) -> Result<Round> {
        if self.shared.0 != round {
            self.shared = (round, Vec::new());
        }
        let args = self.args;
        let chosen = row.runs().into_iter().filter(|&run| args.systems.contains(&system(run)));
        let sample = |run| {
            let title = format!("{}, {run}", row.name());
            let sample = self.sample(run).with_context(|| title.clone())?;
            eprintln!("  {title}: {sample}");
            Ok((run, sample))
        };
        chosen.map(sample).collect()
    }

    fn shared(&self, run: Run) -> Option<&Sample> {
        self.shared.1.iter().find(|made| made.0 == run).map(|made| &made.1)
    }

    fn sample(&mut self, run: Run) -> Result<Sample> {
        if let Some(sample) = self.shared(run) {
            return Ok(sample.clone());
        }
        let (start, stolen_before) = (Instant::now(), stolen_time()?);
        let sample = self.make(run)?;
        let stolen = (stolen_time()? - stolen_before).div_duration_f64(start.elapsed());
        let sample = Sample { stolen, ..sample };
        if matches!(run, Run::Strandlog(Work::Append, _)) {
            self.shared.1.push((run, sample.clone()));
        }
        Ok(sample)
    }

    fn make(&mut self, run: Run) -> Result<Sample> {
        let scratch = Scratch::inside(&self.args.strandlog.dir)?;
        let job = |work, records| {
            let size = if work == Work::AppendLarge { LARGE } else { SMALL };
            Job {
                work,
                records: self.shrunk(records),
                size,
                cores: self.cores,
                dir: scratch.path(),
            }
        };
        match run {
            Run::Strandlog(work, waiting) => self.strandlog(work, waiting),
            Run::Peer(work, peer, mode) => {
                self.peer(peer, mode, &job(work, peer_records(work, peer, mode)))
            }
            Run::Floor(waiting) | Run::RoundTrip(waiting) => {
                let (durable, job) = (run == Run::Floor(waiting), job(Work::Lone, LONE));
                floor::measure(durable, waiting, self.args.spin_micros, &job)
            }
            Run::Disk(_) => {
                let chunks = disk::CHUNKS.div_ceil(self.args.plan.shrink);
                let all = disk::measure(scratch.path(), chunks)?;
                self.shared.1.extend(all.map(|(access, sample)| (Run::Disk(access), sample)));
                Ok(self.shared(run).expect("each access was measured").clone())
            }
        }
    }

    fn shrunk(&self, records: u64) -> u64 {
        (records / self.args.plan.shrink).max(LEAST)
    }

    fn peer(&self, peer: Peer, mode: Mode, job: &Job<'_>) -> Result<Sample> {
        let (binary, measure): (_, peer::Measure) = match peer {
            #[cfg(feature = "nats")]
            Peer::Nats => (&self.args.nats_server, super::nats::measure),
            #[cfg(not(feature = "nats"))]
            Peer::Nats => {
                anyhow::bail!("this build has no NATS client; build with --features nats")
            }
            Peer::Valkey => (&self.args.valkey_server, valkey::measure),
        };
        Ok(Sample { version: Some(peer::version(binary)?), ..measure(binary, mode, job)? })
    }

    fn strandlog(&self, work: Work, waiting: Waiting) -> Result<Sample> {
        let Args { strandlog, memory_dir, import_file, spin_micros, .. } = self.args;
        let mut flags: Vec<OsString> = Vec::new();
        let mut flag = |text: String| flags.push(text.into());
        let whole = |timed: Timed| (timed, Some(self.shrunk(timed.full_size())));
        let (timed, records) = match work {
            Work::Append => whole(Timed::Append),
            Work::AppendLarge => {
                flag(format!("--size={LARGE}"));
                (Timed::Append, Some(self.shrunk(4_000_000)))
            }
            Work::AppendNewKeys => {
                flag(format!("--keys={}", self.shrunk(NEW_KEYS)));
                whole(Timed::Append)
            }
            Work::AppendHttp => whole(Timed::AppendHttp),
            Work::Lone => (Timed::Latency, Some(self.shrunk(LONE))),
            Work::Paced => {
                let append = self.shared(Run::Strandlog(Work::Append, Waiting::Parked));
                let rate = (append.expect("its row runs it first").records_per_second / 2.0).ceil();
                flag(format!("--rate={rate}"));
                (Timed::Latency, Some(self.shrunk(rate as u64 * PACED_SECS)))
            }
            Work::Tail { buffered, consumer } => {
                flag(format!("--durability={}", if buffered { "buffered" } else { "disk" }));
                flag(format!("--via={}", if consumer { "consumer" } else { "follower" }));
                (Timed::Tail, Some(self.shrunk(TAIL)))
            }
            Work::Consume => whole(Timed::Consume),
            Work::Replay => whole(Timed::Replay),
            Work::KeyRead => {
                let records = self.shrunk(Timed::KeyRead.full_size()).max(LEAST_FOR_KEY_READ);
                (Timed::KeyRead, Some(records))
            }
            Work::Cores => whole(Timed::Cores),
            Work::Import => match import_file {
                Some(file) => {
                    flags.extend(["--file".into(), file.into()]);
                    (Timed::Import, None)
                }
                None => whole(Timed::Import),
            },
        };
        flags.extend(records.map(|records| format!("--records={records}").into()));
        flags
            .extend((waiting != Waiting::Parked).then(|| format!("--spin={spin_micros}us").into()));
        let dir = if work == Work::Cores { memory_dir } else { &strandlog.dir };
        Ok(Sample::of(self.cores.on_both(|| Ok(strandlog.bench(timed.name(), dir, &flags)))??))
    }
}

/// How long this machine's cores have been ready to run, and kept waiting by its host.
fn stolen_time() -> Result<Duration> {
    let stat = std::fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    let ticks = stat.split_whitespace().nth(8).and_then(|field| field.parse().ok());
    let ticks: u64 = ticks.context("/proc/stat does not give the stolen time")?;
    Ok(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}

fn system(run: Run) -> System {
    match run {
        Run::Strandlog(..) => System::Strandlog,
        Run::Peer(_, Peer::Nats, _) => System::Nats,
        Run::Peer(_, Peer::Valkey, _) => System::Valkey,
        Run::Floor(_) | Run::RoundTrip(_) | Run::Disk(_) => System::Hardware,
    }
}

/// Enough for a few seconds. A peer has no index to compact, so a longer run shows no more.
fn peer_records(work: Work, peer: Peer, mode: Mode) -> u64 {
    let small = match (peer, mode) {
        (Peer::Nats, Mode::Durable) => 200_000,
        (Peer::Nats, Mode::Fastest | Mode::Default) | (Peer::Valkey, _) => 500_000,
    };
    match work {
        Work::Lone => LONE,
        Work::AppendLarge => small / 2,
        _ => small,
    }
}
