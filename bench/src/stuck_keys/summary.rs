//! One workload over its rounds: each figure as a median with its spread, judged on the median.

use serde::Serialize;
use strandlog_loadgen::report::{Cost, Growth};

use crate::judged::Judged;
use crate::spread::Spread;

/// The costs whose growth is judged, in the order of [`Growth::growth`].
const COSTS: [fn(&Cost) -> u64; 3] =
    [|cost| cost.cpu_nanos, |cost| cost.bytes_read, |cost| cost.bytes_written];

/// What a workload's rounds come to.
#[derive(Serialize)]
pub struct Summary {
    /// Its name.
    pub workload: String,
    /// How many rounds finished.
    pub rounds: usize,
    /// The records of each backlog, smallest first.
    pub sizes: Vec<u64>,
    /// CPU time in nanoseconds, bytes read and bytes written.
    pub costs: [Curve; 3],
    /// The peak memory of a round.
    pub memory: Judged,
    /// The workload's own figures.
    pub also: Vec<Judged>,
    /// What held in every round.
    pub held: Vec<String>,
}

/// One cost against the backlog.
#[derive(Serialize)]
pub struct Curve {
    /// The cost at each size.
    pub absolute: Vec<Spread>,
    /// The same, over that of the round's smallest run.
    pub relative: Vec<Spread>,
    /// Its growth at the doubling whose median is the worse.
    pub growth: Judged,
}

impl Summary {
    /// Sums up `rounds`, unless there are none or they differ in shape.
    pub fn of(rounds: &[Growth]) -> Option<Self> {
        let sizes =
            |round: &Growth| round.steps.iter().map(|step| step.records).collect::<Vec<_>>();
        let first = rounds.first()?;
        if rounds.iter().any(|round| sizes(round) != sizes(first)) {
            return None;
        }
        let [cpu, read, written] = [0, 1, 2].map(|place| Curve::of(rounds, place));
        let also =
            (0..first.also.len()).map(|place| Judged::of(rounds.iter().map(|r| r.also.get(place))));
        Some(Self {
            workload: first.workload.clone(),
            rounds: rounds.len(),
            sizes: sizes(first),
            costs: [cpu?, read?, written?],
            memory: Judged::of(rounds.iter().map(|round| Some(&round.memory)))?,
            also: also.collect::<Option<_>>()?,
            held: first.held.clone(),
        })
    }
}

impl Curve {
    fn of(rounds: &[Growth], place: usize) -> Option<Self> {
        let cost = |round: &Growth, step: usize| COSTS[place](&round.steps[step].server) as f64;
        let over = |step, base| {
            Spread::of(rounds.iter().map(|r| cost(r, step).max(1.0) / cost(r, base).max(1.0)))
        };
        let steps = 0..rounds[0].steps.len();
        // The medians come first: the worse of two noisy factors is high in every round.
        let doublings = steps.clone().skip(1).filter_map(|step| over(step, step - 1));
        let worse = doublings.max_by(|a, b| a.median.total_cmp(&b.median))?;
        let absolute = |step| Spread::of(rounds.iter().map(|round| cost(round, step)));
        Some(Self {
            absolute: steps.clone().filter_map(absolute).collect(),
            relative: steps.filter_map(|step| over(step, 0)).collect(),
            growth: Judged { basis: None, ..Judged::like(&rounds[0].growth[place], worse) },
        })
    }
}

#[cfg(test)]
mod tests {
    use strandlog_loadgen::report::{Bound, Step, Verdict};

    use super::*;

    /// A round with these CPU times, and a figure of its own that should be at most 1.2.
    fn round((cpu_nanos, own): ([u64; 3], f64)) -> Growth {
        let steps = cpu_nanos.into_iter().zip([1, 2, 4]).map(|(cpu_nanos, records)| {
            let server = Cost { cpu_nanos, ..Cost::default() };
            Step { records, seconds: 0.0, server, filling: Cost::default() }
        });
        let own = Verdict::ratio("own", (own * 100.0, 100.0), "µs", Bound::AtMost(1.2));
        Growth::judge("test", steps.collect(), vec![own], Vec::new())
    }

    #[test]
    fn a_slow_run_in_a_few_rounds_moves_the_spread_and_not_the_verdict() {
        let rounds = [([100, 300, 400], 2.0), ([100, 200, 600], 1.0), ([100, 200, 400], 0.5)];
        let summary = Summary::of(&rounds.map(round)).unwrap();
        let (growth, own) = (&summary.costs[0].growth, &summary.also[0]);
        assert_eq!((growth.measured.median, growth.measured.highest, growth.met), (2.0, 3.0, true));
        assert_eq!((own.measured.to_string().as_str(), own.met), ("1.00 (0.50–2.00)", true));
        assert_eq!(own.basis.as_deref(), Some("100 against 100 µs"));
    }

    #[test]
    fn a_miss_in_most_rounds_is_a_miss() {
        let rounds = [([100, 200, 400], 1.0), ([100, 200, 500], 1.3), ([100, 200, 600], 1.4)];
        let summary = Summary::of(&rounds.map(round)).unwrap();
        assert_eq!(summary.costs.map(|curve| curve.growth.met), [false, true, true]);
        assert!(!summary.also[0].met);
    }
}
