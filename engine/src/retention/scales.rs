//! Holding a topic to its limit of bytes.
//!
//! A cut cannot be undone, so it never rests on a guess at which records have gone. The
//! topic is a row of weights. One whose records are all there is exact; one that has lost
//! some is only an upper bound, and counts for nothing until its records have been read again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use strandlog_model::record::Stored;
use strandlog_model::{Offset, Result};

use super::{Offsets, Remains};
use crate::Shard;
use crate::log::Found;
use crate::topic::Topic;

/// Neighbours are joined up to this part of the limit.
const GRAIN: u64 = 1024;
/// The topic may pass its limit by this part before records are read, which bounds the reading.
/// A weight that is a larger part is not divided by a guess.
const SLACK: u64 = 8;
const SCAN_BYTES: usize = 1 << 20;
/// One topic is read for at most this long before the others have a turn.
const SLICE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
struct Weight {
    span: Range<Offset>,
    /// How many readable records had these bytes. `None` if that is not known.
    records: Option<u64>,
    bytes: u64,
}

impl Weight {
    fn is_true_of(&self, set: &Offsets) -> bool {
        self.records == Some(set.count(self.span.clone()))
    }

    /// Gives up what lies below `floor`.
    fn trim(&mut self, floor: Offset, limit: u64) {
        let (had, has) = (self.span.end.0 - self.span.start.0, self.span.end.0 - floor.0);
        self.records = (self.records == Some(had) && self.bytes <= limit / SLACK).then_some(has);
        if self.records.is_some() {
            self.bytes = (u128::from(self.bytes) * u128::from(has) / u128::from(had)) as u64;
        }
        self.span.start = floor;
    }
}

#[derive(Default)]
pub(super) struct Scales {
    /// For rising offsets.
    weights: VecDeque<Weight>,
    /// Where the last one ends, with the bytes of all records before that.
    end: (Offset, u64),
    /// While records are being read: how far that has come, and where it will end.
    pass: Option<Range<Offset>>,
    /// The limit for which nothing was left to do at that end.
    settled: Option<u64>,
}

impl Scales {
    /// Takes in the topic's records up to `end`, and lets those below `floor` go.
    fn follow(&mut self, topic: &Topic, Range { start: floor, end }: Range<Offset>, limit: u64) {
        for point in topic.size_points(self.end.0, end) {
            let (start, before) = std::mem::replace(&mut self.end, point);
            let (records, bytes) = (Some(point.0.0 - start.0), point.1.saturating_sub(before));
            self.weights.push_back(Weight { span: start..point.0, records, bytes });
            self.settled = None;
        }
        while self.weights.pop_front_if(|first| first.span.end <= floor).is_some() {}
        if let Some(first) = self.weights.front_mut().filter(|first| first.span.start < floor) {
            first.trim(floor, limit);
        }
        if self.pass.is_none() && self.weights.len() as u64 > 3 * GRAIN {
            self.join(limit / GRAIN);
        }
    }

    fn join(&mut self, most: u64) {
        for next in std::mem::take(&mut self.weights) {
            match self.weights.back_mut().filter(|last| last.bytes + next.bytes <= most) {
                Some(last) => {
                    last.records = last.records.zip(next.records).map(|(own, more)| own + more);
                    (last.span.end, last.bytes) = (next.span.end, last.bytes + next.bytes);
                }
                None => self.weights.push_back(next),
            }
        }
    }

    /// The weight among those that `count` at which they pass `limit`, from the newest back,
    /// and the bytes that there is room for of it.
    fn tipping(&self, limit: u64, counts: impl Fn(&Weight) -> bool) -> Option<(usize, u64)> {
        let mut room = limit;
        let mut each = self.weights.iter().enumerate().rev().filter(|(_, it)| counts(it));
        let (at, _) =
            each.find(|(_, it)| room.checked_sub(it.bytes).map(|it| room = it).is_none())?;
        Some((at, room))
    }

    /// The next weight of the pass that has to be read.
    fn next_to_read(&mut self, set: &Offsets) -> Option<usize> {
        let pass = self.pass.as_mut()?;
        let first = self.weights.partition_point(|it| it.span.end <= pass.start);
        let mut rest = (first..self.weights.len()).map(|at| (at, &self.weights[at]));
        let (at, weight) = rest.find(|(_, it)| !it.is_true_of(set))?;
        pass.start = weight.span.start;
        (pass.start < pass.end).then_some(at)
    }

    /// Divides the weight `at` into one for each of `records`, which are all up to `end`, and the rest.
    fn divide(&mut self, at: usize, records: &[Stored<'_>], end: Offset, most: u64) {
        let (mut rest, mut parts) = (self.weights[at].clone(), Vec::<Weight>::new());
        for Stored { stamp, body, .. } in records {
            let bytes = body.encoded_len() as u64;
            if parts.last().is_none_or(|last| last.bytes + bytes > most) {
                parts.push(Weight { span: rest.span.clone(), records: Some(0), bytes: 0 });
            }
            let last = parts.len() - 1;
            let Weight { span, records, bytes: sum } = &mut parts[last];
            (span.end, *records, *sum) =
                (stamp.offset.next(), records.map(|n| n + 1), *sum + bytes);
            (rest.span.start, rest.bytes) = (span.end, rest.bytes.saturating_sub(bytes));
        }
        (rest.span.start, rest.records) = (end, None);
        parts.extend((!rest.span.is_empty()).then_some(rest));
        let later = self.weights.split_off(at + 1);
        self.weights.pop_back();
        self.weights.extend(parts.into_iter().chain(later));
        self.pass.iter_mut().for_each(|pass| pass.start = end);
    }
}

impl Shard {
    /// Hides the oldest records beyond `limit` bytes of those below `end`. Says whether it has stopped short.
    pub(super) async fn cut_to_size(
        &self,
        topic: &Topic,
        remains: &Remains,
        (limit, end): (u64, Offset),
    ) -> Result<bool> {
        let readable = remains.readable.get();
        {
            let scales = &mut *remains.scales.borrow_mut();
            scales.follow(topic, readable.first_from(Offset(0))..end, limit);
            if scales.pass.is_none() && scales.settled.replace(limit) == Some(limit) {
                return Ok(false);
            }
        }
        let (deadline, terms) = (self.runtime().uptime() + SLICE, topic.info().clone());
        while self.weigh_next(topic, remains, limit).await? {
            if self.runtime().uptime() >= deadline {
                return Ok(true);
            }
            self.runtime().pause().await;
        }
        // The limit may have been lifted or raised meanwhile.
        if !Arc::ptr_eq(&terms, &topic.info()) {
            return Ok(true);
        }
        let (readable, scales) = (remains.readable.get(), &mut *remains.scales.borrow_mut());
        let read_to = scales.pass.take().map_or(Offset(0), |pass| pass.end);
        let counts = |it: &Weight| it.span.end <= read_to || it.is_true_of(&readable);
        let mut is_in_doubt = false;
        if let Some((at, room)) = scales.tipping(limit, counts) {
            let Weight { span, records, bytes } = &mut scales.weights[at];
            let (len, is_coarse) = (span.end.0 - span.start.0, *bytes > limit / SLACK);
            let mut floor = span.end;
            if is_coarse && records.is_none_or(|records| records > 1) {
                (floor, *records, is_in_doubt) = (span.start, None, true);
            } else if *records == Some(len) {
                floor.0 -= (u128::from(len) * u128::from(room) / u128::from(*bytes)) as u64;
            }
            // The newest stays whatever its size, or an append could be gone before anybody saw it.
            self.raise_floor(topic, remains, floor.min(Offset(end.0.saturating_sub(1))));
            scales.follow(topic, remains.readable.get().first_from(Offset(0))..end, limit);
        }
        let (most, readable) = (scales.weights.iter().map(|it| it.bytes), remains.readable.get());
        let is_over = most.sum::<u64>() > limit.saturating_add(limit / SLACK);
        if (is_in_doubt || is_over) && !scales.weights.iter().all(|it| it.is_true_of(&readable)) {
            scales.pass = Some(Offset(0)..scales.end.0);
        }
        Ok(scales.pass.is_some())
    }

    /// Reads some records of the pass that is under way. Says whether there were any left to read.
    async fn weigh_next(&self, topic: &Topic, remains: &Remains, limit: u64) -> Result<bool> {
        self.check_running()?;
        let (readable, holes) = (remains.readable.get(), self.gaps.of(topic.id));
        let Some(at) = remains.scales.borrow_mut().next_to_read(&readable) else {
            return Ok(false);
        };
        let span = remains.scales.borrow().weights[at].span.clone();
        let start = holes.first_among(&readable, span.start).min(span.end);
        let stretch = holes.stretch(start..span.end);
        let (bytes, end) =
            match self.log.scan_among(topic.id, &readable, stretch.clone(), SCAN_BYTES).await? {
                Found::Unreadable(unreadable) => (Vec::new(), unreadable.offsets.end),
                Found::Records(bytes) => (bytes, stretch.end),
            };
        let records: Vec<_> = Stored::each(&bytes).collect::<Result<_>>()?;
        let end = records.last().map_or(end, |last| last.stamp.offset.next()).min(span.end);
        remains.scales.borrow_mut().divide(at, &records, end, limit / GRAIN);
        Ok(true)
    }
}
