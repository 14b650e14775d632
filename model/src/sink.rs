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
use crate::{Result, SchemaVersion, TableInfo, TableSettings};

/// A kind of place that tables are written to.
pub trait Sink: Send + Sync {
    /// Refuses a new table that could not be written, before the catalog has it.
    fn check(&self, name: &str, settings: &TableSettings) -> Result<()>;

    /// Opens a table, and makes it if it is not there.
    ///
    /// `server` names the data directory. With the table's id, it tells this table from an
    /// earlier one of the same name.
    fn open(&self, server: &str, table: &TableInfo) -> Result<Box<dyn Writer>>;
}

/// An open table. It is dropped after any error, and what it has not committed must not show.
pub trait Writer: Send {
    /// The table's last commit, by this writer or an earlier one.
    fn committed(&self) -> Committed;

    /// Takes a record for the next commit. `schema` is the version that it was found to fit.
    fn write(&mut self, record: &Stored<'_>, schema: Option<&SchemaVersion>) -> Result<()>;

    /// Stores `mark` and the records since the last commit, which may be none: all or nothing.
    ///
    /// It must fail if the stored mark is no longer the one that this writer knows.
    fn commit(&mut self, mark: &str) -> Result<()>;

    /// Whether it holds so much that it should commit before it takes more.
    fn is_full(&self) -> bool {
        false
    }
}

/// What a table's last commit has left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// Its mark, unchanged: a short line of text. A new table has none.
    pub mark: Option<String>,
    /// What `table show` and `table sync` print, such as `metadata_location`.
    pub facts: BTreeMap<String, String>,
}
