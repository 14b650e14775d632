//! What workloads find. These types are the JSON that `strandlog bench --json` prints.

mod contrast;
mod cost;
mod growth;
mod latency;
mod speed;
mod verdict;

use serde::{Deserialize, Serialize};

pub use contrast::{Contrast, Side};
pub use cost::Cost;
pub(crate) use cost::figure;
pub use growth::{Growth, MAX_GROWTH, Step};
pub(crate) use latency::Gaps;
pub use latency::{Latencies, Percentiles};
pub use speed::Speed;
pub use verdict::{Bound, Verdict};

/// The result of one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Report {
    /// Of a workload that measures speed.
    Speed(Box<Speed>),
    /// Of a workload with stuck keys.
    Growth(Box<Growth>),
    /// Of a workload that is paired with its baseline.
    Contrast(Box<Contrast>),
}
