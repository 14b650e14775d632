//! An operator's questions and interventions. Asking changes no record's state.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::report::{GroupStatus, KeyState, KeyStatus};
use strandlog_model::wait::Miss;
use strandlog_model::{Error, ErrorKind, Key, Offset, Pattern, Result, TenantId, Version};

use super::Group;
use super::driver::SCAN_BYTES;
use super::holders::Role;
use super::marks::{BLOCKED, FAILED, HEAD, HELD, UNACKED};
use super::retry::Fate;
use crate::log::Found;
use crate::signal::Turn;
use crate::topic::Topic;

/// The held records that `retry` looks at in one step.
const STEP: usize = 2048;

impl crate::Shard {
    /// Makes an operator's `call` on the group `name`. If that is deleted meanwhile, its index
    /// and its records may go while they are read, which must not pass for damage.
    pub async fn with_group<T>(
        &self,
        tenant: TenantId,
        name: &str,
        call: impl AsyncFnOnce(&Group) -> Result<T>,
    ) -> Result<T> {
        let group = self.group(tenant, name)?;
        call(&group).await.or_else(|error| group.check_open().and(Err(error)))
    }
}

impl Group {
    /// Stops the driver between two steps, with the cursor at the group's start and no reset under way.
    pub(super) async fn take_turn(&self) -> Result<(Turn<'_>, Option<Rc<Topic>>)> {
        let turn = self.turn.enter().await;
        self.check_open()?;
        let topic = self.topic();
        if let Some(topic) = &topic {
            self.finish_reset(topic).await?;
            self.find_start(topic).await?;
        }
        Ok((turn, topic))
    }

    async fn record(&self, topic: &Topic, offset: Offset) -> Result<Vec<u8>> {
        self.parts.log.fetch(topic.id, &[offset], 0).await
    }

    /// The next records of `offsets` that can be read, and the offset after what it passed if there are none.
    async fn peruse(
        &self,
        topic: &Topic,
        offsets: Range<Offset>,
        bytes: usize,
    ) -> Result<(Vec<u8>, Offset)> {
        let (_lease, kept) = (self.parts.remains.lease(), self.parts.remains.kept(topic.id));
        let holes = self.parts.gaps.of(topic.id);
        let stretch = holes.stretch(holes.first_among(&kept, offsets.start)..offsets.end);
        if stretch.is_empty() {
            return Ok((Vec::new(), stretch.end));
        }
        Ok(match self.parts.log.scan_among(topic.id, &kept, stretch.clone(), bytes).await? {
            Found::Records(records) => (records, stretch.start),
            Found::Unreadable(unreadable) => (Vec::new(), unreadable.offsets.end),
        })
    }

    /// Its status with no wait and no reading. So `oldest` and `state_bytes` are missing, and
    /// `unread` has every record of its topic that nobody has held against its pattern yet.
    pub fn glance(&self) -> GroupStatus {
        let (ledger, mut status) = (self.ledger.borrow(), GroupStatus::default());
        status.unacked = ledger.marks.count(UNACKED);
        status.in_flight = ledger.records_out() as u64;
        status.blocked_keys = ledger.marks.count(BLOCKED);
        status.waiting_keys = ledger.marks.count(HELD) - status.blocked_keys;
        let progress = &ledger.progress;
        (status.dropped, status.dead_lettered) = (progress.dropped, progress.dead_lettered);
        (status.lost, status.gaps) = (progress.losses.records, progress.losses.gaps);
        let present =
            ledger.holders.iter().filter(|(_, holder)| !matches!(holder.role, Role::Dismissed(_)));
        status.consumers = present.count() as u64;
        if let Some(topic) = self.topic() {
            let counted = Some(self.counted.get()).filter(|&(to, _)| to > progress.cursor);
            let (from, count) = counted.unwrap_or((progress.cursor, 0));
            let (kept, rest) = (self.parts.remains.kept(topic.id), from..topic.visible().max(from));
            status.unread = count + self.parts.gaps.of(topic.id).records_in(&kept, rest);
        }
        status
    }

    /// How far it has come on this shard.
    pub async fn status(&self) -> Result<GroupStatus> {
        let (turn, topic) = self.take_turn().await?;
        drop(turn);
        let unread = match &topic {
            Some(topic) => self.unread(topic).await?,
            None => 0,
        };
        let mut status = self.glance();
        status.unread = unread;
        let oldest = self.ledger.borrow().marks.each(UNACKED, Offset(0)).next();
        if let Some(topic) = topic.filter(|_| status.unacked + status.unread > 0) {
            let (pattern, end) = (&self.info().pattern, topic.visible());
            let mut from = oldest.unwrap_or_else(|| self.ledger.borrow().progress.cursor);
            while status.oldest.is_none() && from < end {
                let bytes = if oldest.is_some() { 0 } else { SCAN_BYTES };
                let records;
                (records, from) = self.peruse(&topic, from..end, bytes).await?;
                for record in Stored::each(&records) {
                    let Stored { stamp, body, .. } = record?;
                    from = stamp.offset.next();
                    status.oldest =
                        status.oldest.or(pattern.matches(body.key).then_some(stamp.time));
                }
            }
        }
        status.state_bytes = self.state_bytes().await;
        Ok(status)
    }

    /// The matching records at or past the cursor. Each is counted once, however often this is asked.
    async fn unread(&self, topic: &Topic) -> Result<u64> {
        let (pattern, end) = (&self.info().pattern, topic.visible());
        let cursor = || self.ledger.borrow().progress.cursor;
        let records_in = |range| {
            self.parts.gaps.of(topic.id).records_in(&self.parts.remains.kept(topic.id), range)
        };
        if pattern.is_whole_topic() {
            return Ok(records_in(cursor()..end));
        }
        loop {
            let _turn = self.turn.enter().await;
            let (mut to, mut count) =
                Some(self.counted.get()).filter(|&(to, _)| to > cursor()).unwrap_or((cursor(), 0));
            if to >= end {
                return Ok(count);
            }
            let (records, from);
            (from, (records, to)) = (to, self.peruse(topic, to..end, SCAN_BYTES).await?);
            // Those that cannot be read may match, and the group is not done while they might.
            count += if records.is_empty() { records_in(from..to) } else { 0 };
            for record in Stored::each(&records) {
                let Stored { stamp, body, .. } = record?;
                (to, count) = (stamp.offset.next(), count + u64::from(pattern.matches(body.key)));
            }
            self.counted.set((to, count));
            self.parts.runtime().pause().await;
        }
    }

    /// Up to `limit` keys that are waiting or blocked, or have been out for `older_than`,
    /// whose head is at `from` or later. Also gives where to go on, if there may be more.
    pub async fn stuck(
        &self,
        from: Offset,
        older_than: Option<Duration>,
        limit: usize,
    ) -> Result<(Vec<KeyStatus>, Option<Offset>)> {
        let (turn, Some(topic)) = self.take_turn().await? else { return Ok((Vec::new(), None)) };
        drop(turn);
        let _lease = self.parts.remains.lease();
        let offsets: Vec<_> = {
            let ledger = self.ledger.borrow();
            let mut offsets: BTreeSet<_> = ledger.marks.each(HELD, from).take(limit).collect();
            if let Some(least) = older_than {
                let out = ledger.heads_out(self.parts.runtime().uptime());
                offsets.extend(
                    out.filter(|&(head, age)| head >= from && age >= least).map(|(head, _)| head),
                );
            }
            offsets.into_iter().take(limit).collect()
        };
        let (mut keys, mut next) = (Vec::new(), None);
        for record in Stored::each(&self.parts.log.fetch(topic.id, &offsets, 4 * SCAN_BYTES).await?)
        {
            let record = record?;
            next = Some(record.stamp.offset.next());
            let status = self.describe(&topic, &record).await?;
            // It may have moved on while its record was read.
            if !matches!(status.state, KeyState::Idle | KeyState::Ready) {
                keys.push(status);
            }
        }
        Ok((keys, next))
    }

    /// Where `key` stands.
    pub async fn why(&self, key: &Key) -> Result<KeyStatus> {
        let (_turn, topic) = self.take_turn().await?;
        let _lease = self.parts.remains.lease();
        if let Some((topic, _, offset)) = self.first_owed(topic.as_deref(), key).await? {
            let record = self.record(topic, offset).await?;
            return self.describe(topic, &Stored::decode(&mut Reader::new(&record))?).await;
        }
        let mut status = KeyStatus::default();
        status.key = key.to_string();
        Ok(status)
    }

    /// The first visible record of `key` that the group is owed.
    async fn first_owed<'a>(
        &self,
        topic: Option<&'a Topic>,
        key: &Key,
    ) -> Result<Option<(&'a Topic, Version, Offset)>> {
        let (info, bytes) = (self.info(), key.as_str().as_bytes());
        if !info.pattern.matches(bytes) {
            let (name, pattern) = (&info.name, &info.pattern);
            return Err(Error::bad_input(format!(
                "{key} does not match {pattern}, the pattern of the group {name:?}"
            )));
        }
        let Some(topic) = topic else { return Ok(None) };
        let is_owed = |offset| {
            let ledger = self.ledger.borrow();
            ledger.marks.has(offset, UNACKED)
                || (offset >= ledger.progress.cursor
                    && ledger.progress.since.is_none()
                    && self.parts.remains.has(topic.id, |it| &it.kept, offset))
        };
        loop {
            let Some(head) = self.parts.index.head(topic.id, bytes).await? else { return Ok(None) };
            let version =
                self.parts.first_version(topic.id, bytes, (Version(1), head), is_owed).await?;
            if version > head.version {
                return Ok(None);
            }
            // Its consumer may have acknowledged it during the search.
            match self.parts.survivor_from(topic.id, bytes, version).await? {
                Some((version, offset)) if offset < topic.visible() => {
                    if is_owed(offset) {
                        return Ok(Some((topic, version, offset)));
                    }
                }
                _ => return Ok(None),
            }
        }
    }

    /// The standing of the key whose first owed record is `record`.
    async fn describe(&self, topic: &Topic, record: &Stored<'_>) -> Result<KeyStatus> {
        let (stamp, key) = (record.stamp, record.body.key);
        let mut status = KeyStatus::default();
        status.key = String::from_utf8_lossy(key).into_owned();
        (status.version, status.offset, status.time) =
            (Some(stamp.version), stamp.offset, Some(stamp.time));
        if let Some(head) = self.parts.index.head(topic.id, key).await? {
            let newest = self.parts.newest_below(topic.id, key, head, topic.visible()).await?;
            status.behind =
                newest.map_or(0, |(version, _)| version.0.saturating_sub(stamp.version.0));
        }
        let has_failed = self.ledger.borrow().marks.has(stamp.offset, FAILED);
        let retry = if has_failed { self.retry_of(stamp.offset).await? } else { None };
        let ledger = self.ledger.borrow();
        status.state = match ledger.marks.get(stamp.offset) {
            flags if flags & BLOCKED != 0 => KeyState::Blocked,
            flags if flags & HELD != 0 => KeyState::Waiting,
            _ if stamp.offset >= ledger.progress.cursor || ledger.ready.contains(stamp.offset) => {
                KeyState::Ready
            }
            0 => KeyState::Idle,
            _ => KeyState::InFlight,
        };
        if let Some(retry) = retry {
            if let (KeyState::Waiting, Fate::Retry(due)) = (status.state, retry.fate) {
                status.retry_at = Some(due);
            }
            (status.attempts, status.reason) = (retry.attempts, Some(retry.reason));
        }
        Ok(status)
    }

    /// Makes the waiting and blocked keys of `pattern` ready, and counts them.
    ///
    /// They keep their attempts, so a blocked one gets one more.
    pub async fn retry(&self, pattern: &Pattern) -> Result<u64> {
        let (mut from, mut woken) = (Offset(0), 0);
        while let (_turn, Some(topic)) = self.take_turn().await? {
            let _lease = self.parts.remains.lease();
            let is_all = pattern.topic() == topic.info().name && pattern.is_whole_topic();
            let mut held: Vec<_> = self.ledger.borrow().marks.each(HELD, from).take(STEP).collect();
            let Some(last) = held.last() else { break };
            from = last.next();
            if let Ok(key) = Key::new(pattern.as_str()) {
                let owed = self.first_owed(Some(&topic), &key).await?.map(|(_, _, offset)| offset);
                held = owed
                    .filter(|&offset| self.ledger.borrow().marks.has(offset, HELD))
                    .into_iter()
                    .collect();
                from = Offset(u64::MAX);
            } else if !is_all {
                let records = self
                    .parts
                    .log
                    .fetch(topic.id, &std::mem::take(&mut held), 4 * SCAN_BYTES)
                    .await?;
                for record in Stored::each(&records) {
                    let Stored { stamp, body, .. } = record?;
                    from = stamp.offset.next();
                    held.extend(pattern.matches(body.key).then_some(stamp.offset));
                }
            }
            woken += held.len() as u64;
            self.change(|ledger| held.iter().for_each(|&offset| ledger.wake(offset)));
            self.commit().await?;
            self.parts.runtime().pause().await;
        }
        self.confirm().await.map(|()| woken)
    }

    /// Gives up the first record of `key` that the group is owed, which must be `version` if given.
    pub async fn skip(&self, key: &Key, version: Option<Version>) -> Result<Version> {
        let skipped = loop {
            let (_turn, topic) = self.take_turn().await?;
            let _lease = self.parts.remains.lease();
            let Some((topic, owed, offset)) = self.first_owed(topic.as_deref(), key).await? else {
                let message = format!("the group {:?} is owed nothing of {key}", self.info().name);
                let kind =
                    if version.is_some() { ErrorKind::Conflict } else { ErrorKind::NotFound };
                return Err(Error::new(kind, message));
            };
            if let Some(version) = version.filter(|&version| version != owed) {
                let message = format!(
                    "the group's next record of {key} is version {owed}, not {version}; \
                     `strandlog group why` shows it"
                );
                return Err(Error::conflict(key.as_str(), version, owed).with_message(message));
            }
            while self.ledger.borrow().progress.cursor <= offset {
                self.window.take();
                self.examine_next(topic).await?;
                self.commit().await?;
                self.parts.runtime().pause().await;
            }
            if self.ledger.borrow().marks.get(offset) & (UNACKED | HEAD) == UNACKED {
                let message = format!("the group holds {key} back since it met damage");
                return Err(Error::damaged(message));
            }
            if self.give_up_as(topic, offset, Miss::Skipped).await? {
                let progress = &mut self.ledger.borrow_mut().progress;
                progress.dropped = progress.dropped.saturating_add(1);
                break owed;
            }
        };
        self.confirm().await.map(|()| skipped)
    }
}
