//! The result of a workload that measures speed.

use serde::{Deserialize, Serialize};

use super::{Cost, Percentiles, Verdict};

/// How fast a workload ran, and what that cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    /// The workload's name.
    pub workload: String,
    /// The records that were timed.
    pub records: u64,
    /// The bytes of each value.
    pub size: usize,
    /// The keys that they were drawn from.
    pub keys: u32,
    /// The records that were due each second, if the load was open-loop.
    pub rate: Option<u64>,
    /// How long they took.
    pub seconds: f64,
    /// The throughput.
    pub records_per_second: f64,
    /// The throughput, counting values only.
    pub value_bytes_per_second: f64,
    /// Of what [`Timed::latency_of`](crate::Timed::latency_of) names.
    pub latency: Percentiles,
    /// What it cost the server.
    pub server: Cost,
    /// The generator's own CPU time. Near `seconds`, the generator may have been the limit.
    pub load_cpu_nanos: u64,
    /// The targets of a workload that measures its own baseline.
    pub also: Vec<Verdict>,
}
