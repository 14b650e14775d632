//! One row over its rounds: each run's medians, and the verdicts on them.

use serde::Serialize;
use strandlog_loadgen::report::{Bound, Verdict};

use super::row::{Row, Target};
use super::run::Run;
use super::sample::{Metric, Sample};
use crate::judged::Judged;
use crate::spread::Spread;

/// What one round of a row gives.
pub type Round = Vec<(Run, Sample)>;

/// A row, and its rounds.
pub struct Summary<'a> {
    /// The row.
    pub row: Row,
    /// Its rounds that finished.
    pub rounds: &'a [Round],
}

/// One run in each round. There is at least one.
pub struct Series<'a> {
    /// The run.
    pub run: Run,
    /// What it gave each time.
    pub samples: Vec<&'a Sample>,
}

/// A target, and how it came out.
#[derive(Serialize)]
pub struct Outcome {
    /// The row's name.
    pub workload: &'static str,
    /// The figure against its target.
    #[serde(flatten)]
    pub judged: Judged,
    /// The goal on the way there, and whether the median met that.
    pub first_step: Option<(Bound, bool)>,
}

impl<'a> Summary<'a> {
    /// The runs that were made, Strandlog's first.
    pub fn all_series(&self) -> Vec<Series<'a>> {
        let mut all: Vec<_> = self.row.runs().into_iter().filter_map(|r| self.series(r)).collect();
        all.sort_by_key(|series| !series.run.is_ours());
        all
    }

    /// The outcome of each target whose runs were all made.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let workload = self.row.name();
        let against_others = self.row.targets().into_iter().filter_map(|target| {
            let judged = self.judge(&target)?;
            let first_step = target.first_step.map(|it| (it, it.admits(judged.measured.median)));
            Some(Outcome { workload, judged, first_step })
        });
        let own = self.all_series().into_iter().flat_map(|Series { samples, .. }| {
            (0..samples[0].also.len()).filter_map(move |place| {
                let judged = Judged::of(samples.iter().map(|sample| sample.also.get(place)))?;
                Some(Outcome { workload, judged, first_step: None })
            })
        });
        against_others.chain(own).collect()
    }

    fn series(&self, run: Run) -> Option<Series<'a>> {
        let find = |round: &'a Round| round.iter().find(|made| made.0 == run).map(|made| &made.1);
        let samples: Vec<&Sample> = self.rounds.iter().map(find).collect::<Option<_>>()?;
        (!samples.is_empty()).then_some(Series { run, samples })
    }

    /// The ratio is taken within each round, so that a slow spell moves both its sides.
    fn judge(&self, target: &Target) -> Option<Judged> {
        let ((run, metric), (baselines, their_metric)) = (target.ours, &target.baselines);
        let baselines: Vec<_> = baselines.iter().map(|&r| self.series(r)).collect::<Option<_>>()?;
        let median = |series: &Series<'_>| series.figure(*their_metric).map_or(0.0, |it| it.median);
        let best = baselines.iter().max_by(|a, b| median(a).total_cmp(&median(b)))?;
        let unit = match baselines.len() {
            1 => metric.unit().to_owned(),
            _ => format!("{} of {}", metric.unit(), best.run),
        };
        let verdict = |(ours, theirs): (&&Sample, &&Sample)| {
            let figures = (metric.of(ours)?, their_metric.of(theirs)?);
            Some(Verdict::ratio(&target.figure, figures, &unit, target.bound))
        };
        let ours = self.series(run)?;
        let verdicts: Vec<_> = ours.samples.iter().zip(&best.samples).map(verdict).collect();
        Judged::of(verdicts.iter().map(Option::as_ref))
    }
}

impl Series<'_> {
    /// Its `metric`, if it has one.
    pub fn figure(&self, metric: Metric) -> Option<Spread> {
        Spread::of(self.samples.iter().filter_map(|sample| metric.of(sample)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::run::{Waiting, Work};
    use super::*;

    /// A round of `append` with these speeds: Strandlog's, and then the peers'.
    fn round(speeds: &[f64]) -> Round {
        let ours = Run::Strandlog(Work::Append, Waiting::Parked);
        let sample = |&records_per_second| Sample { records_per_second, ..Sample::default() };
        [ours].into_iter().chain(Run::peers(Work::Append)).zip(speeds.iter().map(sample)).collect()
    }

    #[test]
    fn the_peer_is_the_one_with_the_best_median_and_ratios_are_taken_within_rounds() {
        let rounds = [
            round(&[900.0, 500.0, 10.0, 100.0, 20.0]),
            round(&[400.0, 30.0, 10.0, 50.0, 20.0]),
            round(&[2400.0, 40.0, 10.0, 200.0, 20.0]),
        ];
        let outcomes = Summary { row: Row::Append, rounds: &rounds }.outcomes();
        let [Outcome { judged, first_step, .. }] = &outcomes[..] else { panic!("not one outcome") };
        assert_eq!(judged.measured.to_string(), "9.00 (8.00–12.0)");
        assert_eq!((judged.met, *first_step), (false, Some((Bound::AtLeast(3.0), true))));
        let basis = "900 against 100 records/s of Valkey streams, fastest";
        assert_eq!(judged.basis.as_deref(), Some(basis));
    }

    #[test]
    fn nothing_is_judged_against_only_some_of_the_peers() {
        let rounds = [round(&[900.0, 50.0, 10.0])];
        assert!(Summary { row: Row::Append, rounds: &rounds }.outcomes().is_empty());
    }
}
