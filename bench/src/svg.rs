//! The few shapes that the charts are made of.

/// The attributes of a grid line.
pub const GRID: &str = r##"stroke="#e4e4e4""##;
/// The attributes of a panel's heading.
pub const BOLD: &str = r#"font-weight="bold""#;
/// The attributes of text that ends at its place.
pub const END: &str = r#"text-anchor="end""#;
/// The attributes of text that is centred on its place.
pub const MIDDLE: &str = r#"text-anchor="middle""#;

/// A whole picture on white, with `title` across its top.
pub fn picture((width, height): (f64, f64), title: &str, body: &str) -> String {
    let heading = text((16.0, 24.0), r#"font-size="15" font-weight="bold""#, title);
    let title = escape(title);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="12" fill="#222">
<title>{title}</title>
<rect width="100%" height="100%" fill="#fff"/>
{heading}{body}</svg>
"##
    )
}

/// `body`, with its origin moved to a point.
pub fn at((x, y): (f64, f64), body: &str) -> String {
    format!("<g transform=\"translate({x} {y})\">\n{body}</g>\n")
}

/// A line through `points`.
pub fn line(points: impl IntoIterator<Item = (f64, f64)>, attributes: &str) -> String {
    let points: Vec<String> = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!("<polyline points=\"{}\" fill=\"none\" {attributes}/>\n", points.join(" "))
}

/// A line between two points, with a cap across each end.
pub fn whisker(from: (f64, f64), to: (f64, f64), attributes: &str) -> String {
    let upright = (from.0 - to.0).abs() < (from.1 - to.1).abs();
    let (dx, dy) = if upright { (3.0, 0.0) } else { (0.0, 3.0) };
    let cap = |(x, y): (f64, f64)| [(x - dx, y - dy), (x + dx, y + dy)];
    line([&cap(from)[..], &[from, to], &cap(to)].concat(), attributes)
}

/// A rectangle, by its top left corner and its size.
pub fn bar((x, y): (f64, f64), (width, height): (f64, f64), attributes: &str) -> String {
    format!(
        "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" {attributes}/>\n"
    )
}

/// `words`, with their baseline at a point.
pub fn text((x, y): (f64, f64), attributes: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n", escape(words))
}

fn escape(words: &str) -> String {
    words.replace('&', "&amp;").replace('<', "&lt;")
}
