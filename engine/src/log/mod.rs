//! The shard's one log, which holds the records and acks of all its topics.
//!
//! A *write* is the unit of commit and of recovery: it starts on a page, holds
//! whole batches, and counts only if every block of it is there. A *block* is
//! the unit of checksums and of reading.

mod ahead;
mod block;
mod check;
mod commit;
mod draft;
mod entry;
mod locate;
mod map;
mod pack;
mod read;
mod recode;
mod rewrite;
mod salvage;
mod scan;
mod space;
mod thin;
mod unreadable;
mod upload;
mod wave;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use strandlog_index::Index;
use strandlog_model::record::Stamp;
use strandlog_model::{Epoch, Error, ErrorKind, Offset, Result};

pub(crate) use self::check::Checker;
pub(crate) use self::entry::{Entry, EntryKind, Opening};
pub(crate) use self::map::{Layout, SegmentMap};
pub(crate) use self::pack::Owners;
pub(crate) use self::rewrite::Rewriter;
pub(crate) use self::salvage::{Piece, Salvage};
pub(crate) use self::scan::{Block, Scanner};
pub(crate) use self::space::Claim;
pub(crate) use self::thin::{Share, Sieve, Wear};
pub(crate) use self::unreadable::{Found, Unreadable};
use self::{ahead::Ahead, block::Origin, draft::Draft, locate::Maps, upload::Upload};
use crate::Budget;
use crate::files::{Files, Handle};
use crate::host::Buffer;
use crate::signal::{Gate, Signal};
use crate::topic::Topic;

/// Readers that may wait for the device at once, each with a bounded buffer.
const COLD_READERS: usize = 8;

/// A segment's number, from 1. Only those that a later one has absorbed are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId(pub u32);

/// A byte of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub segment: SegmentId,
    pub position: u32,
}

/// Stands for all that the log held at some moment. Wait for it with [`crate::Shard::durable`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub(crate) struct Log {
    files: Rc<Files>,
    index: Rc<Index>,
    budget: Budget,
    segment_bytes: u32,
    pub epoch: Cell<Epoch>,
    state: RefCell<State>,
    maps: Maps,
    ahead: Ahead,
    pub upload: Upload,
    /// The newest write that is durable along with all before it.
    durable: Cell<Ticket>,
    /// Why nothing more can be written. It lasts until a restart.
    failure: RefCell<Option<Error>>,
    /// Fires when a write becomes durable or fails.
    progress: Signal,
    /// Wakes the task that writes.
    work: Signal,
    growing: Gate,
    /// For the device, and for the store, whose stalls must not hold up the device's readers.
    reading: [Gate; 2],
    rewriting: Gate,
    /// About what the records took of the log at the last checkpoint.
    pub stored: Cell<u64>,
    /// The bytes that recovery would have to read, since the last checkpoint.
    pub since_checkpoint: Cell<u64>,
    has_spare: Cell<bool>,
    /// Counts those for whom no segment's file may be used again.
    spare_refusals: Rc<()>,
}

#[derive(Default)]
struct State {
    /// The segment being written. There is none during a roll, or after a start on a full disk.
    active: Option<Active>,
    /// The end of the last finished write.
    end: Place,
    draft: Option<Draft>,
    /// The topics that the draft has records of, and the offset after the last of each.
    draft_ends: Vec<(Rc<Topic>, Offset)>,
    /// The last finished write.
    finished: Ticket,
    /// The newest writes, oldest first. The last `finished - durable` are not yet durable.
    tail: VecDeque<Write>,
    tail_bytes: usize,
    unwritten_bytes: usize,
    /// The size of the last write that held anything, as a guess at the next.
    last_len: usize,
    /// How many such writes in a row were small.
    small_writes: usize,
    /// The last write that held anything and that no later one calls durable.
    unmarked: Option<Ticket>,
    /// The maps of the segments that no checkpoint has passed, oldest first.
    fresh_maps: VecDeque<SegmentMap>,
}

struct Active {
    handle: Handle,
    origin: Origin,
    /// The file has room up to here.
    allocated: u32,
    /// The file has been written up to here at some time, so a write below changes no metadata.
    warmed: u32,
}

struct Write {
    place: Place,
    buffer: Rc<dyn Buffer>,
    /// The memory that it holds, which may be more than its length.
    capacity: usize,
    ends: Vec<(Rc<Topic>, Offset)>,
}

impl Write {
    fn bytes(&self) -> &[u8] {
        (*self.buffer).as_ref()
    }

    fn end(&self) -> u32 {
        self.place.position + self.bytes().len() as u32
    }
}

/// Adds entries to the log. All that one pen adds is durable together or not at all.
pub(crate) struct Pen<'a> {
    draft: &'a mut Draft,
    map: &'a mut SegmentMap,
    ends: &'a mut Vec<(Rc<Topic>, Offset)>,
}

impl Pen<'_> {
    #[inline]
    pub fn record(&mut self, stamp: &Stamp, body: &[u8]) {
        self.draft.put_record(stamp, body, self.map);
    }

    pub fn entry(&mut self, kind: EntryKind, contents: &[u8]) {
        self.draft.put_entry(kind, contents, self.map);
    }

    /// Has the topic's records so far become visible when this write is durable.
    pub fn reveal_later(&mut self, topic: &Rc<Topic>) {
        match self.ends.last_mut() {
            Some((last, end)) if last.id == topic.id => *end = topic.next.get(),
            _ => self.ends.push((topic.clone(), topic.next.get())),
        }
    }
}

impl Log {
    pub fn new(files: Rc<Files>, index: Rc<Index>, budget: Budget, segment_bytes: u32) -> Self {
        // The first ticket stands for what recovery has found, which the store may lack.
        let recovered = Ticket(1);
        Self {
            files,
            index,
            budget,
            segment_bytes,
            epoch: Cell::default(),
            state: RefCell::new(State { finished: recovered, ..State::default() }),
            maps: Maps::new(budget.maps),
            ahead: Ahead::default(),
            upload: Upload::default(),
            durable: Cell::new(recovered),
            failure: RefCell::default(),
            progress: Signal::default(),
            work: Signal::default(),
            growing: Gate::new(1),
            reading: [COLD_READERS; 2].map(Gate::new),
            rewriting: Gate::new(1),
            stored: Cell::default(),
            since_checkpoint: Cell::default(),
            has_spare: Cell::default(),
            spare_refusals: Rc::default(),
        }
    }

    /// Takes over a segment that recovery has read.
    pub fn adopt(&self, map: SegmentMap) {
        self.files.counters.bytes_replayed.add(map.layout.len as usize);
        let mut state = self.state.borrow_mut();
        self.note_sealed(state.end, map.layout.segment);
        state.end = Place { segment: map.layout.segment, position: map.layout.len };
        self.note_durable(state.end);
        state.fresh_maps.push_back(map);
    }

    /// Adds entries under a `claim` for which [`Log::has_room`] holds.
    pub fn write<T>(&self, claim: Claim, fill: impl FnOnce(&mut Pen<'_>) -> T) -> (T, Ticket) {
        debug_assert!(self.has_room(claim));
        let state = &mut *self.state.borrow_mut();
        let result = fill(&mut self.pen(state, claim));
        self.work.notify();
        (result, Ticket(state.finished.0 + 1))
    }

    fn pen<'a>(&self, state: &'a mut State, claim: Claim) -> Pen<'a> {
        let bytes = draft::coded(claim.bytes, &self.files.coding);
        if state.draft.as_ref().is_some_and(|draft| draft.room() < bytes) {
            self.finish_draft(state);
        }
        let origin = state.active.as_ref().expect("room means an active segment").origin;
        let draft = state.draft.get_or_insert_with(|| {
            // While the device is busy, more will come before this write can start.
            let is_busy = state.unwritten_bytes > 0;
            let guess = if is_busy { 2 * state.last_len + bytes } else { state.last_len };
            let most = commit::WRITE_BYTES.min(self.budget.unwritten / 3);
            let capacity = bytes.max(guess.min(most));
            Draft::new(&self.files, origin, state.end.position, capacity)
        });
        draft.durable = origin.durable;
        let map = state.fresh_maps.back_mut().expect("an active segment has a map");
        Pen { draft, map, ends: &mut state.draft_ends }
    }

    /// Ends the draft, if there is one, and queues it for the device.
    fn finish_draft(&self, state: &mut State) {
        let (Some(mut draft), Some(map)) = (state.draft.take(), state.fresh_maps.back_mut()) else {
            return;
        };
        state.finished.0 += 1;
        self.files.counters.bytes_logged.add(draft.bytes().len());
        draft.durable = state.active.as_ref().map_or(draft.durable, |active| active.origin.durable);
        let (blank, capacity) = (draft.is_blank(), draft.capacity());
        let ends = std::mem::take(&mut state.draft_ends);
        let write = Write { place: state.end, buffer: draft.finish(map), capacity, ends };
        let len = write.bytes().len();
        if !blank {
            (state.last_len, state.unmarked) = (len, Some(state.finished));
            state.small_writes =
                if len <= commit::SMALL_WRITE { state.small_writes + 1 } else { 0 };
        }
        state.end.position = write.end();
        state.tail_bytes += capacity;
        state.unwritten_bytes += capacity;
        state.tail.push_back(write);
        self.add_debt(len as u64);
        self.work.notify();
    }

    /// Counts work for the next recovery, in bytes of log.
    pub fn add_debt(&self, bytes: u64) {
        self.since_checkpoint.set(self.since_checkpoint.get() + bytes);
    }

    /// The ticket for all that has been added.
    pub fn ticket(&self) -> Ticket {
        let state = self.state.borrow();
        Ticket(state.finished.0 + u64::from(state.draft.is_some()))
    }

    /// Ends the current write, and gives the place where the next will start.
    pub fn cut(&self) -> (Place, Ticket) {
        let state = &mut *self.state.borrow_mut();
        self.finish_draft(state);
        (state.end, state.finished)
    }

    /// Whether `ticket` is durable, or never will be; `None` while it is on its way.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        if ticket <= self.durable.get() {
            return Some(Ok(()));
        }
        let unknown = |error: Error| {
            let message = format!("{error}; what was being written may or may not be stored");
            Error::new(ErrorKind::OutcomeUnknown, message)
        };
        let uploaded = ticket.needs_store().then(|| self.upload.outcome(ticket)).flatten();
        uploaded.or_else(|| self.failure.borrow().clone().map(Err)).map(|it| it.map_err(unknown))
    }

    pub async fn durable(&self, ticket: Ticket) -> Result<()> {
        self.progress.wait(|| self.outcome(ticket)).await
    }

    /// Waits until something has been added after `ticket`.
    pub async fn until_beyond(&self, ticket: Ticket) {
        self.progress.until(|| self.ticket() > ticket).await;
    }

    /// The segment that it ends in.
    pub fn segment(&self) -> SegmentId {
        self.state.borrow().end.segment
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.borrow().clone()
    }

    /// How long a failure lasts, for a message.
    fn until_when(&self) -> &'static str {
        if self.files.is_shared() { "until a node has opened it anew" } else { "until a restart" }
    }

    /// The memory that the newest writes hold.
    pub fn tail_bytes(&self) -> usize {
        self.state.borrow().tail_bytes
    }
}
