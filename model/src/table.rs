//! Tables: copies of a pattern that a [sink](crate::sink) keeps up to date.

use std::collections::BTreeMap;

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
    /// What the sink tells of its last commit, such as `metadata_location`.
    pub facts: BTreeMap<String, String>,
    /// Why it is not getting on, if it is not.
    pub error: Option<String>,
}
