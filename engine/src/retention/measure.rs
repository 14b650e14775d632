//! The bytes that a topic keeps, for its tenant's quota and bill.
//!
//! Nothing notes the size of a record that leaves. So the topic is cut into spans whose bytes
//! were once exact, and each gives bounds for what is left of it. On request, the spans with the
//! widest bounds are read again, until the whole is known within a sixteenth. A span whose
//! records are all of one size is never read twice.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::record::Stored;
use strandlog_model::{Offset, Result, TenantId};

use super::{Remains, shadow_of};
use crate::Shard;
use crate::host::Priority;
use crate::log::Found;
use crate::topic::Topic;

const PRECISION: u64 = 16;
/// With more spans, neighbours are joined up to a part in a quarter as many.
const SPANS: usize = 1024;
const SCAN_BYTES: usize = 1 << 20;
/// How long a caller waits for the reading, which then goes on without it.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
struct Span {
    offsets: Range<Offset>,
    /// So many records had these bytes, and each a size within `sizes`.
    records: u64,
    bytes: u64,
    sizes: [u64; 2],
}

impl Span {
    /// The least, the likeliest and the most bytes of those of its records that are `left`.
    fn bounds(&self, left: u64) -> [u64; 3] {
        let (left, [smallest, largest]) = (left.min(self.records), self.sizes);
        let without =
            |size: u64| self.bytes.saturating_sub((self.records - left).saturating_mul(size));
        let most = without(smallest).min(left.saturating_mul(largest));
        let least = without(largest).max(left.saturating_mul(smallest)).min(most);
        let mean = u128::from(self.bytes) * u128::from(left) / u128::from(self.records.max(1));
        [least, (mean as u64).clamp(least, most), most]
    }

    fn take_in(&mut self, records: u64, bytes: u64, [smallest, largest]: [u64; 2]) {
        (self.records, self.bytes) = (self.records + records, self.bytes + bytes);
        self.sizes = [self.sizes[0].min(smallest), self.sizes[1].max(largest)];
    }
}

#[derive(Default)]
pub(super) struct Measure {
    /// For rising offsets.
    spans: Vec<Span>,
    /// Where the last one ends, with the bytes of all records before that.
    end: (Offset, u64),
    is_reading: bool,
}

impl Measure {
    fn follow(&mut self, topic: &Topic) {
        for point in topic.size_points(self.end.0, topic.visible()) {
            let (start, before) = std::mem::replace(&mut self.end, point);
            let (records, bytes) = (point.0.0 - start.0, point.1.saturating_sub(before));
            self.spans.push(Span { offsets: start..point.0, records, bytes, sizes: [0, bytes] });
        }
        if self.spans.len() > SPANS && !self.is_reading {
            let most = 4 * self.spans.iter().map(|span| span.bytes).sum::<u64>() / SPANS as u64;
            self.spans.dedup_by(|next, last| {
                let joins = last.bytes + next.bytes <= most;
                if joins {
                    last.offsets.end = next.offsets.end;
                    last.take_in(next.records, next.bytes, next.sizes);
                }
                joins
            });
        }
    }
}

impl Shard {
    /// The offsets and the bounds of each span of `topic` that has a record left.
    fn bounds_of(&self, topic: &Topic, remains: &Remains) -> Vec<(Range<Offset>, [u64; 3])> {
        let (kept, holes) = (remains.kept.get(), self.gaps.of(topic.id));
        let (measure, mut bounds) = (&mut *remains.measure.borrow_mut(), Vec::new());
        measure.follow(topic);
        measure.spans.retain(|span| {
            let left = holes.records_in(&kept, span.offsets.clone());
            bounds.extend((left > 0).then(|| (span.offsets.clone(), span.bounds(left))));
            left > 0
        });
        bounds
    }

    /// The bytes that `topic` keeps, as well as they are known without reading.
    pub(crate) fn kept_bytes(&self, topic: &Topic) -> u64 {
        let Some(remains) = self.remains.find(topic.id).filter(|it| !it.kept.get().is_whole())
        else {
            return topic.bytes.get();
        };
        let spans: u64 = self.bounds_of(topic, &remains).iter().map(|(_, bounds)| bounds[1]).sum();
        spans + topic.bytes.get().saturating_sub(remains.measure.borrow().end.1)
    }

    /// Reads what it takes to know the bytes of `tenants`, and waits a moment for that.
    pub async fn measure(self: &Rc<Self>, tenants: &[TenantId]) {
        let mut reading = Vec::new();
        for &tenant in tenants {
            let ids: Vec<_> = self.catalog().topics.after(tenant, "").map(|it| it.id).collect();
            for id in ids.into_iter().flat_map(|id| [id, shadow_of(id)]) {
                let topic = self.topics.borrow().get(&id).cloned();
                let Some((topic, remains)) = topic.zip(self.remains.find(id)) else { continue };
                self.start_reading(topic, &remains);
                reading.push(remains);
                self.runtime().pause().await;
            }
        }
        let is_done = || {
            while reading.pop_if(|remains| !remains.measure.borrow().is_reading).is_some() {}
            reading.is_empty()
        };
        or(self.remains.measured.until(is_done), self.runtime().sleep(PATIENCE)).await;
    }

    fn start_reading(self: &Rc<Self>, topic: Rc<Topic>, remains: &Rc<Remains>) {
        if remains.measure.borrow().is_reading || remains.kept.get().is_whole() {
            return;
        }
        let mut spans = self.bounds_of(&topic, remains);
        spans.sort_by_key(|(_, [least, _, most])| Reverse(most - least));
        let mut allowed = spans.iter().map(|(_, bounds)| bounds[0]).sum::<u64>() / PRECISION;
        while let Some(rest) = spans.last().and_then(|(_, it)| allowed.checked_sub(it[2] - it[0])) {
            (allowed, _) = (rest, spans.pop());
        }
        if spans.is_empty() {
            return;
        }
        remains.measure.borrow_mut().is_reading = true;
        let (shard, remains) = (self.clone(), remains.clone());
        let task = async move {
            for (offsets, _) in spans {
                // A span that cannot be read keeps its bounds, and a reader will tell why.
                let Ok(new) = shard.read_span(&topic, &remains, offsets).await else { break };
                let spans = &mut remains.measure.borrow_mut().spans;
                if let Ok(at) =
                    spans.binary_search_by_key(&new.offsets.start, |it| it.offsets.start)
                {
                    spans[at] = new;
                }
            }
            remains.measure.borrow_mut().is_reading = false;
            shard.remains.measured.notify();
        };
        self.runtime().spawn(Priority::Background, Box::pin(task));
    }

    async fn read_span(
        &self,
        topic: &Topic,
        remains: &Remains,
        offsets: Range<Offset>,
    ) -> Result<Span> {
        let (mut from, end) = (offsets.start, offsets.end);
        let mut span = Span { offsets, records: 0, bytes: 0, sizes: [u64::MAX, 0] };
        while from < end {
            let (_turn, _lease) = (self.remains.measuring.enter().await, self.remains.lease());
            self.check_running()?;
            let (kept, holes) = (remains.kept.get(), self.gaps.of(topic.id));
            let stretch = holes.stretch(holes.first_among(&kept, from).min(end)..end);
            if stretch.is_empty() {
                break;
            }
            from = stretch.end;
            let found = self.log.scan_among(topic.id, &kept, stretch, SCAN_BYTES).await;
            match topic.unless_deleted(found)? {
                Found::Unreadable(unreadable) => from = unreadable.offsets.end,
                Found::Records(records) => {
                    for record in Stored::each(&records) {
                        let Stored { stamp, body, .. } = record?;
                        let bytes = body.encoded_len() as u64;
                        span.take_in(1, bytes, [bytes; 2]);
                        from = stamp.offset.next();
                    }
                }
            }
            self.runtime().pause().await;
        }
        Ok(span)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_bounds_hold_whichever_records_are_left(records in vec((1..500_u64, any::<bool>()), 1..12)) {
            let mut span = Span { offsets: Offset(0)..Offset(0), records: 0, bytes: 0, sizes: [u64::MAX, 0] };
            records.iter().for_each(|&(size, _)| span.take_in(1, size, [size; 2]));
            let left: Vec<_> = records.iter().filter(|it| it.1).map(|it| it.0).collect();
            let [least, _, most] = span.bounds(left.len() as u64);
            prop_assert!((least..=most).contains(&left.iter().sum()));
            prop_assert!(least == most || (span.sizes[0] < span.sizes[1] && left.len() < records.len()));
        }
    }
}
