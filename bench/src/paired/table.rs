//! The findings as Markdown.

use strandlog_loadgen::report::Contrast;

use super::summary::Summary;
use crate::judged::{HEADER, rows};
use crate::markdown::{count, figure, table};
use crate::rounds::Findings;
use crate::spread::Spread;

/// The table of targets, that of what was timed, and that of the sizes.
pub fn render(findings: &Findings<Contrast>, summaries: &[Summary]) -> String {
    let targets = summaries.iter().flat_map(|it| rows(&it.workload, &it.held, &it.verdicts));
    let header = [
        "Workload",
        "Part",
        "A second",
        "p50, µs",
        "p99, µs",
        "Server CPU",
        "Load CPU",
        "Peak memory",
    ];
    let sizes = summaries
        .iter()
        .map(|it| vec![format!("`{}`", it.workload), count(it.records), it.rounds.to_string()]);
    let mut texts = vec![
        format!("{}\n", findings.preface()),
        table(&HEADER, targets),
        table(&header, summaries.iter().flat_map(parts)),
        table(&["Workload", "Records", "Rounds"], sizes),
    ];
    texts.extend(findings.postscript());
    texts.join("\n")
}

fn parts(summary: &Summary) -> impl Iterator<Item = Vec<String>> {
    let whole = |spread: Option<Spread>| spread.map(|it| it.to_string()).unwrap_or_default();
    let share = |spread: Option<Spread>| {
        spread.map(|it| format!("{:.0}%", 100.0 * it.median)).unwrap_or_default()
    };
    summary.parts.iter().map(move |part| {
        let peak = part.peak_resident_bytes.map(|it| it.per(f64::from(1 << 20)).median);
        vec![
            format!("`{}`", summary.workload),
            part.name.clone(),
            whole(part.speed),
            whole(part.p50_micros),
            whole(part.p99_micros),
            share(part.server_cpu),
            share(part.load_cpu),
            peak.map(|peak| format!("{} MiB", figure(peak))).unwrap_or_default(),
        ]
    })
}
