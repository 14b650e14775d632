//! A table: an immutable file of sorted entries, read through the cache.
//!
//! A lookup goes from a filter page to the root, a fence block and a data
//! block. Every error that leaves this module names the table.

mod block;
mod builder;
mod cursor;
mod filter;
mod layout;
mod verify;

use std::cell::Cell;
use std::rc::Rc;

use futures_util::FutureExt;
use strandlog_model::bytes::Reader;
use strandlog_model::file::{Header, Kind};
use strandlog_model::{Error, ErrorKind, Result};

pub(crate) use builder::TableBuilder;
pub(crate) use cursor::{Purpose, TableCursor};
pub(crate) use filter::{FilterBuilder, Probe};
pub(crate) use layout::Layout;
use layout::{Child, Handle};
pub use verify::{TableSummary, verify_table};

use crate::cache::{Block, Cache, Part};
use crate::entry::Digest;
use crate::store::Store;

/// What a table, or a run of them, says about a key.
pub(crate) enum Found<T> {
    /// Nothing: ask older ones.
    Nothing,
    Tombstone,
    Value(T),
}

/// Turns a stored value into what the caller wants.
pub(crate) type Decode<T> = fn(&[u8]) -> Result<T>;

pub(crate) struct Table {
    pub layout: Layout,
    store: Rc<Store>,
    /// Whether there is a file that the manifest does not name.
    retired: Cell<bool>,
}

impl Table {
    pub fn new(store: Rc<Store>, layout: Layout) -> Self {
        Self { layout, store, retired: Cell::new(false) }
    }

    /// A retired table is released when its last reader lets go of it.
    pub fn set_retired(&self, retired: bool) {
        self.retired.set(retired);
    }

    /// Lets other work run.
    pub async fn pause(&self) {
        self.store.storage.pause().await;
    }

    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.at(self.store.storage.describe(self.layout.id()))
    }

    /// Starts to ask the filter, if the page is cached.
    #[inline]
    pub fn probe<'a>(&self, cache: &'a Cache, digest: Digest) -> Option<Probe<'a>> {
        let pages = self.layout.filter_pages;
        let page = cache.get(self.layout.id(), Part::Filter(filter::page_of(digest, pages)))?;
        self.count_probe(page);
        Some(Probe::start(page, pages, digest))
    }

    fn try_may_hold(&self, digest: Digest) -> Option<bool> {
        self.probe(&self.store.cache.borrow(), digest).map(Probe::passes)
    }

    pub async fn may_hold(self: &Rc<Self>, digest: Digest) -> Result<bool> {
        if let Some(answer) = self.try_may_hold(digest) {
            return Ok(answer);
        }
        let pages = self.layout.filter_pages;
        let number = filter::page_of(digest, pages);
        let root = self.block(Part::Root, self.layout.root).await?;
        // Another lookup may have read the page while this one waited for the root.
        if let Some(answer) = self.try_may_hold(digest) {
            return Ok(answer);
        }
        let handle = Handle::of_filter_page(&root, number).map_err(|error| self.blame(error))?;
        let page = self.fetch(Part::Filter(number), handle).await?;
        self.count_probe(&page);
        Ok(Probe::start(&page, pages, digest).passes())
    }

    /// Looks up a key within the table's range in cached blocks alone.
    ///
    /// Damage gives `None` too, and so is left for [`Table::get`] to report.
    pub fn try_get<T>(&self, cache: &Cache, key: &[u8], decode: Decode<T>) -> Option<Found<T>> {
        let block = |part| cache.get(self.layout.id(), part).map(|block| self.count_asked(block));
        let fence = self.child(block(Part::Root)?, key).ok()?;
        let data = self.child(block(Part::Fence(fence.number))?, key).ok()?;
        self.search(block(Part::Data(data.number))?, key, decode).ok()
    }

    /// Looks up a key within the table's range.
    pub async fn get<T>(self: &Rc<Self>, key: &[u8], decode: Decode<T>) -> Result<Found<T>> {
        let fence = self.child(&self.block(Part::Root, self.layout.root).await?, key)?;
        let data = self.child(&self.block(Part::Fence(fence.number), fence.handle).await?, key)?;
        self.search(&self.block(Part::Data(data.number), data.handle).await?, key, decode)
    }

    fn child(&self, parent: &[u8], key: &[u8]) -> Result<Child> {
        block::find(parent, key)
            .and_then(|entry| Child::decode(entry.and_then(|entry| entry.value)))
            .map_err(|error| self.blame(error))
    }

    fn search<T>(&self, data: &[u8], key: &[u8], decode: Decode<T>) -> Result<Found<T>> {
        block::find(data, key)
            .and_then(|entry| match entry.filter(|entry| entry.is(key)).map(|entry| entry.value) {
                None => Ok(Found::Nothing),
                Some(None) => Ok(Found::Tombstone),
                Some(Some(value)) => decode(value).map(Found::Value),
            })
            .map_err(|error| self.blame(error))
    }

    #[inline]
    fn count_probe(&self, page: &[u8]) {
        self.store.count(|stats| {
            stats.bytes_asked += page.len() as u64;
            stats.filter_bytes_asked += page.len() as u64;
        });
    }

    fn count_asked<B: std::borrow::Borrow<Block>>(&self, block: B) -> B {
        self.store.count(|stats| stats.bytes_asked += block.borrow().len() as u64);
        block
    }

    fn cached(&self, part: Part) -> Option<Block> {
        let block = self.store.cache.borrow().get(self.layout.id(), part)?.clone();
        Some(self.count_asked(block))
    }

    async fn block(self: &Rc<Self>, part: Part, handle: Handle) -> Result<Block> {
        match self.cached(part) {
            Some(block) => Ok(block),
            None => Ok(self.count_asked(self.fetch(part, handle).await?)),
        }
    }

    /// Reads a block into the cache. All who want it meanwhile share the one read.
    async fn fetch(self: &Rc<Self>, part: Part, handle: Handle) -> Result<Block> {
        let name = (self.layout.id(), part);
        let under_way = self.store.reading.borrow().get(&name).and_then(|read| read.upgrade());
        let read = under_way.unwrap_or_else(|| {
            let read = Fetch { table: self.clone(), part }.run(handle).boxed_local().shared();
            self.store.reading.borrow_mut().extend(read.downgrade().map(|weak| (name, weak)));
            read
        });
        read.await
    }

    /// What `decode` makes of the stored bytes of one or more blocks.
    async fn read<T>(&self, extent: Handle, decode: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        self.layout.check(extent).map_err(|error| self.blame(error))?;
        let (storage, id) = (&self.store.storage, self.layout.id());
        let attempt = async || {
            self.store.count(|stats| stats.bytes_read += u64::from(extent.len));
            let read = storage.read(id, extent.position, extent.len as usize);
            decode(&read.await.map_err(|error| self.blame(error))?)
        };
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::Damaged && storage.heal(id).await? => {
                attempt().await
            }
            read => read,
        }
    }

    async fn read_block(&self, handle: Handle) -> Result<Block> {
        self.read(handle, |stored| self.take_block(handle.position, &mut Reader::new(stored))).await
    }

    fn header(&self) -> Header {
        Header { scheme: self.layout.scheme, ..Header::plain(Kind::Table, self.layout.salt) }
    }

    fn take_block(&self, position: u64, stored: &mut Reader<'_>) -> Result<Block> {
        let contents = self.header().take_block(&self.store.coding, position, stored);
        contents.map(|contents| Block::from(&*contents)).map_err(|error| self.blame(error))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.retired.get() {
            self.store.cache.borrow_mut().forget(self.layout.id(), self.layout.parts());
            self.store.storage.release(self.layout.id());
        }
    }
}

/// A shared read, which leaves the list of those under way however it ends.
struct Fetch {
    table: Rc<Table>,
    part: Part,
}

impl Fetch {
    async fn run(self, handle: Handle) -> Result<Block> {
        let block = self.table.read_block(handle).await?;
        let id = self.table.layout.id();
        self.table.store.cache.borrow_mut().insert(id, self.part, block.clone());
        Ok(block)
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.table.store.reading.borrow_mut().remove(&(self.table.layout.id(), self.part));
    }
}
