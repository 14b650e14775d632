//! All that a shard needs from outside: a directory, a runtime and its neighbours.

use std::{any::Any, io, ops::Deref, rc::Rc, sync::Arc, time::Duration};

use futures_util::future::LocalBoxFuture;
use strandlog_model::codec::Coding;
use strandlog_model::extension::Extension;
use strandlog_model::{Error, ErrorKind, Result, TenantId, Timestamp};

use crate::catalog::Source;

/// The unit of direct I/O: every read and write starts and ends on a multiple of it.
pub const PAGE: usize = 4096;

/// The most files that a shard has a use for keeping open for reading.
pub const READ_FILES: usize = 256;

/// A disk operation. Dropping it does not undo it.
pub type Io<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

/// The bytes that a read gave.
pub type Bytes = Box<dyn Deref<Target = [u8]>>;

/// Memory that the disk can write from directly. Its first contents are arbitrary.
pub trait Buffer: Any + AsRef<[u8]> + AsMut<[u8]> {
    /// Shortens it to `len` bytes.
    fn truncate(&mut self, len: usize);
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// An existing file, to read.
    Read,
    /// A new or emptied file, whose writes are durable after [`File::sync`].
    Create,
    /// A new or existing file, each of whose writes is durable when it returns.
    Commit,
}

/// The directory of one shard. A new, renamed or removed entry is durable
/// after [`Disk::sync_directory`].
pub trait Disk {
    /// A buffer of `len` bytes that nobody else holds.
    fn buffer(&self, len: usize) -> Rc<dyn Buffer>;
    /// Opens the file `name`.
    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>>;
    /// The names of all files.
    fn list(&self) -> Io<'_, Vec<String>>;
    /// Renames a file, replacing any called `to`.
    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()>;
    /// Removes a file. Those who have it open can still read it.
    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()>;
    /// Makes the directory's entries durable.
    fn sync_directory(&self) -> Io<'_, ()>;
    /// How a message to a person names the file `name`.
    fn describe(&self, name: &str) -> String;
    /// How many files the shard may keep open for reading.
    fn read_files(&self) -> usize {
        READ_FILES
    }
    /// What the blocks of its files pass through.
    fn coding(&self) -> Coding {
        Coding::PLAIN
    }
}

/// An open file.
pub trait File {
    /// Reads up to `len` bytes; none at the end of the file.
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes>;
    /// Writes the start of a buffer from [`Disk::buffer`], and says how much.
    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize>;
    /// Grows the file to `len` bytes that are sure to have room on the disk.
    fn allocate(&self, len: u64) -> Io<'_, ()>;
    /// Cuts the file to `len` bytes.
    fn truncate(&self, len: u64) -> Io<'_, ()>;
    /// Makes its contents and length durable.
    fn sync(&self) -> Io<'_, ()>;
    /// Its length.
    fn size(&self) -> Io<'_, u64>;
}

/// How soon a task should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Somebody waits for it.
    Foreground,
    /// Upkeep, which gives way.
    Background,
}

/// The thread that a shard runs on.
pub trait Runtime {
    /// The wall clock, which may jump.
    fn now(&self) -> Timestamp;
    /// A clock that never jumps.
    fn uptime(&self) -> Duration;
    /// Random bits.
    fn random(&self) -> u64;
    /// Waits for `span` of uptime.
    fn sleep(&self, span: Duration) -> LocalBoxFuture<'static, ()>;
    /// Lets other tasks run, if this one has had its turn.
    fn pause(&self) -> LocalBoxFuture<'static, ()>;
    /// Runs `task` to its end on this thread.
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>);
}

/// The rest of the server.
pub trait Neighbours {
    /// Appends a batch of one record as a client would, making its topic if
    /// need be, and returns once the record is on disk.
    fn append(&self, tenant: TenantId, batch: Vec<u8>) -> LocalBoxFuture<'static, Result<()>>;

    /// The same, but it returns only once the record is in the object store, whatever its topic's level.
    fn append_stored(
        &self,
        tenant: TenantId,
        batch: Vec<u8>,
    ) -> LocalBoxFuture<'static, Result<()>> {
        self.append(tenant, batch)
    }

    /// Makes an extension. If that takes long, it is done on another thread.
    fn extension(&self, source: Source) -> LocalBoxFuture<'static, Result<Arc<dyn Extension>>> {
        let error = Error::new(ErrorKind::Unsupported, "this server has no extensions").at(source);
        Box::pin(async { Err(error) })
    }

    /// Hears that an extension has stored `bytes` beyond what a tenant sent.
    fn note_growth(&self, tenant: TenantId, bytes: usize) {
        _ = (tenant, bytes);
    }

    /// Returns once the object store has a catalog with all that this shard's has.
    /// An error of the kind `Fenced` says that another server has taken the store over.
    fn store_catalog(&self) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
