//! Rows that may not be data. Nothing proves it, so they are imported and pointed out.

use super::cells::Row;
use crate::import::rows::Sink;

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

/// Watches the first and last rows of a table.
#[derive(Default)]
pub struct Oddities {
    rows: u64,
    /// The first row's line, if it has no digit.
    wordy_line: Option<u64>,
    /// Whether the second row has a number.
    numbers_follow: bool,
    totals_line: Option<u64>,
}

impl Oddities {
    /// Takes in a row that became a record.
    #[inline]
    pub fn see(&mut self, line: u64, row: Row<'_>) {
        let has_digit = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit());
        let is_number = |cell: &str| has_digit(cell) && cell.trim().parse::<f64>().is_ok();
        match self.rows {
            0 => self.wordy_line = (!has_digit(row.text)).then_some(line),
            1 => self.numbers_follow = row.cells().any(is_number),
            _ => {}
        }
        self.rows += 1;
        let is_totals = TOTALS.iter().any(|word| row.cell(0).eq_ignore_ascii_case(word));
        self.totals_line = is_totals.then_some(line);
    }

    /// Tells of what it saw, once the table has ended.
    pub fn report(self, sink: &mut impl Sink) {
        if let Some(line) = self.wordy_line.filter(|_| self.numbers_follow) {
            sink.note(format!("may have units on line {line}, which count as a row"));
        }
        if let Some(line) = self.totals_line {
            sink.note(format!("may have totals on line {line}, which count as a row"));
        }
    }
}
