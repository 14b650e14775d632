//! Reading ahead of scans, so that the device works while the core does.
//!
//! A piece is the stored bytes of some blocks, named by their file's salt, and a block is
//! checked when it is taken. So a piece can be of no use, but it cannot be stale.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use strandlog_model::{Offset, Result, TopicId};

use super::Log;
use super::locate::Located;
use super::wave::{READ_BYTES, Wave};
use crate::files::Slice;
use crate::host::Priority;
use crate::signal::Signal;

/// The pieces that one scan has ahead of it.
const DEPTH: usize = 8;
/// Where a topic's blocks lie together for less than this, a scan's own wave has reads enough.
const DENSE_BYTES: usize = 32 << 10;
/// A piece that has not been taken for this long makes way for another.
const PATIENCE: Duration = Duration::from_secs(1);
/// The scans whose wish to be read ahead is remembered.
const WISHES: usize = 16;

struct Piece {
    topic: TopicId,
    offsets: Range<Offset>,
    salt: u64,
    bytes: Range<u32>,
    begun: Duration,
    /// `None` if it failed. Whoever needs the blocks reads them again, and reports why.
    read: Shared<LocalBoxFuture<'static, Option<Rc<Slice>>>>,
}

impl Piece {
    fn holds(&self, block: &Located) -> bool {
        self.salt == block.layout.salt && self.bytes.contains(&block.spot.position)
    }
}

#[derive(Default)]
pub(super) struct Ahead {
    pieces: RefCell<Vec<Piece>>,
    /// What scans have still to go through.
    wishes: RefCell<VecDeque<(TopicId, Range<Offset>)>>,
    wished: Signal,
}

impl Ahead {
    /// Has the start of `rest` read soon.
    pub fn wish(&self, topic: TopicId, rest: Range<Offset>) {
        let mut wishes = self.wishes.borrow_mut();
        if wishes.len() == WISHES {
            wishes.pop_front();
        }
        wishes.push_back((topic, rest));
        self.wished.notify();
    }

    pub fn holds(&self, block: &Located) -> bool {
        self.pieces.borrow().iter().any(|piece| piece.holds(block))
    }

    /// Bytes with `block` among them and their position, if they were read ahead.
    pub async fn bytes_of(&self, block: &Located) -> Option<(Rc<Slice>, u32)> {
        let (read, bytes) = {
            let pieces = self.pieces.borrow();
            let piece = pieces.iter().find(|piece| piece.holds(block))?;
            (piece.read.clone(), piece.bytes.clone())
        };
        Some((read.await?, bytes.start))
    }

    /// Drops the piece that holds `block`.
    pub fn forget(&self, block: &Located) {
        self.pieces.borrow_mut().retain(|piece| !piece.holds(block));
    }

    /// Where the piece that holds `offset` ends.
    fn end_of(&self, topic: TopicId, offset: Offset) -> Option<Offset> {
        let pieces = self.pieces.borrow();
        let found = pieces.iter().find(|it| it.topic == topic && it.offsets.contains(&offset));
        found.map(|piece| piece.offsets.end)
    }
}

impl Log {
    /// The task that reads ahead.
    pub(super) async fn read_ahead(self: Rc<Self>) {
        loop {
            let wish = || self.ahead.wishes.borrow_mut().pop_back();
            let (topic, rest) = self.ahead.wished.wait(wish).await;
            // Its scan has gone past the older wishes that end where this one does.
            self.ahead.wishes.borrow_mut().retain(|it| (it.0, it.1.end) != (topic, rest.end));
            // The scan will meet the same error, and report it.
            self.start_pieces(topic, rest).await.ok();
        }
    }

    async fn start_pieces(&self, topic: TopicId, mut rest: Range<Offset>) -> Result<()> {
        let capacity = (self.budget.ahead / READ_BYTES as usize).max(2);
        for _ in 0..DEPTH.min(capacity) {
            if rest.start >= rest.end {
                break;
            }
            if let Some(end) = self.ahead.end_of(topic, rest.start) {
                rest.start = end;
                continue;
            }
            let mut wave = Wave::default();
            self.locate(topic, rest.start, |block| {
                wave.add(block);
                block.end < rest.end && wave.reads.len() == 1
            })
            .await?;
            let blocks = &wave.blocks[wave.reads[0].clone()];
            let (first, last) = (blocks[0], blocks[blocks.len() - 1]);
            let bytes = first.spot.position..last.spot.position + last.spot.len;
            let is_sparse = bytes.len() < DENSE_BYTES && wave.reads.len() > 1;
            let is_large = bytes.len() > READ_BYTES as usize;
            let now = self.files.runtime.uptime();
            let mut pieces = self.ahead.pieces.borrow_mut();
            pieces.retain(|piece| now < piece.begun + PATIENCE);
            // What is not in the tail is durable.
            let is_recent = self.state.borrow().recent(&last).is_some();
            if is_sparse || is_large || is_recent || pieces.len() >= capacity {
                break;
            }
            self.files.counters.bytes_read_ahead.add(bytes.len());
            let (files, extent) = (self.files.clone(), bytes.clone());
            let read = async move {
                let handle = files.reader(first.layout.name()).await.ok()?;
                files.read(&handle, extent.start.into(), extent.len()).await.ok().map(Rc::new)
            };
            let read = read.boxed_local().shared();
            self.files.runtime.spawn(Priority::Foreground, Box::pin(read.clone().map(drop)));
            let offsets = std::mem::replace(&mut rest.start, last.end)..last.end;
            pieces.push(Piece { topic, offsets, salt: first.layout.salt, bytes, begun: now, read });
        }
        Ok(())
    }
}
