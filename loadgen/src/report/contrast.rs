//! The result of a workload that is paired with its baseline.

use serde::{Deserialize, Serialize};

use super::{Cost, Latencies, Percentiles, Verdict};
use crate::spent::Spent;

/// What a workload and its baseline did, and the verdicts on that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contrast {
    /// The workload's name.
    pub workload: String,
    /// Its size.
    pub records: u64,
    /// The bytes of each value.
    pub size: usize,
    /// How long it all took.
    pub seconds: f64,
    /// Each part that was timed.
    pub sides: Vec<Side>,
    /// Its figures.
    pub verdicts: Vec<Verdict>,
    /// What else it checked. Had one of these not held, it would have failed.
    pub held: Vec<String>,
}

/// One timed part of a workload, or of its baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    /// What was done.
    pub name: String,
    /// The records of that, or the objects if no server took part.
    pub records: u64,
    /// How long they took.
    pub seconds: f64,
    /// How long each took, if that was measured.
    pub latency: Option<Percentiles>,
    /// What it cost the server, if one took part.
    pub server: Option<Cost>,
    /// The generator's own CPU time, with that of its own store.
    pub load_cpu_nanos: u64,
}

impl Side {
    pub(crate) fn new(name: &str, records: u64, spent: Spent) -> Self {
        Self {
            name: name.into(),
            records,
            seconds: spent.elapsed.as_secs_f64(),
            latency: None,
            server: Some(spent.server).filter(|cost| *cost != Cost::default()),
            load_cpu_nanos: spent.load_cpu.as_nanos() as u64,
        }
    }

    /// One that timed each of its records.
    pub(crate) fn timed(name: &str, spent: Spent, latencies: &Latencies) -> Self {
        let latency = latencies.percentiles();
        Self { latency: Some(latency), ..Self::new(name, latency.samples, spent) }
    }

    /// Its records a second.
    pub fn speed(&self) -> f64 {
        self.records as f64 / self.seconds
    }
}
