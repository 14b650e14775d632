//! A figure over several rounds, held against its target.

use serde::Serialize;
use strandlog_loadgen::report::{Bound, Verdict};

use crate::markdown::outcome;
use crate::spread::Spread;

/// A figure, its target, and whether its median met it.
#[derive(Serialize)]
pub struct Judged {
    /// What the figure is.
    pub figure: String,
    /// What it came to.
    pub measured: Spread,
    /// What follows its number.
    pub unit: String,
    /// What it should be.
    pub target: Bound,
    /// Whether it is.
    pub met: bool,
    /// The measurements behind it, in the round that is nearest to the median.
    pub basis: Option<String>,
}

impl Judged {
    /// From each round's verdict on one figure, if there are rounds and each has one.
    pub fn of<'a>(rounds: impl IntoIterator<Item = Option<&'a Verdict>>) -> Option<Self> {
        let verdicts: Vec<&Verdict> = rounds.into_iter().collect::<Option<_>>()?;
        let measured = Spread::of(verdicts.iter().map(|verdict| verdict.measured))?;
        let distance = |verdict: &Verdict| (verdict.measured - measured.median).abs();
        let nearest = verdicts.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        Some(Self::like(nearest, measured))
    }

    /// The figure and target of `verdict`, with `measured` in place of its one measurement.
    pub fn like(verdict: &Verdict, measured: Spread) -> Self {
        let Verdict { figure, unit, target, basis, .. } = verdict.clone();
        Self { figure, measured, unit, target, met: target.admits(measured.median), basis }
    }
}

/// The header of a table of [`rows`].
pub const HEADER: [&str; 4] = ["Workload", "Figure", "Target", "Outcome"];

/// The rows of a workload: one for each fact that `held`, and one for each of its `figures`.
pub fn rows(
    workload: &str,
    held: &[String],
    figures: &[Judged],
) -> impl Iterator<Item = Vec<String>> {
    let facts = held.iter().map(|fact| (fact.clone(), "in every round".to_owned(), true));
    let figures = figures.iter().map(|judged| {
        let Judged { figure, measured, unit, target, met, basis } = judged;
        let basis = basis.as_ref().map(|basis| format!("; {basis}")).unwrap_or_default();
        (format!("{figure}: {}{basis}", measured.with_unit(unit)), format!("{target}{unit}"), *met)
    });
    facts.chain(figures).map(move |(figure, target, met)| {
        vec![format!("`{workload}`"), figure, target, outcome(met).into()]
    })
}
