//! One read: history, and then live records, with no gap and no repeat.
//!
//! Both come from the log. A subscription only saves looking for a follower's
//! records, so one that falls behind costs no memory and holds up no append.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{
    Clock, Epoch, Error, ErrorKind, Gap, Offset, Position, Result, Selection, TenantId, Timestamp,
    TopicId, Version,
};

use super::missed::Expected;
use super::plan::Plan;
use super::trie::Subscription;
use crate::Shard;
use crate::cache::Map;
use crate::gaps::Edge;
use crate::log::Found;
use crate::retention::{Offsets, StandIn};
use crate::stages::{Filters, Stride};
use crate::topic::Topic;
use crate::trees::{self, TreeKey};

/// The least that a read looks through at a time, since much of it may not match.
const SEARCH_BYTES: usize = 16 << 10;

/// The next part of a read.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Stored records, end to end.
    pub records: Vec<u8>,
    /// How many those are; 0 in a listing of keys.
    pub count: usize,
    /// In place of records: those that the read had to pass over.
    pub gap: Option<Gap>,
    /// Where the read stands after them.
    pub position: Position,
    /// The topic's order is total.
    pub total: bool,
    /// History has ended.
    pub caught_up: bool,
    /// The read has ended.
    pub end: bool,
}

/// An open read.
pub struct Read {
    shard: Rc<Shard>,
    tenant: TenantId,
    selection: Selection,
    filters: Option<Filters>,
    topic: Option<Rc<Topic>>,
    next: Offset,
    /// Below this, only each key's newest record is wanted.
    newest_end: Offset,
    history_end: Offset,
    /// The records that it has taken since its last page.
    taken: usize,
    /// How to get to some offset.
    plan: Option<(Plan, Offset)>,
    subscription: Option<Rc<Subscription>>,
    /// What the last page said about history, if there was one.
    told_caught_up: Option<bool>,
    /// A record at or after `until` was seen, and broker time never goes back.
    expired: bool,
    /// Where the topic stood when `until` was first found to have passed. Its present end
    /// would not do: under steady appends, some record is always still to become visible.
    overdue_at: Option<Offset>,
    /// What the next pages have to tell.
    gaps: VecDeque<Gap>,
    expected: Expected,
    /// It has told that some snapshots may be lost, of keys that nobody knows.
    has_doubted_snapshots: bool,
    /// Its topic counts it among the reads that are in their history.
    is_counted: bool,
}

impl Shard {
    /// Opens a read of this shard's part of `selection`.
    pub async fn read(
        self: &Rc<Self>,
        tenant: TenantId,
        selection: Selection,
        resume: Option<Position>,
    ) -> Result<Read> {
        selection.check()?;
        let (tests, filter) = (&selection.tests, selection.filter.as_deref());
        let filters = Filters::new(self.catalog().sources.filters(tenant, tests, filter));
        if let Some(filters) = &filters {
            filters.load(self, |extension| extension.filter()).await?;
        }
        let topic = self.topic(tenant, selection.pattern.topic());
        let mut end = topic.as_ref().map_or(Offset(0), |topic| topic.visible());
        let newest_end = resume.map_or(end, |position| position.history_end.min(end));
        let mut next = resume.map_or(Offset(0), |position| position.next);
        if let Some(position) =
            resume.filter(|position| position.topic != TopicId(0) || position.next > Offset(0))
        {
            self.check_position(topic.as_deref(), position).await?;
        }
        let mut expired = false;
        let readable = topic.as_ref().map(|it| self.remains.readable(it.id)).unwrap_or_default();
        if let Some(topic) = topic.as_ref().filter(|_| selection.clock == Clock::Broker) {
            if let Some(since) = selection.since {
                let first = self.seek(topic.id, (Edge::Since, since), end).await;
                let kept = self.remains.kept(topic.id);
                // Nothing is left to tell the times of the removed records just before that.
                let earlier = kept.last_in(Offset(0)..topic.unless_deleted(first)?);
                next = next.max(earlier.map_or(Offset(0), Offset::next));
            }
            if let Some(until) = selection.until {
                let first_unwanted =
                    topic.unless_deleted(self.seek(topic.id, (Edge::Until, until), end).await)?;
                (expired, end) = (first_unwanted < end, first_unwanted);
            }
        }
        let mut expected = Expected::default();
        if resume.is_none() && selection.from_version == Version(0) {
            // So that its first position asks for nothing that had gone before it began.
            next = readable.first_from(next).min(end.max(next));
            expected = Expected::only(&readable, next..end);
        }
        topic.iter().for_each(|topic| topic.histories.set(topic.histories.get() + 1));
        Ok(Read {
            is_counted: topic.is_some(),
            shard: self.clone(),
            tenant,
            topic,
            next,
            newest_end: if selection.last { newest_end.min(end) } else { Offset(0) },
            history_end: end,
            selection,
            filters,
            plan: None,
            subscription: None,
            taken: 0,
            told_caught_up: None,
            expired,
            overdue_at: None,
            gaps: VecDeque::new(),
            expected,
            has_doubted_snapshots: false,
        })
    }

    /// Checks that the records before `position` are the ones that its reader saw.
    async fn check_position(&self, topic: Option<&Topic>, position: Position) -> Result<()> {
        let lost = |why: &str| {
            Error::new(
                ErrorKind::CursorLost,
                format!("the cursor cannot resume: {why}; read without it"),
            )
        };
        let topic = topic.filter(|topic| topic.id == position.topic);
        let topic = topic.ok_or_else(|| lost("its topic was deleted, or is not this pattern's"))?;
        let mut end = topic.visible();
        if position.epoch != self.log.epoch.get() {
            end = self.end_of_epoch(topic.id, position.epoch).await?;
        }
        if topic.deleted.get() {
            return Err(lost("its topic was deleted"));
        }
        if position.next > end {
            return Err(lost(match self.files.is_shared() {
                true => {
                    "it is past records that a failover or a crash has taken before they were \
                     in the store, as the topic's --accept-loss allows"
                }
                false => {
                    "it is past records of a buffered topic that a crash has taken, or that a \
                     restore lacks"
                }
            }));
        }
        Ok(())
    }

    /// The offset below which a reader in a former `epoch` saw the records that the topic has now.
    pub(crate) async fn end_of_epoch(&self, topic: TopicId, epoch: Epoch) -> Result<Offset> {
        let (prefix, decode) =
            (TreeKey::of(topic.0), |it: &[u8]| Reader::new(it).varint().map(Offset));
        let key = prefix.clone().number(epoch.0.into());
        if let Some(end) = self.index.get(trees::EPOCHS, &key).await? {
            return decode(&end);
        }
        // The log has nothing of that epoch, which so went on from the last one before it.
        let (mut end, mut epochs) = (Offset(0), self.index.scan(trees::EPOCHS, &prefix, &prefix));
        while epoch < self.log.epoch.get()
            && let Some((_, earlier)) = epochs.next().await?.filter(|(of, _)| **of < *key)
        {
            end = decode(earlier)?;
        }
        Ok(end)
    }
}

impl Read {
    /// Waits until [`Read::next`] has something to do.
    pub async fn ready(&mut self) {
        if self.told_caught_up != Some(true) || !self.selection.follow || !self.gaps.is_empty() {
            return;
        }
        let shard = self.shard.clone();
        let (until, tenant) = (self.deadline(), self.tenant);
        let topic = until.map(|_| self.selection.pattern.topic().to_owned());
        let expired = async {
            let Some(until) = until else { return std::future::pending().await };
            while shard.now() < until {
                // In steps, since the clock may jump.
                shard.runtime().sleep(until.since(shard.now()).min(Duration::from_secs(1))).await;
            }
            // What was stamped in time may not be visible yet.
            let topic = topic.and_then(|name| shard.topic(tenant, &name));
            shard.durable(shard.at_least_on_disk(topic.as_deref(), shard.ticket())).await.ok();
        };
        or(self.live_records(), expired).await;
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.selection.until.filter(|_| self.selection.clock == Clock::Broker)
    }

    async fn live_records(&mut self) {
        let (shard, pattern) = (&self.shard, &self.selection.pattern);
        let topic = match &self.topic {
            Some(topic) => topic.clone(),
            None => shard.catalog_changed.wait(|| shard.topic(self.tenant, pattern.topic())).await,
        };
        self.topic = Some(topic.clone());
        if self.subscription.is_none() && !pattern.is_whole_topic() {
            let subscription = Rc::new(Subscription::default());
            subscription.from.set(topic.next.get());
            topic.followers.borrow_mut().insert(pattern, subscription.clone());
            self.subscription = Some(subscription);
        }
        let mut wanted = self.next;
        if let Some(subscription) = self.subscription.as_ref().filter(|s| self.next >= s.from.get())
        {
            let first = || subscription.pending.borrow().front().copied();
            subscription.changed.until(|| first().is_some() || topic.deleted.get()).await;
            if self.next >= subscription.from.get() {
                wanted = first().unwrap_or(wanted);
            }
        }
        topic.until_visible(wanted).await;
    }

    /// The next page, of about `bytes`; `None` if what it looked through gave
    /// nothing to tell. Call [`Read::ready`] first.
    pub async fn next(&mut self, bytes: usize) -> Result<Option<Page>> {
        let mut page = Page::default();
        // Before the step, so that the step sees all that was stamped by then.
        let overdue = self.deadline().is_some_and(|until| self.shard.now() >= until);
        let mut drained = true;
        if let Some(topic) = self.topic.clone() {
            topic.unless_deleted(Ok(()))?;
            self.overdue_at = self.overdue_at.or(overdue.then(|| topic.next.get()));
            // The first page goes out at once, so that the client has a position to resume from.
            if self.told_caught_up.is_some() && self.gaps.is_empty() {
                page.records = topic.unless_deleted(self.step(&topic, bytes).await)?;
            }
            page.count = std::mem::take(&mut self.taken);
            page.gap = self.gaps.pop_front_if(|_| page.records.is_empty());
            drained =
                self.overdue_at.is_some_and(|end| self.next >= end) || self.shard.log.has_failed();
            (page.position.topic, page.total) = (topic.id, topic.is_total());
        }
        page.position.epoch = self.shard.log.epoch.get();
        (page.position.next, page.position.history_end) = (self.next, self.newest_end);
        page.caught_up = self.next >= self.history_end
            && (self.gaps.is_empty() || self.told_caught_up == Some(true));
        if page.caught_up {
            self.end_history();
        }
        page.end = page.caught_up
            && self.gaps.is_empty()
            && (!self.selection.follow || self.expired || (overdue && drained));
        let is_news = self.told_caught_up.replace(page.caught_up) != Some(page.caught_up);
        Ok((is_news || page.end || !page.records.is_empty() || page.gap.is_some()).then_some(page))
    }

    fn end_history(&mut self) {
        if let Some(topic) = self.topic.as_ref().filter(|_| std::mem::take(&mut self.is_counted)) {
            topic.histories.set(topic.histories.get() - 1);
        }
    }

    async fn step(&mut self, topic: &Topic, bytes: usize) -> Result<Vec<u8>> {
        let shard = self.shard.clone();
        let (_lease, readable) = (shard.remains.lease(), shard.remains.readable(topic.id));
        let start = self.next;
        let records = self.step_among(topic, &readable, bytes).await;
        self.expected.pass(&readable, start..self.next);
        records
    }

    async fn step_among(
        &mut self,
        topic: &Topic,
        readable: &Offsets,
        bytes: usize,
    ) -> Result<Vec<u8>> {
        let is_live = self.next >= self.history_end;
        let visible = topic.visible();
        let subscription = self.subscription.clone();
        let covered = subscription.as_ref().map_or(visible, |subscription| subscription.from.get());
        let (found, end) = match subscription {
            Some(subscription) if self.next >= covered && self.plan.is_none() => {
                let offsets: Vec<_> = {
                    let mut pending = subscription.pending.borrow_mut();
                    let before = pending.len();
                    pending.retain(|&offset| offset >= visible || readable.contains(offset));
                    self.tell_removed(topic, visible, (before - pending.len()) as u64, true);
                    pending.iter().copied().take_while(|&offset| offset < visible).collect()
                };
                if !self.gaps.is_empty() && !offsets.is_empty() {
                    return Ok(Vec::new());
                }
                let found = self.shard.log.fetch_sound(topic.id, &offsets, bytes).await?;
                (self.unless_unreadable(topic, found), Some((offsets.last().copied(), visible)))
            }
            _ => {
                let end = match () {
                    () if self.next < self.newest_end => self.newest_end,
                    () if is_live => covered.min(visible),
                    () => self.history_end,
                };
                (self.follow_plan(topic, (end, readable), bytes.max(SEARCH_BYTES)).await?, None)
            }
        };
        let records = self.select(topic, found, is_live, bytes).await?;
        if let Some((last, end)) = end
            && last.is_none_or(|last| last < self.next)
        {
            self.next = self.next.max(end);
        }
        if let Some(subscription) = &self.subscription {
            let mut pending = subscription.pending.borrow_mut();
            let taken = pending.partition_point(|&offset| offset < self.next);
            pending.drain(..taken);
        }
        self.plan.take_if(|(_, end)| self.next >= *end);
        Ok(records)
    }

    /// Has the next page tell of `count` records before `end` that were removed, or that many at most.
    fn tell_removed(&mut self, topic: &Topic, end: Offset, count: u64, is_exact: bool) {
        // One that conflates has asked to skip live records.
        if count > 0 && !(self.selection.conflate && self.next >= self.history_end) {
            self.gaps.push_back(self.shard.removed(
                topic,
                self.next..end,
                (is_exact && self.filters.is_none()).then_some(count),
            ));
        }
    }

    /// Looks whether records that it expects on the way to `end` have been removed.
    async fn check_ahead(&mut self, topic: &Topic, end: Offset, readable: &Offsets) -> Result<()> {
        let end = self.plan.as_ref().map_or(end, |(_, end)| *end);
        if self.next < self.newest_end {
            // A key's older records are of no concern here, and its plan has the others.
            self.expected = Expected::only(readable, self.next..self.newest_end);
            let count = self.plan.as_mut().map_or(0, |it| it.0.drop_removed(readable, self.next));
            self.tell_removed(topic, end, count, true);
            return Ok(());
        }
        let (selection, mut expected) = (&self.selection, self.expected);
        let (count, end) = expected.missed(readable, self.next..end);
        if count > 0 && selection.pattern.is_key() {
            let key = (selection.pattern.as_str().as_bytes(), selection.from_version);
            self.gaps
                .extend(self.shard.removed_of_key(topic, key, readable, self.next..end).await?);
        } else {
            let is_exact = selection.pattern.is_whole_topic()
                && selection.from_version <= Version(1)
                && selection.since.or(selection.until).is_none();
            self.tell_removed(topic, end, count, is_exact);
        }
        self.expected = expected;
        Ok(())
    }

    /// The next records on the way to `end`, or to the end of the plan that is under way.
    async fn follow_plan(
        &mut self,
        whole: &Topic,
        (end, readable): (Offset, &Offsets),
        bytes: usize,
    ) -> Result<Vec<u8>> {
        if !readable.is_whole() {
            self.check_ahead(whole, end, readable).await?;
            let end = self.plan.as_ref().map_or(end, |(_, end)| *end);
            self.next = readable.first_from(self.next).min(end.max(self.next));
            if !self.gaps.is_empty() || self.next >= end {
                return Ok(Vec::new());
            }
        }
        let (shard, selection, topic) = (&self.shard, &self.selection, whole.id);
        let holes = shard.gaps.of(topic);
        if let Some(hole) = holes.at(self.next).filter(|_| self.next < end) {
            let key = selection.pattern.as_str().as_bytes();
            if !selection.pattern.is_key() || shard.may_have_lost(topic, key, hole).await? {
                self.gaps.push_back(shard.notice(whole, hole));
            }
            self.next = hole.offsets.end;
            return Ok(Vec::new());
        }
        let (plan, end) = match &mut self.plan {
            Some(plan) => plan,
            None if self.next >= end => return Ok(Vec::new()),
            None => {
                let (pattern, range) = (&selection.pattern, (self.next..end, readable));
                let plan = if self.next < self.newest_end {
                    Plan::newest(shard, topic, pattern, range).await?
                } else {
                    Plan::every(shard, topic, pattern, selection.from_version, range).await?
                };
                self.plan.insert((plan, end))
            }
        };
        let stretch = holes.stretch(self.next..*end);
        let found =
            plan.step(shard, topic, &selection.pattern, (stretch.clone(), readable), bytes).await?;
        if matches!(&found, Found::Records(records) if records.is_empty()) {
            self.next = stretch.end;
        }
        Ok(self.unless_unreadable(whole, found))
    }

    /// The records that were found. Damage is passed over, and told with the next page.
    fn unless_unreadable(&mut self, topic: &Topic, found: Found) -> Vec<u8> {
        match found {
            Found::Records(records) => records,
            Found::Unreadable(_) if topic.deleted.get() => Vec::new(),
            Found::Unreadable(unreadable) => {
                let gap = unreadable.notice(&topic.info().name, self.shard.options.id);
                tracing::error!("a read goes on without some records: {gap}");
                self.next = unreadable.offsets.end;
                self.gaps.push_back(gap);
                Vec::new()
            }
        }
    }

    /// Moves past the records in `found`, and gives those that are wanted.
    async fn select(
        &mut self,
        topic: &Topic,
        mut found: Vec<u8>,
        is_live: bool,
        bytes: usize,
    ) -> Result<Vec<u8>> {
        let (mut taken, mut kept, mut count) = (0, 0, 0);
        // A snapshot may be longer than its anchor, so those cannot be put in place.
        let mut apart = self.shard.has_snapshots(topic.id).then(Vec::new);
        let (deadline, conflate) = (self.deadline(), is_live && self.selection.conflate);
        let (mut stride, mut newest_kept) = (Stride::default(), Map::default());
        while taken < found.len() {
            let record = Stored::decode(&mut Reader::new(&found[taken..]))?;
            if deadline.is_some_and(|until| record.stamp.time >= until) {
                // Where damage hid the deadline's place, the history seemed to go on beyond it.
                (self.expired, self.history_end) = (true, self.history_end.min(self.next));
                break;
            }
            let mut wanted = self.selection.admits(&record);
            if wanted
                && conflate
                && let Some(head) = self.shard.index.head(topic.id, record.body.key).await?
            {
                // Only a newer record that this read is sure to admit may stand in for it.
                let in_time = match self.selection.clock {
                    Clock::Broker => deadline.is_none_or(|until| head.time < until),
                    Clock::Event => self.selection.since.or(self.selection.until).is_none(),
                };
                let newest =
                    self.shard.newest_below(topic.id, record.body.key, head, topic.visible());
                wanted = match if in_time { newest.await? } else { None } {
                    Some((_, at)) if at > record.stamp.offset => {
                        !self.will_keep(topic, at, &mut newest_kept).await?
                    }
                    _ => true,
                };
            }
            let (len, next) = (record.bytes.len(), record.stamp.offset.next());
            if wanted && self.filters.is_some() && stride.is_over_after(len, false) {
                self.shard.runtime().pause().await;
            }
            let start = apart.as_ref().map_or(0, Vec::len);
            if wanted && let Some(apart) = &mut apart {
                if start >= bytes.max(SEARCH_BYTES) || !self.put(topic, &record, apart).await? {
                    break;
                }
                wanted = apart.len() > start;
            }
            if wanted && let Some(filters) = &self.filters {
                // Filters see what the reader would, which may be a snapshot.
                let put = apart.as_ref().map(|it| Stored::decode(&mut Reader::new(&it[start..])));
                let verdict = filters.keep(&put.transpose()?.unwrap_or(record));
                if verdict != Ok(true) {
                    apart.iter_mut().for_each(|apart| apart.truncate(start));
                }
                wanted = match verdict {
                    // The records before it go out first, and the next step meets it again.
                    Err(_) if count > 0 => break,
                    verdict => verdict?,
                };
            }
            if wanted && apart.is_none() {
                if kept < taken {
                    found.copy_within(taken..taken + len, kept);
                }
                kept += len;
            }
            count += usize::from(wanted);
            (self.next, taken) = (next, taken + len);
            if !self.gaps.is_empty() {
                break;
            }
        }
        found.truncate(kept);
        self.shard.files.counters.records_read.add(count);
        self.taken += count;
        Ok(apart.unwrap_or(found))
    }

    /// Whether its filters are sure to keep the record at `offset`. What is `known` is not tried again.
    async fn will_keep(
        &self,
        topic: &Topic,
        offset: Offset,
        known: &mut Map<Offset, bool>,
    ) -> Result<bool> {
        let Some(filters) = &self.filters else { return Ok(true) };
        if !self.shard.remains.has(topic.id, |it| &it.readable, offset) {
            return Ok(false);
        }
        if let Some(&is_kept) = known.get(&offset) {
            return Ok(is_kept);
        }
        let is_kept = match self.shard.log.fetch_sound(topic.id, &[offset], 0).await? {
            Found::Records(bytes) => {
                filters.keep(&Stored::decode(&mut Reader::new(&bytes))?) == Ok(true)
            }
            Found::Unreadable(_) => false,
        };
        known.insert(offset, is_kept);
        self.shard.runtime().pause().await;
        Ok(is_kept)
    }

    /// Adds `record` to `out`, or the snapshot that stands in for it. Says whether the read may move past it.
    async fn put(&mut self, topic: &Topic, record: &Stored<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let stand_in = self.shard.stand_in(topic, record).await?;
        // A newer snapshot may have come meanwhile. The next step tells of what that has replaced.
        if !self.shard.remains.has(topic.id, |it| &it.readable, record.stamp.offset) {
            return Ok(false);
        }
        match stand_in {
            StandIn::None => out.extend_from_slice(record.bytes),
            StandIn::Snapshot(snapshot) => out.extend(snapshot),
            StandIn::Missing(gap) => self.gaps.push_back(gap),
            StandIn::Doubtful(gap) => {
                let is_news = !std::mem::replace(&mut self.has_doubted_snapshots, true);
                self.gaps.extend(is_news.then_some(gap));
                out.extend_from_slice(record.bytes);
            }
        }
        Ok(true)
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.end_history();
        if let (Some(topic), Some(subscription)) = (&self.topic, &self.subscription) {
            topic.followers.borrow_mut().remove(&self.selection.pattern, subscription);
        }
    }
}
