//! The result of a workload with stuck keys: how its cost grows with its backlog.

use serde::{Deserialize, Serialize};

use super::{Bound, Cost, Verdict};

/// The most that a cost may grow when the backlog doubles. Linear is 2, quadratic 4.
pub const MAX_GROWTH: f64 = 2.3;
const MAX_RESIDENT_MIB: f64 = 320.0;

/// One run, on a server of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The records of its backlog.
    pub records: u64,
    /// How long it took, baselines included.
    pub seconds: f64,
    /// What the workload cost, without its baselines.
    pub server: Cost,
    /// The part of that which went into appending the backlog.
    pub filling: Cost,
}

/// A workload's runs at n, 2n and 4n, and the verdicts on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// The workload's name.
    pub workload: String,
    /// The runs, smallest first.
    pub steps: Vec<Step>,
    /// The growth of CPU time, of bytes read and of bytes written, each at the worse doubling.
    pub growth: [Verdict; 3],
    /// The peak memory of all runs.
    pub memory: Verdict,
    /// The workload's own figures, from the largest run.
    pub also: Vec<Verdict>,
    /// What else that run checked. Had one of these not held, it would have failed.
    pub held: Vec<String>,
}

impl Growth {
    /// Holds `steps` against the targets that all these workloads share.
    pub fn judge(workload: &str, steps: Vec<Step>, also: Vec<Verdict>, held: Vec<String>) -> Self {
        let growth = |figure, cost: fn(&Cost) -> u64| {
            let factors: Vec<f64> = steps
                .windows(2)
                .map(|pair| {
                    cost(&pair[1].server).max(1) as f64 / cost(&pair[0].server).max(1) as f64
                })
                .collect();
            let worst = factors.iter().copied().fold(0.0, f64::max);
            let each: Vec<String> = factors.iter().map(|factor| format!("{factor:.2}×")).collect();
            let basis = Some(each.join(", then "));
            Verdict { basis, ..Verdict::new(figure, worst, "×", Bound::AtMost(MAX_GROWTH)) }
        };
        let growth = [
            growth("CPU time per doubling", |cost| cost.cpu_nanos),
            growth("bytes read per doubling", |cost| cost.bytes_read),
            growth("bytes written per doubling", |cost| cost.bytes_written),
        ];
        let peak = steps.iter().map(|step| step.server.peak_resident_bytes).max().unwrap_or(0);
        let peak = peak as f64 / f64::from(1 << 20);
        let memory = Verdict::new("peak memory", peak, " MiB", Bound::Under(MAX_RESIDENT_MIB));
        Self { workload: workload.into(), steps, growth, memory, also, held }
    }

    /// Every verdict.
    pub fn verdicts(&self) -> impl Iterator<Item = &Verdict> {
        self.growth.iter().chain([&self.memory]).chain(&self.also)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missed(bytes_read: [u64; 3], peak_resident_bytes: u64) -> Vec<String> {
        let steps = bytes_read.map(|bytes_read| {
            let server = Cost { bytes_read, peak_resident_bytes, ..Cost::default() };
            Step { records: 0, seconds: 0.0, server, filling: Cost::default() }
        });
        let growth = Growth::judge("test", steps.into(), Vec::new(), Vec::new());
        growth.verdicts().filter(|verdict| !verdict.met).map(ToString::to_string).collect()
    }

    #[test]
    fn one_steep_doubling_or_too_much_memory_misses() {
        assert_eq!(missed([100, 230, 460], (320 << 20) - 1), [""; 0]);
        assert_eq!(
            missed([100, 110, 440], 320 << 20),
            [
                "bytes read per doubling: 4× (1.10×, then 4.00×; target at most 2.3×)",
                "peak memory: 320 MiB (target under 320 MiB)"
            ]
        );
        assert_eq!(missed([0, 0, 4096], 0).len(), 1);
    }
}
