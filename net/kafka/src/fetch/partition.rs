//! One partition's part of a Fetch.

use std::mem;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{EpochEndOffset, PartitionData};
use strandlog_model::{Epoch, Offset};

use super::cursor::{Allowance, Cursor, Stop};
use super::{Place, code_of, locate};
use crate::call::Call;
use crate::codes::Refusal;
use crate::records::Encoder;
use crate::topics::Topic;

/// Clients that fetch in a later version pass over control records. kafka-python 2.0 does not.
const SHOWS_CONTROL: i16 = 4;
/// With this much that is newer than its extent, a read's window may have held more back.
const TRAILING_BYTES: usize = 4 << 10;

pub(super) struct Partition<'a> {
    index: i32,
    most: usize,
    from: Offset,
    place: Option<Place<'a>>,
    fork: Option<EpochEndOffset>,
    read: Option<(Cursor, Encoder)>,
    stop: Stop,
}

/// A partition and, if its consumer stands in a tail that a crash has taken, where that began.
type Found<'a> = (Place<'a>, Option<EpochEndOffset>);

impl<'a> Partition<'a> {
    /// A client that says in which epoch it has last read is told of a lost tail here, even if it
    /// has not asked OffsetForLeaderEpoch.
    pub async fn find(
        call: &Call,
        topic: &'a Result<Topic, Refusal>,
        asked: &FetchPartition,
    ) -> Result<Found<'a>, ResponseError> {
        let place = locate(call, topic, asked.partition, asked.current_leader_epoch).await?;
        let epoch = u32::try_from(asked.last_fetched_epoch).ok().map(Epoch);
        let Some(epoch) = epoch.filter(|&epoch| epoch < place.extent.epoch) else {
            return Ok((place, None));
        };
        let end = call.client.end_of_epoch(&place.topic.info, place.shard, epoch).await;
        let end = end.map_err(code_of)?.0.cast_signed();
        let fork = EpochEndOffset::default().with_epoch(asked.last_fetched_epoch);
        Ok((place, (asked.fetch_offset > end).then(|| fork.with_end_offset(end))))
    }

    /// Where there is no room for reads, one partition with records takes the `spare_read`.
    pub fn open(
        call: &Call,
        asked: &FetchPartition,
        found: Result<Found<'a>, ResponseError>,
        spare_read: &mut bool,
    ) -> Self {
        let (index, most) = (asked.partition, asked.partition_max_bytes.try_into().unwrap_or(0));
        let from = Offset(asked.fetch_offset.cast_unsigned());
        let place = match found {
            Ok((place, fork @ Some(_))) => {
                let (place, read, stop) = (Some(place), None, Stop::Full);
                return Self { index, most, from, place, fork, read, stop };
            }
            found => found.map(|(place, _)| place),
        };
        let cursor = place.and_then(|place| {
            let extent = place.extent;
            let kept = call.shelf.take(&place, from)?;
            if from > extent.next || place.has_expired(from) {
                return Err(ResponseError::OffsetOutOfRange);
            }
            let may_do_without = || from < extent.next && mem::take(spare_read);
            let open = || Cursor::open(call, &place, from, may_do_without).map_err(code_of);
            kept.map_or_else(open, |kept| Ok(Some(kept)))
        });
        let stop = cursor.as_ref().err().map_or(Stop::Drained, |&code| Stop::Failed(code));
        let place = place.ok();
        let out = place.map(|it| Encoder::new(&it.topic.info.name, it.extent.epoch, from));
        Self { index, most, from, place, fork: None, read: cursor.ok().flatten().zip(out), stop }
    }

    pub fn fill(&mut self, allowance: &mut Allowance<'_>) {
        if let (Some((cursor, out)), Stop::Drained) = (&mut self.read, self.stop) {
            self.stop = cursor.fill(out, self.most, allowance);
        }
    }

    /// Where its consumer will stand.
    fn next(&self) -> Offset {
        self.read.as_ref().map_or(self.from, |(cursor, _)| cursor.next)
    }

    /// What it has for its consumer. Passing removed records counts for something.
    pub fn bytes(&self) -> usize {
        let bytes = self.read.as_ref().map_or(0, |(_, out)| out.bytes());
        bytes.max((self.next() > self.from).into())
    }

    /// Whether waiting would add nothing to it.
    pub fn is_over(&self) -> bool {
        self.stop != Stop::Drained
    }

    /// Whether records are on their way that were there when the request came.
    pub fn is_behind(&self) -> bool {
        self.read.is_some()
            && !self.is_over()
            && self.place.is_some_and(|place| self.next() < place.extent.next)
    }

    /// Waits until it may have more, unless it never will.
    pub fn changed(&self) -> Option<impl Future<Output = ()> + Send> {
        self.read.as_ref().filter(|_| !self.is_over()).map(|(cursor, _)| cursor.changed())
    }

    /// Whether it has come past the end that it knows, and perhaps not to the true one.
    fn may_trail(&self) -> bool {
        self.place.is_some_and(|place| self.next() >= place.extent.next)
            && (self.stop == Stop::Full
                || self.bytes() >= TRAILING_BYTES
                    && self.place.is_some_and(|place| self.next() > place.extent.next))
    }

    /// Whether its answer needs a newer extent than the one that it began with.
    pub fn is_stale(&self) -> bool {
        self.may_trail() || self.read.as_ref().is_some_and(|(cursor, _)| cursor.has_met_removal)
    }

    pub async fn update(&mut self, call: &Call) {
        let Some(place) = &mut self.place else { return };
        let now = call.client.extent(&place.topic.info.name, place.shard).await.ok();
        let now = now.filter(|it| (it.topic, it.epoch) == (place.extent.topic, place.extent.epoch));
        place.extent = now.unwrap_or(place.extent);
        // Only the log's start tells whether it was retention that has overtaken the read.
        if self.read.as_mut().is_some_and(|(cursor, _)| mem::take(&mut cursor.has_met_removal)) {
            let code = match now {
                None => ResponseError::NotLeaderOrFollower,
                Some(_) if place.has_expired(self.from) => ResponseError::OffsetOutOfRange,
                Some(_) => return,
            };
            (self.read, self.stop) = (None, Stop::Failed(code));
        }
    }

    /// Gives its answer, and leaves its read for the next Fetch.
    pub fn answer(self, call: &Call) -> PartitionData {
        let (next, mut data) = (self.next(), PartitionData::default());
        (data.partition_index, data.high_watermark) = (self.index, -1);
        data.error_code = match self.stop {
            Stop::Lost => ResponseError::CorruptMessage.code(),
            // The records go out first, and the next Fetch meets the error again.
            Stop::Failed(code) if next == self.from => code.code(),
            _ => 0,
        };
        let Some(place) = self.place else { return data };
        data.diverging_epoch = self.fork.unwrap_or_default();
        let passed = self.read.as_ref().map_or(Offset(0), |_| next);
        data.high_watermark = place.extent.next.max(passed).0.cast_signed();
        data.last_stable_offset = data.high_watermark;
        data.log_start_offset = place.extent.first.0.cast_signed();
        if let Some((cursor, out)) = self.read {
            data.records = Some(out.finish(next, call.version > SHOWS_CONTROL).into());
            let is_sound = !matches!(self.stop, Stop::Failed(_));
            call.shelf.put(&place, next, Some(cursor).filter(|it| is_sound && it.is_paid_for()));
        }
        data
    }
}
