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
/// A scan that pauses for this long is not read ahead, and its pieces make way for another's.
const PATIENCE: Duration = Duration::from_secs(1);
/// The scans that are remembered.
const SCANS: usize = 16;

struct Piece {
    topic: TopicId,
    offsets: Range<Offset>,
    salt: u64,
    bytes: Range<u32>,
    /// When a scan last counted on it.
    wanted: Duration,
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
    /// Where the latest scans stopped, and when.
    stops: RefCell<VecDeque<(TopicId, Offset, Duration)>>,
    /// What scans have still to go through.
    wishes: RefCell<VecDeque<(TopicId, Range<Offset>)>>,
    wished: Signal,
}

impl Ahead {
    /// Notes that a scan has gone from `start` to the start of `rest`. If it
    /// went on from where one has just stopped, some of `rest` is read soon.
    pub fn note(&self, topic: TopicId, start: Offset, rest: Range<Offset>, now: Duration) {
        let stops = &mut *self.stops.borrow_mut();
        let last = stops.iter().position(|stop| (stop.0, stop.1) == (topic, start));
        let last = last.and_then(|place| stops.remove(place));
        stops.truncate(SCANS - 1);
        stops.push_front((topic, rest.start, now));
        if last.is_some_and(|(.., stopped)| now < stopped + PATIENCE) {
            let mut wishes = self.wishes.borrow_mut();
            wishes.retain(|(of, older)| (*of, older.start) != (topic, start));
            wishes.truncate(SCANS - 1);
            wishes.push_front((topic, rest));
            self.wished.notify();
        }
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

    /// Keeps the piece that holds `offset`, if there is one, and says where it ends.
    fn keep(&self, topic: TopicId, offset: Offset, now: Duration) -> Option<Offset> {
        let mut pieces = self.pieces.borrow_mut();
        let piece =
            pieces.iter_mut().find(|it| it.topic == topic && it.offsets.contains(&offset))?;
        piece.wanted = now;
        Some(piece.offsets.end)
    }
}

impl Log {
    /// The task that reads ahead.
    pub(super) async fn read_ahead(self: Rc<Self>) {
        loop {
            let wish = || self.ahead.wishes.borrow_mut().pop_back();
            let (topic, rest) = self.ahead.wished.wait(wish).await;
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
            if let Some(end) = self.ahead.keep(topic, rest.start, self.files.runtime.uptime()) {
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
            if pieces.len() >= capacity {
                pieces.retain(|piece| now < piece.wanted + PATIENCE);
            }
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
            pieces.push(Piece {
                topic,
                offsets,
                salt: first.layout.salt,
                bytes,
                wanted: now,
                read,
            });
        }
        Ok(())
    }
}
