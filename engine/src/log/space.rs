//! Room in the log. It is allocated before anything is accepted, so a full
//! disk refuses an append instead of failing a write.

use std::ops::Range;
use std::rc::Rc;

use strandlog_model::file::{Header, Kind};
use strandlog_model::{Error, ErrorKind, Result};

use super::block::Origin;
use super::{Active, EntryKind, Log, Opening, Place, SegmentId, SegmentMap, State, draft};
use crate::files::{Handle, Name};
use crate::host::{Mode, PAGE};
use crate::reserve::Need;

/// The allocated bytes that appends leave for acks and marks: at most a quarter of a segment.
const MARGIN: usize = 256 << 10;
/// A shard's first segment after a start begins this small.
const FIRST_ALLOCATION: u32 = 1 << 20;
/// What acks take from the reserve at a time.
const DRAW: u32 = 64 << 10;
/// The reserve of an empty shard, unless that is more than two segments.
const LEAST_RESERVE: u64 = 2 << 20;
/// A segment also ends when its map has this many entries, to bound that map's memory.
const MAP_SPOTS: usize = 1 << 17;

/// A request for room.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(super) bytes: usize,
    need: Need,
}

impl Claim {
    /// Room for `entries` entries of an append, with `bytes` of contents.
    pub fn append(entries: usize, bytes: usize) -> Self {
        Self { bytes: draft::worst_case(entries, bytes), need: Need::Ordinary }
    }

    /// Room for entries that must go on when the disk is full.
    pub fn upkeep(entries: usize, bytes: usize) -> Self {
        Self { need: Need::Acks, ..Self::append(entries, bytes) }
    }

    fn is_upkeep(self) -> bool {
        self.need != Need::Ordinary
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

    /// The allocated bytes that `claim` needs, with the padding of its write and of the one before.
    fn span(&self, claim: Claim) -> u32 {
        let margin =
            if claim.is_upkeep() { 0 } else { MARGIN.min(self.segment_bytes as usize / 4) };
        (draft::coded(claim.bytes, &self.files.coding) + 2 * PAGE + margin) as u32
    }

    fn lack(&self, state: &State, claim: Claim) -> Option<Lack> {
        if self.has_failed() {
            return Some(Lack::Failed);
        }
        let Some(active) = state.active.as_ref().filter(|active| active.allocated > 0) else {
            return Some(Lack::Segment);
        };
        let drafted = state.draft.as_ref().map_or(0, |draft| draft.bytes().len());
        if state.unwritten_bytes + drafted > self.budget.unwritten && !claim.is_upkeep() {
            return Some(Lack::Backlog);
        }
        let used = state.end.position + drafted as u32;
        let needed = used + self.span(claim);
        let spots = state.fresh_maps.back().map_or(0, SegmentMap::spots);
        let full = (needed > self.segment_bytes || spots > MAP_SPOTS) && used > 2 * PAGE as u32;
        match (full, needed <= active.allocated) {
            (false, true) => None,
            (true, true) if claim.is_upkeep() => None,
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
                Some(Lack::Segment) => self.roll(claim, false).await?,
                Some(Lack::Allocation(needed)) => self.grow(claim, needed).await?,
            }
        }
    }

    fn refusal(&self) -> Error {
        let cause = self.failure.borrow().as_ref().map(Error::to_string).unwrap_or_default();
        if self.files.is_shared() {
            let message = format!("this shard takes no writes {}: {cause}", self.until_when());
            return Error::unavailable(message);
        }
        let message = format!("this shard takes no writes until the server is restarted: {cause}");
        Error::new(ErrorKind::Failed, message)
    }

    /// Whether the open segment has so much that it would not be a small one.
    pub fn is_worth_sealing(&self) -> bool {
        let state = self.state.borrow();
        state.fresh_maps.back().is_some_and(|map| map.layout.used >= self.segment_bytes / 8)
    }

    /// Ends the open segment, so that a checkpoint can pass it.
    pub async fn seal(&self) -> Result<()> {
        self.seal_and_roll(false).await
    }

    /// The same, in order to free space. So the next segment starts small.
    pub async fn seal_quietly(&self) -> Result<()> {
        self.seal_and_roll(true).await
    }

    async fn seal_and_roll(&self, starts_small: bool) -> Result<()> {
        let _turn = self.growing.enter().await;
        if self.has_failed() {
            return Err(self.refusal());
        }
        self.roll(Claim { need: Need::Cleaning, ..Claim::upkeep(0, 0) }, starts_small).await
    }

    /// The reserve that it takes to make room once `more` bytes have been
    /// logged: for a checkpoint, and for what is left of a segment that is cleaned.
    fn reserve_for(&self, more: u32) -> u64 {
        let segment = u64::from(self.segment_bytes);
        let unsaved = self.since_checkpoint.get().saturating_add(more.into());
        LEAST_RESERVE.min(2 * segment)
            + (unsaved / 2).min(self.budget.memtable as u64)
            + (self.stored.get().saturating_add(unsaved) / 4).min(segment)
    }

    /// Takes over the directory's spare file, unless it has records that are plain or under a former key.
    pub async fn adopt_spare(&self) -> Result<()> {
        let files = &self.files;
        if !files.coding.is_plain() {
            let start =
                files.read_some(&files.open(Name::Spare, Mode::Read).await?, 0, PAGE).await?;
            if !Header::decode_any(&start).is_ok_and(|it| it.scheme == files.coding.scheme()) {
                return files.remove(Name::Spare).await;
            }
        }
        self.has_spare.set(true);
        Ok(())
    }

    /// Removes the spare file, and keeps no other for as long as the result is held.
    pub async fn refuse_spares(&self) -> Result<Rc<()>> {
        let (refusal, _turn) = (self.spare_refusals.clone(), self.rewriting.enter().await);
        self.has_spare.set(false);
        self.files.remove(Name::Spare).await?;
        self.files.sync_directory().await.map(|()| refusal)
    }

    /// Puts back into the reserve what was drawn, as far as the disk has room.
    pub async fn refill(&self) -> Result<()> {
        if !self.files.reserve.is_short() {
            return Ok(());
        }
        if self.has_spare.replace(false) {
            self.files.remove(Name::Spare).await?;
        }
        let unused = {
            let state = self.state.borrow();
            state.active.as_ref().map_or(0, |it| it.allocated.saturating_sub(state.end.position))
        };
        self.files.refill_reserve(self.reserve_for(unused)).await
    }

    async fn grow(&self, claim: Claim, needed: u32) -> Result<()> {
        let (handle, had, used, has_records) = {
            let state = self.state.borrow();
            let Some(Active { handle, allocated, .. }) = &state.active else { return Ok(()) };
            let has_records = state.fresh_maps.back().is_some_and(|map| !map.topics.is_empty());
            (handle.clone(), *allocated, state.end.position, has_records)
        };
        let allocated = match self.allocate(&handle, used..had, needed, had.saturating_mul(4)).await
        {
            // Acks get a segment of their own, whose padding is cheap to win back.
            Err(_) if claim.is_upkeep() && has_records => return self.roll(claim, false).await,
            Err(_) if claim.is_upkeep() => self.draw(claim, &handle, had, needed).await?,
            allocated => allocated?,
        };
        self.state.borrow_mut().active.iter_mut().for_each(|active| active.allocated = allocated);
        Ok(())
    }

    /// Allocates beyond a file's `unused` part, with a whole reserve beside it: up to
    /// `wanted` within the segment size, or failing that a little more than `needed`, or just that.
    async fn allocate(
        &self,
        handle: &Handle,
        unused: Range<u32>,
        needed: u32,
        wanted: u32,
    ) -> Result<u32> {
        let needed = needed.next_multiple_of(PAGE as u32);
        let mut len = wanted.min(self.segment_bytes).max(needed);
        loop {
            let allocated = async {
                self.files.set_reserve(self.reserve_for(len.saturating_sub(unused.start))).await?;
                self.files.allocate(handle, unused.end.into(), len.into()).await
            };
            match allocated.await {
                Err(_) if len > needed + FIRST_ALLOCATION => len = needed + FIRST_ALLOCATION,
                Err(_) if len > needed => len = needed,
                outcome => {
                    self.files.reserve.note_growth(outcome.is_err());
                    return outcome.map(|()| len);
                }
            }
        }
    }

    /// Grows a file from `had` bytes to at least `needed`, at the cost of the reserve.
    async fn draw(&self, claim: Claim, handle: &Handle, had: u32, needed: u32) -> Result<u32> {
        let len = needed.max(had + DRAW.min(self.segment_bytes / 8)).next_multiple_of(PAGE as u32);
        let allocate = async || self.files.allocate(handle, had.into(), len.into()).await;
        self.files.drawing(claim.need, (len - had).into(), allocate).await.map(|()| len)
    }

    /// Starts the next segment.
    async fn roll(&self, claim: Claim, starts_small: bool) -> Result<()> {
        let (segment, first) = {
            let state = self.state.borrow();
            (SegmentId(state.end.segment.0 + 1), starts_small || state.active.is_none())
        };
        let name = Name::Segment(segment);
        // Without the spare, a new file does as well.
        if self.has_spare.replace(false) && self.files.rename(Name::Spare, name).await.is_ok() {
            self.files.counters.segments_reused.add(1);
        }
        let open = async || self.files.open(name, Mode::Commit).await;
        let handle = self.files.drawing(claim.need, 0, open).await?;
        let warmed = self.files.size(&handle).await?.min(self.segment_bytes.into()) as u32;
        let wanted = if first { FIRST_ALLOCATION.max(warmed) } else { self.segment_bytes };
        let needed = 2 * PAGE as u32 + self.span(claim);
        let allocated = match self.allocate(&handle, 0..0, needed, wanted).await {
            Err(_) if claim.is_upkeep() => self.draw(claim, &handle, 0, needed).await?,
            allocated => allocated?,
        };
        // An allocation that fails empties the file.
        let warmed = if allocated < wanted { 0 } else { warmed };
        self.files.sync_directory().await?;

        // Recovery takes a segment's opening as proof that the one before is whole,
        // so nothing more is accepted until that one is.
        self.state.borrow_mut().active.iter_mut().for_each(|active| active.allocated = 0);
        let (end, ticket) = self.cut();
        self.durable(ticket).await.map_err(|_| self.refusal())?;

        let Header { salt, scheme, .. } = self.files.header(Kind::Segment);
        let origin = Origin { salt, segment, epoch: self.epoch.get(), durable: 0 };
        let opening = Opening::after(end.position).encode();
        {
            let state = &mut *self.state.borrow_mut();
            let warmed = warmed / PAGE as u32 * PAGE as u32;
            state.active = Some(Active { handle, origin, allocated: 0, warmed });
            self.note_sealed(state.end, segment);
            state.end = Place { segment, position: 0 };
            state.fresh_maps.push_back(SegmentMap::new(segment, salt, scheme));
            self.pen(state, Claim::upkeep(1, opening.len())).entry(EntryKind::Opening, &opening);
        }
        // Or a crash could give this epoch's number out again, with other records under it.
        self.durable(self.cut().1).await.map_err(|_| self.refusal())?;
        self.state.borrow_mut().active.iter_mut().for_each(|active| active.allocated = allocated);
        self.files.counters.segments_started.add(1);
        Ok(())
    }
}
