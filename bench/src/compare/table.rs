//! The comparison as Markdown: the targets, and then the figures behind them.

use super::row::Row;
use super::run::{Run, Work};
use super::sample::Metric;
use super::summary::{Outcome, Round, Series, Summary};
use crate::markdown::{count, figure, outcome, table};
use crate::rounds::Findings;

/// A load that takes this much of its core may have held its server back.
const SATURATED: f64 = 0.9;

/// All tables, and what a reader needs to judge them.
pub fn render(findings: &Findings<Round>, summaries: &[Summary<'_>]) -> String {
    let all: Vec<(Row, Series<'_>)> = summaries
        .iter()
        .flat_map(|summary| summary.all_series().into_iter().map(|series| (summary.row, series)))
        .collect();
    let mut versions: Vec<&str> =
        all.iter().filter_map(|(_, series)| series.samples[0].version.as_deref()).collect();
    versions.sort_unstable();
    versions.dedup();

    let mut parts = vec![format!("{} A ratio is taken within each round.\n", findings.preface())];
    parts.extend((!versions.is_empty()).then(|| format!("Peers: {}.\n", versions.join("; "))));
    let mut add = |header: &[&str], rows: Vec<Vec<String>>| {
        parts.extend((!rows.is_empty()).then(|| table(header, rows)));
    };
    add(
        &["Workload", "Rounds", "Figure", "Measured", "First step", "Target", "Middle round"],
        summaries.iter().flat_map(targets).collect(),
    );
    add(
        &[
            "Workload",
            "System",
            "Records",
            "Records/s",
            "MB/s",
            "Server CPU",
            "Load CPU",
            "Stolen",
            "Limit",
        ],
        all.iter().filter(|(row, _)| is_about_speed(*row)).map(throughput).collect(),
    );
    add(
        &[
            "Workload",
            "System",
            "Records/s",
            "p50, µs",
            "p90, µs",
            "p99, µs",
            "p99.9, µs",
            "Stolen",
        ],
        all.iter()
            .filter(|(row, series)| is_about_latency(*row, series.run))
            .map(latency)
            .collect(),
    );
    parts.extend(findings.postscript());
    parts.join("\n")
}

/// Whether `run` is in `row` for its latencies.
pub fn is_about_latency(row: Row, run: Run) -> bool {
    !is_about_speed(row) && !matches!(run, Run::Strandlog(Work::Append, _))
}

fn is_about_speed(row: Row) -> bool {
    !matches!(row, Row::Latency | Row::LatencyAtRate | Row::Tail | Row::KeyRead)
}

fn targets(summary: &Summary<'_>) -> impl Iterator<Item = Vec<String>> {
    summary.outcomes().into_iter().map(|Outcome { workload, judged, first_step }| {
        let goal = |(bound, met)| format!("{bound}{}: {}", judged.unit, outcome(met));
        vec![
            format!("`{workload}`"),
            summary.rounds.len().to_string(),
            judged.figure.clone(),
            judged.measured.with_unit(&judged.unit),
            first_step.map(goal).unwrap_or_default(),
            goal((judged.target, judged.met)),
            judged.basis.clone().unwrap_or_default(),
        ]
    })
}

fn throughput((row, series): &(Row, Series<'_>)) -> Vec<String> {
    let mut cells = vec![format!("`{}`", row.name()), series.run.to_string()];
    if let Run::Disk(_) = series.run {
        cells.extend([String::new(), String::new(), spread(series, Metric::Bytes)]);
        cells.resize(9, String::new());
        return cells;
    }
    let median = |metric| series.figure(metric).map_or(0.0, |spread| spread.median);
    let load = median(Metric::LoadBusy);
    let limit = match row {
        Row::Cores => "no client".to_owned(),
        _ if load >= SATURATED => "**perhaps the client**".to_owned(),
        _ => format!("not the client, which could do {}", figure(median(Metric::Speed) / load)),
    };
    cells.extend([
        count(series.samples[0].records),
        spread(series, Metric::Speed),
        figure(median(Metric::Bytes)),
        share(series, Metric::ServerBusy),
        share(series, Metric::LoadBusy),
        share(series, Metric::Stolen),
        limit,
    ]);
    cells
}

fn latency((row, series): &(Row, Series<'_>)) -> Vec<String> {
    let speed = series.figure(Metric::Speed).map(|speed| figure(speed.median));
    let mut cells =
        vec![format!("`{}`", row.name()), series.run.to_string(), speed.unwrap_or_default()];
    let percentiles = [Metric::P50, Metric::P90, Metric::P99, Metric::P999];
    cells.extend(percentiles.map(|metric| spread(series, metric)));
    cells.push(share(series, Metric::Stolen));
    cells
}

/// The median share of a core.
fn share(series: &Series<'_>, metric: Metric) -> String {
    series.figure(metric).map(|spread| format!("{:.0}%", 100.0 * spread.median)).unwrap_or_default()
}

fn spread(series: &Series<'_>, metric: Metric) -> String {
    series.figure(metric).map(|spread| spread.to_string()).unwrap_or_default()
}
