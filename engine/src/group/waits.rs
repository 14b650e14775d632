//! Appends that wait for groups. `docs/system-of-record.md` gives the promises.
//!
//! A wait lives in memory only, and holds up nothing. Nobody hears a verdict before the
//! change behind it is as durable as the topic asks, so a crash cannot take one back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::wait::{Awaited, Miss, Resumption, Told, Verdict, check_group_count};
use strandlog_model::{
    Error, ErrorKind, GroupId, Offset, Result, TenantId, TopicId, Version, limits,
};

use super::Group;
use super::endings::Waiter;
use super::ledger::Ledger;
use crate::append::id_key;
use crate::cache::Cache;
use crate::shard::Parts;
use crate::signal::Signal;
use crate::{Shard, trees};

/// The newest verdicts that a shard keeps for waits that come late, and what one takes beyond its reply.
const RECENT_BYTES: usize = 2 << 20;
const VERDICT_BYTES: usize = 96;
/// The replies that may wait for their producers on a shard. Further ones are not kept.
const REPLY_BYTES: usize = 16 << 20;
/// The verdicts that are handed out at once, by the same measure.
const HANDFUL_BYTES: usize = 128 << 10;

/// What all waits of a shard share.
pub(crate) struct Waits {
    open: Cell<usize>,
    /// Their records, each counted once for every group.
    records: Cell<usize>,
    reply_bytes: Cell<usize>,
    serial: Cell<u64>,
    /// By group, its count of resets, and offset.
    recent: RefCell<Cache<(GroupId, u64, Offset), Verdict>>,
}

impl Default for Waits {
    fn default() -> Self {
        let (open, records, reply_bytes, serial) = Default::default();
        Self { open, records, reply_bytes, serial, recent: RefCell::new(Cache::new(RECENT_BYTES)) }
    }
}

impl std::fmt::Debug for Waits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} waits", self.open.get())
    }
}

impl Waits {
    /// The records that appends wait for, each counted once for every group.
    pub fn records(&self) -> usize {
        self.records.get()
    }

    /// Checks that one more wait, for `records`, stays within the limits.
    pub fn check_room(&self, records: usize) -> Result<()> {
        let (most_records, most_waits) = (limits::WAITING_RECORDS, limits::WAITING_BATCHES);
        if self.records.get() + records <= most_records && self.open.get() < most_waits {
            return Ok(());
        }
        let message = format!(
            "a shard lets {most_records} records in {most_waits} batches wait for groups; \
             let the consumers catch up"
        );
        Err(Error::passing_limit(message))
    }
}

fn reply_len(verdict: &Verdict) -> usize {
    if let Verdict::Acked(Some(reply)) = verdict { reply.len() } else { 0 }
}

/// The verdicts that one wait has yet to take.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    told: RefCell<VecDeque<Told>>,
    is_cancelled: Cell<bool>,
    changed: Signal,
}

impl Inbox {
    fn put(&self, waits: &Waits, (record, group): (u32, u8), mut verdict: Verdict) {
        match waits.reply_bytes.get() + reply_len(&verdict) {
            bytes if bytes <= REPLY_BYTES => waits.reply_bytes.set(bytes),
            _ => verdict = Verdict::AckedEarlier,
        }
        self.told.borrow_mut().push_back(Told { record, group, verdict });
        self.changed.notify();
    }
}

/// A wait for the verdict of some groups on some records. Dropping it ends the wait, and
/// changes nothing for the groups.
pub struct Wait {
    parts: Rc<Parts>,
    /// `None` for one that is gone.
    groups: Vec<Option<Rc<Group>>>,
    /// Its records, each with the number of its first waiter. Those of its other groups follow.
    places: Vec<(Offset, u64)>,
    inbox: Rc<Inbox>,
    /// The verdicts that it has yet to hand out.
    left: Cell<usize>,
}

impl Wait {
    /// One for `records` that has not begun to watch them. There must be room.
    pub(crate) fn new(parts: Rc<Parts>, groups: Vec<Option<Rc<Group>>>, records: usize) -> Self {
        let (waits, left) = (&parts.shares.waits, Cell::new(records * groups.len()));
        waits.open.update(|open| open + 1);
        waits.records.update(|all| all + left.get());
        Self { parts, groups, places: Vec::with_capacity(records), inbox: Rc::default(), left }
    }

    fn add(&mut self, offset: Offset) {
        let serial = &self.parts.shares.waits.serial;
        self.places.push((offset, serial.replace(serial.get() + limits::WAIT_GROUPS as u64)));
    }

    /// Watches the records at `offsets`, which no group has come to.
    pub(crate) fn watch_new(&mut self, offsets: std::ops::Range<Offset>) {
        (offsets.start.0..offsets.end.0).for_each(|offset| self.add(Offset(offset)));
        (0..self.groups.len()).for_each(|group| self.watch(group));
    }

    /// Has its `group`-th group tell of each record: now if it is done with it, and else then.
    fn watch(&self, group: usize) {
        let Some(own) = &self.groups[group] else { return };
        let (waits, mut ledger) = (&self.parts.shares.waits, own.ledger.borrow_mut());
        for (record, &(offset, serial)) in (0..).zip(&self.places) {
            let group = group as u8;
            if offset == NOWHERE {
                self.inbox.put(waits, (record, group), Verdict::Missed(Miss::Unknown));
            } else if ledger.is_owed(offset) {
                let waiter = Waiter { inbox: self.inbox.clone(), record, group };
                ledger.endings.waiters.insert((offset, serial + u64::from(group)), waiter);
            } else {
                let kept = waits.recent.borrow_mut().get((own.id(), ledger.endings.resets, offset));
                let verdict = kept.unwrap_or_else(|| ledger.hindsight(offset));
                self.inbox.put(waits, (record, group), verdict);
            }
        }
    }

    fn miss_all(&self, group: usize, records: usize, miss: Miss) {
        for record in 0..records as u32 {
            self.inbox.put(&self.parts.shares.waits, (record, group as u8), Verdict::Missed(miss));
        }
    }

    /// The next verdicts, once they are durable. `None` after the last, or once it is cancelled.
    ///
    /// It fails if the shard stops or cannot write. Take the wait up again with [`Shard::resume_wait`].
    /// The future must run to its end, which [`Wait::cancel`] brings about.
    pub async fn next(&self) -> Result<Option<Vec<Told>>> {
        let inbox = &self.inbox;
        let is_over = || self.left.get() == 0 || inbox.is_cancelled.get();
        let has_news = || !inbox.told.borrow().is_empty() || self.parts.stopping.get();
        inbox.changed.until(|| is_over() || has_news()).await;
        if is_over() {
            return Ok(None);
        }
        self.parts.check_running()?;
        let (mut count, mut bytes, mut concerned) = (0, 0, [false; limits::WAIT_GROUPS]);
        for told in inbox.told.borrow().iter() {
            if bytes >= HANDFUL_BYTES {
                break;
            }
            (count, bytes) = (count + 1, bytes + VERDICT_BYTES + reply_len(&told.verdict));
            concerned[usize::from(told.group)] = true;
        }
        for (group, _) in self.groups.iter().zip(concerned).filter(|it| it.1) {
            // Of a group that was deleted, nothing is left to make durable.
            if let Some(group) = group.as_ref().filter(|group| group.check_open().is_ok()) {
                let ticket = group.commit().await?;
                self.parts.durable(group.at_topics_level(ticket)).await?;
            }
            self.parts.check_running()?;
        }
        let told: Vec<_> = inbox.told.borrow_mut().drain(..count).collect();
        self.give_back(count, told.iter());
        Ok(Some(told))
    }

    /// Has [`Wait::next`] give `None`.
    pub fn cancel(&self) {
        self.inbox.is_cancelled.set(true);
        self.inbox.changed.notify();
    }

    fn give_back<'a>(&self, verdicts: usize, told: impl Iterator<Item = &'a Told>) {
        let waits = &self.parts.shares.waits;
        let replies: usize = told.map(|told| reply_len(&told.verdict)).sum();
        self.left.update(|left| left - verdicts);
        waits.records.update(|all| all - verdicts);
        waits.reply_bytes.update(|bytes| bytes - replies);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        for (place, group) in (0..).zip(&self.groups).filter(|_| self.left.get() > 0) {
            let Some(group) = group else { continue };
            let waiters = &mut group.ledger.borrow_mut().endings.waiters;
            self.places
                .iter()
                .for_each(|&(offset, serial)| _ = waiters.remove(&(offset, serial + place)));
        }
        self.give_back(self.left.get(), self.inbox.told.take().iter());
        self.parts.shares.waits.open.update(|open| open - 1);
    }
}

/// Stands for a record that the index no longer has.
const NOWHERE: Offset = Offset(u64::MAX);

impl Shard {
    /// Waits for records that were stored before. It fails with `CursorLost` if a crash has
    /// taken them. The future must run to its end.
    pub async fn resume_wait(&self, tenant: TenantId, asked: &Resumption) -> Result<Wait> {
        self.check_running()?;
        check_group_count(asked.groups.len())?;
        let records = asked.records.len();
        self.shares.waits.check_room(records * asked.groups.len())?;
        let topic = self.topics.borrow().get(&asked.topic).filter(|t| t.tenant == tenant).cloned();
        let is_own = |group: &Rc<Group>| group.topic().is_some_and(|own| own.id == asked.topic);
        let groups =
            asked.groups.iter().map(|&id| self.group_by_id(tenant, id).ok().filter(is_own));
        let mut wait = Wait::new(self.parts.clone(), groups.collect(), records);
        if let Some(topic) = &topic {
            match self.find_awaited(&mut wait, asked, topic.next.get()).await {
                Err(error) if !topic.deleted.get() => return Err(error),
                _ => {}
            }
        }
        for (place, group) in wait.groups.iter().enumerate() {
            let turn = match group {
                Some(group) => Some(group.take_turn().await),
                None => None,
            };
            self.check_running()?;
            if topic.as_ref().is_none_or(|topic| topic.deleted.get()) {
                wait.miss_all(place, records, Miss::TopicDeleted);
            } else if group.as_ref().is_none_or(|group| group.check_open().is_err()) {
                wait.miss_all(place, records, Miss::GroupDeleted);
            } else {
                turn.transpose()?;
                wait.watch(place);
            }
        }
        Ok(wait)
    }

    /// The key of the record at `offset`, if `tenant` has such a record.
    pub async fn key_at(
        &self,
        tenant: TenantId,
        topic: TopicId,
        offset: Offset,
    ) -> Option<Vec<u8>> {
        let _lease = self.remains.lease();
        let is_own = self
            .topics
            .borrow()
            .get(&topic)
            .is_some_and(|it| it.tenant == tenant && offset < it.visible());
        let (kept, range) = (self.remains.kept(topic), offset..offset.next());
        if !is_own || self.gaps.of(topic).records_in(&kept, range) == 0 {
            return None;
        }
        let record = self.log.fetch(topic, &[offset], 0).await.ok()?;
        Some(Stored::decode(&mut Reader::new(&record)).ok()?.body.key.to_vec())
    }

    /// Gives `wait` the offset of each record that is `asked` for, in a topic that ends at `end`.
    async fn find_awaited(&self, wait: &mut Wait, asked: &Resumption, end: Offset) -> Result<()> {
        let is_current = asked.epoch == self.log.epoch.get();
        let end =
            if is_current { end } else { self.end_of_epoch(asked.topic, asked.epoch).await? };
        if asked.end > end {
            let message = match self.files.is_shared() {
                true => "a failover or a crash has taken records that were not in the store yet",
                false => "a crash has taken records that were not durable yet",
            };
            return Err(Error::new(ErrorKind::CursorLost, message));
        }
        for awaited in &asked.records {
            let offset = match awaited {
                Awaited::At(offset) => Some(*offset),
                Awaited::Duplicate(key, version, id) => {
                    self.runtime().pause().await;
                    self.find_original(asked.topic, key.as_str().as_bytes(), *version, id).await?
                }
            };
            // A key that was forgotten since has its versions again, at later offsets.
            wait.add(offset.filter(|&offset| offset < asked.end).unwrap_or(NOWHERE));
        }
        Ok(())
    }

    /// The offset of `version` of `key`, unless the key has begun again since `id` was stored.
    async fn find_original(
        &self,
        topic: TopicId,
        key: &[u8],
        version: Version,
        id: &[u8],
    ) -> Result<Option<Offset>> {
        let entry = self.index.get(trees::IDS, &id_key(topic, key, id)).await?;
        let found = self.index.history(topic, key, version, 1).await?;
        let mut entry = Reader::new(entry.as_deref().unwrap_or_default());
        let first = entry.i64().and_then(|_| entry.varint()).and_then(|_| entry.varint());
        let remembered = self.remains.set(topic, |it| &it.remembered);
        let is_same = first.map_or(remembered.is_whole(), |it| remembered.contains(Offset(it)));
        Ok(found.first().filter(|found| is_same && found.0 == version).map(|found| found.1))
    }
}

impl Group {
    /// Whether it will be owed a record of its pattern that is appended now.
    pub(crate) fn has_begun(&self) -> bool {
        self.ledger.borrow().progress.since.is_none_or(|since| since <= self.parts.now())
    }

    /// Hands on the verdicts that a change of the ledger has brought.
    #[inline]
    pub(super) fn tell_waiters(&self, ledger: &mut Ledger) {
        ledger.sweep_waiters();
        if !ledger.endings.fresh.is_empty() {
            self.tell_fresh(ledger);
        }
    }

    fn tell_fresh(&self, ledger: &mut Ledger) {
        let (waits, endings) = (&self.parts.shares.waits, &mut ledger.endings);
        let mut fresh = std::mem::take(&mut endings.fresh);
        fresh.sort_by_key(|&(offset, _)| offset);
        fresh.dedup_by_key(|&mut (offset, _)| offset);
        for (offset, verdict) in fresh {
            for Waiter { inbox, record, group } in endings.take_waiters(offset) {
                inbox.put(waits, (record, group), verdict.clone());
            }
            let cost = VERDICT_BYTES + reply_len(&verdict);
            waits.recent.borrow_mut().insert((self.id(), endings.resets, offset), verdict, cost);
        }
    }

    /// Tells all who wait that it has ended for `reason`.
    pub(super) fn end_waits(&self, reason: &Error) {
        let waiters = std::mem::take(&mut self.ledger.borrow_mut().endings.waiters);
        for Waiter { inbox, record, group } in waiters.into_values() {
            let miss = match reason.kind() {
                ErrorKind::NotFound => Miss::GroupDeleted,
                ErrorKind::Moved => Miss::TopicDeleted,
                _ => Miss::Interrupted,
            };
            inbox.put(&self.parts.shares.waits, (record, group), Verdict::Missed(miss));
        }
    }
}
