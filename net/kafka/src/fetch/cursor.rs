//! A native read of one partition, which goes on from one Fetch to the next.

use kafka_protocol::ResponseError;
use strandlog_client::{Page, ShardReader};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{Epoch, Gap, GapReason, Offset, Pattern, Position, Result, Selection};
use tokio::time::Instant;

use super::{Place, code_of};
use crate::call::{Call, FREE_BYTES};
use crate::records::Encoder;
use crate::room::Held;

/// How far a read fetches ahead: at first, and at most.
const FIRST_WINDOW: usize = 16 << 10;
const LAST_WINDOW: usize = 2 << 20;
/// What widening leaves of the pool, for the first windows of other reads.
const RESERVE_BYTES: usize = 32 << 20;

pub(super) struct Cursor {
    reader: ShardReader,
    pub epoch: Epoch,
    /// It has given all records before this.
    pub next: Offset,
    /// The page that it has begun, and how far.
    page: Option<(Page, usize)>,
    /// Its consumer has had an error for the gap in that page.
    has_told: bool,
    /// It has passed removed records in this Fetch.
    pub has_met_removal: bool,
    /// Pays for its window. Without it, the read lasts for one Fetch.
    held: Option<Held>,
    /// The bytes that it has taken since its window last grew.
    taken: usize,
    /// When it last took as much as a first window.
    busy: Instant,
}

/// Why a cursor gives no more for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// It waits for its shard.
    Drained,
    /// What comes next is for another answer.
    Full,
    /// Its consumer is to be told of records that are lost. It goes on after them.
    Lost,
    Failed(ResponseError),
}

/// The room in an answer, for all its partitions.
pub(super) struct Allowance<'a> {
    call: &'a Call,
    most: usize,
    used: usize,
    reserved: usize,
    is_spent: bool,
}

impl<'a> Allowance<'a> {
    pub fn new(call: &'a Call, most: usize) -> Self {
        Self { call, most, used: 0, reserved: FREE_BYTES / 2, is_spent: false }
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// How many more bytes there is room for, where about `wanted` are at hand.
    fn room(&mut self, wanted: usize) -> usize {
        let lack = (self.used + wanted).min(self.most).saturating_sub(self.reserved);
        // The records are copied once more, as the answer is encoded.
        if lack > 0 && self.call.try_reserve(2 * lack) {
            self.reserved += lack;
        } else if lack > 0 {
            self.most = self.reserved;
        }
        self.most.saturating_sub(self.used)
    }
}

/// All records of the topic `name`.
pub(super) fn whole(name: &str) -> Result<Selection> {
    Pattern::new(format!("{name}/**")).map(Selection::new)
}

impl Place<'_> {
    pub fn position(&self, next: Offset) -> Position {
        Position { topic: self.extent.topic, epoch: self.extent.epoch, next, ..Position::default() }
    }
}

impl Cursor {
    /// Gives `None` if there is no room for its window, unless it `may_do_without`.
    pub fn open(
        call: &Call,
        place: &Place<'_>,
        next: Offset,
        may_do_without: impl FnOnce() -> bool,
    ) -> Result<Option<Self>> {
        let held = call.room.reads.try_take(FIRST_WINDOW);
        if held.is_none() && !may_do_without() {
            return Ok(None);
        }
        let mut selection = whole(&place.topic.info.name)?;
        selection.follow = true;
        let window = if held.is_some() { FIRST_WINDOW } else { 16 * FIRST_WINDOW };
        let from = Some(place.position(next));
        let reader = call.client.read_shard(place.shard, selection, from, window as u32)?;
        let (epoch, busy) = (place.extent.epoch, Instant::now());
        Ok(Some(Self {
            reader,
            epoch,
            next,
            page: None,
            has_told: false,
            has_met_removal: false,
            held,
            taken: 0,
            busy,
        }))
    }

    /// Whether it may outlast its Fetch.
    pub fn is_paid_for(&self) -> bool {
        self.held.is_some()
    }

    /// Since when it has had more of a window than it needs, if it has a wide one.
    pub fn idle_since(&self) -> Option<Instant> {
        self.held.as_ref().filter(|held| held.bytes() > FIRST_WINDOW).map(|_| self.busy)
    }

    pub fn changed(&self) -> impl Future<Output = ()> + Send {
        self.reader.changed()
    }

    /// Adds the records that have come to `out`, up to `most` bytes in all.
    pub fn fill(&mut self, out: &mut Encoder, most: usize, allowance: &mut Allowance<'_>) -> Stop {
        loop {
            let (page, mut at) = match self.page.take() {
                Some(begun) => begun,
                None => match self.reader.try_next() {
                    Ok(Some(page)) => self.begin(page, allowance.call),
                    Ok(None) => return Stop::Drained,
                    Err(error) => return Stop::Failed(code_of(error)),
                },
            };
            let stop = match &page.gap {
                Some(gap) => self.meet(gap, out),
                None => self.copy(&page.records, &mut at, (out, most), allowance),
            };
            if let Some(stop) = stop {
                self.page = Some((page, at));
                return stop;
            }
            (self.next, self.has_told) = (self.next.max(page.position.next), false);
        }
    }

    /// Widens the window whenever as much has come as it holds.
    fn begin(&mut self, page: Page, call: &Call) -> (Page, usize) {
        self.taken += page.records.len();
        if page.records.len() >= FIRST_WINDOW / 2 {
            self.busy = Instant::now();
        } else {
            self.taken = 0;
        }
        if let Some(held) = &mut self.held
            && let window @ ..LAST_WINDOW = held.bytes()
            && self.taken >= window
            && let Some(mut more) = call.room.reads.try_take(window + RESERVE_BYTES)
        {
            more.trim(window);
            held.add(more);
            self.reader.widen(window as u32);
            self.taken = 0;
        }
        (page, 0)
    }

    /// Kafka has no notice of a gap, only errors. The records before it go out first.
    fn meet(&mut self, gap: &Gap, out: &Encoder) -> Option<Stop> {
        match gap.reason {
            GapReason::Removed => {
                self.has_met_removal = true;
                None
            }
            _ if self.has_told => None,
            _ if out.is_short_of(self.next) || out.bytes() > 0 => Some(Stop::Full),
            GapReason::Damaged => Some(Stop::Failed(ResponseError::CorruptMessage)),
            _ => {
                tracing::warn!("a Kafka consumer is told of a gap, and may then pass it: {gap}");
                self.has_told = true;
                Some(Stop::Lost)
            }
        }
    }

    fn copy(
        &mut self,
        records: &[u8],
        at: &mut usize,
        (out, most): (&mut Encoder, usize),
        allowance: &mut Allowance<'_>,
    ) -> Option<Stop> {
        let (mut input, before) = (Reader::new(&records[*at..]), out.bytes());
        let wanted = input.rest().len().min(most.saturating_sub(before));
        let room = before + allowance.room(wanted);
        out.reserve(wanted.min(room));
        // An answer's first record goes out whatever its size, or its consumer would be stuck.
        let mut limit = if allowance.used == 0 { usize::MAX } else { most.min(room) };
        let mut stop = None;
        while !input.is_empty() && stop.is_none() {
            match Stored::decode(&mut input) {
                Ok(record) if out.push(&record, limit) => {
                    (self.next, limit) = (record.stamp.offset.next(), most.min(room));
                    *at += record.bytes.len();
                }
                Ok(_) => stop = Some(Stop::Full),
                Err(error) => stop = Some(Stop::Failed(code_of(error))),
            }
        }
        allowance.used += out.bytes() - before;
        allowance.is_spent |= stop.is_some() && room <= most;
        stop
    }
}
