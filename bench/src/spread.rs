//! One figure over several rounds.

use std::fmt;

use serde::Serialize;

use crate::markdown::figure;

/// The median of some measurements, with the lowest and the highest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    /// The middle one, or the mean of the two in the middle.
    pub median: f64,
    /// The lowest.
    pub lowest: f64,
    /// The highest.
    pub highest: f64,
}

impl Spread {
    /// The spread of `measurements`, if there are any.
    pub fn of(measurements: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = measurements.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Some(Self { median, lowest: sorted[0], highest: sorted[last] })
    }

    /// The same, in a unit that is `unit` times as large.
    pub fn per(self, unit: f64) -> Self {
        Self {
            median: self.median / unit,
            lowest: self.lowest / unit,
            highest: self.highest / unit,
        }
    }

    /// Such as `2.10× (1.95–2.31)`. The range is left out if its ends read the same.
    pub fn with_unit(self, unit: &str) -> String {
        let [median, lowest, highest] = [self.median, self.lowest, self.highest].map(figure);
        if lowest == highest {
            return format!("{median}{unit}");
        }
        format!("{median}{unit} ({lowest}–{highest})")
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_unit(""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_an_outlier_and_the_range_shows_it() {
        let text = |all: &[f64]| Spread::of(all.to_vec()).map(|spread| spread.with_unit("×"));
        assert_eq!(text(&[9.0, 1.0, 2.0]).unwrap(), "2.00× (1.00–9.00)");
        assert_eq!(text(&[6.0, 4.0]).unwrap(), "5.00× (4.00–6.00)");
        assert_eq!(text(&[3.0]).unwrap(), "3.00×");
        assert_eq!(text(&[]), None);
    }
}
