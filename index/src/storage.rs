//! What the index needs from its host.

use std::fmt;

use futures_util::future::LocalBoxFuture;
use strandlog_model::codec::Coding;
use strandlog_model::{Offset, Result, TopicId};

/// An operation of the host's that can fail.
pub type Io<'a, T> = LocalBoxFuture<'a, Result<T>>;

/// Names a table, and so its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub u64);

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A sorted map from bytes to bytes with tables of its own, numbered from 16 to 63.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tree(pub u8);

impl Tree {
    /// The plain tree of append ids, which takes an entry for each record and is mostly asked for
    /// keys that it lacks. Its memtable has no order, so a scan gives only what has been flushed.
    pub const IDS: Self = Self(19);

    pub(crate) const KEY_STATE: Self = Self(0);
    pub(crate) const HISTORY: Self = Self(1);
    pub(crate) const COUNT: usize = 64;

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    pub(crate) fn is_plain(self) -> bool {
        (16..Self::COUNT).contains(&self.number())
    }

    pub(crate) fn number(self) -> usize {
        self.0.into()
    }
}

/// The files that hold tables.
pub trait Storage {
    /// Exactly `len` bytes of a finished table, at any alignment.
    fn read(&self, table: TableId, position: u64, len: usize) -> Io<'_, Vec<u8>>;

    /// Starts a table's file. A flush writes two at once, and a compaction one more.
    fn create(&self, table: TableId) -> Io<'_, Box<dyn TableSink>>;

    /// How a message to a person names `table`.
    fn describe(&self, table: TableId) -> String {
        format!("index table {table}")
    }

    /// The size at which a table ends.
    fn table_bytes(&self) -> u64 {
        64 << 20
    }

    /// Says that `table` holds history, which no append waits for.
    fn note_history(&self, _table: TableId) {}

    /// Hears that `table` has failed a check, and says whether to read it once more.
    fn heal(&self, _table: TableId) -> Io<'_, bool> {
        Box::pin(async { Ok(false) })
    }

    /// Whether the record at `offset` belongs to a life of its key that is over. Reads of history
    /// pass over such records, since the key may have the same versions again.
    fn is_forgotten(&self, _topic: TopicId, _offset: Offset) -> bool {
        false
    }

    /// What the blocks of every table pass through. It is asked once.
    fn coding(&self) -> Coding {
        Coding::PLAIN
    }

    /// A fresh random number for a file's header.
    fn salt(&self) -> u64;

    /// Yields if the core has other work. Long jobs call it about every 100 µs.
    fn pause(&self) -> LocalBoxFuture<'_, ()>;

    /// Says, once, that the manifest does not name `table` and nothing reads it.
    ///
    /// The last stored manifest may still name it. If [`Storage::create`] failed
    /// or was dropped, its file may not exist.
    fn release(&self, table: TableId);
}

/// A table's file while it is written.
pub trait TableSink {
    /// Appends `bytes`.
    fn write<'a>(&'a mut self, bytes: &'a [u8]) -> Io<'a, ()>;

    /// Makes the file durable and readable. It may be padded at its end.
    fn finish(self: Box<Self>) -> Io<'static, ()>;
}

/// Tells a compaction what is still wanted. It may drop whatever gets `false`.
pub trait Liveness {
    /// Whether the keys of `topic` are wanted.
    fn topic(&self, topic: TopicId) -> bool;

    /// Whether history is to have the record at `offset`. If not, it need have no earlier one of
    /// that key either. It must not have any that is forgotten.
    fn record(&self, _topic: TopicId, _offset: Offset) -> bool {
        true
    }

    /// Whether the key is wanted whose last record is at `last`.
    fn key(&self, _topic: TopicId, _last: Offset) -> bool {
        true
    }

    /// Whether this entry is wanted. Dropping it never uncovers an older value.
    fn entry(&self, tree: Tree, key: &[u8], value: &[u8]) -> bool;
}
