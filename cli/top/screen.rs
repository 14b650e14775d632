//! A view of `top` for people.

use super::sample::{Group, View};
use crate::notation::size;
use crate::output::{Out, table};

/// The groups that fit a terminal of the usual height, below the figures.
const GROUPS: usize = 10;

/// Puts `view` in the place of the one before.
pub fn redraw(out: &mut Out, view: &View) {
    out.buffer.extend_from_slice(b"\x1b[H\x1b[J");
    put(out, view, GROUPS);
}

/// Adds `view`, with up to `most` groups.
pub fn put(out: &mut Out, view: &View, most: usize) {
    let rates = view.per_second.iter().map(|(&name, &rate)| match name {
        "cpu_nanos" => ["cpu".to_owned(), format!("{:.0}%", rate / 1e7)],
        _ => [name.replace('_', " "), format!("{}/s", amount(name, rate))],
    });
    let gauges =
        view.now.iter().map(|(&name, &it)| [name.replace('_', " "), amount(name, it as f64)]);
    let (mut rates, mut gauges) = (rates.peekable(), gauges.peekable());
    let rows = std::iter::from_fn(|| {
        rates.peek().or(gauges.peek())?;
        Some([rates.next().unwrap_or_default(), gauges.next().unwrap_or_default()].concat())
    });
    table::put(out, rows);
    for (name, latency) in &view.latency {
        let (p50, p99) = (within(latency.p50_micros), within(latency.p99_micros));
        out.line(format_args!("{name} latency: p50 {p50}, p99 {p99}"));
    }
    if !view.groups.is_empty() {
        let titles = ["GROUP", "LAG", "IN_FLIGHT", "WAITING_KEYS", "BLOCKED_KEYS", "CONSUMERS"];
        let rows = view.groups.iter().take(most).map(row);
        out.line("");
        table::put(out, std::iter::once(titles.map(str::to_owned).to_vec()).chain(rows));
    }
    if view.groups.len() > most {
        out.line(format_args!("and {} more", view.groups.len() - most));
    }
}

fn amount(name: &str, figure: f64) -> String {
    if name.contains("bytes") { size::rough(figure) } else { format!("{figure:.0}") }
}

fn within(micros: u64) -> String {
    match micros {
        ..1000 => format!("within {micros} µs"),
        1000..=10_000_000 => format!("within {} ms", micros as f64 / 1e3),
        _ => "over 10 s".to_owned(),
    }
}

fn row(group: &Group) -> Vec<String> {
    let figures =
        [group.lag, group.in_flight, group.waiting_keys, group.blocked_keys, group.consumers];
    std::iter::once(group.name.clone()).chain(figures.map(|it| it.to_string())).collect()
}
