//! Walks a table's entries in order, reading further ahead the longer it goes on.

use std::collections::VecDeque;
use std::rc::Rc;

use strandlog_model::Result;
use strandlog_model::bytes::Reader;

use super::Table;
use super::block::{BlockCursor, out_of_order};
use super::layout::{Child, Handle};
use crate::cache::{Block, Part};

/// Reads of up to this size are of a single block, and go through the cache.
const SINGLE_BYTES: u32 = 8 << 10;
const MAX_AHEAD_BYTES: u32 = 128 << 10;

/// Why a table is walked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It may end at once, and its first blocks may soon be wanted again.
    Read,
    /// All of it is wanted, once.
    Compaction,
}

/// Stands on one entry of a table. Its keys ascend within the table's range, or it fails
/// before it ends. After an error or a dropped await it is of no more use.
pub(crate) struct TableCursor {
    pub table: Rc<Table>,
    /// These two stand on the last block that was fetched.
    root: BlockCursor,
    fence: BlockCursor,
    data: BlockCursor,
    ahead: VecDeque<Block>,
    ahead_bytes: u32,
}

impl TableCursor {
    /// Stands on the first entry from `target` on, which must not be past the last key.
    pub async fn seek(table: Rc<Table>, target: &[u8], purpose: Purpose) -> Result<Self> {
        let seek = |block| BlockCursor::seek(block, target).map_err(|error| table.blame(error));
        let root = seek(table.block(Part::Root, table.layout.root).await?)?;
        let child = child_of(&table, &root)?;
        let fence = seek(table.block(Part::Fence(child.number), child.handle).await?)?;
        let child = child_of(&table, &fence)?;
        let data = seek(table.block(Part::Data(child.number), child.handle).await?)?;
        if data.key() < target.max(&table.layout.first_key) {
            return Err(table.blame(out_of_order()));
        }
        let ahead_bytes = if purpose == Purpose::Read { SINGLE_BYTES } else { MAX_AHEAD_BYTES };
        Ok(Self { table, root, fence, data, ahead: VecDeque::new(), ahead_bytes })
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.data.key()
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.data.value()
    }

    /// Moves to the next entry of the block, or says that there is none.
    #[inline]
    pub fn step(&mut self) -> Result<bool> {
        self.data.step().map_err(|error| self.table.blame(error))
    }

    /// Moves to the next block, or says that there is none. Reading ahead ends with `prefix`.
    pub async fn next_block(&mut self, prefix: &[u8]) -> Result<bool> {
        if self.ahead.is_empty() && self.next_fence().await? {
            self.read_ahead(prefix).await?;
        }
        let blame = |error| self.table.blame(error);
        let Some(block) = self.ahead.pop_front() else {
            let is_last = self.key() == self.table.layout.last_key;
            return if is_last { Ok(false) } else { Err(blame(out_of_order())) };
        };
        let next = BlockCursor::seek(block, &[]).map_err(blame)?;
        if next.key() <= self.key() {
            return Err(blame(out_of_order()));
        }
        self.data = next;
        Ok(true)
    }

    async fn next_fence(&mut self) -> Result<bool> {
        let table = &self.table;
        if self.fence.step().map_err(|error| table.blame(error))? {
            return Ok(true);
        }
        if !self.root.step().map_err(|error| table.blame(error))? {
            return Ok(false);
        }
        let Child { number, handle } = child_of(table, &self.root)?;
        let block = match table.cached(Part::Fence(number)) {
            Some(block) => block,
            None => table.count_asked(table.read_block(handle).await?),
        };
        self.fence = BlockCursor::seek(block, &[]).map_err(|error| table.blame(error))?;
        Ok(true)
    }

    async fn read_ahead(&mut self, prefix: &[u8]) -> Result<()> {
        let (table, wanted) = (&self.table, self.ahead_bytes);
        let first = child_of(table, &self.fence)?;
        self.ahead_bytes = (2 * wanted).min(MAX_AHEAD_BYTES);
        if wanted <= SINGLE_BYTES {
            self.ahead.push_back(table.block(Part::Data(first.number), first.handle).await?);
            return Ok(());
        }
        if let Some(block) = table.cached(Part::Data(first.number)) {
            self.ahead.push_back(block);
            return Ok(());
        }
        // The blocks under one fence block lie side by side. They go round the
        // cache, so that a long scan leaves it as it was.
        let mut extent = first.handle;
        while extent.len < wanted
            && self.fence.key().starts_with(prefix)
            && self.fence.step().map_err(|error| table.blame(error))?
        {
            let len = extent.len.saturating_add(child_of(table, &self.fence)?.handle.len);
            extent = Handle { len, ..extent };
        }
        let blocks = table.read(extent, |stored| {
            let (mut rest, mut blocks) = (Reader::new(stored), Vec::new());
            while blocks.is_empty() || !rest.is_empty() {
                let position = extent.position + (stored.len() - rest.rest().len()) as u64;
                blocks.push(table.count_asked(table.take_block(position, &mut rest)?));
            }
            Ok(blocks)
        });
        self.ahead.extend(blocks.await?);
        Ok(())
    }
}

fn child_of(table: &Table, parent: &BlockCursor) -> Result<Child> {
    Child::decode(parent.value()).map_err(|error| table.blame(error))
}
