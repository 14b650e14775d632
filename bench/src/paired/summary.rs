//! One workload over its rounds: each figure as a median with its spread, judged on the median.

use serde::Serialize;
use strandlog_loadgen::report::{Contrast, Side};

use crate::judged::Judged;
use crate::spread::Spread;

/// What a workload's rounds come to.
#[derive(Serialize)]
pub struct Summary {
    /// Its name.
    pub workload: String,
    /// Its size.
    pub records: u64,
    /// How many rounds finished.
    pub rounds: usize,
    /// Its figures.
    pub verdicts: Vec<Judged>,
    /// What held in every round.
    pub held: Vec<String>,
    /// Each part that was timed.
    pub parts: Vec<Part>,
}

/// One side of a workload over its rounds. What it did not measure is `None`.
#[derive(Serialize)]
pub struct Part {
    /// What was done.
    pub name: String,
    /// Its records or objects a second.
    pub speed: Option<Spread>,
    /// Its median latency.
    pub p50_micros: Option<Spread>,
    /// The 99th percentile.
    pub p99_micros: Option<Spread>,
    /// The share of a core that the server used.
    pub server_cpu: Option<Spread>,
    /// The same for the load and its own store.
    pub load_cpu: Option<Spread>,
    /// The server's peak memory.
    pub peak_resident_bytes: Option<Spread>,
}

impl Summary {
    /// Sums up `rounds`, unless there are none or they differ in shape.
    pub fn of(rounds: &[Contrast]) -> Option<Self> {
        let shape = |round: &Contrast| (round.records, round.sides.len(), round.verdicts.len());
        let first = rounds.first()?;
        if rounds.iter().any(|round| shape(round) != shape(first)) {
            return None;
        }
        let verdicts = (0..first.verdicts.len())
            .map(|place| Judged::of(rounds.iter().map(|round| round.verdicts.get(place))));
        Some(Self {
            workload: first.workload.clone(),
            records: first.records,
            rounds: rounds.len(),
            verdicts: verdicts.collect::<Option<_>>()?,
            held: first.held.clone(),
            parts: (0..first.sides.len()).map(|place| Part::of(rounds, place)).collect(),
        })
    }
}

impl Part {
    fn of(rounds: &[Contrast], place: usize) -> Self {
        let spread = |figure: fn(&Side) -> Option<f64>| {
            Spread::of(rounds.iter().filter_map(|round| figure(&round.sides[place])))
        };
        Self {
            name: rounds[0].sides[place].name.clone(),
            speed: spread(|side| Some(side.speed())),
            p50_micros: spread(|side| Some(side.latency?.p50_micros)),
            p99_micros: spread(|side| Some(side.latency?.p99_micros)),
            server_cpu: spread(|side| Some(side.server?.cpu_nanos as f64 / 1e9 / side.seconds)),
            load_cpu: spread(|side| Some(side.load_cpu_nanos as f64 / 1e9 / side.seconds)),
            peak_resident_bytes: spread(|side| Some(side.server?.peak_resident_bytes as f64)),
        }
    }
}
