//! Deleting a key: its records leave readers at once, and groups in steps, oldest first.
//!
//! The log only names the key and its last record. A recovery finds the others as this does.

use std::rc::Rc;

use strandlog_index::Head;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::report::{Deletion, KeyStart};
use strandlog_model::{Error, ErrorKind, Key, KeyHash, Offset, Result, TenantId, TopicId, Version};

use super::note::Deleted;
use super::{Offsets, Removal, anchor_of, shadow_of};
use crate::Shard;
use crate::log::{Claim, EntryKind};
use crate::signal::Turn;
use crate::topic::Topic;
use crate::trees::{self, TreeKey};

/// The records that go in one step, which bounds the delta that each group makes of it.
const STEP: usize = 1 << 15;
/// What looking up a key in a recovery costs, in bytes of log that take as long.
pub(super) const LOOKUP_DEBT: u64 = 16 << 10;

impl Shard {
    /// The topic of `key` if it exists, with the turn to delete the key or give it a snapshot.
    pub(super) async fn take_key(
        &self,
        tenant: TenantId,
        key: &Key,
    ) -> Result<Option<(Rc<Topic>, Turn<'_>)>> {
        let (hash, turns) = (KeyHash::of(key.as_str().as_bytes()), &self.remains.turns);
        let turn = turns[hash.0 as usize % turns.len()].enter().await;
        self.check_running()?;
        let Some(topic) = self.topic(tenant, key.topic()) else { return Ok(None) };
        if topic.info().shard_of(hash, self.options.shards) != self.options.id {
            let message = format!("{key} belongs to another shard; look the topic up again");
            return Err(Error::new(ErrorKind::Moved, message));
        }
        Ok(Some((topic, turn)))
    }

    /// The head of `key`, unless it has none or is forgotten.
    pub(super) async fn remembered_head(&self, topic: TopicId, key: &[u8]) -> Result<Option<Head>> {
        let head = self.index.head(topic, key).await?;
        Ok(head.filter(|head| self.remains.has(topic, |it| &it.remembered, head.offset)))
    }

    /// Takes the offsets of a key's versions, from one on and up to an offset, out of `rest`.
    pub(crate) async fn take_history(
        &self,
        topic: TopicId,
        key: &[u8],
        (mut from, through): (Version, Offset),
        rest: &mut Offsets,
    ) -> Result<u64> {
        let mut count = 0;
        loop {
            let run = self.index.history(topic, key, from, STEP).await?;
            let own: Vec<_> = run.iter().map(|it| it.1).take_while(|&at| at <= through).collect();
            rest.remove(&own);
            count += own.len() as u64;
            match run.last() {
                Some(last) if own.len() == STEP => from = last.0.next(),
                _ => return Ok(count),
            }
            self.runtime().pause().await;
        }
    }

    /// The oldest records that are kept of `key`, whose head is `head`: one more than a step takes.
    async fn oldest_kept(&self, topic: TopicId, key: &[u8], head: Head) -> Result<Vec<Offset>> {
        let kept = self.remains.kept(topic);
        let first = self.first_version(topic, key, (Version(1), head), |it| kept.contains(it));
        let run = self.index.history(topic, key, first.await?, STEP + 1).await?;
        Ok(run.into_iter().map(|(_, at)| at).take_while(|&at| at <= head.offset).collect())
    }

    /// Removes all records of `key`, and its snapshot. The future must run to its end.
    pub async fn delete(&self, tenant: TenantId, key: &Key) -> Result<Deletion> {
        let mut deletion = Deletion::default();
        let Some((topic, turn)) = self.take_key(tenant, key).await? else { return Ok(deletion) };
        let deleted = async {
            let mut last = None;
            while !self.delete_some(&topic, key, &mut last, &mut deletion).await? {
                self.runtime().pause().await;
            }
            Ok(())
        };
        topic.unless_deleted(deleted.await)?;
        drop(turn);
        // Also if nothing was left, since the deletion that did that may still be on its way.
        self.durable(self.at_least_on_disk(Some(&topic), self.log.ticket())).await?;
        Ok(deletion)
    }

    /// Takes one step towards the record `last`, and says whether it is done.
    async fn delete_some(
        &self,
        topic: &Topic,
        key: &Key,
        last: &mut Option<Offset>,
        deletion: &mut Deletion,
    ) -> Result<bool> {
        self.check_running()?;
        let (remains, key) = (self.remains.of(topic.id), key.as_str().as_bytes());
        let (groups, _lease) = (topic.groups(), self.remains.lease());
        let mut turns = Vec::new();
        for group in groups.iter().filter(|group| group.matches(key)) {
            turns.extend(group.hold_still().await?);
        }
        let rewinds = topic.rewinds.get();
        let Some(head) = self.remembered_head(topic.id, key).await? else {
            return self.erase_forgotten(topic.id).await.map(|()| true);
        };
        let oldest = self.oldest_kept(topic.id, key, head).await?;
        if last.is_none() {
            (*last, deletion.version) = (Some(head.offset), head.version);
            if oldest.len() > STEP {
                deletion.records = self.doom(topic, key, head).await?;
            }
        }
        let count = oldest.partition_point(|&at| Some(at) <= *last).min(STEP);
        let (run, next) = (&oldest[..count], oldest.get(count).copied());
        let through = run.last().copied().or(*last).unwrap_or(head.offset);
        let snapshot = self.index.head(shadow_of(topic.id), key).await?;
        // A recovery applies the step to the groups as the log has them.
        for group in groups.iter().filter(|group| group.matches(key)) {
            group.commit().await?;
        }
        let step = Deleted { key, through, next, version: deletion.version, time: self.now() };
        let entry = Removal::Deleted(step).encode(topic.id);
        let claim = Claim::upkeep(1, entry.len());
        while !self.log.has_room(claim) {
            self.log.make_room(claim).await?;
        }
        let is_held = |group: &Rc<_>| groups.iter().any(|held| Rc::ptr_eq(held, group));
        if topic.rewinds.get() != rewinds || !topic.groups().iter().all(is_held) {
            return Ok(false);
        }
        self.log.write(claim, |pen| pen.entry(EntryKind::Removal, &entry));
        let (readable, holes) = (remains.readable.get(), self.gaps.of(topic.id));
        let is_record = |&&at: &&Offset| readable.contains(at) && holes.at(at).is_none();
        deletion.records += run.iter().filter(is_record).count() as u64;
        self.apply_deletion(topic, step, run, snapshot);
        self.files.counters.keys_deleted.add((Some(through) == *last).into());
        self.consider_flush();
        for group in groups.iter().filter(|group| group.matches(key)) {
            // The step stands without its delta.
            group.commit().await.ok();
        }
        Ok(Some(through) == *last)
    }

    /// Has the bytes of a topic's forgotten keys leave the disk, since nothing says which those are.
    async fn erase_forgotten(&self, topic: TopicId) -> Result<()> {
        if self.remains.set(topic, |it| &it.remembered).is_whole() {
            return Ok(());
        }
        let has_snapshots = self.topics.borrow().contains_key(&shadow_of(topic));
        for id in [topic].into_iter().chain(has_snapshots.then(|| shadow_of(topic))) {
            let time = self.now();
            self.log_removal(id, Removal::Erased(time)).await?;
            self.remains.of(id).note_deletion(time);
        }
        Ok(())
    }

    /// Hides all of `key` up to `head`, so that neither a read nor a crash finds it half deleted.
    /// Says how many records could be read.
    async fn doom(&self, topic: &Topic, key: &[u8], head: Head) -> Result<u64> {
        let rest = self.replaced(topic.id, key, head.offset.next()).await?;
        let (through, version) = (head.offset, head.version);
        let step = Deleted { key, through, next: None, version, time: self.now() };
        self.log_removal(topic.id, Removal::Doomed(step)).await?;
        let remains = self.remains.of(topic.id);
        let before = remains.readable.get().lost();
        remains.readable.intersect(&rest);
        self.note_end(topic, step);
        Ok(remains.readable.get().lost() - before)
    }

    pub(crate) async fn replay_doom(&self, topic: &Topic, step: Deleted<'_>) -> Result<()> {
        let rest = self.replaced(topic.id, step.key, step.through.next()).await?;
        self.remains.of(topic.id).readable.intersect(&rest);
        self.note_end(topic, step);
        Ok(())
    }

    /// Notes that the key of `step` ends there, so that its next record starts a new story.
    fn note_end(&self, topic: &Topic, step: Deleted<'_>) {
        let mut value = Vec::new();
        [step.through.0, step.version.0].into_iter().for_each(|number| value.put_varint(number));
        self.index.put(trees::DELETIONS, &TreeKey::of(topic.id.0).bytes(step.key), &value);
    }

    /// Says how many versions `key` has had, and what has become of the first ones.
    pub async fn key_start(&self, tenant: TenantId, key: &Key) -> Result<KeyStart> {
        let mut start = KeyStart::default();
        let Some((topic, _turn)) = self.take_key(tenant, key).await? else { return Ok(start) };
        let (id, key) = (topic.id, key.as_str().as_bytes());
        let Some(head) = self.remembered_head(id, key).await? else { return Ok(start) };
        let readable = self.remains.readable(id);
        let first = self.first_version(id, key, (Version(1), head), |it| readable.contains(it));
        (start.version, start.removed) = (head.version, Version(first.await?.0 - 1));
        let entry = self.index.get(trees::DELETIONS, &TreeKey::of(id.0).bytes(key)).await?;
        if let Some(mut entry) = entry.as_deref().map(Reader::new)
            && self.remains.has(id, |it| &it.remembered, Offset(entry.varint()?))
        {
            start.deleted = Version(entry.varint()?);
        }
        topic.unless_deleted(Ok(start))
    }

    fn apply_deletion(
        &self,
        topic: &Topic,
        step: Deleted<'_>,
        run: &[Offset],
        snapshot: Option<Head>,
    ) {
        let (remains, holes) = (self.remains.of(topic.id), self.gaps.of(topic.id));
        let is_record = |&at: &Offset| remains.kept.contains(at) && holes.at(at).is_none();
        let records: Vec<_> = run.iter().copied().filter(is_record).collect();
        for group in topic.groups().iter().filter(|group| group.matches(step.key)) {
            group.drop_deleted(&records, step.next);
        }
        let mut rest = Offsets::default();
        rest.remove(run);
        remains.remove(&rest);
        self.log.add_debt(LOOKUP_DEBT + 16 * run.len() as u64);
        self.finish_deletion(topic, step, snapshot);
    }

    /// What a step does beyond taking the records. `snapshot` is the key's head in the topic's shadow.
    pub(crate) fn finish_deletion(&self, topic: &Topic, step: Deleted<'_>, snapshot: Option<Head>) {
        self.remains.of(topic.id).note_deletion(step.time);
        if let Some(head) = snapshot.filter(|head| anchor_of(head.version) <= step.through) {
            self.remove_snapshots(topic.id, &[head.offset]);
            self.remains.of(shadow_of(topic.id)).note_deletion(step.time);
        }
        if step.next.is_none() {
            self.fade_key(topic, step.key, step.through, step.time);
            self.note_end(topic, step);
        }
    }

    pub(super) async fn replay_deletion(&self, topic: &Topic, step: Deleted<'_>) -> Result<()> {
        let mut run = Vec::new();
        if let Some(head) = self.remembered_head(topic.id, step.key).await? {
            run = self.oldest_kept(topic.id, step.key, head).await?;
            run.truncate(run.partition_point(|&at| at <= step.through));
        }
        let snapshot = self.index.head(shadow_of(topic.id), step.key).await?;
        self.apply_deletion(topic, step, &run, snapshot);
        Ok(())
    }
}
