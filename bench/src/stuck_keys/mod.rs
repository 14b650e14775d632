//! Runs the workloads with stuck keys, and draws their cost against their backlog.

mod chart;
mod summary;
mod table;

use anyhow::{Context, Result};
use strandlog_loadgen::Stuck;
use strandlog_loadgen::report::Growth;

use crate::results::Results;
use crate::rounds::{Findings, Plan, Rounds};
use crate::strandlog::Strandlog;
use summary::Summary;

/// The flags of `stuck-keys`.
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run [default: all, or none with --from]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Stuck>,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    strandlog: Strandlog,
}

/// Runs the workloads, prints their tables, and saves those with the JSON and the chart.
pub fn run(args: &Args) -> Result<()> {
    let Args { workloads, plan, strandlog } = args;
    let measure = |workload: Stuck, _| {
        let records = workload.full_size() / plan.shrink;
        strandlog.bench(workload.name(), &strandlog.dir, &[format!("--records={records}").into()])
    };
    plan.run((&Stuck::ALL, workloads), Stuck::name, measure, save)
}

/// Writes the JSON, the tables and the chart. Gives the tables.
fn save(findings: &Findings<Growth>, results: &Results) -> Result<String> {
    let measured = findings.workloads.iter().filter(|workload| !workload.rounds.is_empty());
    let summaries = measured.map(|Rounds { workload, rounds, .. }| {
        Summary::of(rounds).with_context(|| format!("the rounds of {workload} differ in shape"))
    });
    let summaries: Vec<Summary> = summaries.collect::<Result<_>>()?;
    let json = serde_json::json!({ "summary": summaries, "workloads": findings.workloads });
    results.save("stuck-keys.json", &serde_json::to_string_pretty(&json)?)?;
    results.save("stuck-keys.svg", &chart::draw(&summaries))?;
    let tables = table::render(findings, &summaries);
    results.save("stuck-keys.md", &tables)?;
    Ok(tables)
}
