//! The same work on Strandlog, on its peers and on the floor, in alternation.
//!
//! Every run gets a fresh server on one core, and its load on another. A round runs each
//! system once, so that a slow spell of the machine falls on all of them alike.

pub mod floor;
#[cfg(feature = "nats")]
mod nats;
mod peer;
mod resp;
mod sample;
mod table;
mod valkey;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;
use strandlog_loadgen::Timed;
use strandlog_loadgen::machine::{Cores, Scratch};
use strandlog_loadgen::report::Speed;

use crate::results::{Machine, Results};
use crate::strandlog::Strandlog;
use peer::Job;
use sample::Sample;

/// The flags of `compare`.
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run
    #[arg(long, value_delimiter = ',', default_value = "append,latency,consume")]
    workloads: Vec<Timed>,
    /// The systems to run them on
    #[arg(long, value_delimiter = ',', default_value = "strandlog,nats,valkey,floor")]
    systems: Vec<System>,
    /// How often each system runs each workload
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Records in Strandlog's `append` and `consume` [default: those of `strandlog bench`]
    #[arg(long)]
    records: Option<u64>,
    /// Records in a peer's `append` and `consume`
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(2..))]
    peer_records: u64,
    /// Appends in `latency`
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    latency_records: u64,
    /// The bytes of each value
    #[arg(long, default_value_t = 100)]
    size: usize,
    /// The keys that records are drawn from
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
    /// How long Strandlog and the floor spin before they park, in the runs that spin
    #[arg(long, default_value_t = 1000, value_name = "MICROSECONDS")]
    spin_micros: u64,
    /// The NATS binary
    #[arg(long, env = "NATS_SERVER", default_value = "nats-server", value_name = "FILE")]
    nats_server: PathBuf,
    /// The Valkey binary
    #[arg(long, env = "VALKEY_SERVER", default_value = "valkey-server", value_name = "FILE")]
    valkey_server: PathBuf,
    #[command(flatten)]
    strandlog: Strandlog,
    #[command(flatten)]
    results: Results,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum System {
    Strandlog,
    Nats,
    Valkey,
    Floor,
}

/// One system at one workload, over all rounds.
#[derive(Serialize)]
struct Series {
    workload: Timed,
    system: System,
    spin: bool,
    samples: Vec<Sample>,
}

/// All that a run found.
#[derive(Serialize)]
struct Comparison {
    machine: Machine,
    /// Each peer's own account of its version.
    versions: Vec<String>,
    rounds: u32,
    size: usize,
    keys: u32,
    spin_micros: u64,
    series: Vec<Series>,
}

/// Runs the comparison, prints its tables and saves them with every sample.
pub fn run(args: &Args) -> Result<()> {
    let peers = [(System::Nats, &args.nats_server), (System::Valkey, &args.valkey_server)];
    let peers = peers.iter().filter(|(system, _)| args.systems.contains(system));
    let mut comparison = Comparison {
        machine: Machine::this()?,
        versions: peers.map(|(_, binary)| peer::version(binary)).collect::<Result<_>>()?,
        rounds: args.rounds,
        size: args.size,
        keys: args.keys,
        spin_micros: args.spin_micros,
        series: plan(args),
    };
    let cores = Cores::pick()?;
    cores.pin_load()?;
    for round in 1..=args.rounds {
        for series in &mut comparison.series {
            let title = format!("{} on {}", series.workload.name(), series.name());
            let sample = measure(args, cores, series).with_context(|| title.clone())?;
            eprintln!("round {round} of {}, {title}: {sample}", args.rounds);
            series.samples.push(sample);
        }
    }
    let tables = table::render(&comparison);
    print!("{tables}");
    args.results.save("compare.json", &serde_json::to_string_pretty(&comparison)?)?;
    args.results.save("compare.md", &tables)
}

fn plan(args: &Args) -> Vec<Series> {
    let mut plan = Vec::new();
    for &workload in &args.workloads {
        for spin in [false, true] {
            let applies = |system: &&System| match (workload, system) {
                (Timed::Latency, System::Strandlog | System::Floor) => true,
                (_, System::Floor) => false,
                _ => !spin,
            };
            let systems = args.systems.iter().filter(applies);
            plan.extend(systems.map(|&system| Series { workload, system, spin, samples: vec![] }));
        }
    }
    plan
}

fn measure(args: &Args, cores: Cores, series: &Series) -> Result<Sample> {
    let &Series { workload, system, spin, .. } = series;
    let spin_micros = spin.then_some(args.spin_micros);
    let latency_records = (workload == Timed::Latency).then_some(args.latency_records);
    let scratch = Scratch::inside(&args.strandlog.dir)?;
    let job = Job {
        workload,
        records: latency_records.unwrap_or(args.peer_records),
        size: args.size,
        keys: args.keys,
        cores,
        dir: scratch.path(),
    };
    match system {
        System::Strandlog => {
            let mut flags = vec![format!("--size={}", args.size), format!("--keys={}", args.keys)];
            flags.extend(latency_records.or(args.records).map(|n| format!("--records={n}")));
            flags.extend(spin_micros.map(|micros| format!("--spin={micros}us")));
            let speed: Speed =
                cores.on_both(|| Ok(args.strandlog.bench(workload.name(), &flags)))??;
            Ok(Sample::of(&speed))
        }
        #[cfg(feature = "nats")]
        System::Nats => nats::measure(&args.nats_server, &job),
        #[cfg(not(feature = "nats"))]
        System::Nats => anyhow::bail!("this build has no NATS client; build with --features nats"),
        System::Valkey => valkey::measure(&args.valkey_server, &job),
        System::Floor => floor::measure(spin_micros, &job),
    }
}

impl Series {
    fn name(&self) -> String {
        let system = match self.system {
            System::Strandlog => "Strandlog",
            System::Nats => "NATS JetStream",
            System::Valkey => "Valkey streams",
            System::Floor => "the floor",
        };
        format!("{system}{}", if self.spin { ", spinning" } else { "" })
    }
}
