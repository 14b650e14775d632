//! Latencies, kept to three significant digits.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const LONGEST: Duration = Duration::from_secs(3600);

/// A histogram of latencies.
#[derive(Clone, Debug)]
pub struct Latencies(Histogram<u64>);

/// A summary of [`Latencies`], in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    /// How many latencies were taken.
    pub samples: u64,
    /// The median.
    pub p50_micros: f64,
    /// The 90th percentile.
    pub p90_micros: f64,
    /// The 99th percentile.
    pub p99_micros: f64,
    /// The 99.9th percentile.
    pub p999_micros: f64,
    /// The longest.
    pub max_micros: f64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST.as_nanos() as u64, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    /// Adds one.
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    /// Adds all of `others`.
    pub(crate) fn add(&mut self, others: &Self) {
        self.0.add(&others.0).expect("all histograms have the same bounds");
    }

    /// Sums them up.
    pub fn percentiles(&self) -> Percentiles {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        Percentiles {
            samples: self.0.len(),
            p50_micros: at(0.5),
            p90_micros: at(0.9),
            p99_micros: at(0.99),
            p999_micros: at(0.999),
            max_micros: at(1.0),
        }
    }
}

/// The times from each arrival of a stream to the next.
pub(crate) struct Gaps {
    pub latencies: Latencies,
    last: Instant,
}

impl Gaps {
    /// The first gap starts now.
    pub fn from_now() -> Self {
        Self { latencies: Latencies::default(), last: Instant::now() }
    }

    /// Notes an arrival.
    #[inline]
    pub fn mark(&mut self) {
        let now = Instant::now();
        self.latencies.record(now - std::mem::replace(&mut self.last, now));
    }
}
