//! Throughput as bars, with a panel and a scale for each workload.

use super::colour;
use crate::compare::row::Row;
use crate::compare::run::{Mode, Run};
use crate::compare::sample::Metric;
use crate::compare::summary::Summary;
use crate::markdown::figure;
use crate::spread::Spread;
use crate::svg::{BOLD, END, at, bar, picture, text, whisker};

const PANELS: [(Row, &str, Metric); 4] = [
    (Row::Append, "Append 100-byte values, records a second", Metric::Speed),
    (Row::Consume, "Consume and acknowledge 100-byte values, records a second", Metric::Speed),
    (Row::AppendLarge, "Append 1 KiB values, MB of values a second", Metric::Bytes),
    (Row::Replay, "Replay 1 KiB values from a cold disk, MB of values a second", Metric::Bytes),
];
const WIDTH: f64 = 820.0;
const TOP: f64 = 84.0;
/// Where bars start, and the length of the longest.
const BARS: (f64, f64) = (270.0, 460.0);
const PITCH: f64 = 22.0;

/// The whole chart, if any of its rows was measured.
pub fn draw(summaries: &[Summary<'_>]) -> Option<String> {
    let note = "Medians, with whiskers from the lowest to the highest. \
                A pale bar does not wait for the disk.";
    let (mut svg, mut top) = (text((16.0, 44.0), "", note), TOP);
    for (row, title, metric) in PANELS {
        let Some(summary) = summaries.iter().find(|summary| summary.row == row) else { continue };
        let series = summary.all_series().into_iter();
        let bars: Vec<_> = series.filter_map(|it| Some((it.run, it.figure(metric)?))).collect();
        if !bars.is_empty() {
            svg += &at((0.0, top), &(text((16.0, -8.0), BOLD, title) + &panel(&bars)));
            top += bars.len() as f64 * PITCH + 40.0;
        }
    }
    (top > TOP).then(|| picture((WIDTH, top - 28.0), "Throughput of a server on one core", &svg))
}

fn panel(bars: &[(Run, Spread)]) -> String {
    let longest = bars.iter().map(|(_, spread)| spread.highest).fold(0.0, f64::max);
    let x = |figure: f64| BARS.0 + figure / longest * BARS.1;
    let mut svg = String::new();
    for (place, &(run, spread)) in bars.iter().enumerate() {
        let middle = (place as f64 + 0.5) * PITCH;
        let opacity = if matches!(run, Run::Peer(.., Mode::Fastest)) { 0.45 } else { 1.0 };
        let fill = format!(r#"fill="{}" fill-opacity="{opacity}""#, colour(run));
        svg += &text((BARS.0 - 8.0, middle + 4.0), END, &run.to_string());
        svg += &bar((BARS.0, middle - 8.0), (x(spread.median) - BARS.0, 16.0), &fill);
        let (lowest, highest) = ((x(spread.lowest), middle), (x(spread.highest), middle));
        if highest.0 - lowest.0 >= 1.0 {
            svg += &whisker(lowest, highest, r##"stroke="#111""##);
        }
        svg += &text((highest.0 + 6.0, middle + 4.0), "", &figure(spread.median));
    }
    svg
}
