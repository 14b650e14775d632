//! The points at which code of others takes part in a shard's work.
//!
//! An [`Extension`] is shared by all cores. Each user of it, such as a topic on a shard or one
//! read, asks it for an object of its own, which stays on that core. Those run between the
//! shard's other work, so a call must not block, and should take microseconds.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::record::{Body, Stored};
use crate::{Error, Result, Timestamp};

/// A place where an extension can work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Point {
    /// An [`AppendHook`].
    Hook,
    /// A [`Filter`].
    Filter,
    /// A [`Fold`].
    Fold,
}

/// An extension that topics, reads and groups can name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtensionInfo {
    /// Its name.
    pub name: String,
    /// Where it can work.
    pub points: Vec<Point>,
    /// `None` for one that is part of the server.
    pub module: Option<ModuleInfo>,
}

/// The module that a tenant has added as an extension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleInfo {
    /// No other module has it, nor has had.
    pub id: u32,
    /// Its size.
    pub bytes: u64,
    /// When it was added.
    pub created: Timestamp,
}

/// Code that works at one or more [`Point`]s. It overrides the method of each that it names.
pub trait Extension: Send + Sync {
    /// Where it can work.
    fn points(&self) -> &[Point];

    /// A hook for one topic on one shard.
    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Err(Point::Hook.lacking())
    }

    /// A filter for one read or group on one shard.
    fn filter(&self) -> Result<Box<dyn Filter>> {
        Err(Point::Filter.lacking())
    }

    /// A fold with no state yet, for one key.
    fn fold(&self) -> Result<Box<dyn Fold>> {
        Err(Point::Fold.lacking())
    }
}

/// Sees each record before it is stored.
///
/// It may see a record again when a batch is resent, and one that is then not stored.
pub trait AppendHook {
    /// An error refuses the record, and the rest of its atomic append. Its kind is
    /// `BadInput` if the record is to blame.
    fn check(&mut self, record: &Body<'_>) -> Result<Accepted>;

    /// How long the next batch has to wait. It is asked again after that, or sooner.
    fn delay(&mut self) -> Duration {
        Duration::ZERO
    }

    /// Hears that a batch of `bytes` has done its waiting.
    fn pass(&mut self, bytes: usize) {
        _ = bytes;
    }
}

/// How a record is to be stored that an [`AppendHook`] has let through. The default is: as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// The value to store in place of its own, which may be null.
    pub value: Option<Option<Vec<u8>>>,
    /// The id of the schema version that it fits; 0 for none.
    pub schema: u32,
}

impl Accepted {
    /// With another value.
    pub fn with_value(value: Option<Vec<u8>>) -> Self {
        Self { value: Some(value), schema: 0 }
    }

    /// As it is, and known to fit the schema version with `id`.
    pub fn under_schema(id: u32) -> Self {
        Self { value: None, schema: id }
    }
}

/// Picks the records that a read or a group gets. It may see a record more than once.
pub trait Filter {
    /// An error ends a read there, and blocks the record's key in a group.
    fn keeps(&mut self, record: &Stored<'_>) -> Result<bool>;
}

/// Turns a key's history into one value, which becomes its snapshot.
pub trait Fold {
    /// Takes `state` as the result of the history so far. Only the first call can be this one.
    fn resume(&mut self, state: Option<&[u8]>) -> Result<()>;

    /// Takes in the key's next record. After an error the fold is dropped.
    fn add(&mut self, record: &Stored<'_>) -> Result<()>;

    /// The result of the history so far, which may be null.
    fn finish(self: Box<Self>) -> Result<Option<Vec<u8>>>;
}

impl Point {
    /// The error for an extension that cannot work here.
    pub fn lacking(self) -> Error {
        Error::bad_input(format!("the extension is no {self}"))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hook => "append hook",
            Self::Filter => "filter",
            Self::Fold => "fold",
        })
    }
}
