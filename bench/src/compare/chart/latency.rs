//! Latency by percentile, with a panel for each workload. All share one logarithmic scale.

use super::colour;
use crate::compare::row::Row;
use crate::compare::run::{Mode, Run, Waiting, Work};
use crate::compare::sample::Metric;
use crate::compare::summary::Summary;
use crate::compare::table::is_about_latency;
use crate::markdown::count;
use crate::svg::{BOLD, END, GRID, MIDDLE, at, line, picture, text};

/// A row, its title, and which of its runs to show.
type Panel = (Row, &'static str, fn(Run) -> bool);
/// A run, and its median at each of [`PERCENTILES`].
type Curve = (Run, Vec<f64>);

const PANELS: [Panel; 4] = [
    (Row::Latency, "One append at a time", |_| true),
    (Row::LatencyAtRate, "Appends at half the full speed", |_| true),
    (Row::Tail, "From an append to its receiver, buffered", is_buffered),
    (Row::Tail, "From an append to its receiver, on disk", |run| !is_buffered(run)),
];
const PERCENTILES: [Metric; 4] = [Metric::P50, Metric::P90, Metric::P99, Metric::P999];
const COLUMNS: usize = 2;
const TOP: f64 = 60.0;
const PLOT: (f64, f64) = (320.0, 200.0);
const PLOT_CORNER: (f64, f64) = (72.0, 28.0);
const PANEL_WIDTH: f64 = 430.0;
const LEGEND_PITCH: f64 = 16.0;

/// The whole chart, if any of its rows was measured.
pub fn draw(summaries: &[Summary<'_>]) -> Option<String> {
    let panels = PANELS.map(|panel| (panel.1, curves(summaries, panel)));
    let panels: Vec<_> = panels.iter().filter(|(_, curves)| !curves.is_empty()).collect();
    let all = || panels.iter().flat_map(|panel| &panel.1).flat_map(|curve| curve.1.iter().copied());
    let lowest = all().reduce(f64::min)?.max(1.0).log10().floor() as u32;
    let decades = (lowest, (all().reduce(f64::max)?.log10().ceil() as u32).max(lowest + 1));

    let note = "Medians of the rounds. A dashed line is a server that parks between requests, \
                a dotted one does not wait for the disk.";
    let (mut svg, mut top) = (text((16.0, 44.0), "", note), TOP);
    for side_by_side in panels.chunks(COLUMNS) {
        for (column, (title, curves)) in side_by_side.iter().enumerate() {
            let corner = (column as f64 * PANEL_WIDTH + PLOT_CORNER.0, top + PLOT_CORNER.1);
            svg += &at(corner, &panel(title, curves, decades));
        }
        let legend = side_by_side.iter().map(|panel| panel.1.len()).max().unwrap_or(0);
        top += PLOT_CORNER.1 + PLOT.1 + 44.0 + legend as f64 * LEGEND_PITCH;
    }
    Some(picture((COLUMNS as f64 * PANEL_WIDTH, top), "Latency by percentile", &svg))
}

fn is_buffered(run: Run) -> bool {
    matches!(run, Run::RoundTrip(_) | Run::Strandlog(Work::Tail { buffered: true, .. }, _))
}

fn curves(summaries: &[Summary<'_>], (row, _, shows): Panel) -> Vec<Curve> {
    let series = summaries.iter().filter(|it| it.row == row).flat_map(Summary::all_series);
    let shown = series.filter(|series| shows(series.run) && is_about_latency(row, series.run));
    shown
        .filter_map(|series| {
            let medians = PERCENTILES.iter().map(|&metric| Some(series.figure(metric)?.median));
            Some((series.run, medians.collect::<Option<_>>()?))
        })
        .collect()
}

fn panel(title: &str, curves: &[Curve], (lowest, highest): (u32, u32)) -> String {
    let x = |place: usize| place as f64 / (PERCENTILES.len() - 1) as f64 * PLOT.0;
    let y = |micros: f64| {
        (f64::from(highest) - micros.max(1.0).log10()) / f64::from(highest - lowest) * PLOT.1
    };
    let mut svg = text((0.0, -10.0), BOLD, title);
    for micros in (lowest..=highest).map(|decade| 10_u64.pow(decade)) {
        let (height, label) = match micros {
            ..1000 => (y(micros as f64), format!("{micros} µs")),
            _ => (y(micros as f64), format!("{} ms", count(micros / 1000))),
        };
        svg += &line([(0.0, height), (PLOT.0, height)], GRID);
        svg += &text((-8.0, height + 4.0), END, &label);
    }
    for (place, metric) in PERCENTILES.iter().enumerate() {
        svg += &line([(x(place), 0.0), (x(place), PLOT.1)], GRID);
        svg += &text((x(place), PLOT.1 + 16.0), MIDDLE, &metric.to_string());
    }
    for (place, (run, medians)) in curves.iter().enumerate() {
        let points = medians.iter().enumerate().map(|(place, &micros)| (x(place), y(micros)));
        let (style, legend) = (stroke(*run), PLOT.1 + 36.0 + place as f64 * LEGEND_PITCH);
        svg += &line(points, &style);
        svg += &line([(0.0, legend), (30.0, legend)], &style);
        svg += &text((38.0, legend + 4.0), "", &run.to_string());
    }
    svg
}

fn stroke(run: Run) -> String {
    let (width, dashes) = match run {
        Run::Peer(.., Mode::Fastest | Mode::Default) => (2.0, "2 3"),
        Run::Peer(.., Mode::Durable) => (2.0, "7 4"),
        Run::Strandlog(_, waiting) | Run::Floor(waiting) | Run::RoundTrip(waiting) => match waiting
        {
            Waiting::Parked => (2.0, "7 4"),
            Waiting::Spinning => (2.5, "none"),
            Waiting::BothSpinning => (1.0, "none"),
        },
        Run::Disk(_) => (2.0, "none"),
    };
    format!(r#"stroke="{}" stroke-width="{width}" stroke-dasharray="{dashes}""#, colour(run))
}
