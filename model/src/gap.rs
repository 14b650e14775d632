//! The notice that records are missing from a read or a group.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Offset, ShardId, Timestamp};

/// Why records are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapReason {
    /// Damage took them, and a repair has given them up.
    #[default]
    Lost,
    /// They fail their checks, and nobody has repaired or restored them yet.
    Damaged,
    /// Retention, a snapshot or a deletion of their key has removed them.
    Removed,
    /// A reason that only a newer server knows.
    #[serde(other)]
    Other,
}

/// Records of one topic on one shard that cannot be given.
///
/// Their keys may be unknown, so some or all may not have matched the reader's pattern.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gap {
    /// Why they are missing.
    pub reason: GapReason,
    /// Their topic.
    pub topic: String,
    /// Their shard.
    pub shard: ShardId,
    /// The span of their offsets, which in a `total` topic are their `seq`. Removed
    /// records may have others between them, which the read still gives.
    pub offsets: Range<Offset>,
    /// How many they are. `None` if that cannot be known; there may then be none at all.
    pub records: Option<u64>,
    /// None of them has an earlier broker time.
    pub since: Option<Timestamp>,
    /// None of them has a later broker time.
    pub until: Option<Timestamp>,
    /// For damage, where it is and what to do about it.
    pub cause: Option<String>,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, are, were) = match self.records {
            Some(1) => ("1 record".to_owned(), "is", "was"),
            Some(records) => (format!("{records} records"), "are", "were"),
            None => ("records".to_owned(), "may be", "may have been"),
        };
        write!(f, "{count} of the topic {:?} on shard {} ", self.topic, self.shard)?;
        match self.reason {
            GapReason::Lost => write!(f, "{were} lost to damage")?,
            GapReason::Damaged => write!(f, "{are} unreadable")?,
            GapReason::Removed => write!(f, "{were} removed by retention, a snapshot or a delete")?,
            GapReason::Other => write!(f, "{are} gone")?,
        }
        self.cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}
