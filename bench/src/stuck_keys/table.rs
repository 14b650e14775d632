//! The findings as Markdown.

use strandlog_loadgen::report::{Growth, MAX_GROWTH};

use super::summary::{Curve, Summary};
use crate::judged::{HEADER, Judged, rows};
use crate::markdown::{count, outcome, table};
use crate::rounds::Findings;

/// The table of costs, and that of each workload's own targets.
pub fn render(findings: &Findings<Growth>, summaries: &[Summary]) -> String {
    let preface = findings.preface();
    let header =
        ["Workload", "Records", "Rounds", "CPU time", "Bytes read", "Bytes written", "Peak memory"];
    let mut parts = vec![
        format!(
            "{preface} Each cost is that of the largest run, followed by its growth at the worse \
             of two doublings. The target is at most {MAX_GROWTH}×.\n"
        ),
        table(&header, summaries.iter().filter_map(costs)),
        table(&HEADER, summaries.iter().flat_map(|it| rows(&it.workload, &it.held, &it.also))),
    ];
    parts.extend(findings.postscript());
    parts.join("\n")
}

fn costs(summary: &Summary) -> Option<Vec<String>> {
    let mark = |judged: &Judged| {
        let miss = if judged.met { String::new() } else { format!(" {}", outcome(false)) };
        judged.measured.with_unit(&judged.unit) + &miss
    };
    let cell = |curve: &Curve, per, unit| {
        Some(format!(
            "{}, {}",
            curve.absolute.last()?.per(per).with_unit(unit),
            mark(&curve.growth)
        ))
    };
    let [cpu, read, written] = &summary.costs;
    Some(vec![
        format!("`{}`", summary.workload),
        count(*summary.sizes.last()?),
        summary.rounds.to_string(),
        cell(cpu, 1e9, " s")?,
        cell(read, 1e6, " MB")?,
        cell(written, 1e6, " MB")?,
        mark(&summary.memory),
    ])
}
