//! Which records a read asks for, and where it stands on one shard.

use serde::{Deserialize, Serialize};

use crate::record::Stored;
use crate::{Epoch, Error, Offset, Pattern, Result, Timestamp, TopicId, Version};
use crate::{check_name, limits};

/// Which of a record's two times counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// When the broker stored it.
    #[default]
    Broker,
    /// Its event time, or the broker's time if it has none.
    Event,
}

/// The records that a read asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Selection {
    /// Their keys.
    pub pattern: Pattern,
    /// The first version wanted of each key.
    #[serde(default)]
    pub from_version: Version,
    /// The first time wanted.
    #[serde(default)]
    pub since: Option<Timestamp>,
    /// The first time not wanted.
    #[serde(default)]
    pub until: Option<Timestamp>,
    /// The clock of `since` and `until`.
    #[serde(default)]
    pub clock: Clock,
    /// Of history, only each key's newest record, if it meets the other terms.
    #[serde(default)]
    pub last: bool,
    /// Go on with live records after history.
    #[serde(default)]
    pub follow: bool,
    /// Leave out a live record once its key has a newer one.
    #[serde(default)]
    pub conflate: bool,
    /// Tests of fields, such as `price >= 78000`, which must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
    /// The extension that picks among the records that meet the other terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
}

impl Selection {
    /// All the history of `pattern`.
    pub fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            from_version: Version(0),
            since: None,
            until: None,
            clock: Clock::Broker,
            last: false,
            follow: false,
            conflate: false,
            tests: Vec::new(),
            filter: None,
        }
    }

    /// Checks that the terms make sense together.
    pub fn check(&self) -> Result<()> {
        match (self.since, self.until) {
            (Some(since), Some(until)) if since > until => {
                Err(Error::bad_input("the read's since is later than its until; swap them"))
            }
            _ if self.conflate && !self.follow => {
                Err(Error::bad_input("conflate applies to live records; add follow"))
            }
            _ => check_filters(&self.tests, self.filter.as_deref()),
        }
    }

    /// Whether `record` meets the terms on key, version and time.
    #[inline]
    pub fn admits(&self, record: &Stored<'_>) -> bool {
        let time = match self.clock {
            Clock::Broker => record.stamp.time,
            Clock::Event => record.body.event_time.unwrap_or(record.stamp.time),
        };
        record.stamp.version >= self.from_version
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
            && self.pattern.matches(record.body.key)
    }
}

/// Checks the sizes of a read's or a group's `tests`, and the name of its `filter`.
pub fn check_filters(tests: &[String], filter: Option<&str>) -> Result<()> {
    let (most, most_bytes) = (limits::TESTS, limits::TEST_BYTES);
    if tests.len() > most {
        return Err(Error::bad_input(format!(
            "there are {} tests; the limit is {most}",
            tests.len()
        )));
    }
    if let Some(len) = tests.iter().map(String::len).find(|&len| len > most_bytes) {
        return Err(Error::bad_input(format!("a test is {len} bytes; the limit is {most_bytes}")));
    }
    filter.map_or(Ok(()), |name| check_name("extension", name))
}

/// Where a read stands on one shard: one part of a cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Position {
    /// The topic that was read; 0 if it did not exist yet.
    pub topic: TopicId,
    /// The shard's epoch at the time.
    pub epoch: Epoch,
    /// The first offset that the read has not passed.
    pub next: Offset,
    /// Where the history of a `last` read ends, so that it resumes on the same state.
    #[serde(default)]
    pub history_end: Offset,
}
