//! Writes one table. Adding is synchronous; the bytes wait for the next drain.

use std::rc::Rc;

use strandlog_model::Result;
use strandlog_model::bytes::Put;

use super::Table;
use super::block::BlockBuilder;
use super::filter::FilterBuilder;
use super::layout::{Child, Handle, Layout, TRAILER_MAGIC};
use crate::cache::Part;
use crate::entry::Digest;
use crate::store::Store;
use crate::{TableId, TableSink, Tree};

const BLOCK_BYTES: usize = 4 << 10;
const ROOT_BYTES: usize = 16 << 10;
/// Long keys make fences and roots longer, and do not make tables tiny.
const MIN_CHILDREN: usize = 32;
const WRITE_BYTES: usize = 64 << 10;

pub(crate) struct TableBuilder {
    /// Comes before `table`, so that an abandoned file is closed before it is released.
    sink: Option<Box<dyn TableSink>>,
    table: Table,
    tree: Tree,
    data: BlockBuilder,
    fence: BlockBuilder,
    root: BlockBuilder,
    /// The filter's size depends on their number, which is known only at the end.
    digests: Vec<Digest>,
    contents: Vec<u8>,
    unwritten: Vec<u8>,
    written: u64,
}

impl TableBuilder {
    pub fn new(store: &Rc<Store>, tree: Tree) -> Self {
        let TableId(id) = store.next_table.get();
        store.next_table.set(TableId(id + 1));
        if tree == Tree::HISTORY {
            store.storage.note_history(TableId(id));
        }
        let (salt, scheme) = (store.storage.salt(), store.coding.scheme());
        let layout = Layout { id, salt, scheme, ..Layout::default() };
        let table = Table::new(store.clone(), layout);
        Self {
            sink: None,
            unwritten: table.header().encode().to_vec(),
            table,
            tree,
            data: BlockBuilder::default(),
            fence: BlockBuilder::default(),
            root: BlockBuilder::default(),
            digests: Vec::new(),
            contents: Vec::new(),
            written: 0,
        }
    }

    /// Adds an entry, whose key must be above all before.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>, digest: Digest) {
        // Closing first gives a large value its own block, so its neighbours stay cheap to read.
        let len = key.len() + value.map_or(0, <[u8]>::len);
        if self.data.len() + len > BLOCK_BYTES {
            self.close_data();
        }
        let layout = &mut self.table.layout;
        if layout.entries == 0 {
            layout.first_key = key.to_vec();
        }
        layout.entries += 1;
        layout.tombstones += u64::from(value.is_none());
        self.data.add(key, value);
        if self.digests.last() != Some(&digest) {
            self.digests.push(digest);
        }
    }

    /// Whether to end the table, which bounds the memory that building it takes.
    pub fn is_full(&self) -> bool {
        // Short of a power of two, so that the keys added before the next look still fit.
        let keys = (self.table.store.budget.memtable / 64).clamp(64, 1 << 20).next_power_of_two();
        self.digests.len() >= keys - keys / 16
            || self.written >= self.table.store.storage.table_bytes()
            || (self.root.len() >= ROOT_BYTES && self.root.entries() >= MIN_CHILDREN)
    }

    /// Writes what has gathered, if it is worth a call.
    pub async fn drain(&mut self) -> Result<()> {
        if self.unwritten.len() >= WRITE_BYTES {
            self.sink = Some(self.write().await?);
        }
        Ok(())
    }

    /// Makes the table durable. It is retired until a manifest names it.
    pub async fn finish(mut self) -> Result<Table> {
        self.close_data();
        self.close_fence();
        self.table.layout.last_key = self.data.last_key().to_vec();

        let mut root = self.write_filter().await?;
        self.root.finish(&mut root);
        self.table.layout.root = self.put_block(Some(Part::Root), &root);

        let mut trailer = TRAILER_MAGIC.to_vec();
        trailer.put_u8(self.tree.0);
        self.table.layout.encode(&mut trailer);
        self.put_block(None, &trailer);
        self.write().await?.finish().await.map_err(|error| self.table.blame(error))?;
        Ok(self.table)
    }

    /// Gives the list of the pages' handles, with which the root starts.
    async fn write_filter(&mut self) -> Result<Vec<u8>> {
        // A false "maybe" about a new key costs an append a read; about a history, only a reader.
        let bits_per_key = if self.tree == Tree::HISTORY { 10 } else { 16 };
        let storage = self.table.store.storage.clone();
        let mut filter = FilterBuilder::new(self.digests.len(), bits_per_key);
        for digests in std::mem::take(&mut self.digests).chunks(4096) {
            digests.iter().for_each(|&digest| _ = filter.add(digest));
            storage.pause().await;
        }
        let mut handles = Vec::new();
        self.table.layout.filter_pages = filter.pages().len() as u32;
        for (number, page) in (0..).zip(filter.pages()) {
            self.put_block(Some(Part::Filter(number)), page).encode(&mut handles);
            self.drain().await?;
            storage.pause().await;
        }
        Ok(handles)
    }

    fn close_data(&mut self) {
        if self.data.entries() == 0 {
            return;
        }
        let number = self.table.layout.data_blocks;
        self.table.layout.data_blocks += 1;
        self.data.finish(&mut self.contents);
        self.put_child(Part::Data(number), number);
        self.fence.add(self.data.last_key(), Some(&self.contents));
        self.contents.clear();
        if self.fence.len() >= BLOCK_BYTES && self.fence.entries() >= MIN_CHILDREN {
            self.close_fence();
        }
    }

    fn close_fence(&mut self) {
        if self.fence.entries() == 0 {
            return;
        }
        let number = self.table.layout.fence_blocks;
        self.table.layout.fence_blocks += 1;
        self.fence.finish(&mut self.contents);
        self.put_child(Part::Fence(number), number);
        self.root.add(self.fence.last_key(), Some(&self.contents));
        self.contents.clear();
    }

    /// Stores `contents` as a block, and leaves in its place the value that points to it.
    fn put_child(&mut self, part: Part, number: u32) {
        let mut contents = std::mem::take(&mut self.contents);
        let handle = self.put_block(Some(part), &contents);
        contents.clear();
        Child { number, handle }.encode(&mut contents);
        self.contents = contents;
    }

    fn put_block(&mut self, part: Option<Part>, contents: &[u8]) -> Handle {
        let start = self.unwritten.len();
        let position = self.written + start as u64;
        self.table.header().put_block(
            &self.table.store.coding,
            position,
            contents,
            &mut self.unwritten,
        );
        if let Some(part) = part {
            self.warm(part, contents);
        }
        Handle { position, len: (self.unwritten.len() - start) as u32 }
    }

    /// Caches what appends would otherwise have to read straight back.
    fn warm(&self, part: Part, contents: &[u8]) {
        let mut cache = self.table.store.cache.borrow_mut();
        let is_wanted = match (self.tree, part) {
            (Tree::KEY_STATE, Part::Data(_)) => cache.has_room(contents.len()),
            (_, Part::Data(_)) => false,
            (Tree::HISTORY, _) => cache.has_room(contents.len()),
            _ => true,
        };
        if is_wanted {
            cache.insert(self.table.layout.id(), part, contents.into());
        }
    }

    async fn write(&mut self) -> Result<Box<dyn TableSink>> {
        let table = &self.table;
        let mut sink = match self.sink.take() {
            Some(sink) => sink,
            None => {
                table.set_retired(true);
                table.store.storage.create(table.layout.id()).await.map_err(|e| table.blame(e))?
            }
        };
        sink.write(&self.unwritten).await.map_err(|error| table.blame(error))?;
        table.store.count(|stats| stats.bytes_written += self.unwritten.len() as u64);
        self.written += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(sink)
    }
}
