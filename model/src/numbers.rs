//! A type for each kind of number, so that none stands in for another.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl From<$inner> for $name {
            fn from(number: $inner) -> Self {
                Self(number)
            }
        }
    };
}

number! {
    /// A record's place in its key, from 1. Version 0 is a key with no record.
    Version(u64)
}
number! {
    /// A record's place in its topic's share of one shard, from 0.
    Offset(u64)
}
number! {
    /// Nanoseconds since 1970-01-01 UTC.
    Timestamp(i64)
}
number! {
    /// A stretch of a shard's life in which no offset was given out twice.
    Epoch(u32)
}
number! {
    /// A shard's place among the ranges of key hashes, from 0.
    ShardId(u16)
}
number! {
    /// A tenant in the catalog.
    TenantId(u32)
}
number! {
    /// A topic in the catalog. It is never 0, and never used again.
    TopicId(u32)
}
number! {
    /// A group in the catalog. It is never 0, and never used again.
    GroupId(u32)
}
number! {
    /// A sender of numbered batches.
    ProducerId(u128)
}

impl TenantId {
    /// The tenant `default`, which owns everything on a server without authentication.
    pub const DEFAULT: Self = Self(0);
}

impl Version {
    /// The version after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Offset {
    /// The offset after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Timestamp {
    /// The time `span` later, or the last time there is.
    #[must_use]
    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }

    /// The time `span` earlier, or the first time there is.
    #[must_use]
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

impl From<std::time::SystemTime> for Timestamp {
    fn from(time: std::time::SystemTime) -> Self {
        match time.duration_since(std::time::UNIX_EPOCH) {
            Ok(span) => Self(0).after(span),
            Err(early) => Self(0).before(early.duration()),
        }
    }
}

fn nanos(span: Duration) -> i64 {
    i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
}
