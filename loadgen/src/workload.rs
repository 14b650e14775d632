//! The workloads' names and sizes.

use std::str::FromStr;

use strandlog_model::{Error, Result};

/// A workload that measures speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timed {
    /// Pipelined appends.
    Append,
    /// One append at a time, or appends at a fixed rate.
    Latency,
    /// A group that acknowledges each record, until its acks are durable.
    Consume,
    /// From an append to a follower's or a consumer's hands.
    Tail,
    /// A whole topic, read from a cold disk.
    Replay,
    /// One cold key among many records.
    KeyRead,
    /// Two shards on two cores against one, with no sockets.
    Cores,
    /// A file, imported twenty times over.
    Import,
    /// Appends in batches over HTTP.
    AppendHttp,
}

/// Who receives the records of `tail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// A reader that follows the topic.
    Follower,
    /// A consumer of a group, which acknowledges each.
    Consumer,
}

/// A workload that measures how cost grows while keys are stuck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    /// The whole backlog is one held key, and healthy keys come after it.
    BlockedKey,
    /// One record is held while all others are acknowledged.
    OneHole,
    /// Every second key is acknowledged, and then the server is killed.
    ManyHoles,
    /// One of eight consumers takes ten seconds a record.
    SlowConsumer,
    /// Every key is nacked for an hour, with four records behind it.
    BlockedKeys,
    /// One key in a hundred always fails.
    Poison,
    /// Consumers join and leave while keys are out.
    Churn,
    /// Interleaved keys are released one at a time.
    Drain,
    /// Every record opens a key, under many live subscriptions.
    Wide,
}

/// A workload of the object tier, a system of record, tenants, extensions or Kafka. Each has its own baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paired {
    /// Appends while a store takes the log, against those with no store.
    AppendUpload,
    /// Appends at `store` durability, against one put.
    AppendStore,
    /// A topic that is only in the store is read, against downloading its objects.
    ColdScan,
    /// The requests for a key that is only in the store.
    ColdKey,
    /// What retention leaves on the disk, with an unacknowledged record in each segment.
    Pinned,
    /// The same with a store, and what it leaves there.
    PinnedStore,
    /// Appends that each expect a version, against plain ones.
    AppendExpect,
    /// Appends that each have an id, against plain ones.
    AppendId,
    /// A lone append that waits for its ack, against one that does not.
    WaitFor,
    /// What a tenant costs, and the last to be made against the first.
    Tenants,
    /// A quiet tenant's appends beside one that floods and replays, against those alone.
    Neighbour,
    /// Appends over TLS with a token, against plain ones.
    AppendTls,
    /// Appends to a topic with no extension, against those to a build with none.
    AppendLean,
    /// Appends through a WASM hook that accepts all, against plain ones.
    AppendHook,
    /// Appends of order events under a JSON Schema, against its validator alone.
    AppendSchema,
    /// librdkafka's idempotent producer, against native appends.
    KafkaProduce,
    /// librdkafka's consumer in a group, against a native one.
    KafkaConsume,
}

/// Any workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// One that measures speed.
    Timed(Timed),
    /// One with stuck keys.
    Stuck(Stuck),
    /// One that is paired with its baseline.
    Paired(Paired),
    /// The time until a cluster takes appends again after a node has failed.
    Failover,
}

impl Timed {
    /// Each of them.
    pub const ALL: [Self; 9] = [
        Self::Append,
        Self::Latency,
        Self::Consume,
        Self::Tail,
        Self::Replay,
        Self::KeyRead,
        Self::Cores,
        Self::Import,
        Self::AppendHttp,
    ];

    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Latency => "latency",
            Self::Consume => "consume",
            Self::Tail => "tail",
            Self::Replay => "replay",
            Self::KeyRead => "key-read",
            Self::Cores => "cores",
            Self::Import => "import",
            Self::AppendHttp => "append-http",
        }
    }

    /// Its records at full size. The long runs take in several flushes and compactions of the index.
    pub fn full_size(self) -> u64 {
        match self {
            Self::Latency => 20_000,
            Self::Tail => 100_000,
            Self::Replay => 2_000_000,
            Self::Consume => 5_000_000,
            Self::Import => 6_000_000,
            Self::Append | Self::AppendHttp | Self::Cores => 10_000_000,
            Self::KeyRead => 50_000_000,
        }
    }

    /// What its latencies are the times of.
    pub fn latency_of(self) -> &'static str {
        match self {
            Self::Append | Self::Latency => "latency",
            Self::Consume => "delivery gap",
            Self::Tail => "append to receiver",
            Self::Replay => "record gap",
            Self::KeyRead => "read of a key",
            Self::Cores => "batch latency",
            Self::Import => "one command",
            Self::AppendHttp => "one request",
        }
    }

    /// The appends that are due each second, if it is paced without being asked to be.
    pub(crate) fn rate(self) -> Option<u64> {
        (self == Self::Tail).then_some(10_000)
    }
}

impl Workload {
    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timed(timed) => timed.name(),
            Self::Stuck(stuck) => stuck.name(),
            Self::Paired(paired) => paired.name(),
            Self::Failover => "failover",
        }
    }

    /// The size of its values, unless another is asked for.
    pub fn value_bytes(self) -> usize {
        use Paired::{ColdKey, ColdScan, Pinned, PinnedStore};
        match self {
            Self::Timed(Timed::Replay)
            | Self::Paired(ColdScan | ColdKey | Pinned | PinnedStore) => 1024,
            _ => 100,
        }
    }
}

impl FromStr for Via {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "follower" => Ok(Self::Follower),
            "consumer" => Ok(Self::Consumer),
            _ => Err(Error::bad_input("use follower or consumer")),
        }
    }
}

impl Stuck {
    /// Each of them.
    pub const ALL: [Self; 9] = [
        Self::BlockedKey,
        Self::OneHole,
        Self::ManyHoles,
        Self::SlowConsumer,
        Self::BlockedKeys,
        Self::Poison,
        Self::Churn,
        Self::Drain,
        Self::Wide,
    ];

    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::BlockedKey => "blocked-key",
            Self::OneHole => "one-hole",
            Self::ManyHoles => "many-holes",
            Self::SlowConsumer => "slow-consumer",
            Self::BlockedKeys => "blocked-keys",
            Self::Poison => "poison",
            Self::Churn => "churn",
            Self::Drain => "drain",
            Self::Wide => "wide",
        }
    }

    /// The records of its largest backlog at full size.
    pub fn full_size(self) -> u64 {
        match self {
            Self::ManyHoles => 4_000_000,
            Self::SlowConsumer => 5_000_000,
            Self::Churn => 1_000_000,
            Self::BlockedKey
            | Self::OneHole
            | Self::BlockedKeys
            | Self::Poison
            | Self::Drain
            | Self::Wide => 10_000_000,
        }
    }
}

impl Paired {
    /// Each of them.
    pub const ALL: [Self; 17] = [
        Self::AppendUpload,
        Self::AppendStore,
        Self::ColdScan,
        Self::ColdKey,
        Self::Pinned,
        Self::PinnedStore,
        Self::AppendExpect,
        Self::AppendId,
        Self::WaitFor,
        Self::Tenants,
        Self::Neighbour,
        Self::AppendTls,
        Self::AppendLean,
        Self::AppendHook,
        Self::AppendSchema,
        Self::KafkaProduce,
        Self::KafkaConsume,
    ];

    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::AppendUpload => "append-upload",
            Self::AppendStore => "append-store",
            Self::ColdScan => "cold-scan",
            Self::ColdKey => "cold-key",
            Self::Pinned => "pinned",
            Self::PinnedStore => "pinned-store",
            Self::AppendExpect => "append-expect",
            Self::AppendId => "append-id",
            Self::WaitFor => "wait-for",
            Self::Tenants => "tenants",
            Self::Neighbour => "neighbour",
            Self::AppendTls => "append-tls",
            Self::AppendLean => "append-lean",
            Self::AppendHook => "append-hook",
            Self::AppendSchema => "append-schema",
            Self::KafkaProduce => "kafka-produce",
            Self::KafkaConsume => "kafka-consume",
        }
    }

    /// Its records at full size.
    pub fn full_size(self) -> u64 {
        match self {
            Self::AppendStore => 100,
            Self::WaitFor | Self::Tenants => 10_000,
            Self::Neighbour => 20_000,
            Self::ColdKey => 500_000,
            Self::ColdScan => 2_000_000,
            Self::KafkaConsume => 5_000_000,
            Self::AppendSchema => 6_000_000,
            Self::AppendUpload
            | Self::Pinned
            | Self::PinnedStore
            | Self::AppendExpect
            | Self::AppendId
            | Self::AppendTls
            | Self::AppendLean
            | Self::AppendHook
            | Self::KafkaProduce => 10_000_000,
        }
    }

    /// The fewest records that its shape takes.
    pub fn least_size(self) -> u64 {
        match self {
            Self::AppendStore | Self::WaitFor | Self::Tenants => 10,
            Self::AppendUpload
            | Self::AppendExpect
            | Self::AppendId
            | Self::AppendTls
            | Self::AppendLean
            | Self::AppendHook
            | Self::AppendSchema
            | Self::KafkaProduce
            | Self::KafkaConsume
            | Self::Neighbour => 1000,
            Self::ColdScan | Self::Pinned | Self::PinnedStore => 10_000,
            Self::ColdKey => 25_600,
        }
    }

    /// Whether its server has an object store.
    pub fn has_store(self) -> bool {
        matches!(
            self,
            Self::AppendUpload
                | Self::AppendStore
                | Self::ColdScan
                | Self::ColdKey
                | Self::PinnedStore
        )
    }

    /// Whether its records' keys are drawn at random.
    pub(crate) fn draws_keys(self) -> bool {
        !matches!(self, Self::AppendStore | Self::Tenants | Self::AppendSchema)
    }
}

impl FromStr for Timed {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|workload| workload.name() == text);
        found.ok_or_else(|| unknown(text, &Self::ALL.map(Self::name)))
    }
}

impl FromStr for Stuck {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|workload| workload.name() == text);
        found.ok_or_else(|| unknown(text, &Self::ALL.map(Self::name)))
    }
}

impl FromStr for Paired {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|workload| workload.name() == text);
        found.ok_or_else(|| unknown(text, &Self::ALL.map(Self::name)))
    }
}

impl FromStr for Workload {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (timed, stuck) = (Timed::ALL.map(Timed::name), Stuck::ALL.map(Stuck::name));
        let failover = Self::Failover.name();
        if text == failover {
            return Ok(Self::Failover);
        }
        text.parse()
            .map(Self::Timed)
            .or_else(|_| text.parse().map(Self::Stuck))
            .or_else(|_| text.parse().map(Self::Paired))
            .map_err(|_| {
                unknown(
                    text,
                    &[&timed[..], &stuck, &Paired::ALL.map(Paired::name), &[failover]].concat(),
                )
            })
    }
}

fn unknown(text: &str, names: &[&str]) -> Error {
    Error::bad_input(format!("{text:?} is no workload; use one of {}", names.join(", ")))
}
