//! Tenants, their quotas, and what they have used.

use serde::{Deserialize, Serialize};

use crate::settings::{change, named};
use crate::{Error, Result, TenantId};

/// The tenant that every server has. It owns everything on one without authentication.
pub const DEFAULT_TENANT: &str = "default";

/// What a tenant may use. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Quotas {
    /// The bytes of its stored records and snapshots.
    pub max_bytes: Option<u64>,
    /// The bytes that it may append each second.
    pub append_rate: Option<u64>,
    /// The bytes that its readers and consumers get each second.
    pub read_rate: Option<u64>,
    /// Its connections to each shard. A client has at most one to each.
    pub max_connections: Option<u64>,
    /// Its topics.
    pub max_topics: Option<u64>,
    /// Its groups.
    pub max_groups: Option<u64>,
}

change! {
    /// The quotas to change. Naming `None` lifts one.
    TenantChange {
        /// See [`Quotas::max_bytes`].
        max_bytes: Option<u64>,
        /// See [`Quotas::append_rate`].
        append_rate: Option<u64>,
        /// See [`Quotas::read_rate`].
        read_rate: Option<u64>,
        /// See [`Quotas::max_connections`].
        max_connections: Option<u64>,
        /// See [`Quotas::max_topics`].
        max_topics: Option<u64>,
        /// See [`Quotas::max_groups`].
        max_groups: Option<u64>,
    }
}

impl Quotas {
    /// These with `change` made, if they then make sense.
    pub fn with(self, change: &TenantChange) -> Result<Self> {
        let new = Self {
            max_bytes: change.max_bytes.unwrap_or(self.max_bytes),
            append_rate: change.append_rate.unwrap_or(self.append_rate),
            read_rate: change.read_rate.unwrap_or(self.read_rate),
            max_connections: change.max_connections.unwrap_or(self.max_connections),
            max_topics: change.max_topics.unwrap_or(self.max_topics),
            max_groups: change.max_groups.unwrap_or(self.max_groups),
        };
        if [new.append_rate, new.read_rate].contains(&Some(0)) {
            return Err(Error::bad_input(
                "a rate of 0 would keep clients waiting for ever; use none for no limit, \
                 or revoke the tenant's tokens to stop it",
            ));
        }
        Ok(new)
    }
}

/// A tenant as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TenantInfo {
    /// Never used again.
    pub id: TenantId,
    /// Its name.
    pub name: String,
    /// What it may use.
    pub quotas: Quotas,
}

impl TenantInfo {
    /// Puts one together.
    pub fn new(id: TenantId, name: String, quotas: Quotas) -> Self {
        Self { id, name, quotas }
    }
}

/// What a tenant has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Traffic {
    /// The bytes of all records and snapshots that were stored. A resend counts once.
    pub bytes_in: u64,
    /// How many those were.
    pub records_in: u64,
    /// The bytes of the records that went to readers and consumers, and of listed keys.
    pub bytes_out: u64,
    /// How many records those were.
    pub records_out: u64,
    /// Its batches of appends and of acks, and its calls on topics, keys and groups.
    pub requests: u64,
}

impl Traffic {
    /// Adds more.
    pub fn add(&mut self, other: &Self) {
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.records_in = self.records_in.saturating_add(other.records_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.records_out = self.records_out.saturating_add(other.records_out);
        self.requests = self.requests.saturating_add(other.requests);
    }
}

/// What a tenant has done, and what it has now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TenantUsage {
    /// Its name.
    pub name: String,
    /// What it has done.
    pub traffic: Traffic,
    /// The bytes that count against [`Quotas::max_bytes`].
    pub bytes_stored: u64,
    /// Its records and snapshots, also those that stay only because a group is owed them.
    pub records_stored: u64,
    /// Its topics.
    pub topics: u64,
    /// Its groups.
    pub groups: u64,
    /// Its connections to the shard that has the most of them.
    pub connections: u64,
}

impl TenantUsage {
    /// Adds a shard's part.
    pub fn add(&mut self, other: &Self) {
        self.traffic.add(&other.traffic);
        self.bytes_stored = self.bytes_stored.saturating_add(other.bytes_stored);
        self.records_stored = self.records_stored.saturating_add(other.records_stored);
        self.connections = self.connections.max(other.connections);
    }
}
