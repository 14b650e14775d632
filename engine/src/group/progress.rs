//! What a group stores apart from its marks and retries.

use std::ops::Range;

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, GroupInfo, Offset, Pattern, Result, Start, Timestamp};

const HAS_SINCE: u8 = 1;
const HAS_RESET: u8 = 2;
const HAS_LOSSES: u8 = 4;
const HAS_PASSED: u8 = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// The first offset that it has not examined.
    pub cursor: Offset,
    /// It starts at the first record of this time, and has not found one yet.
    pub since: Option<Timestamp>,
    pub dropped: u64,
    pub dead_lettered: u64,
    /// The newest takeover of an exclusive group.
    pub epoch: u64,
    /// A reset that is under way. It goes on after a restart, and nothing is delivered meanwhile.
    pub reset: Option<Reset>,
    pub losses: Losses,
    /// It spans every record that the group has got past without an ack.
    pub passed: Option<Range<Offset>>,
}

/// What damage has done to a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Losses {
    pub records: u64,
    pub gaps: u64,
    /// It spans the gaps that were passed, and that no consumer has been told of.
    pub untold: Option<Range<Offset>>,
    /// It spans the records that are held back because they could not be read.
    pub unreadable: Option<Range<Offset>>,
}

fn widen(span: &mut Option<Range<Offset>>, more: Range<Offset>) {
    let Range { start, end } = span.take().unwrap_or(more.clone());
    *span = Some(start.min(more.start)..end.max(more.end));
}

impl Losses {
    /// Notes unreadable records, and says whether they are news: not the rest of the last ones.
    pub fn hold_back(&mut self, offsets: Range<Offset>) -> bool {
        let is_news = self.unreadable.as_ref().is_none_or(|span| span.end != offsets.start);
        widen(&mut self.unreadable, offsets);
        is_news
    }

    fn encode(&self, out: &mut Vec<u8>) {
        [self.records, self.gaps].into_iter().for_each(|number| out.put_varint(number));
        for span in [&self.untold, &self.unreadable] {
            let Range { start, end } = span.clone().unwrap_or_default();
            [start.0, end.0].into_iter().for_each(|number| out.put_varint(number));
        }
    }

    fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let (records, gaps) = (input.varint()?, input.varint()?);
        let mut span = || {
            let span = Offset(input.varint()?)..Offset(input.varint()?);
            Ok::<_, Error>(Some(span).filter(|span| !span.is_empty()))
        };
        Ok(Self { records, gaps, untold: span()?, unreadable: span()? })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Reset {
    /// The keys that start over; `None` for all.
    pub pattern: Option<Pattern>,
    /// The first offset that they are owed afterwards.
    pub from: Offset,
    /// The records below this have been dealt with.
    pub done: Offset,
}

impl Progress {
    pub fn at_start_of(info: &GroupInfo) -> Self {
        let since = match info.settings.from {
            Start::Now => Some(info.created),
            Start::At(time) => Some(time),
            _ => None,
        };
        Self { since, ..Self::default() }
    }

    /// Counts the `records` that it was owed of the gap at `offsets`.
    pub fn lose(&mut self, offsets: Range<Offset>, records: u64) {
        self.dropped = self.dropped.saturating_add(records);
        self.losses.records = self.losses.records.saturating_add(records);
        self.losses.gaps = self.losses.gaps.saturating_add(1);
        self.pass(offsets.clone());
        widen(&mut self.losses.untold, offsets);
    }

    /// Notes that it gets past some of the records at `offsets` without an ack.
    pub fn pass(&mut self, offsets: Range<Offset>) {
        if !offsets.is_empty() {
            widen(&mut self.passed, offsets);
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let losses = Some(&self.losses).filter(|&losses| *losses != Losses::default());
        out.put_u8(
            self.since.map_or(0, |_| HAS_SINCE)
                | self.reset.as_ref().map_or(0, |_| HAS_RESET)
                | losses.map_or(0, |_| HAS_LOSSES)
                | self.passed.as_ref().map_or(0, |_| HAS_PASSED),
        );
        for number in [self.cursor.0, self.dropped, self.dead_lettered, self.epoch] {
            out.put_varint(number);
        }
        if let Some(since) = self.since {
            out.put_i64(since.0);
        }
        if let Some(reset) = &self.reset {
            out.put_varint(reset.from.0);
            out.put_varint(reset.done.0);
            out.put_sized(reset.pattern.as_ref().map_or("", Pattern::as_str).as_bytes());
        }
        losses.into_iter().for_each(|losses| losses.encode(out));
        self.passed.iter().flat_map(|it| [it.start, it.end]).for_each(|at| out.put_varint(at.0));
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let (flags, cursor) = (input.u8()?, Offset(input.varint()?));
        let (dropped, dead_lettered, epoch) = (input.varint()?, input.varint()?, input.varint()?);
        let mut progress = Self { cursor, dropped, dead_lettered, epoch, ..Self::default() };
        if flags & HAS_SINCE != 0 {
            progress.since = Some(Timestamp(input.i64()?));
        }
        if flags & HAS_RESET != 0 {
            let (from, done) = (Offset(input.varint()?), Offset(input.varint()?));
            let pattern = Some(input.text()?).filter(|text| !text.is_empty()).map(Pattern::new);
            let pattern = pattern.transpose().map_err(|error| Error::damaged(error.message()))?;
            progress.reset = Some(Reset { pattern, from, done });
        }
        if flags & HAS_LOSSES != 0 {
            progress.losses = Losses::decode(input)?;
        }
        if flags & HAS_PASSED != 0 {
            progress.passed = Some(Offset(input.varint()?)..Offset(input.varint()?));
        }
        Ok(progress)
    }
}
