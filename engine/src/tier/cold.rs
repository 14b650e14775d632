//! Reading files that are only in the store, a chunk at a time.
//!
//! All reads of a chunk share one request. The newest chunks stay in memory. One that a
//! reader asked for also goes to the local disk; one that was fetched ahead of a scan does not,
//! so a long scan leaves that cache as it was.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use strandlog_model::{ErrorKind, Result};
use strandlog_tier::{Chunk, Replica};

use super::Tier;
use super::disk::TierDisk;
use crate::files::{Name, unshared};
use crate::host::{Disk, Mode, PAGE, Priority};
use crate::log::SegmentId;
use crate::signal::{Gate, Signal};

/// How the names of cached chunks start.
pub(super) const CACHED: &str = "cold-";
/// The most chunks in memory, however small, and so the most requests for them at once.
const SLOTS: usize = 32;
/// Cached chunks that are open at once.
const OPEN: usize = 4;
/// A chunk that was fetched ahead makes way for another after this long.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most that is written at once, so that a commit never queues behind much.
const WRITE_BYTES: usize = 256 << 10;

type Fetch = Shared<LocalBoxFuture<'static, Result<Rc<Vec<u8>>>>>;

struct Slot {
    chunk: Chunk,
    fetch: Fetch,
    /// It is on its way, from the store or to the disk.
    is_busy: bool,
    /// When it was fetched ahead, unless it has been read since.
    ahead: Option<Duration>,
    /// The bytes that have been read of it.
    served: usize,
}

pub(super) struct Cold {
    /// The one that was used last is at the back.
    slots: RefCell<VecDeque<Slot>>,
    capacity: usize,
    open: Gate,
    freed: Signal,
}

impl Cold {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: RefCell::default(),
            capacity,
            open: Gate::new(OPEN),
            freed: Signal::default(),
        }
    }

    /// Waits until no chunk is on its way, from the store or to the disk.
    pub async fn until_idle(&self) {
        self.freed.until(|| self.slots.borrow().iter().all(|slot| !slot.is_busy)).await;
    }

    fn has(&self, chunk: Chunk) -> bool {
        self.slots.borrow().iter().any(|slot| slot.chunk == chunk)
    }

    /// Drops the oldest slots that `may_go` until `chunk` fits, and says whether it does.
    fn make_room(&self, chunk: Chunk, may_go: impl Fn(&Slot) -> bool) -> bool {
        let mut slots = self.slots.borrow_mut();
        loop {
            let bytes: usize = slots.iter().map(|slot| slot.chunk.bytes()).sum();
            if slots.len() < 2 || (slots.len() < SLOTS && bytes + chunk.bytes() <= self.capacity) {
                return true;
            }
            let Some(oldest) = slots.iter().position(|it| !it.is_busy && may_go(it)) else {
                return false;
            };
            slots.remove(oldest);
        }
    }
}

fn cached_name(chunk: Chunk) -> String {
    format!("{CACHED}{}", chunk.name())
}

impl Tier {
    /// Reads up to `len` bytes, and no further than the end of a chunk.
    pub(super) async fn read_cold(
        self: &Rc<Self>,
        name: Name,
        replica: Replica,
        position: u64,
        len: usize,
    ) -> Result<Vec<u8>> {
        let chunk = replica.chunks_from(position).next().filter(|_| position < replica.len);
        let Some(chunk) = chunk else { return Ok(Vec::new()) };
        let skip = (position - chunk.start) as usize;
        let len = len.min(chunk.bytes() - skip);
        if !self.cold.has(chunk)
            && let Some(bytes) = self.read_cached(chunk, skip, len).await
        {
            self.counters.cold_cache_hits.add(1);
            return Ok(bytes);
        }
        let (fetch, is_scan) = self.cold.freed.wait(|| self.take_slot(chunk, len)).await;
        if is_scan {
            self.fetch_ahead(name, chunk);
        }
        match fetch.await {
            Ok(bytes) => Ok(bytes[skip..skip + len].to_vec()),
            // To a check or a repair, these are then bad blocks like any other.
            Err(error) if error.kind() == ErrorKind::Damaged && self.chain.is_none() => {
                Ok(vec![0; len])
            }
            Err(error) => {
                self.release(chunk);
                Err(error.at(self.local.describe(&name.to_string())))
            }
        }
    }

    /// The fetch of `chunk`, if there is room for it, and whether this read shows that it is scanned.
    fn take_slot(self: &Rc<Self>, chunk: Chunk, len: usize) -> Option<(Fetch, bool)> {
        if !self.cold.has(chunk) {
            self.cold.make_room(chunk, |_| true).then(|| self.start(chunk, None))?;
        }
        let mut slots = self.cold.slots.borrow_mut();
        let place = slots.iter().position(|slot| slot.chunk == chunk)?;
        let mut slot = slots.remove(place)?;
        let enough = chunk.replica.chunk_bytes as usize / 4;
        let is_scan =
            slot.ahead.take().is_some() || (slot.served..slot.served + len).contains(&enough);
        slot.served += len;
        let fetch = slot.fetch.clone();
        slots.push_back(slot);
        Some((fetch, is_scan))
    }

    /// Starts to fetch what follows `chunk` in the log, as far as there is room.
    fn fetch_ahead(self: &Rc<Self>, name: Name, chunk: Chunk) {
        let (Name::Segment(segment) | Name::Packed(segment)) = name else { return };
        let next = SegmentId(segment.0 + 1);
        let following = [Name::Map(next), Name::Segment(next), Name::Packed(next)].map(|name| {
            let holdings = self.holdings.borrow();
            holdings.replica(name).filter(|_| holdings.local(&name.to_string()).is_none())
        });
        let following = following.into_iter().flatten().flat_map(|it| it.chunks_from(0));
        let (now, chunks) = (self.runtime.uptime(), chunk.replica.chunks_from(chunk.start).skip(1));
        let may_go =
            |slot: &Slot| slot.chunk != chunk && slot.ahead.is_none_or(|at| now > at + PATIENCE);
        // One slot stays for the chunk before, whose last reads may still be to come.
        let depth = (self.cold.capacity / chunk.replica.chunk_bytes as usize).min(SLOTS / 2);
        for next in chunks.chain(following).take(depth.saturating_sub(2)) {
            if self.cold.has(next) || self.holdings.borrow().local(&cached_name(next)).is_some() {
                continue;
            }
            if !self.cold.make_room(next, may_go) {
                break;
            }
            self.start(next, Some(now));
        }
    }

    fn start(self: &Rc<Self>, chunk: Chunk, ahead: Option<Duration>) {
        self.counters.cold_chunks_fetched.add(1);
        let fetch =
            chunk.fetch(self.store()).map(|bytes| bytes.map(Rc::new)).boxed_local().shared();
        let is_busy = self.chain.is_some();
        let slot = Slot { chunk, fetch: fetch.clone(), is_busy, ahead, served: 0 };
        self.cold.slots.borrow_mut().push_back(slot);
        if !is_busy {
            return;
        }
        let tier = self.clone();
        let task = async move {
            match fetch.await {
                Ok(bytes) if ahead.is_none() => tier.cache(chunk, &bytes).await,
                Ok(_) => {}
                Err(_) => return tier.release(chunk),
            }
            let mut slots = tier.cold.slots.borrow_mut();
            slots.iter_mut().filter(|slot| slot.chunk == chunk).for_each(|it| it.is_busy = false);
            tier.cold.freed.notify();
        };
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }

    /// Forgets a fetch of `chunk` that has failed, so that the next read tries again.
    fn release(&self, chunk: Chunk) {
        let has_failed = |slot: &Slot| slot.fetch.peek().is_some_and(Result::is_err);
        self.cold.slots.borrow_mut().retain(|slot| slot.chunk != chunk || !has_failed(slot));
        self.cold.freed.notify();
    }

    /// `None` for any fault: the store has the chunk too.
    async fn read_cached(
        self: &Rc<Self>,
        chunk: Chunk,
        skip: usize,
        len: usize,
    ) -> Option<Vec<u8>> {
        let name = cached_name(chunk);
        self.holdings.borrow().local(&name).filter(|local| local.is_whole.get())?;
        let _turn = self.cold.open.enter().await;
        let file = TierDisk(self.clone()).open(&name, Mode::Read).await.ok()?;
        self.holdings.borrow().local(&name).filter(|local| local.is_whole.get())?;
        let bytes = file.read(skip as u64, len.next_multiple_of(PAGE)).await.ok()?;
        Some(bytes[..len.min(bytes.len())].to_vec()).filter(|bytes| !bytes.is_empty())
    }

    /// Keeps a chunk on the local disk, if there is room to spare.
    async fn cache(self: &Rc<Self>, chunk: Chunk, bytes: &[u8]) {
        let (name, disk) = (cached_name(chunk), TierDisk(self.clone()));
        let _turn = self.cold.open.enter().await;
        let is_there = self.holdings.borrow().local(&name).is_some();
        if is_there || self.is_crowded() || bytes.len() as u64 > self.settings.cache_bytes {
            return;
        }
        let written = async {
            let file = disk.open(&name, Mode::Create).await?;
            for (start, piece) in (0..).step_by(WRITE_BYTES).zip(bytes.chunks(WRITE_BYTES)) {
                let mut buffer = disk.buffer(piece.len().next_multiple_of(PAGE));
                unshared(&mut buffer).as_mut()[..piece.len()].copy_from_slice(piece);
                if file.write(start, buffer).await? < piece.len() {
                    return Err(io::ErrorKind::WriteZero.into());
                }
            }
            io::Result::Ok(())
        };
        if written.await.is_err() {
            disk.remove(&name).await.ok();
            return;
        }
        {
            let mut holdings = self.holdings.borrow_mut();
            holdings.local(&name).inspect(|local| local.is_whole.set(true));
            holdings.enqueue(&name);
        }
        self.make_room(0).await.ok();
    }

    /// Removes the cached chunks of `replica`.
    pub(super) async fn uncache(self: &Rc<Self>, replica: Replica) {
        let names = self.holdings.borrow().starting_with(&format!("{CACHED}{}", replica.id.stem()));
        for name in names {
            if self.holdings.borrow().local(&name).is_some_and(|local| local.is_whole.get()) {
                TierDisk(self.clone()).remove(&name).await.ok();
            }
        }
    }
}
