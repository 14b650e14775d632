//! Cost against backlog as SVG, with a panel for each workload.
//!
//! Both axes are logarithmic and relative to the smallest run. So all panels share a scale,
//! a linear cost is a line from 1× to 4×, and a quadratic one from 1× to 16×.

use strandlog_loadgen::report::MAX_GROWTH;

use super::summary::Summary;
use crate::markdown::count;
use crate::svg::{BOLD, END, GRID, MIDDLE, at, line, picture, text, whisker};

const COLUMNS: usize = 3;
const LEGEND_HEIGHT: f64 = 84.0;
const PANEL: (f64, f64) = (290.0, 220.0);
const PLOT: (f64, f64) = (205.0, 150.0);
const PLOT_CORNER: (f64, f64) = (48.0, 28.0);
/// The ends of the cost axis, in doublings.
const COST_AXIS: (f64, f64) = (-0.5, 4.0);

/// The name, colour and width of each cost's line, in the order of [`Summary::costs`].
/// The widths differ because the lines often coincide.
const COSTS: [(&str, &str, f64); 3] =
    [("CPU time", "#111", 1.5), ("bytes read", "#56b4e9", 3.5), ("bytes written", "#e69f00", 6.0)];
/// The name, SVG attributes and growth per doubling of each line that is there to compare with.
const GUIDES: [(&str, &str, f64); 2] = [
    ("the target's limit", r##"stroke="#555" stroke-dasharray="5 4""##, MAX_GROWTH),
    ("quadratic", r##"stroke="#d55e00" stroke-dasharray="2 3""##, 4.0),
];

/// The whole chart.
pub fn draw(workloads: &[Summary]) -> String {
    let note =
        "Lines join the medians of the rounds. Whiskers reach from the lowest to the highest.";
    let mut svg = text((16.0, 44.0), "", note);
    let costs = COSTS.map(|(name, colour, width)| (name, stroke(colour, width)));
    let guides = GUIDES.map(|(name, attributes, _)| (name, attributes.to_owned()));
    for (place, (name, attributes)) in costs.iter().chain(&guides).enumerate() {
        let x = 16.0 + place as f64 * 160.0;
        svg += &line([(x, 64.0), (x + 28.0, 64.0)], attributes);
        svg += &text((x + 34.0, 68.0), "", name);
    }
    for (place, summary) in workloads.iter().enumerate() {
        let x = (place % COLUMNS) as f64 * PANEL.0 + PLOT_CORNER.0;
        let y = (place / COLUMNS) as f64 * PANEL.1 + PLOT_CORNER.1 + LEGEND_HEIGHT;
        svg += &at((x, y), &panel(summary));
    }
    let height = LEGEND_HEIGHT + workloads.len().div_ceil(COLUMNS) as f64 * PANEL.1;
    let title =
        "The server's cost, relative to the smallest run, against the records in the backlog";
    picture((COLUMNS as f64 * PANEL.0, height), title, &svg)
}

fn panel(summary: &Summary) -> String {
    let Summary { workload, sizes, costs, .. } = summary;
    let mut svg = text((0.0, -10.0), BOLD, workload);
    for factor in [1.0, 2.0, 4.0, 8.0, 16.0] {
        let (left, right) = (point(1.0, factor), point(4.0, factor));
        svg += &line([left, right], GRID);
        svg += &text((-8.0, left.1 + 4.0), END, &format!("{factor}×"));
    }
    for (_, attributes, per_doubling) in GUIDES {
        svg += &line([point(1.0, 1.0), point(4.0, per_doubling * per_doubling)], attributes);
    }
    let backlogs = sizes.iter().map(|&size| size as f64 / sizes[0].max(1) as f64);
    for (backlog, &size) in backlogs.clone().zip(sizes) {
        svg += &text((point(backlog, 1.0).0, PLOT.1 + 16.0), MIDDLE, &count(size));
    }
    for (curve, (_, colour, width)) in costs.iter().zip(COSTS).rev() {
        let spreads = backlogs.clone().zip(&curve.relative);
        let medians = spreads.clone().map(|(backlog, cost)| point(backlog, cost.median));
        svg += &line(medians, &stroke(colour, width));
        for (backlog, cost) in spreads.skip(1) {
            let (lowest, highest) = (point(backlog, cost.lowest), point(backlog, cost.highest));
            if lowest.1 - highest.1 >= 1.0 {
                svg += &whisker(lowest, highest, &stroke(colour, 1.0));
            }
        }
    }
    svg
}

fn stroke(colour: &str, width: f64) -> String {
    format!(r#"stroke="{colour}" stroke-width="{width}""#)
}

/// Where a relative backlog and cost fall in a plot. A cost off the scale sits on its edge.
fn point(backlog: f64, cost: f64) -> (f64, f64) {
    let (low, high) = COST_AXIS;
    (backlog.log2() / 2.0 * PLOT.0, (high - cost.log2().clamp(low, high)) / (high - low) * PLOT.1)
}
