//! How far the store has the log, and who waits for it to have more.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use strandlog_model::{Error, Offset, Result};

use super::{Log, Place, SegmentId, Ticket};
use crate::signal::Signal;
use crate::topic::Topic;

/// The bit of a ticket that asks for the store.
const IN_STORE: u64 = 1 << 63;
/// How finely the age of what the store lacks is known, and at how many places.
const AGE_STEP: Duration = Duration::from_millis(100);
const AGES: usize = 1024;

impl Ticket {
    /// Whether it is durable only once the object store has it, which takes far longer.
    pub fn needs_store(self) -> bool {
        self.0 & IN_STORE != 0
    }
}

/// A write that somebody needs in the store.
struct Demand {
    ticket: Ticket,
    /// Its end, once it is on the disk.
    end: Option<Place>,
    /// The records that then become visible.
    reveals: Vec<(Rc<Topic>, Offset)>,
}

#[derive(Default)]
pub(crate) struct Upload {
    /// The end of what is on the disk.
    pub durable: Cell<Place>,
    /// The end of what is in the store.
    pub stored: Cell<Place>,
    ticket: Cell<Ticket>,
    demands: RefCell<VecDeque<Demand>>,
    /// The ends of the sealed segments from `stored` on, as far as this life has seen them.
    sealed: RefCell<VecDeque<Place>>,
    /// When the log became durable from each place on. The first is at or before `stored`.
    ages: RefCell<VecDeque<(Place, Duration)>>,
    /// Why nothing more will reach the store.
    ended: RefCell<Option<Error>>,
    /// Tickets after the first and up to the second that are not waited for any more, and why.
    given_up: RefCell<Option<(Ticket, Ticket, Error)>>,
    /// Fires when it becomes urgent, and when the store gets more.
    pub changed: Signal,
}

impl Upload {
    /// Whether somebody waits for what is on the disk and not in the store.
    pub fn is_urgent(&self) -> bool {
        self.demands.borrow().front().is_some_and(|demand| demand.end.is_some())
    }

    /// Whether records of `topic` are not visible because the store lacks them.
    pub fn hides(&self, topic: &Topic) -> bool {
        self.demands.borrow().iter().flat_map(|it| &it.reveals).any(|(of, _)| of.id == topic.id)
    }

    /// The uptime since which the store has lacked something.
    pub fn behind_since(&self) -> Option<Duration> {
        let is_behind = self.stored.get() < self.durable.get();
        self.ages.borrow().front().filter(|_| is_behind).map(|&(_, since)| since)
    }

    /// About how many bytes it lacks.
    pub fn lag(&self) -> u64 {
        let (stored, sealed) = (self.stored.get(), self.sealed.borrow());
        let lacks = |end: Place| {
            let had = if end.segment == stored.segment { stored.position } else { 0 };
            u64::from(end.position.saturating_sub(had))
        };
        let open = Some(self.durable.get()).filter(|end| sealed.back() != Some(end));
        sealed.iter().copied().chain(open).map(lacks).sum()
    }

    /// The next bytes that the store lacks, within one segment. `None` if it lacks none,
    /// or if they lie before what this life has read or written.
    pub fn next(&self) -> Option<(SegmentId, Range<u32>)> {
        let (mut from, sealed) = (self.stored.get(), self.sealed.borrow());
        for end in sealed.iter().copied().chain([self.durable.get()]) {
            if end.segment != from.segment {
                return None;
            }
            if from.position < end.position {
                return Some((from.segment, from.position..end.position));
            }
            from = Place { segment: SegmentId(end.segment.0 + 1), position: 0 };
        }
        None
    }

    pub(super) fn outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        let ticket = Ticket(ticket.0 & !IN_STORE);
        match &*self.given_up.borrow() {
            _ if ticket <= self.ticket.get() => Some(Ok(())),
            Some((after, last, why)) if *after < ticket && ticket <= *last => {
                Some(Err(why.clone()))
            }
            _ => self.ended.borrow().clone().map(Err),
        }
    }
}

impl Log {
    /// Notes that `segment` is the next after the one that ends at `end`.
    pub(super) fn note_sealed(&self, end: Place, segment: SegmentId) {
        let is_wanted =
            self.files.tier.is_some() && end.segment >= self.upload.stored.get().segment;
        if is_wanted && end.segment.0 + 1 == segment.0 {
            self.upload.sealed.borrow_mut().push_back(end);
        }
    }

    /// Notes that the log is on the disk up to `end`, which the newest durable ticket stands for.
    pub(super) fn note_durable(&self, end: Place) {
        if self.files.tier.is_none() {
            return;
        }
        let (upload, now) = (&self.upload, self.files.runtime.uptime());
        let (before, mut ages) = (upload.durable.replace(end), upload.ages.borrow_mut());
        if before <= upload.stored.get() {
            ages.clear();
        }
        if ages.len() < AGES && ages.back().is_none_or(|&(_, last)| now >= last + AGE_STEP) {
            ages.push_back((before, now));
        }
        let mut demands = upload.demands.borrow_mut();
        let waiting = demands.iter_mut().rev().take_while(|demand| demand.end.is_none());
        for demand in waiting.filter(|demand| demand.ticket <= self.durable.get()) {
            demand.end = Some(end);
            upload.changed.notify();
        }
    }

    /// Notes that the store has the log up to `end`.
    pub fn note_stored(&self, end: Place) {
        let upload = &self.upload;
        upload.stored.set(end);
        upload.sealed.borrow_mut().retain(|sealed| sealed.segment >= end.segment);
        let mut ages = upload.ages.borrow_mut();
        while ages.get(1).is_some_and(|&(from, _)| from <= end) {
            ages.pop_front();
        }
        let mut demands = upload.demands.borrow_mut();
        while let Some(demand) = demands.pop_front_if(|it| it.end.is_some_and(|it| it <= end)) {
            upload.ticket.set(demand.ticket);
            for (topic, end) in demand.reveals {
                topic.stored.set(end.max(topic.stored.get()));
                topic.reveal(end);
            }
        }
        upload.changed.notify();
        self.progress.notify();
    }

    /// The offset below which the store has the records of `topic`, if the maps in memory tell.
    pub fn stored_end(&self, topic: &Topic) -> Option<Offset> {
        let (stored, maps) = (self.upload.stored.get(), &self.state.borrow().fresh_maps);
        maps.front().filter(|oldest| oldest.layout.segment <= stored.segment.max(SegmentId(1)))?;
        let first_unstored = maps.iter().find_map(|map| {
            let (segment, spots) = (map.layout.segment, &map.topics.get(&topic.id)?.spots);
            let had = spots.partition_point(|it| Place { segment, position: it.position } < stored);
            spots.get(had).map(|spot| spot.first)
        });
        Some(first_unstored.unwrap_or(topic.next.get()))
    }

    /// Has all up to `ticket` uploaded at once, and gives the ticket that waits for that.
    pub fn demand(&self, ticket: Ticket) -> Ticket {
        let upload = &self.upload;
        let last = upload.demands.borrow().back().map_or(upload.ticket.get(), |it| it.ticket);
        if ticket > last {
            let end = (ticket <= self.durable.get()).then(|| upload.durable.get());
            upload.demands.borrow_mut().push_back(Demand { ticket, end, reveals: Vec::new() });
            if end.is_some() {
                self.note_stored(upload.stored.get());
            }
        }
        Ticket(ticket.0 | IN_STORE)
    }

    /// The same for all that is on the disk. Gives where that ends.
    pub fn demand_durable(&self) -> Place {
        self.demand(self.durable.get());
        self.upload.durable.get()
    }

    /// Has the topic's records so far become visible once the last demand is met.
    pub fn reveal_once_stored(&self, topic: &Rc<Topic>) {
        let mut demands = self.upload.demands.borrow_mut();
        let reveals = &mut demands.back_mut().expect("its append has made a demand").reveals;
        reveals.pop_if(|(last, _)| last.id == topic.id);
        reveals.push((topic.clone(), topic.next.get()));
    }

    /// Answers those who wait for the store to have what is on the disk with `error`. Uploads go on.
    pub fn give_up_waiting(&self, error: Error) {
        self.upload.given_up.replace(Some((self.upload.ticket.get(), self.durable.get(), error)));
        self.progress.notify();
    }

    /// Answers all who wait for the store, now or later, with `error`.
    pub fn end_upload(&self, error: Error) {
        self.upload.ended.replace(Some(error));
        self.progress.notify();
    }

    /// Waits until the store lacks something, and gives the uptime since which it has.
    pub async fn until_unstored(&self) -> Duration {
        self.progress.wait(|| self.upload.behind_since()).await
    }
}
