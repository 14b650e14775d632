//! Aligned columns for people.

use super::{Out, escape};

/// Adds `rows` with each column as wide as its widest cell.
pub fn put(out: &mut Out, rows: impl Iterator<Item = Vec<String>>) {
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.iter().map(|cell| escape::text(cell)).collect()).collect();
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        out.line(line.trim_end());
    }
}
