//! Runs the workloads with stuck keys, and draws their cost against their backlog.

mod chart;
mod table;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use strandlog_loadgen::Stuck;
use strandlog_loadgen::report::Growth;

use crate::results::{Machine, Results};
use crate::strandlog::Strandlog;

/// The flags of `stuck-keys`.
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Stuck>,
    /// Divide each workload's size by this, for a trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    shrink: u64,
    /// Run nothing, and draw the table and the chart from this saved JSON
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workloads", "shrink"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    strandlog: Strandlog,
    #[command(flatten)]
    results: Results,
}

/// All that a run found.
#[derive(Serialize, Deserialize)]
struct Findings {
    machine: Machine,
    workloads: Vec<Growth>,
    /// The workloads that broke off, and so have no figures.
    failed: Vec<String>,
}

/// Runs the workloads, prints their tables, and saves those with the JSON and the chart.
pub fn run(args: &Args) -> Result<()> {
    let findings = args.from.as_deref().map_or_else(|| measure(args), load)?;
    let tables = table::render(&findings);
    print!("{tables}");
    args.results.save("stuck-keys.md", &tables)?;
    args.results.save("stuck-keys.svg", &chart::draw(&findings.workloads))?;
    ensure!(findings.failed.is_empty(), "these workloads failed: {}", findings.failed.join(", "));
    Ok(())
}

fn measure(args: &Args) -> Result<Findings> {
    let chosen = if args.workloads.is_empty() { &Stuck::ALL } else { args.workloads.as_slice() };
    let mut findings = Findings { machine: Machine::this()?, workloads: vec![], failed: vec![] };
    for workload in chosen {
        let records = workload.full_size() / args.shrink;
        eprintln!("{}, up to {records} records", workload.name());
        // One failure should not cost the figures of the others, which take minutes.
        match args.strandlog.bench(workload.name(), &[format!("--records={records}")]) {
            Ok(growth) => findings.workloads.push(growth),
            Err(error) => {
                eprintln!("{error:#}");
                findings.failed.push(workload.name().to_owned());
            }
        }
    }
    args.results.save("stuck-keys.json", &serde_json::to_string_pretty(&findings)?)?;
    Ok(findings)
}

fn load(path: &Path) -> Result<Findings> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
