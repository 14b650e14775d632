//! Cost against backlog as SVG, with a panel for each workload.
//!
//! Both axes are logarithmic and relative to the smallest run. So all panels share a scale,
//! a linear cost is a line from 1× to 4×, and a quadratic one from 1× to 16×.

use strandlog_loadgen::report::{Cost, Growth, MAX_GROWTH};

use crate::markdown::count;

const COLUMNS: usize = 3;
const LEGEND_HEIGHT: f64 = 64.0;
const PANEL: (f64, f64) = (290.0, 220.0);
const PLOT: (f64, f64) = (205.0, 150.0);
const PLOT_CORNER: (f64, f64) = (48.0, 28.0);
/// The ends of the cost axis, in doublings.
const COST_AXIS: (f64, f64) = (-0.5, 4.0);

/// A line's name and its SVG attributes.
type Style = (&'static str, &'static str);
type Figure = fn(&Cost) -> u64;

// The widths differ because the lines often coincide.
const COSTS: [(Style, Figure); 3] = [
    (("bytes written", r##"stroke="#e69f00" stroke-width="6""##), |cost| cost.bytes_written),
    (("bytes read", r##"stroke="#56b4e9" stroke-width="3.5""##), |cost| cost.bytes_read),
    (("CPU time", r##"stroke="#111" stroke-width="1.5""##), |cost| cost.cpu_nanos),
];
const GUIDES: [(Style, f64); 2] = [
    (("the target's limit", r##"stroke="#555" stroke-dasharray="5 4""##), MAX_GROWTH),
    (("quadratic", r##"stroke="#d55e00" stroke-dasharray="2 3""##), 4.0),
];
const GRID: &str = r##"stroke="#e4e4e4""##;

/// The whole chart.
pub fn draw(workloads: &[Growth]) -> String {
    let width = COLUMNS as f64 * PANEL.0;
    let height = LEGEND_HEIGHT + workloads.len().div_ceil(COLUMNS) as f64 * PANEL.1;
    let title =
        "The server's cost, relative to the smallest run, against the records in the backlog";
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="12" fill="#222">
<title>{title}</title>
<rect width="100%" height="100%" fill="#fff"/>
"##
    );
    svg += &text((16.0, 24.0), r#"font-size="15" font-weight="bold""#, title);
    let styles = COSTS.iter().rev().map(|cost| cost.0).chain(GUIDES.map(|guide| guide.0));
    for (place, (name, attributes)) in styles.enumerate() {
        let x = 16.0 + place as f64 * 160.0;
        svg += &line([(x, 44.0), (x + 28.0, 44.0)], attributes);
        svg += &text((x + 34.0, 48.0), "", name);
    }
    for (place, growth) in workloads.iter().enumerate() {
        let x = (place % COLUMNS) as f64 * PANEL.0 + PLOT_CORNER.0;
        let y = (place / COLUMNS) as f64 * PANEL.1 + PLOT_CORNER.1 + LEGEND_HEIGHT;
        svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(growth));
    }
    svg + "</svg>\n"
}

fn panel(growth: &Growth) -> String {
    let mut svg = text((0.0, -10.0), r#"font-weight="bold""#, &growth.workload);
    let Some(first) = growth.steps.first() else { return svg };
    for factor in [1.0, 2.0, 4.0, 8.0, 16.0] {
        let (left, right) = (point(1.0, factor), point(4.0, factor));
        svg += &line([left, right], GRID);
        svg += &text((-8.0, left.1 + 4.0), r#"text-anchor="end""#, &format!("{factor}×"));
    }
    for ((_, attributes), per_doubling) in GUIDES {
        svg += &line([point(1.0, 1.0), point(4.0, per_doubling * per_doubling)], attributes);
    }
    let relative = |figure: u64, first: u64| figure.max(1) as f64 / first.max(1) as f64;
    for step in &growth.steps {
        let (x, _) = point(relative(step.records, first.records), 1.0);
        svg += &text((x, PLOT.1 + 16.0), r#"text-anchor="middle""#, &count(step.records));
    }
    for ((_, attributes), of) in COSTS {
        let points = growth.steps.iter().map(|step| {
            point(
                relative(step.records, first.records),
                relative(of(&step.server), of(&first.server)),
            )
        });
        svg += &line(points, attributes);
    }
    svg
}

/// Where a relative backlog and cost fall in a plot. A cost off the scale sits on its edge.
fn point(backlog: f64, cost: f64) -> (f64, f64) {
    let (low, high) = COST_AXIS;
    (backlog.log2() / 2.0 * PLOT.0, (high - cost.log2().clamp(low, high)) / (high - low) * PLOT.1)
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, attributes: &str) -> String {
    let points: Vec<String> = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!("<polyline points=\"{}\" fill=\"none\" {attributes}/>\n", points.join(" "))
}

fn text((x, y): (f64, f64), attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{words}</text>\n")
}
