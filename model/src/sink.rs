//! The point at which code of others copies records to somewhere else.
//!
//! The server reads a table's pattern and gives the records to a [`Writer`], each key in
//! version order. Now and then it has them committed together with a mark, which says how far
//! it has read. After a restart or an error it opens a new writer, and goes on from the mark
//! that this one finds. So each record lands exactly once if a commit is atomic.
//!
//! All calls come on threads beside the shards, and may block.

use std::collections::BTreeMap;

use crate::record::Stored;
use crate::{Result, SchemaVersion, TableSettings};

/// A kind of place that tables are written to.
pub trait Sink: Send + Sync {
    /// Refuses a new table that could not be written, before the catalog has it.
    ///
    /// If an earlier table has left a mark in its place, it gives that. The server then goes
    /// on from there if that table copied the same records, and otherwise refuses the new one.
    fn check(&self, name: &str, settings: &TableSettings) -> Result<Option<String>>;

    /// Opens a table, and makes it if it is not there.
    fn open(&self, name: &str, settings: &TableSettings) -> Result<Box<dyn Writer>>;
}

/// An open table. It is dropped after any error, and what it has not committed must not show.
pub trait Writer {
    /// The mark of the table's last commit, by this writer or an earlier one, if there is one.
    fn mark(&self) -> Option<String>;

    /// Takes a record for the next commit.
    fn write(&mut self, row: Row<'_>) -> Result<()>;

    /// Stores the records since the last commit and `mark`, a line of text: all or nothing.
    /// There may be no records, and the mark may be the last one.
    ///
    /// It must fail if the stored mark is no longer the one that this writer knows.
    fn commit(&mut self, mark: &str) -> Result<()>;

    /// Whether it holds so much that it should commit before it takes more.
    fn is_full(&self) -> bool {
        false
    }

    /// What `table show` and `table sync` print of its last commit, such as `metadata_location`.
    fn facts(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
}

/// A record on its way into a table.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The record.
    pub record: &'a Stored<'a>,
    /// Its place in its topic, if that topic's order is total.
    pub seq: Option<u64>,
    /// The schema version that it was found to fit.
    pub schema: Option<&'a SchemaVersion>,
}

impl<'a> Row<'a> {
    /// One with neither a place nor a schema.
    pub fn new(record: &'a Stored<'a>) -> Self {
        Self { record, seq: None, schema: None }
    }
}
