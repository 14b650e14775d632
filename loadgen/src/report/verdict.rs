//! A figure held against its target.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The side of its target that a figure must be on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// This or less.
    AtMost(f64),
    /// Less than this.
    Under(f64),
    /// This or more.
    AtLeast(f64),
}

/// A figure, its target, and whether it met it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// What the figure is.
    pub figure: String,
    /// What it came to.
    pub measured: f64,
    /// What follows the number when it is written: `×`, ` MiB`, or nothing.
    pub unit: String,
    /// What it should be.
    pub target: Bound,
    /// Whether it is.
    pub met: bool,
    /// The measurements that it was worked out from, if any.
    pub basis: Option<String>,
}

impl Bound {
    /// Whether `measured` is on that side.
    pub fn admits(self, measured: f64) -> bool {
        match self {
            Self::AtMost(bound) => measured <= bound,
            Self::Under(bound) => measured < bound,
            Self::AtLeast(bound) => measured >= bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(bound) => write!(f, "at most {bound}"),
            Self::Under(bound) => write!(f, "under {bound}"),
            Self::AtLeast(bound) => write!(f, "at least {bound}"),
        }
    }
}

impl Verdict {
    pub(crate) fn new(figure: &str, measured: f64, unit: &str, target: Bound) -> Self {
        let met = target.admits(measured);
        Self { figure: figure.into(), measured, unit: unit.into(), target, met, basis: None }
    }

    /// A verdict on `measured ÷ baseline`, both of which are in `unit`.
    pub fn ratio(
        figure: &str,
        (measured, baseline): (f64, f64),
        unit: &str,
        target: Bound,
    ) -> Self {
        let basis = Some(format!("{measured:.0} against {baseline:.0} {unit}"));
        Self { basis, ..Self::new(figure, measured / baseline, "×", target) }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { figure, measured, unit, .. } = self;
        let decimals = if measured.fract() == 0.0 || *measured >= 100.0 { 0 } else { 2 };
        write!(f, "{figure}: {measured:.decimals$}{unit} (")?;
        if let Some(basis) = &self.basis {
            write!(f, "{basis}; ")?;
        }
        write!(f, "target {}{unit})", self.target)
    }
}
