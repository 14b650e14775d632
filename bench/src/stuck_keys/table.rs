//! The findings as Markdown.

use strandlog_loadgen::report::{Growth, MAX_GROWTH, Verdict};

use super::Findings;
use crate::markdown::{count, figure, outcome, table};

/// The table of costs, and that of each workload's own targets.
pub fn render(findings: &Findings) -> String {
    let Findings { machine, workloads, failed } = findings;
    let header = ["Workload", "Records", "CPU time", "Bytes read", "Bytes written", "Peak memory"];
    let also = workloads.iter().flat_map(|growth| {
        let row = |verdict: &Verdict| {
            vec![format!("`{}`", growth.workload), verdict.to_string(), outcome(verdict.met).into()]
        };
        let held = |fact: &String| {
            vec![format!("`{}`", growth.workload), fact.clone(), outcome(true).into()]
        };
        growth.held.iter().map(held).chain(growth.also.iter().map(row))
    });
    let mut parts = vec![
        format!(
            "{machine} Each cost is that of the largest run, followed by its growth at the worse \
             of two doublings. The target is at most {MAX_GROWTH}×.\n"
        ),
        table(&header, workloads.iter().filter_map(costs)),
        table(&["Workload", "Figure", "Target"], also),
    ];
    parts.extend((!failed.is_empty()).then(|| format!("**Failed:** {}.\n", failed.join(", "))));
    parts.join("\n")
}

fn costs(growth: &Growth) -> Option<Vec<String>> {
    let largest = growth.steps.last()?;
    let mark = |verdict: &Verdict| {
        let miss = if verdict.met { String::new() } else { format!(" {}", outcome(false)) };
        format!("{}{}{miss}", figure(verdict.measured), verdict.unit)
    };
    let megabytes = |bytes: u64| figure(bytes as f64 / 1e6);
    let [cpu, read, written] = growth.growth.each_ref().map(mark);
    Some(vec![
        format!("`{}`", growth.workload),
        count(largest.records),
        format!("{} s, {cpu}", figure(largest.server.cpu_nanos as f64 / 1e9)),
        format!("{} MB, {read}", megabytes(largest.server.bytes_read)),
        format!("{} MB, {written}", megabytes(largest.server.bytes_written)),
        mark(&growth.memory),
    ])
}
