//! One system at one kind of work: the unit that is measured, and that rows are made of.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The size of values, unless the work is [`Work::AppendLarge`] or a replay.
pub const SMALL: usize = 100;
/// The size of theirs.
pub const LARGE: usize = 1024;

/// What is measured on a fresh server, or with none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    /// A workload of `strandlog bench`.
    Strandlog(Work, Waiting),
    /// The same work on another broker.
    Peer(Work, Peer, Mode),
    /// A bare server that makes each request durable.
    Floor(Waiting),
    /// The same, without the write.
    RoundTrip(Waiting),
    /// The disk by itself.
    Disk(Access),
}

/// The shape of a broker's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Append,
    AppendLarge,
    /// Most records open a key.
    AppendNewKeys,
    /// In batches, over HTTP.
    AppendHttp,
    /// One append at a time.
    Lone,
    /// Appends at half the speed of [`Work::Append`] in the same round.
    Paced,
    Consume,
    Tail {
        buffered: bool,
        consumer: bool,
    },
    Replay,
    KeyRead,
    Cores,
    Import,
}

/// How a server waits for requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiting {
    Parked,
    Spinning,
    /// Its client polls for the answer too, as a paced load does.
    BothSpinning,
}

/// A broker to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Peer {
    Nats,
    Valkey,
}

/// What a peer promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It logs every record to a file, and does not wait for the disk.
    Fastest,
    /// It answers an append once the disk has it.
    Durable,
    /// It has the settings that it comes with.
    Default,
}

/// What the disk does, from the start of a file to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    WriteAllocated,
    /// The same, with each write durable before it returns, as a log's must be.
    WriteDurably,
    Overwrite,
    Read,
}

impl Run {
    /// Each peer in each mode at `work`.
    pub fn peers(work: Work) -> Vec<Self> {
        let modes = |peer| [Mode::Fastest, Mode::Durable].map(|mode| Self::Peer(work, peer, mode));
        [Peer::Nats, Peer::Valkey].into_iter().flat_map(modes).collect()
    }

    /// Whether it is of Strandlog.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Strandlog(..))
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Strandlog(Work::Tail { buffered, consumer }, waiting) => {
                let receiver = if consumer { "consumer" } else { "follower" };
                let durability = if buffered { "buffered" } else { "disk" };
                write!(f, "Strandlog {receiver}, {durability}{waiting}")
            }
            Self::Strandlog(Work::AppendNewKeys, _) => f.write_str("Strandlog, new keys"),
            Self::Strandlog(Work::AppendHttp, _) => f.write_str("Strandlog over HTTP"),
            Self::Strandlog(_, waiting) => write!(f, "Strandlog{waiting}"),
            Self::Peer(_, peer, mode) => {
                let peer = if peer == Peer::Nats { "NATS JetStream" } else { "Valkey streams" };
                let mode = match mode {
                    Mode::Fastest => "fastest",
                    Mode::Durable => "durable",
                    Mode::Default => "default",
                };
                write!(f, "{peer}, {mode}")
            }
            Self::Floor(waiting) => write!(f, "the floor{waiting}"),
            Self::RoundTrip(waiting) => write!(f, "loopback round trip{waiting}"),
            Self::Disk(Access::WriteAllocated) => f.write_str("the disk, writing allocated space"),
            Self::Disk(Access::WriteDurably) => f.write_str("the disk, each write durable"),
            Self::Disk(Access::Overwrite) => f.write_str("the disk, writing over written space"),
            Self::Disk(Access::Read) => f.write_str("the disk, reading"),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Parked => "",
            Self::Spinning => ", spinning",
            Self::BothSpinning => ", both ends spinning",
        })
    }
}
