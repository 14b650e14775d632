//! Tables: copies of a pattern that a [sink](crate::sink) keeps up to date.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Pattern, TenantId, Timestamp};

/// What a table copies, and where to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSettings {
    /// The keys whose records it gets.
    pub pattern: Pattern,
    /// The name of the sink that writes it, such as `iceberg`.
    pub sink: String,
    /// What the sink needs to know, such as `warehouse` and `catalog`. They are no secrets.
    pub options: BTreeMap<String, String>,
    /// How long a record may wait for its commit, if not [`TableSettings::COMMIT_AFTER`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_after: Option<Duration>,
}

/// A table as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableInfo {
    /// No other table has it, nor has had.
    pub id: u32,
    /// Its name, which no other table of the server has.
    pub name: String,
    /// Whose records it gets.
    pub tenant: TenantId,
    /// When it was made.
    pub created: Timestamp,
    /// What it copies, and where to.
    pub settings: TableSettings,
}

/// How far a table has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableStatus {
    /// The records that are committed.
    pub records: u64,
    /// The places at which records had gone, or may have, before the table had them.
    pub gaps: u64,
    /// The records of those gaps whose size is known.
    pub missed: u64,
    /// The last of those gaps, in words.
    pub last_gap: Option<String>,
    /// The server has yet to look at the table, so the other fields say nothing.
    pub is_opening: bool,
    /// What the sink tells of its last commit, such as `metadata_location`.
    pub facts: BTreeMap<String, String>,
    /// Why it is not getting on, if it is not.
    pub error: Option<String>,
}

impl TableSettings {
    /// How long a record may wait for its commit by default.
    pub const COMMIT_AFTER: Duration = Duration::from_secs(10);

    /// A table of `pattern` that `sink` writes, with no options yet.
    pub fn new(pattern: Pattern, sink: impl Into<String>) -> Self {
        Self { pattern, sink: sink.into(), options: BTreeMap::new(), commit_after: None }
    }

    /// The same with one more option.
    #[must_use]
    pub fn with(mut self, option: &str, value: impl Into<String>) -> Self {
        self.options.insert(option.to_owned(), value.into());
        self
    }
}
