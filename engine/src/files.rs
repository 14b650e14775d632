//! A shard's files: their names, and reads and writes of any size and alignment.

use std::cell::{Cell, RefCell};
use std::{fmt, io, ops::Deref, ops::Range, rc::Rc};

use strandlog_index::TableId;
use strandlog_model::codec::Coding;
use strandlog_model::file::{Header, Kind, checksum};
use strandlog_model::{Error, Result};

use crate::cache::Cache;
use crate::counters::Counters;
use crate::host::{Buffer, Bytes, Disk, File, Mode, PAGE, Runtime};
use crate::log::SegmentId;
use crate::reserve::Reserve;
use crate::signal::Gate;
use crate::tier::Tier;

/// The reads of one place, all different, after which it is given up.
const READINGS: usize = 32;
/// The most that a [`Sink`] writes at once, so that a commit never queues behind much.
pub(crate) const SINK_BYTES: usize = 256 << 10;
/// More than any file holds that is read whole.
const WHOLE_BYTES: u64 = 1 << 28;

/// A file of a shard's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Name {
    Checkpoint,
    Segment(SegmentId),
    /// A segment that was rewritten without its padding.
    Packed(SegmentId),
    /// The next contents of a packed segment, until its map is replaced.
    Repacked(SegmentId),
    Map(SegmentId),
    /// The torn tail of a segment, kept for inspection.
    Torn(SegmentId),
    Table(TableId),
    /// A former segment's file, waiting to be used again.
    Spare,
    /// Room for upkeep on a full disk.
    Reserve,
    /// In a cluster, the claims of the chain that are this directory's.
    Claim,
    /// The next contents of a file, until they are whole.
    Next(Kind),
}

impl Name {
    /// The file that `name` is, if it holds any of the shard's state.
    pub fn parse(name: &str) -> Option<Self> {
        let parsed = match name.split_once('.') {
            None => Self::Checkpoint,
            Some((number, "log")) => Self::Segment(SegmentId(number.parse().ok()?)),
            Some((number, "packed")) => Self::Packed(SegmentId(number.parse().ok()?)),
            Some((number, "repacked")) => Self::Repacked(SegmentId(number.parse().ok()?)),
            Some((number, "map")) => Self::Map(SegmentId(number.parse().ok()?)),
            Some((number, "table")) => Self::Table(TableId(number.parse().ok()?)),
            Some(_) => return None,
        };
        (parsed.to_string() == name).then_some(parsed)
    }

    /// The segment that it holds or maps.
    pub fn segment(self) -> Option<SegmentId> {
        match self {
            Self::Segment(id) | Self::Packed(id) | Self::Repacked(id) | Self::Map(id) => Some(id),
            _ => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint => f.write_str("checkpoint"),
            Self::Segment(id) => write!(f, "{:010}.log", id.0),
            Self::Packed(id) => write!(f, "{:010}.packed", id.0),
            Self::Repacked(id) => write!(f, "{:010}.repacked", id.0),
            Self::Map(id) => write!(f, "{:010}.map", id.0),
            Self::Torn(id) => write!(f, "{:010}.torn", id.0),
            Self::Table(id) => write!(f, "{:010}.table", id.0),
            Self::Spare => f.write_str("spare"),
            Self::Reserve => f.write_str("reserve"),
            Self::Claim => f.write_str("claim"),
            Self::Next(kind) => write!(f, "next-{}", *kind as u16),
        }
    }
}

/// The directory, with the runtime and counters that all its users share.
pub(crate) struct Files {
    pub disk: Rc<dyn Disk>,
    pub runtime: Rc<dyn Runtime>,
    pub coding: Coding,
    pub counters: Counters,
    pub reserve: Reserve,
    /// What lies behind `disk`, if the shard has an object store.
    pub tier: Option<Rc<Tier>>,
    open: RefCell<Cache<Name, Handle>>,
    /// Or each of many reads that want one file at once would take a descriptor.
    opening: Gate,
    /// Counts the names that were forgotten. A file that was being opened meanwhile may be the old one.
    forgotten: Cell<u64>,
    /// Every read is a [`Files::read_surely`].
    pub is_wary: Cell<bool>,
}

/// An open file that knows its name, for messages.
#[derive(Clone)]
pub(crate) struct Handle {
    pub name: Name,
    pub file: Rc<dyn File>,
}

/// Part of what a read gave.
pub(crate) struct Slice(Bytes, Range<usize>);

impl Deref for Slice {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Files {
    pub fn new(disk: Rc<dyn Disk>, runtime: Rc<dyn Runtime>) -> Self {
        let open = RefCell::new(Cache::new(disk.read_files()));
        let (reserve, opening) = (Reserve::new(), Gate::new(1));
        Self {
            coding: disk.coding(),
            disk,
            runtime,
            counters: Counters::default(),
            reserve,
            tier: None,
            open,
            opening,
            forgotten: Cell::new(0),
            is_wary: Cell::new(false),
        }
    }

    /// The same for one who gives up whatever fails its checks.
    pub fn wary(disk: Rc<dyn Disk>, runtime: Rc<dyn Runtime>) -> Self {
        Self { is_wary: Cell::new(true), ..Self::new(disk, runtime) }
    }

    /// Whether the shard is a cluster's, and so moves between directories.
    pub fn is_shared(&self) -> bool {
        self.tier.as_ref().is_some_and(|tier| tier.settings.is_shared)
    }

    /// The file's path, for a message.
    pub fn describe(&self, name: Name) -> String {
        self.disk.describe(&name.to_string())
    }

    /// Words the failure to `verb` a file.
    pub fn failed(&self, verb: &str, name: Name, error: &io::Error) -> Error {
        if let Some(worded) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            return worded.clone();
        }
        if error.kind() == io::ErrorKind::NotFound {
            return Error::damaged(format!("{} is missing", self.describe(name)));
        }
        Error::io(format_args!("{verb} {}", self.describe(name)), error)
    }

    /// The names of all files.
    pub async fn list(&self) -> Result<Vec<String>> {
        let listed = self.disk.list().await;
        listed.map_err(|error| Error::io(format_args!("list {}", self.disk.describe("")), &error))
    }

    /// A header for a file's new use.
    pub fn header(&self, kind: Kind) -> Header {
        self.coding.header(kind, self.runtime.random())
    }

    pub async fn open(&self, name: Name, mode: Mode) -> Result<Handle> {
        let file = self.disk.open(&name.to_string(), mode).await;
        Ok(Handle { name, file: file.map_err(|error| self.failed("open", name, &error))? })
    }

    /// The file opened for reading, and kept open for the next reader.
    pub async fn reader(&self, name: Name) -> Result<Handle> {
        if let Some(handle) = self.open.borrow_mut().get(name) {
            return Ok(handle);
        }
        let _turn = self.opening.enter().await;
        if let Some(handle) = self.open.borrow_mut().get(name) {
            return Ok(handle);
        }
        let forgotten = self.forgotten.get();
        let handle = self.open(name, Mode::Read).await?;
        if self.forgotten.get() == forgotten {
            self.open.borrow_mut().insert(name, handle.clone(), 1);
        }
        Ok(handle)
    }

    /// Has the next reader open `name` anew.
    pub fn forget(&self, name: Name) {
        self.open.borrow_mut().remove(&name);
        self.forgotten.set(self.forgotten.get() + 1);
    }

    pub async fn size(&self, handle: &Handle) -> Result<u64> {
        handle.file.size().await.map_err(|error| self.failed("measure", handle.name, &error))
    }

    /// Grows a file from `had` bytes to `len`, or else leaves the disk as it was.
    pub async fn allocate(&self, handle: &Handle, had: u64, len: u64) -> Result<()> {
        let Err(error) = handle.file.allocate(len).await else { return Ok(()) };
        // An allocation that fails may keep all the room that it found.
        handle.file.truncate(had).await.ok();
        Err(self.failed("grow", handle.name, &error))
    }

    /// Reads `len` bytes, or as many as lie before the end of the file.
    pub async fn read_some(&self, handle: &Handle, position: u64, len: usize) -> Result<Slice> {
        match self.is_wary.get() {
            true => Box::pin(self.read_surely(handle, position, len)).await,
            false => self.read_once(handle, position, len).await,
        }
    }

    /// The same, until two reads agree. A bit can also flip on its way from the
    /// device, and that must not cost what the device still has.
    pub async fn read_surely(&self, handle: &Handle, position: u64, len: usize) -> Result<Slice> {
        let mut sums = Vec::new();
        while sums.len() < READINGS {
            let bytes = self.read_once(handle, position, len).await?;
            let sum = checksum(&bytes);
            if sums.contains(&sum) {
                return Ok(bytes);
            }
            sums.push(sum);
        }
        let error = io::Error::other("each read gives other bytes; check the disk and the memory");
        Err(self.failed("read", handle.name, &error))
    }

    async fn read_once(&self, handle: &Handle, position: u64, len: usize) -> Result<Slice> {
        let skip = position as usize % PAGE;
        let (start, span) = (position - skip as u64, (skip + len).next_multiple_of(PAGE));
        let mut bytes = self.read_pages(handle, start, span).await?;
        while bytes.len() < skip + len && bytes.len() % PAGE == 0 {
            let more =
                self.read_pages(handle, start + bytes.len() as u64, span - bytes.len()).await?;
            if more.is_empty() {
                break;
            }
            bytes = Box::new([&**bytes, &**more].concat());
        }
        let range = skip.min(bytes.len())..(skip + len).min(bytes.len());
        Ok(Slice(bytes, range))
    }

    async fn read_pages(&self, handle: &Handle, position: u64, len: usize) -> Result<Bytes> {
        self.counters.device_reads.add(1);
        self.counters.device_bytes_read.add(len);
        let read = handle.file.read(position, len.max(PAGE)).await;
        read.map_err(|error| self.failed("read", handle.name, &error))
    }

    /// Reads exactly `len` bytes.
    pub async fn read(&self, handle: &Handle, position: u64, len: usize) -> Result<Slice> {
        let bytes = self.read_some(handle, position, len).await?;
        if bytes.len() < len {
            return Err(self.cut_short(handle.name, position + len as u64));
        }
        Ok(bytes)
    }

    /// The error for a file that ends before `end`.
    pub fn cut_short(&self, name: Name, end: u64) -> Error {
        self.suspect(name);
        Error::damaged(format!("{} is cut short: it ends before byte {end}", self.describe(name)))
    }

    /// Notes that the file `name` has failed a check, for [`Files::heal`].
    pub fn suspect(&self, name: Name) {
        self.tier.iter().for_each(|tier| tier.suspect(name));
    }

    /// Reads a checkpoint, a map or a table.
    pub async fn read_whole(&self, name: Name) -> Result<Slice> {
        let handle = self.open(name, Mode::Read).await?;
        self.read(&handle, 0, self.size(&handle).await?.min(WHOLE_BYTES) as usize).await
    }

    /// Writes all of `buffer`, which is a whole number of pages.
    pub async fn write(
        &self,
        handle: &Handle,
        position: u64,
        buffer: Rc<dyn Buffer>,
    ) -> Result<()> {
        let (mut position, mut rest) = (position, buffer);
        loop {
            let len = (*rest).as_ref().len();
            self.counters.device_writes.add(1);
            self.counters.bytes_written.add(len);
            let done = match handle.file.write(position, rest.clone()).await {
                Ok(done) if done == len => return Ok(()),
                Ok(done) if done >= PAGE => done - done % PAGE,
                Ok(_) => {
                    return Err(self.failed(
                        "write",
                        handle.name,
                        &io::ErrorKind::WriteZero.into(),
                    ));
                }
                Err(error) => return Err(self.failed("write", handle.name, &error)),
            };
            position += done as u64;
            rest = self.padded(&(*rest).as_ref()[done..], len - done);
        }
    }

    /// A buffer of `len` bytes: `bytes`, and then zeros.
    pub fn padded(&self, bytes: &[u8], len: usize) -> Rc<dyn Buffer> {
        let mut buffer = self.disk.buffer(len);
        let (start, padding) = unshared(&mut buffer).as_mut().split_at_mut(bytes.len());
        start.copy_from_slice(bytes);
        padding.fill(0);
        buffer
    }

    /// Puts `bytes` in the place of the file `name`: durably, and all or nothing.
    pub async fn replace(self: &Rc<Self>, name: Name, next: Name, bytes: &[u8]) -> Result<()> {
        let mut sink = Sink::create(self.clone(), next).await?;
        sink.write(bytes).await?;
        sink.finish().await?;
        self.rename(next, name).await?;
        self.sync_directory().await
    }

    pub async fn rename(&self, from: Name, to: Name) -> Result<()> {
        let renamed = self.disk.rename(&from.to_string(), &to.to_string()).await;
        self.forget(from);
        self.forget(to);
        renamed.map_err(|error| self.failed("rename", from, &error))
    }

    /// Removes a file, if it is there.
    pub async fn remove(&self, name: Name) -> Result<()> {
        let removed = self.disk.remove(&name.to_string()).await;
        self.forget(name);
        match removed {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(self.failed("remove", name, &error))
            }
            _ => Ok(()),
        }
    }

    pub async fn sync_directory(&self) -> Result<()> {
        let synced = self.disk.sync_directory().await;
        synced.map_err(|error| Error::io(format_args!("sync {}", self.disk.describe("")), &error))
    }
}

/// A buffer that has not been handed to the disk yet.
#[inline]
pub(crate) fn unshared(buffer: &mut Rc<dyn Buffer>) -> &mut dyn Buffer {
    Rc::get_mut(buffer).expect("a buffer is filled before it is shared")
}

/// Writes a new file from start to end, padded to whole pages.
pub(crate) struct Sink {
    files: Rc<Files>,
    handle: Handle,
    written: u64,
    waiting: Vec<u8>,
}

impl Sink {
    pub async fn create(files: Rc<Files>, name: Name) -> Result<Self> {
        let handle = files
            .drawing(files.reserve.need(), 0, async || files.open(name, Mode::Create).await)
            .await?;
        Ok(Self { files, handle, written: 0, waiting: Vec::new() })
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(SINK_BYTES - self.waiting.len()));
            self.waiting.extend_from_slice(now);
            bytes = later;
            if self.waiting.len() == SINK_BYTES {
                self.drain().await?;
            }
        }
        Ok(())
    }

    /// Makes the contents durable, though not yet the file's name.
    pub async fn finish(mut self) -> Result<()> {
        if !self.waiting.is_empty() {
            self.drain().await?;
        }
        let synced = self.handle.file.sync().await;
        synced.map_err(|error| self.files.failed("sync", self.handle.name, &error))
    }

    async fn drain(&mut self) -> Result<()> {
        let len = self.waiting.len().next_multiple_of(PAGE);
        let (files, buffer) = (&self.files, self.files.padded(&self.waiting, len));
        let write = async || files.write(&self.handle, self.written, buffer.clone()).await;
        files.drawing(files.reserve.need(), len as u64, write).await?;
        self.written += len as u64;
        self.waiting.clear();
        Ok(())
    }
}
