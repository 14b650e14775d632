//! Markdown tables, and the numbers in them.

/// A table with one row for each of `rows`.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut text = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
    for row in rows {
        text += &format!("| {} |\n", row.join(" | "));
    }
    text
}

/// `number` to three significant digits, with its thousands set off.
pub fn figure(number: f64) -> String {
    match number {
        ..9.995 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => {
            let unit = 10_f64.powi((number.log10() as i32 - 2).max(0));
            count(((number / unit).round() * unit) as u64)
        }
    }
}

/// `number` exactly, with its thousands set off.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// The word for a target that is `met`, or is not.
pub fn outcome(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_keep_three_digits() {
        let figures = [0.123, 12.34, 99.99, 123.4, 1_004_567.0].map(super::figure);
        assert_eq!(figures, ["0.12", "12.3", "100", "123", "1,000,000"]);
    }
}
