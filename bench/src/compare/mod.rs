//! Every workload that measures speed, in alternation with its peers or with the hardware.
//!
//! Every run gets a fresh server on one core, and its load on another.

mod chart;
mod disk;
pub mod floor;
#[cfg(feature = "nats")]
mod nats;
mod peer;
mod resp;
mod row;
mod run;
mod runner;
mod sample;
mod summary;
mod table;
mod valkey;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use crate::results::Results;
use crate::rounds::{Findings, Plan};
use crate::strandlog::Strandlog;
use row::Row;
use runner::{Runner, System};
use summary::{Round, Summary};

/// The flags of `compare`.
#[derive(clap::Args)]
pub struct Args {
    /// The rows to run: append, append-new-keys, latency-rate, latency, tail, append-1k, replay,
    /// consume, key-read, cores, import, append-http [default: all, or none with --from]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Row>,
    /// The systems to run them on. A target is judged only if all its baselines ran
    #[arg(long, value_delimiter = ',', default_value = "strandlog,nats,valkey,hardware")]
    systems: Vec<System>,
    #[command(flatten)]
    plan: Plan,
    /// The file for `import`, with the columns direction and id [default: generated rows]
    #[arg(long, value_name = "FILE")]
    import_file: Option<PathBuf>,
    /// A directory in memory, for `cores`
    #[arg(long, default_value = "/dev/shm", value_name = "DIR")]
    memory_dir: PathBuf,
    /// How long a server spins before it parks, in the runs that spin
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
}

/// Runs the comparison, prints its tables, and saves those with every sample and the charts.
pub fn run(args: &Args) -> Result<()> {
    if let Some(file) = &args.import_file {
        ensure!(file.is_file(), "--import-file {} is not a file", file.display());
    }
    let mut runner = Runner::new(args)?;
    let measure = |row, round| runner.measure(row, round);
    args.plan.run((&Row::ALL, &args.workloads), Row::name, measure, save)
}

/// Writes the JSON, the tables and the charts. Gives the tables.
fn save(findings: &Findings<Round>, results: &Results) -> Result<String> {
    let summaries = findings.workloads.iter().map(|saved| {
        let row = saved.workload.parse().map_err(|_| anyhow!("{} is no row", saved.workload))?;
        Ok(Summary { row, rounds: &saved.rounds })
    });
    let summaries: Vec<Summary<'_>> = summaries.collect::<Result<_>>()?;
    let outcomes: Vec<_> = summaries.iter().flat_map(Summary::outcomes).collect();
    let json = serde_json::json!({ "summary": outcomes, "workloads": findings.workloads });
    results.save("compare.json", &serde_json::to_string_pretty(&json)?)?;
    if let Some(svg) = chart::throughput::draw(&summaries) {
        results.save("throughput.svg", &svg)?;
    }
    if let Some(svg) = chart::latency::draw(&summaries) {
        results.save("latency.svg", &svg)?;
    }
    let tables = table::render(findings, &summaries);
    results.save("compare.md", &tables)?;
    Ok(tables)
}
