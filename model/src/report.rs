//! What a shard tells about itself. A client adds the shards' reports up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Histogram, Offset, Timestamp, TopicId, Version};

/// How far a group has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Records that it has examined and nobody has acknowledged.
    pub unacked: u64,
    /// Matching records that it has not examined.
    pub unread: u64,
    /// Records that are out with consumers.
    pub in_flight: u64,
    /// Keys that wait for a retry.
    pub waiting_keys: u64,
    /// Keys that ran out of attempts.
    pub blocked_keys: u64,
    /// Records that were given up without an ack.
    pub dropped: u64,
    /// Those of them that were in a gap. Where its keys are unknown, all its records count.
    pub lost: u64,
    /// The gaps that it has passed, also those whose records could not be counted.
    pub gaps: u64,
    /// Records that went to the dead-letter topic.
    pub dead_lettered: u64,
    /// Consumers that have joined, standbys included.
    pub consumers: u64,
    /// The broker time of the oldest record that it is owed.
    pub oldest: Option<Timestamp>,
    /// The bytes that its cursor and bitmaps take in a checkpoint.
    pub state_bytes: u64,
}

impl GroupStatus {
    /// Adds another shard's part.
    pub fn add(&mut self, other: &Self) {
        self.unacked += other.unacked;
        self.unread += other.unread;
        self.in_flight += other.in_flight;
        self.waiting_keys += other.waiting_keys;
        self.blocked_keys += other.blocked_keys;
        self.dropped += other.dropped;
        self.lost += other.lost;
        self.gaps += other.gaps;
        self.dead_lettered += other.dead_lettered;
        self.state_bytes += other.state_bytes;
        // A consumer joins every shard.
        self.consumers = self.consumers.max(other.consumers);
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
    }
}

/// Where a key stands in a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeyState {
    /// The group is owed nothing of it.
    #[default]
    Idle,
    /// Its next record goes to the first consumer with room.
    Ready,
    /// A consumer holds it.
    InFlight,
    /// It failed, and waits for its retry.
    Waiting,
    /// It ran out of attempts.
    Blocked,
}

/// Why a key is or is not flowing in a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The key.
    pub key: String,
    /// Where it stands.
    pub state: KeyState,
    /// The first version that the group is owed; `None` when idle.
    pub version: Option<Version>,
    /// That record's offset on its shard.
    pub offset: Offset,
    /// That record's broker time.
    pub time: Option<Timestamp>,
    /// The attempts at that record that failed.
    pub attempts: u32,
    /// Why the last one did.
    pub reason: Option<String>,
    /// When it is tried again, if it is waiting.
    pub retry_at: Option<Timestamp>,
    /// The records of the key that come after that one.
    pub behind: u64,
}

/// What a topic holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicUsage {
    /// The records that can be read.
    pub records: u64,
    /// Their bytes, as encoded. It is an estimate once some have been removed.
    pub bytes: u64,
    /// The records that cannot be read any more, and stay because a group is owed them.
    pub owed: u64,
    /// Why a key was not folded, the last time that one was not.
    pub fold_error: Option<String>,
    /// What the object store lacks of it; `None` on a server that has no store.
    pub unstored: Option<Unstored>,
}

/// The acknowledged records of a topic that would be lost with their machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Unstored {
    /// How many there are.
    pub records: u64,
    /// About their bytes, as encoded.
    pub bytes: u64,
    /// About how long the oldest has waited for its upload.
    pub age: Duration,
}

impl TopicUsage {
    /// Adds another shard's part.
    pub fn add(&mut self, other: &Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.owed += other.owed;
        self.fold_error = self.fold_error.take().or_else(|| other.fold_error.clone());
        if let Some(other) = other.unstored {
            let own = self.unstored.get_or_insert_default();
            own.records += other.records;
            own.bytes += other.bytes;
            own.age = own.age.max(other.age);
        }
    }
}

/// Counters and gauges, by name. Counters start at 0 when the server starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// Figures of the shard, which add up over shards. Of a lag in time, the longest counts.
    pub shard: BTreeMap<String, u64>,
    /// Figures of the server's process, which all its shards report alike.
    pub process: BTreeMap<String, u64>,
    /// From a request's arrival to its answer, for `append`, `ack` and `call`.
    pub latencies: BTreeMap<String, Histogram>,
    /// In a cluster, the node whose process that is. A sum has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

impl Stats {
    /// Adds another shard's part.
    pub fn add(&mut self, other: &Self) {
        for (name, figure) in &other.shard {
            let all = self.shard.entry(name.clone()).or_default();
            *all = if name.ends_with("_lag_millis") { *figure.max(all) } else { *all + figure };
        }
        for (name, histogram) in &other.latencies {
            self.latencies.entry(name.clone()).or_default().add(histogram);
        }
        self.process.clone_from(&other.process);
    }

    /// The figure called `name`, if the server has one.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.shard.get(name).or_else(|| self.process.get(name)).copied()
    }
}

/// What a deletion of a key has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Deletion {
    /// The key's last version, which its next record follows; 0 if it has had none.
    pub version: Version,
    /// The records that could be read before.
    pub records: u64,
}

/// How a key's history begins. All is 0 for a key that is new or forgotten.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyStart {
    /// Its last version.
    pub version: Version,
    /// The versions up to this one cannot be read, not even as a snapshot's own.
    pub removed: Version,
    /// The last version that a delete has taken.
    pub deleted: Version,
}

/// The offsets that one shard has of a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Extent {
    /// The topic's id.
    pub topic: TopicId,
    /// The shard's present epoch.
    pub epoch: Epoch,
    /// The topic's limits have taken all records before this. Later ones may be gone too.
    pub first: Offset,
    /// The offset after the last record that readers can see.
    pub next: Offset,
}

impl Extent {
    /// Describes one.
    pub fn new(topic: TopicId, epoch: Epoch, offsets: Range<Offset>) -> Self {
        Self { topic, epoch, first: offsets.start, next: offsets.end }
    }
}
