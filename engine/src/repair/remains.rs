//! Carrying what has been removed over to the new index, with what only the old one knows of it.

use std::collections::BTreeMap;

use strandlog_index::{Head, Index, Tree};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{Offset, Result, Timestamp, TopicId, Version};

use super::rebuild::Rebuild;
use crate::log::{EntryKind, Rewriter};
use crate::retention::{Offsets, Removal, owner_of, shadow_of};
use crate::trees::{self, TreeKey};
use crate::verify::census::Census;
use crate::verify::inventory::unless_damaged;

/// The keys whose last record is remembered from the log although it has been removed.
const HEADS: usize = 1 << 20;
/// The deleted records that are taken out of their topic's sets together.
const DELETED: usize = 1 << 16;

/// What a rebuild has passed over.
#[derive(Default)]
pub(super) struct Passed {
    /// The last records of keys, of those that the old index does not have.
    heads: BTreeMap<(TopicId, Vec<u8>), Head>,
    deleted: Vec<(TopicId, Offset)>,
}

impl Rebuild {
    /// Starts each topic's remains as the census has them.
    pub(super) fn inherit_remains(&self, census: &Census) {
        for (&topic, trail) in &census.topics {
            let saved = census.removals.saved.as_ref().and_then(|saved| saved.find(topic));
            if saved.is_some() || !trail.kept.is_whole() {
                self.shard.topic_or_shadow(topic);
                let remains = self.shard.remains.of(topic);
                saved.into_iter().for_each(|saved| remains.inherit(&saved));
                remains.remove(&trail.kept);
            }
        }
    }

    /// Says whether `record` has been removed, and so is not to be replayed.
    pub(super) async fn pass_over(&mut self, record: &Stored<'_>, census: &Census) -> Result<bool> {
        let Stored { stamp, body, .. } = record;
        let Some(trail) = census.topics.get(&stamp.topic) else { return Ok(false) };
        let is_kept = self.shard.remains.has(stamp.topic, |it| &it.kept, stamp.offset);
        if is_kept && !census.removals.is_deleted(record) {
            if stamp.version == Version(1) && stamp.previous.is_none() {
                self.forget_former_life(stamp.topic, body.key).await?;
            }
            return Ok(false);
        }
        let passed = &mut self.passed;
        if (stamp.offset >= trail.checkpointed || is_kept) && passed.heads.len() < HEADS {
            let head = Head { version: stamp.version, offset: stamp.offset, time: stamp.time };
            passed.heads.insert((stamp.topic, body.key.to_vec()), head);
        }
        passed.deleted.extend(is_kept.then_some((stamp.topic, stamp.offset)));
        if passed.deleted.len() >= DELETED {
            self.remove_deleted();
        }
        Ok(true)
    }

    /// A key starts again only once it is forgotten, though the notes that said so may be lost.
    async fn forget_former_life(&mut self, topic: TopicId, key: &[u8]) -> Result<()> {
        if let Some(head) = self.shard.index.head(topic, key).await? {
            let mut rest = Offsets::default();
            self.shard.take_history(topic, key, (Version(1), head.offset), &mut rest).await?;
            let remains = self.shard.remains.of(topic);
            remains.remove(&rest);
            remains.remembered.intersect(&rest);
        }
        Ok(())
    }

    fn remove_deleted(&mut self) {
        self.passed.deleted.sort_unstable();
        for same in self.passed.deleted.chunk_by(|a, b| a.0 == b.0) {
            let mut rest = Offsets::default();
            rest.remove(&same.iter().map(|it| it.1).collect::<Vec<_>>());
            self.shard.remains.of(same[0].0).remove(&rest);
        }
        self.passed.deleted.clear();
    }

    pub(super) async fn replay_removal(&mut self, entry: &[u8]) -> Result<()> {
        let Ok((topic, removal)) = Removal::decode(entry) else { return Ok(()) };
        let Some(topic) = self.shard.topic_or_shadow(topic) else { return Ok(()) };
        match removal {
            // The census has taken in what is kept.
            Removal::Kept(_) => {}
            // Or a key whose later life is lost would go on from its former one.
            Removal::Remembered(part) => {
                let set = Offsets::decode(part).unwrap_or_default();
                let remains = self.shard.remains.of(topic.id);
                remains.remembered.intersect(&remains.without_forgotten(&remains.kept.get(), &set));
            }
            Removal::Erased(time) => self.shard.remains.of(topic.id).note_deletion(time),
            Removal::Doomed(step) => self.shard.replay_doom(&topic, step).await?,
            Removal::Deleted(step) => {
                let snapshot = self.shard.index.head(shadow_of(topic.id), step.key).await?;
                // It may be in a gap, and the key is forgotten only once it has gone.
                let mut rest = Offsets::default();
                rest.remove(&[step.through]);
                self.shard.remains.of(topic.id).remove(&rest);
                self.shard.finish_deletion(&topic, step, snapshot);
                // Once its records are erased, only this says which version comes next.
                if step.next.is_none() && self.passed.heads.len() < HEADS {
                    let head =
                        Head { version: step.version, offset: step.through, time: step.time };
                    self.passed.heads.insert((topic.id, step.key.to_vec()), head);
                }
            }
        }
        Ok(())
    }

    /// Removes the snapshot that `key` has so far, if `topic` is a shadow. The next may name a lost one instead.
    pub(super) async fn supersede(&self, topic: TopicId, key: &[u8]) -> Result<()> {
        if owner_of(topic) != topic
            && let Some(head) = self.shard.index.head(topic, key).await?
        {
            self.shard.remove_snapshots(topic, &[head.offset]);
        }
        Ok(())
    }

    /// Once the log has been replayed: keeps what is known of the keys that have no record left.
    pub(super) async fn settle_remains(&mut self, old: Option<&Index>) -> Result<()> {
        self.remove_deleted();
        self.groups.values().for_each(|group| group.clear_removed());
        for ((topic, key), head) in std::mem::take(&mut self.passed.heads) {
            self.keep_removed_head(topic, &key, head).await?;
        }
        for (topic, _) in self.shard.remains.all() {
            if let Some(old) = old {
                // Whatever damage hides is forgotten early.
                unless_damaged(self.inherit_heads(topic, old).await)?;
                for tree in [trees::FADING, trees::DELETIONS, trees::IDS] {
                    unless_damaged(self.inherit_entries(topic, tree, old).await)?;
                }
            }
        }
        Ok(())
    }

    async fn keep_removed_head(&self, topic: TopicId, key: &[u8], head: Head) -> Result<()> {
        let remains = self.shard.remains.of(topic);
        let is_wanted =
            !remains.kept.contains(head.offset) && remains.remembered.contains(head.offset);
        match is_wanted && owner_of(topic) == topic {
            true => self.keep_head(topic, key, head).await,
            false => Ok(()),
        }
    }

    async fn inherit_heads(&self, topic: TopicId, old: &Index) -> Result<()> {
        let mut heads = old.heads(topic, b"", None);
        while let Some((key, head)) = heads.next().await? {
            self.keep_removed_head(topic, key, head).await?;
        }
        Ok(())
    }

    async fn inherit_entries(&self, topic: TopicId, tree: Tree, old: &Index) -> Result<()> {
        let prefix = TreeKey::of(topic.0);
        let mut entries = old.scan(tree, &prefix, &prefix);
        while let Some((key, value)) = entries.next().await? {
            // The id of a lost record is to be free again. Only its time can tell that it was one.
            let time = Reader::new(value).i64().ok().filter(|_| tree == trees::IDS).map(Timestamp);
            let holes = self.shard.gaps.of(topic).0;
            let is_lost =
                time.is_some_and(|at| holes.iter().any(|it| (it.since..=it.until).contains(&at)));
            if !is_lost && self.shard.index.get(tree, key).await?.is_none() {
                self.shard.index.put(tree, key, value);
                self.make_room().await?;
            }
        }
        Ok(())
    }

    /// Logs what each topic keeps, so that it outlives the new index too.
    pub(super) async fn restate_remains(&self, notes: &mut Rewriter) -> Result<()> {
        for (topic, remains) in self.shard.remains.all() {
            remains.stated.intersect(&remains.kept.get());
            for part in remains.kept.get().encode() {
                notes.put(EntryKind::Removal, &Removal::Kept(&part).encode(topic)).await?;
            }
        }
        Ok(())
    }
}
