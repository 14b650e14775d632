//! Room in the log. It is allocated before anything is accepted, so a full
//! disk refuses an append instead of failing a write.

use strandlog_model::file::Kind;
use strandlog_model::{Error, ErrorKind, Result};

use super::block::Origin;
use super::{Active, EntryKind, Log, Opening, Place, SegmentId, SegmentMap, State, draft};
use crate::files::{Handle, Name};
use crate::host::{Mode, PAGE};

/// The allocated bytes that appends leave for acks and marks: at most a quarter of a segment.
const RESERVE: usize = 256 << 10;
/// A shard's first segment after a start begins this small.
const FIRST_ALLOCATION: u32 = 1 << 20;
/// A segment also ends when its map has this many entries, to bound that map's memory.
const MAP_SPOTS: usize = 1 << 17;

/// A request for room.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(super) bytes: usize,
    may_use_reserve: bool,
}

impl Claim {
    /// Room for `entries` entries of an append, with `bytes` of contents.
    pub fn append(entries: usize, bytes: usize) -> Self {
        Self { bytes: draft::worst_case(entries, bytes), may_use_reserve: false }
    }

    /// Room for entries that must go on when the disk is full.
    pub fn upkeep(entries: usize, bytes: usize) -> Self {
        Self { may_use_reserve: true, ..Self::append(entries, bytes) }
    }

    /// The allocated bytes that it needs, with the padding of its write and of the one before.
    fn span(self, segment_bytes: u32) -> u32 {
        let reserve = RESERVE.min(segment_bytes as usize / 4);
        (self.bytes + 2 * PAGE + if self.may_use_reserve { 0 } else { reserve }) as u32
    }
}

/// What stands between a claim and its room.
enum Lack {
    Failed,
    /// Too much is waiting for the device.
    Backlog,
    Segment,
    /// The file must be allocated up to here.
    Allocation(u32),
}

impl Log {
    pub fn has_room(&self, claim: Claim) -> bool {
        self.lack(&self.state.borrow(), claim).is_none()
    }

    fn lack(&self, state: &State, claim: Claim) -> Option<Lack> {
        if self.has_failed() {
            return Some(Lack::Failed);
        }
        let Some(active) = state.active.as_ref().filter(|active| active.allocated > 0) else {
            return Some(Lack::Segment);
        };
        if state.unwritten_bytes > self.budget.unwritten && !claim.may_use_reserve {
            return Some(Lack::Backlog);
        }
        let used = state.end.position + state.draft.as_ref().map_or(0, |d| d.bytes().len() as u32);
        let needed = used + claim.span(self.segment_bytes);
        let spots = state.fresh_maps.back().map_or(0, SegmentMap::spots);
        let full = (needed > self.segment_bytes || spots > MAP_SPOTS) && used > 2 * PAGE as u32;
        match (full, needed <= active.allocated) {
            (false, true) => None,
            (true, true) if claim.may_use_reserve => None,
            (true, _) => Some(Lack::Segment),
            (false, false) => Some(Lack::Allocation(needed)),
        }
    }

    /// Waits until [`Log::has_room`] holds for `claim`. It must not be dropped halfway.
    pub async fn make_room(&self, claim: Claim) -> Result<()> {
        let _turn = self.growing.enter().await;
        loop {
            let lack = self.lack(&self.state.borrow(), claim);
            match lack {
                None => return Ok(()),
                Some(Lack::Failed) => return Err(self.refusal()),
                Some(Lack::Backlog) => {
                    let before = self.durable.get();
                    self.progress.until(|| self.durable.get() > before || self.has_failed()).await;
                }
                Some(Lack::Segment) => self.roll(claim).await?,
                Some(Lack::Allocation(needed)) => self.grow(needed).await?,
            }
        }
    }

    fn refusal(&self) -> Error {
        let cause = self.failure.borrow().as_ref().map(Error::to_string).unwrap_or_default();
        let message = format!("this shard takes no writes until the server is restarted: {cause}");
        Error::new(ErrorKind::Failed, message)
    }

    async fn grow(&self, needed: u32) -> Result<()> {
        let active = self.state.borrow().active.as_ref().map(|a| (a.handle.clone(), a.allocated));
        let Some((handle, allocated)) = active else { return Ok(()) };
        let allocated = self.allocate(&handle, needed, allocated.saturating_mul(4)).await?;
        self.state.borrow_mut().active.iter_mut().for_each(|active| active.allocated = allocated);
        Ok(())
    }

    /// Allocates up to `wanted` within the segment size, or failing that up to `needed`.
    async fn allocate(&self, handle: &Handle, needed: u32, wanted: u32) -> Result<u32> {
        let needed = needed.next_multiple_of(PAGE as u32);
        let wanted = wanted.min(self.segment_bytes).max(needed);
        if handle.file.allocate(wanted.into()).await.is_ok() {
            return Ok(wanted);
        }
        let allocated = handle.file.allocate(needed.into()).await;
        allocated.map(|()| needed).map_err(|error| self.files.failed("grow", handle.name, &error))
    }

    /// Starts the next segment.
    async fn roll(&self, claim: Claim) -> Result<()> {
        let (segment, first) = {
            let state = self.state.borrow();
            (SegmentId(state.end.segment.0 + 1), state.active.is_none())
        };
        let name = Name::Segment(segment);
        // Without the spare, a new file does as well.
        if self.has_spare.replace(false) && self.files.rename(Name::Spare, name).await.is_ok() {
            self.files.counters.segments_reused.add(1);
        }
        let handle = self.files.open(name, Mode::Commit).await?;
        let warmed = self.files.size(&handle).await?.min(self.segment_bytes.into()) as u32;
        let wanted = if first { FIRST_ALLOCATION.max(warmed) } else { self.segment_bytes };
        let needed = 2 * PAGE as u32 + claim.span(self.segment_bytes);
        let allocated = self.allocate(&handle, needed, wanted).await?;
        self.files.sync_directory().await?;

        // Recovery takes a segment's opening as proof that the one before is whole,
        // so nothing more is accepted until that one is.
        self.state.borrow_mut().active.iter_mut().for_each(|active| active.allocated = 0);
        let (end, ticket) = self.cut();
        self.durable(ticket).await.map_err(|_| self.refusal())?;

        let salt = self.files.header(Kind::Segment).salt;
        let origin = Origin { salt, segment, epoch: self.epoch.get(), durable: 0 };
        let opening = Opening { previous_len: end.position }.encode();
        {
            let state = &mut *self.state.borrow_mut();
            let warmed = warmed / PAGE as u32 * PAGE as u32;
            state.active = Some(Active { handle, origin, allocated: 0, warmed });
            state.end = Place { segment, position: 0 };
            state.fresh_maps.push_back(SegmentMap::new(segment, salt));
            self.pen(state, Claim::upkeep(1, opening.len())).entry(EntryKind::Opening, &opening);
        }
        // Or a crash could give this epoch's number out again, with other records under it.
        self.durable(self.cut().1).await.map_err(|_| self.refusal())?;
        self.state.borrow_mut().active.iter_mut().for_each(|active| active.allocated = allocated);
        self.files.counters.segments_started.add(1);
        Ok(())
    }
}
