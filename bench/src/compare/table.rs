//! The comparison as Markdown: medians with their spread, and Strandlog's ratios.

use strandlog_loadgen::Timed;
use strandlog_loadgen::report::Percentiles;

use super::sample::Sample;
use super::{Comparison, Series, System};
use crate::markdown::{count, figure, table};

type Figure = fn(&Sample) -> f64;

const SPEED: Figure = |sample| sample.records_per_second;
const P50: Figure = |sample| percentile(sample, |latency| latency.p50_micros);
const P99: Figure = |sample| percentile(sample, |latency| latency.p99_micros);

/// Both tables, and what a reader needs to judge them.
pub fn render(comparison: &Comparison) -> String {
    let Comparison { machine, versions, rounds, size, keys, series, .. } = comparison;
    let (latency, bulk): (Vec<_>, Vec<_>) =
        series.iter().partition(|series| series.workload == Timed::Latency);
    let mut parts = vec![format!(
        "{machine} Each figure is the median of {rounds}, with the lowest and the highest. \
         Values have {size} bytes, and keys are drawn from {}. Strandlog and the floor wait \
         for the disk; the peers write to a file and do not.\n",
        count((*keys).into())
    )];
    parts.extend((!versions.is_empty()).then(|| format!("Peers: {}.\n", versions.join("; "))));
    parts.extend((!bulk.is_empty()).then(|| throughputs(&bulk)));
    parts.extend((!latency.is_empty()).then(|| latencies(&latency)));
    parts.join("\n")
}

fn throughputs(all: &[&Series]) -> String {
    let header = [
        "Workload",
        "System",
        "Records",
        "Records/s",
        "Server CPU",
        "Load CPU",
        "Strandlog ÷ this",
    ];
    let rows = all.iter().map(|series| {
        let ours = all.iter().find(|ours| {
            (ours.workload, ours.system) == (series.workload, System::Strandlog)
                && series.system != System::Strandlog
        });
        vec![
            format!("`{}`", series.workload.name()),
            series.name(),
            count(series.samples[0].records),
            spread(series, SPEED),
            percent(series, |sample| sample.server_busy),
            percent(series, |sample| sample.load_busy),
            ours.map(|ours| ratio(ours, series, SPEED)).unwrap_or_default(),
        ]
    });
    table(&header, rows)
}

fn latencies(all: &[&Series]) -> String {
    let header = ["`latency`", "p50, µs", "p99, µs", "p50 ÷ the floor's", "p99 ÷ the floor's"];
    let rows = all.iter().map(|series| {
        let floor = all.iter().find(|floor| {
            (floor.system, floor.spin) == (System::Floor, series.spin)
                && series.system == System::Strandlog
        });
        let over_floor = |of| floor.map(|floor| ratio(series, floor, of)).unwrap_or_default();
        vec![
            series.name(),
            spread(series, P50),
            spread(series, P99),
            over_floor(P50),
            over_floor(P99),
        ]
    });
    table(&header, rows)
}

fn percentile(sample: &Sample, pick: fn(&Percentiles) -> f64) -> f64 {
    pick(sample.latency.as_ref().expect("every run of `latency` takes latencies"))
}

/// The lowest, the median and the highest.
fn summary(series: &Series, of: Figure) -> [f64; 3] {
    let mut sorted: Vec<f64> = series.samples.iter().map(of).collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [sorted[0], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last]]
}

fn spread(series: &Series, of: Figure) -> String {
    let [lowest, median, highest] = summary(series, of).map(figure);
    format!("{median} ({lowest}–{highest})")
}

fn percent(series: &Series, of: Figure) -> String {
    format!("{:.0}%", summary(series, of)[1] * 100.0)
}

fn ratio(series: &Series, baseline: &Series, of: Figure) -> String {
    format!("{}×", figure(summary(series, of)[1] / summary(baseline, of)[1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(system: System, speeds: &[f64]) -> Series {
        let sample = |&records_per_second| Sample {
            records: 1000,
            records_per_second,
            latency: None,
            server_busy: 0.99,
            load_busy: 0.2,
        };
        let samples = speeds.iter().map(sample).collect();
        Series { workload: Timed::Append, system, spin: false, samples }
    }

    #[test]
    fn a_ratio_is_of_medians() {
        let ours = series(System::Strandlog, &[9000.0, 1000.0, 2000.0]);
        let peer = series(System::Valkey, &[600.0, 400.0]);
        let table = throughputs(&[&ours, &peer]);
        assert_eq!(
            table.lines().skip(2).collect::<Vec<_>>(),
            [
                "| `append` | Strandlog | 1,000 | 2,000 (1,000–9,000) | 99% | 20% |  |",
                "| `append` | Valkey streams | 1,000 | 500 (400–600) | 99% | 20% | 4.00× |"
            ]
        );
    }
}
