//! Runs the workloads of the object tier, a system of record, tenants, extensions and Kafka.

mod summary;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use strandlog_loadgen::Paired;
use strandlog_loadgen::report::Contrast;

use crate::results::Results;
use crate::rounds::{Findings, Plan, Rounds};
use crate::strandlog::Strandlog;
use summary::Summary;

/// The flags of `paired`.
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run [default: all, or none with --from]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Paired>,
    /// Use new folders of this object store [default: an S3 endpoint on loopback that takes 20 ms]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// For append-lean: a binary that was built with --no-default-features
    #[arg(long, env = "BENCH_LEAN", value_name = "FILE")]
    lean: Option<PathBuf>,
    /// For append-schema: a file of order events [default: generated ones]
    #[arg(long, value_name = "FILE")]
    orders_file: Option<PathBuf>,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    strandlog: Strandlog,
}

/// Runs the workloads, prints their tables, and saves those with the JSON.
pub fn run(args: &Args) -> Result<()> {
    let Args { workloads, store, lean, orders_file, plan, strandlog } = args;
    let measure = |workload: Paired, _| {
        let records = (workload.full_size() / plan.shrink).max(workload.least_size());
        let mut flags = vec![format!("--records={records}").into()];
        let store = store.as_ref().filter(|_| workload.has_store());
        flags.extend(store.map(|url| format!("--store={url}").into()));
        let file = match workload {
            Paired::AppendLean => lean.as_ref().map(|file| ("--lean", file)),
            Paired::AppendSchema => orders_file.as_ref().map(|file| ("--file", file)),
            _ => None,
        };
        flags.extend(file.into_iter().flat_map(|(flag, file)| [OsString::from(flag), file.into()]));
        strandlog.bench(workload.name(), &strandlog.dir, &flags)
    };
    plan.run((&Paired::ALL, workloads), Paired::name, measure, save)
}

/// Writes the JSON and the tables. Gives the tables.
fn save(findings: &Findings<Contrast>, results: &Results) -> Result<String> {
    let measured = findings.workloads.iter().filter(|workload| !workload.rounds.is_empty());
    let summaries = measured.map(|Rounds { workload, rounds, .. }| {
        Summary::of(rounds).with_context(|| format!("the rounds of {workload} differ in shape"))
    });
    let summaries: Vec<Summary> = summaries.collect::<Result<_>>()?;
    let json = serde_json::json!({ "summary": summaries, "workloads": findings.workloads });
    results.save("paired.json", &serde_json::to_string_pretty(&json)?)?;
    let tables = table::render(findings, &summaries);
    results.save("paired.md", &tables)?;
    Ok(tables)
}
