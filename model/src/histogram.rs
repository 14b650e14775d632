//! Latencies in fixed buckets, which add up over shards and subtract over time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How many latencies fell into each bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Histogram {
    /// One for each of [`Histogram::BOUNDS_MICROS`], and one for all that took longer.
    pub counts: [u64; 19],
    /// Their sum.
    pub nanos: u64,
}

impl Histogram {
    /// The longest latency of each bucket. These never change.
    pub const BOUNDS_MICROS: [u64; 18] = [
        25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
        500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
    ];

    /// Takes in one.
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        let nanos = latency.as_nanos() as u64;
        self.counts[Self::BOUNDS_MICROS.partition_point(|&bound| bound * 1000 < nanos)] += 1;
        self.nanos = self.nanos.wrapping_add(nanos);
    }

    /// Takes in all of `other`.
    pub fn add(&mut self, other: &Self) {
        *self = self.combine(other, u64::saturating_add);
    }

    /// Those that came after `earlier` was taken.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, by: fn(u64, u64) -> u64) -> Self {
        let counts = std::array::from_fn(|bucket| by(self.counts[bucket], other.counts[bucket]));
        Self { counts, nanos: by(self.nanos, other.nanos) }
    }

    /// The lowest bound that `share` of them are within; [`Duration::MAX`] if that is beyond the
    /// last, and `None` if it is empty.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let wanted = share * self.counts.iter().map(|&count| count as f64).sum::<f64>();
        let mut seen = 0.0;
        let bucket = self.counts.iter().position(|&count| {
            seen += count as f64;
            count > 0 && seen >= wanted
        })?;
        Some(Self::BOUNDS_MICROS.get(bucket).map_or(Duration::MAX, |&it| Duration::from_micros(it)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_the_bound_of_its_bucket() {
        let (mut histogram, micros) = (Histogram::default(), Duration::from_micros);
        assert_eq!(histogram.quantile(0.5), None);
        (0..98).for_each(|_| histogram.record(micros(100)));
        let earlier = histogram.clone();
        [101, 20_000_000].into_iter().for_each(|latency| histogram.record(micros(latency)));
        let quantiles = [0.5, 0.99, 1.0].map(|share| histogram.quantile(share).unwrap());
        assert_eq!(quantiles, [micros(100), micros(250), Duration::MAX]);
        assert_eq!(histogram.since(&earlier).quantile(0.5), Some(micros(250)));
    }
}
