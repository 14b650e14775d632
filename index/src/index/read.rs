//! Reads of heads and histories.

use strandlog_model::{KeyHash, Offset, Result, TopicId, Version};

use crate::entry::{Digest, VersionRun, put_version, split_version, state_key};
use crate::memtable::KeyMemtable;
use crate::run::{Run, RunCursor};
use crate::scan::Entries;
use crate::store::Pace;
use crate::table::Purpose;
use crate::{Head, HeadScan, HistoryScan, Index, Tree};

/// Gathers one key's versions from sources that are visited oldest first.
struct Gathering<'a> {
    index: &'a Index,
    topic: TopicId,
    key: &'a [u8],
    digest: Digest,
    /// The least version that is still wanted.
    from: Version,
    limit: usize,
    found: Vec<(Version, Offset)>,
    offsets: Vec<Offset>,
    pace: Pace,
}

impl Gathering<'_> {
    fn is_done(&self) -> bool {
        self.found.len() >= self.limit
    }

    fn take(&mut self, last: Version, value: &[u8]) -> Result<()> {
        let run = VersionRun::decode(value)?;
        if self.index.store.storage.is_forgotten(self.topic, run.last) {
            return Ok(());
        }
        let first = run.unpack(last, self.from, &mut self.offsets)?;
        let versions = (first.0..=last.0).map(Version).zip(self.offsets.iter().copied());
        self.found.extend(versions.take(self.limit - self.found.len()));
        self.from = self.from.max(last.next());
        Ok(())
    }

    async fn pause_if_due(&mut self) {
        if self.pace.work(100 + 10 * self.offsets.len()) {
            self.index.store.storage.pause().await;
        }
    }

    /// Whether the memtable has the very version that is wanted next.
    fn starts_in(&self, memtable: &KeyMemtable) -> bool {
        let (slots, versions) = (memtable.slots.borrow(), memtable.versions.borrow());
        slots
            .find(self.topic, self.key, self.digest)
            .and_then(|slot| versions.chain(slot, &slots.get(slot), self.from))
            .is_some_and(|(chain, _)| chain.first() <= self.from)
    }

    async fn visit_memtable(&mut self, memtable: &KeyMemtable) -> Result<()> {
        let slot = memtable.slots.borrow().find(self.topic, self.key, self.digest);
        let (Some(slot), mut value) = (slot, Vec::new()) else { return Ok(()) };
        // This also passes the forgotten runs, which `self.from` must not.
        let mut from = self.from;
        while !self.is_done() {
            let state = memtable.slots.borrow().get(slot);
            let next = memtable.versions.borrow().chain(slot, &state, from);
            let Some((chain, is_last)) = next else { break };
            value.clear();
            memtable.versions.borrow().encode(chain, &mut value);
            self.take(chain.last, &value)?;
            from = chain.last.next();
            if is_last {
                break;
            }
            self.pause_if_due().await;
        }
        Ok(())
    }

    async fn visit_run(&mut self, run: &Run) -> Result<()> {
        let mut from = state_key(self.topic, self.key).to_vec();
        let prefix_len = from.len() + 1;
        put_version(&mut from, self.from);
        let prefix = &from[..prefix_len];
        let Some(table) = run.first_with(prefix, &from) else { return Ok(()) };
        if !table.may_hold(self.digest).await? {
            return Ok(());
        }
        let cursor = RunCursor::seek(run, prefix, &from, Purpose::Read).await?;
        let Some(mut cursor) = cursor else { return Ok(()) };
        loop {
            if let Some(value) = cursor.at.value() {
                split_version(cursor.at.key())
                    .and_then(|(_, last)| self.take(last, value))
                    .map_err(|error| cursor.at.table.blame(error))?;
            }
            if self.is_done() || !cursor.advance().await? {
                return Ok(());
            }
            self.pause_if_due().await;
        }
    }
}

impl Index {
    /// The key's head as of the call's start or later, or `None` if it has no record.
    pub async fn head(&self, topic: TopicId, key: &[u8]) -> Result<Option<Head>> {
        let digest = Digest::new(topic, KeyHash::of(key));
        if let Some(head) = self.state.borrow().head(topic, key, digest) {
            return Ok(head);
        }
        self.count_lookup();
        self.runs(Tree::KEY_STATE).get(&state_key(topic, key), digest, Head::decode).await
    }

    /// The key's first `limit` versions from `from` on, in ascending order.
    pub async fn history(
        &self,
        topic: TopicId,
        key: &[u8],
        from: Version,
        limit: usize,
    ) -> Result<Vec<(Version, Offset)>> {
        let mut gathering = Gathering {
            index: self,
            topic,
            key,
            digest: Digest::new(topic, KeyHash::of(key)),
            from: from.max(Version(1)),
            limit,
            found: Vec::new(),
            offsets: Vec::new(),
            pace: Pace::default(),
        };
        let known = self.state.borrow().head(topic, key, gathering.digest);
        if known.is_some_and(|head| head.is_none_or(|head| head.version < from)) {
            return Ok(Vec::new());
        }
        let memtables: Vec<_> = self.state.borrow().memtables().map(|m| m.keys.clone()).collect();
        if !memtables.iter().any(|memtable| gathering.starts_in(memtable)) {
            self.count_lookup();
            for run in self.runs(Tree::HISTORY).0.iter().rev() {
                if !gathering.is_done() {
                    gathering.visit_run(run).await?;
                }
            }
        }
        for memtable in memtables.iter().rev() {
            gathering.visit_memtable(memtable).await?;
        }
        Ok(gathering.found)
    }

    /// The heads of the keys that start with `prefix` and are above `after`, in byte order.
    pub fn heads(&self, topic: TopicId, prefix: &[u8], after: Option<&[u8]>) -> HeadScan {
        let from = after.map(|after| [&state_key(topic, after)[..], &[0]].concat());
        let (prefix, from) = (state_key(topic, prefix), from.unwrap_or_default());
        HeadScan(Entries::new(self.clone(), Tree::KEY_STATE, &prefix, &from))
    }

    /// Every version of the keys that start with `prefix`, by key and then by version.
    pub fn histories(&self, topic: TopicId, prefix: &[u8]) -> HistoryScan {
        HistoryScan::new(Entries::new(self.clone(), Tree::HISTORY, &state_key(topic, prefix), &[]))
    }
}
