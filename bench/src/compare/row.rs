//! The rows of the comparison: what each runs, and what it is held against.

use std::str::FromStr;

use strandlog_loadgen::report::Bound::{self, AtLeast, AtMost};

use super::run::Waiting::{BothSpinning, Parked, Spinning};
use super::run::{Access, Mode, Peer, Run, Waiting, Work};
use super::sample::Metric;

/// One workload with its baselines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    Append,
    AppendNewKeys,
    AppendLarge,
    Replay,
    LatencyAtRate,
    Latency,
    Tail,
    Consume,
    KeyRead,
    Cores,
    Import,
    AppendHttp,
}

/// A figure of one run over a figure of the best of some others, and what that should be.
pub struct Target {
    /// What the ratio is.
    pub figure: String,
    /// The run that is judged.
    pub ours: (Run, Metric),
    /// Those that it is held against. The one with the highest median counts.
    pub baselines: (Vec<Run>, Metric),
    /// A goal on the way.
    pub first_step: Option<Bound>,
    /// The goal.
    pub bound: Bound,
}

const APPEND: Run = Run::Strandlog(Work::Append, Parked);
const DEFAULT_NATS: Run = Run::Peer(Work::Append, Peer::Nats, Mode::Default);
const DISK_WRITES: [Run; 2] = [Run::Disk(Access::WriteAllocated), Run::Disk(Access::Overwrite)];
/// Latencies are judged with spinning servers, and shown with parked ones too.
const WAITINGS: [Waiting; 2] = [Spinning, Parked];

impl Row {
    /// In the order of a round, in which rows that share a run are neighbours.
    pub const ALL: [Self; 12] = [
        Self::Append,
        Self::AppendNewKeys,
        Self::LatencyAtRate,
        Self::Latency,
        Self::Tail,
        Self::AppendLarge,
        Self::Replay,
        Self::Consume,
        Self::KeyRead,
        Self::Cores,
        Self::Import,
        Self::AppendHttp,
    ];

    /// Its name in `--workloads` and in the results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::AppendNewKeys => "append-new-keys",
            Self::AppendLarge => "append-1k",
            Self::Replay => "replay",
            Self::LatencyAtRate => "latency-rate",
            Self::Latency => "latency",
            Self::Tail => "tail",
            Self::Consume => "consume",
            Self::KeyRead => "key-read",
            Self::Cores => "cores",
            Self::Import => "import",
            Self::AppendHttp => "append-http",
        }
    }

    /// Its runs, in the order in which they are made. Strandlog's is next to its baseline.
    pub fn runs(self) -> Vec<Run> {
        let ours = |work| Run::Strandlog(work, Parked);
        let beside_floor =
            |work| WAITINGS.map(|waiting| [Run::Strandlog(work, waiting), Run::Floor(waiting)]);
        match self {
            Self::Append => [Run::peers(Work::Append), vec![APPEND]].concat(),
            Self::AppendNewKeys => vec![APPEND, ours(Work::AppendNewKeys)],
            Self::AppendLarge => {
                let work = Work::AppendLarge;
                let [allocated, written] = DISK_WRITES;
                let disk = vec![allocated, Run::Disk(Access::WriteDurably), written];
                [Run::peers(work), vec![ours(work)], disk].concat()
            }
            Self::Replay => vec![Run::Disk(Access::Read), ours(Work::Replay)],
            Self::LatencyAtRate => [vec![APPEND], beside_floor(Work::Paced).concat()].concat(),
            Self::Latency => [beside_floor(Work::Lone).concat(), Run::peers(Work::Lone)].concat(),
            Self::Tail => {
                let mut runs = Vec::new();
                for buffered in [true, false] {
                    for waiting in WAITINGS {
                        let [follower, consumer] = tails(buffered, waiting);
                        runs.extend([follower, bare(buffered, waiting), consumer]);
                    }
                    runs.push(bare(buffered, BothSpinning));
                }
                runs
            }
            Self::Consume => [Run::peers(Work::Consume), vec![ours(Work::Consume)]].concat(),
            Self::KeyRead => vec![ours(Work::KeyRead)],
            Self::Cores => vec![ours(Work::Cores)],
            Self::Import => vec![ours(Work::Import)],
            Self::AppendHttp => vec![DEFAULT_NATS, ours(Work::AppendHttp)],
        }
    }

    /// Its targets, except those that `strandlog bench` judges by itself.
    pub fn targets(self) -> Vec<Target> {
        use Metric::{Bytes, P50, P99, P999, Speed};
        let speed =
            |figure: &str, work, metric, baselines, first_step: Option<f64>, bound| Target {
                figure: figure.into(),
                ours: (Run::Strandlog(work, Parked), metric),
                baselines: (baselines, metric),
                first_step: first_step.map(AtLeast),
                bound: AtLeast(bound),
            };
        let over_peer =
            |work| speed("speed over the peer's", work, Speed, Run::peers(work), Some(3.0), 10.0);
        let over_floor =
            |work, ours: Metric, floors: Metric, first_step: Option<f64>, bound| Target {
                figure: format!("{ours} over the floor's {floors}"),
                ours: (Run::Strandlog(work, Spinning), ours),
                baselines: (vec![Run::Floor(Spinning)], floors),
                first_step: first_step.map(AtMost),
                bound: AtMost(bound),
            };
        match self {
            Self::Append => vec![over_peer(Work::Append)],
            Self::Consume => vec![over_peer(Work::Consume)],
            Self::AppendNewKeys => {
                let figure = "speed over that of `append`";
                vec![speed(figure, Work::AppendNewKeys, Speed, vec![APPEND], Some(0.25), 0.5)]
            }
            Self::AppendHttp => {
                let figure = "speed over JetStream's default publish rate";
                vec![speed(figure, Work::AppendHttp, Speed, vec![DEFAULT_NATS], None, 3.0)]
            }
            Self::AppendLarge => {
                let figure = "values over the disk's raw writes";
                vec![speed(figure, Work::AppendLarge, Bytes, DISK_WRITES.into(), Some(0.35), 0.7)]
            }
            Self::Replay => {
                let (figure, disk) = ("values over the disk's raw reads", Run::Disk(Access::Read));
                vec![speed(figure, Work::Replay, Bytes, vec![disk], None, 0.7)]
            }
            Self::Latency => vec![
                over_floor(Work::Lone, P50, P50, Some(2.0), 1.2),
                over_floor(Work::Lone, P99, P99, None, 1.5),
            ],
            Self::LatencyAtRate => vec![
                over_floor(Work::Paced, P99, P99, None, 5.0),
                over_floor(Work::Paced, P999, P99, None, 20.0),
            ],
            Self::Tail => [true, false].into_iter().flat_map(tail_targets).collect(),
            Self::KeyRead | Self::Cores | Self::Import => Vec::new(),
        }
    }
}

fn tails(buffered: bool, waiting: Waiting) -> [Run; 2] {
    [false, true].map(|consumer| Run::Strandlog(Work::Tail { buffered, consumer }, waiting))
}

/// The least that a tail can take.
fn bare(buffered: bool, waiting: Waiting) -> Run {
    if buffered { Run::RoundTrip(waiting) } else { Run::Floor(waiting) }
}

fn tail_targets(buffered: bool) -> impl Iterator<Item = Target> {
    let (durability, baseline, bound) =
        if buffered { ("buffered", "a round trip's", 2.0) } else { ("disk", "the floor's", 1.4) };
    let receivers = ["follower", "consumer"].into_iter().zip(tails(buffered, Spinning));
    receivers.map(move |(receiver, run)| Target {
        figure: format!("`{durability}`: a {receiver}'s p50 over {baseline}"),
        ours: (run, Metric::P50),
        baselines: (vec![bare(buffered, Spinning)], Metric::P50),
        first_step: None,
        bound: AtMost(bound),
    })
}

impl FromStr for Row {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|row| row.name() == text);
        found.ok_or_else(|| format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_runs_all_that_its_targets_need() {
        for row in Row::ALL {
            for Target { figure, ours, baselines, .. } in row.targets() {
                let mut needed = baselines.0.iter().chain([&ours.0]);
                assert!(needed.all(|run| row.runs().contains(run)), "{}: {figure}", row.name());
            }
        }
    }
}
