//! What a workload found, as JSON or for people.

use strandlog_loadgen::Timed;
use strandlog_loadgen::report::{Contrast, Growth, Percentiles, Report, Side, Speed, Verdict};

use crate::exit::Done;
use crate::output::{Out, count};

/// Prints `report`.
pub fn print(report: &Report, json: bool) -> Done {
    let mut out = Out::open()?;
    match report {
        _ if json => out.json(report),
        Report::Speed(speed) => put_speed(&mut out, speed),
        Report::Growth(growth) => put_growth(&mut out, growth),
        Report::Contrast(contrast) => put_contrast(&mut out, contrast),
    }
    out.flush()
}

fn put_speed(out: &mut Out, speed: &Speed) {
    let Speed { workload, size, seconds, latency, server, .. } = speed;
    let (records, keys) = (count(speed.records, "record"), count(speed.keys.into(), "key"));
    out.line(format!("{workload}: {records} of {size} bytes over {keys}, in {seconds:.2} s"));

    let asked = speed.rate.map(|rate| format!(" of {rate} asked for")).unwrap_or_default();
    let values = bytes(speed.value_bytes_per_second as u64);
    let throughput =
        format!("{:.0} records/s{asked}, {values}/s of values", speed.records_per_second);
    let cpu = |nanos: u64| {
        let used = nanos as f64 / 1e9;
        format!("{used:.2} s, {:.0}% of a core", 100.0 * used / seconds)
    };
    let (written, read) = (bytes(server.bytes_written), bytes(server.bytes_read));
    put_pairs(
        out,
        [
            ("throughput", throughput),
            (workload.parse().map_or("latency", Timed::latency_of), percentiles(latency)),
            ("server CPU", cpu(server.cpu_nanos)),
            ("server memory", format!("{} at its peak", bytes(server.peak_resident_bytes))),
            ("server I/O", format!("{written} written, {read} read")),
            ("load CPU", cpu(speed.load_cpu_nanos)),
        ],
    );
    if !speed.also.is_empty() {
        out.line("");
        put_pairs(out, speed.also.iter().map(judged));
    }
}

fn put_growth(out: &mut Out, growth: &Growth) {
    let rows = growth.steps.iter().map(|step| {
        [
            step.records.to_string(),
            format!("{:.1} s", step.seconds),
            format!("{:.2} s", step.server.cpu_nanos as f64 / 1e9),
            bytes(step.server.bytes_read),
            bytes(step.server.bytes_written),
            bytes(step.server.peak_resident_bytes),
        ]
    });
    let titles = ["RECORDS", "TIME", "SERVER CPU", "READ", "WRITTEN", "PEAK MEMORY"];
    for row in std::iter::once(titles.map(str::to_owned)).chain(rows) {
        out.line(row.map(|cell| format!("{cell:>12}")).join(" "));
    }
    out.line("");
    let facts = growth.held.iter().map(|fact| ("met", fact.clone()));
    put_pairs(out, growth.verdicts().map(judged).chain(facts));
}

fn put_contrast(out: &mut Out, contrast: &Contrast) {
    let Contrast { workload, records, size, seconds, sides, verdicts, held } = contrast;
    out.line(format!(
        "{workload}: {} of {size} bytes, in {seconds:.1} s",
        count(*records, "record")
    ));
    for Side { name, records, seconds, latency, server, load_cpu_nanos } in sides {
        let core = |nanos: u64| format!("{:.0}% of a core", nanos as f64 / 1e7 / seconds);
        let rate = *records as f64 / seconds;
        let mut pairs =
            vec![("  throughput", format!("{records} in {seconds:.2} s, {rate:.0} a second"))];
        pairs.extend(latency.as_ref().map(|latency| ("  latency", percentiles(latency))));
        pairs.extend(server.map(|server| {
            let (cpu, peak) = (core(server.cpu_nanos), bytes(server.peak_resident_bytes));
            ("  server", format!("{cpu}, {peak} at its peak"))
        }));
        pairs.push(("  load", core(*load_cpu_nanos)));
        out.line("");
        out.line(name);
        put_pairs(out, pairs);
    }
    out.line("");
    let facts = held.iter().map(|fact| ("met", fact.clone()));
    put_pairs(out, verdicts.iter().map(judged).chain(facts));
}

fn percentiles(latency: &Percentiles) -> String {
    let percentiles = [
        ("p50", latency.p50_micros),
        ("p90", latency.p90_micros),
        ("p99", latency.p99_micros),
        ("p99.9", latency.p999_micros),
        ("max", latency.max_micros),
    ];
    percentiles.map(|(name, micros)| format!("{name} {}", span(micros))).join(", ")
}

fn judged(verdict: &Verdict) -> (&'static str, String) {
    (if verdict.met { "met" } else { "MISSED" }, verdict.to_string())
}

fn put_pairs<'a>(out: &mut Out, pairs: impl IntoIterator<Item = (&'a str, String)>) {
    let pairs: Vec<_> = pairs.into_iter().collect();
    let width = pairs.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    pairs.iter().for_each(|(name, value)| out.line(format!("{name:width$}  {value}")));
}

fn span(micros: f64) -> String {
    match micros {
        ..10.0 => format!("{micros:.1} µs"),
        ..10_000.0 => format!("{micros:.0} µs"),
        _ => format!("{:.1} ms", micros / 1e3),
    }
}

fn bytes(bytes: u64) -> String {
    match [("GiB", 30), ("MiB", 20), ("KiB", 10)].into_iter().find(|unit| bytes >> unit.1 > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => format!("{bytes} B"),
    }
}
