//! Runs the workloads with stuck keys, and draws their cost against their backlog.
//!
//! A round runs each workload once, so that a slow spell of the machine falls on one round of
//! a few workloads, and not on all rounds of one.

mod chart;
mod findings;
mod summary;
mod table;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use strandlog_loadgen::Stuck;

use crate::results::{Machine, Results, load};
use crate::strandlog::Strandlog;
use findings::{Findings, Rounds};
use summary::Summary;

/// The flags of `stuck-keys`.
#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run [default: all, or none with --from]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Stuck>,
    /// How often to run each
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divide each workload's size by this, for a trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    shrink: u64,
    /// Start from these saved JSON files. A workload in a later one, or in --workloads,
    /// replaces that in an earlier one
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    #[command(flatten)]
    strandlog: Strandlog,
    #[command(flatten)]
    results: Results,
}

/// Runs the workloads, prints their tables, and saves those with the JSON and the chart.
pub fn run(args: &Args) -> Result<()> {
    let mut findings = Findings::default();
    for path in &args.from {
        findings.merge(load::<Findings>(path)?.workloads);
    }
    measure(args, &mut findings)?;
    print!("{}", save(&findings, &args.results)?);
    eprintln!("the results are in {}", args.results);
    let failed = findings.failed();
    ensure!(failed.is_empty(), "these workloads failed: {}", failed.join(", "));
    Ok(())
}

fn measure(args: &Args, findings: &mut Findings) -> Result<()> {
    let all = args.workloads.is_empty() && args.from.is_empty();
    let chosen = Stuck::ALL.into_iter().filter(|workload| all || args.workloads.contains(workload));
    for round in 1..=args.rounds {
        for workload in chosen.clone() {
            let (name, records) = (workload.name(), workload.full_size() / args.shrink);
            let start = Instant::now();
            let outcome = args.strandlog.bench(name, &[format!("--records={records}")]);
            if round == 1 {
                let machine = Machine::this()?;
                findings.merge([Rounds {
                    workload: name.into(),
                    machine,
                    rounds: Vec::new(),
                    failures: 0,
                }]);
            }
            let so_far = findings.of(workload).expect("the first round added it");
            match outcome {
                Ok(growth) => so_far.rounds.push(growth),
                // One failure should not cost the figures of the others, which take minutes.
                Err(error) => {
                    eprintln!("{error:#}");
                    so_far.failures += 1;
                }
            }
            let seconds = start.elapsed().as_secs();
            eprintln!("round {round} of {}, {name} up to {records}: {seconds} s", args.rounds);
            save(findings, &args.results)?;
        }
    }
    Ok(())
}

/// Writes the JSON, the tables and the chart. Gives the tables.
fn save(findings: &Findings, results: &Results) -> Result<String> {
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
