//! Deriving the index from the log, in a shard that serves nobody and runs no task.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_index::{Head, TableId};
use strandlog_model::file::Kind;
use strandlog_model::record::Stored;
use strandlog_model::{Epoch, GroupId, KeyHash, Result, TenantId, TopicId};

use super::Note;
use super::remains::Passed;
use crate::catalog::Catalog;
use crate::checkpoint::{Checkpoint, Moment};
use crate::files::{Files, Name};
use crate::gaps::Hole;
use crate::group::Mending;
use crate::host::Neighbours;
use crate::log::{EntryKind, Piece, Place, SegmentId, SegmentMap};
use crate::shard::stopping;
use crate::tables::Tables;
use crate::verify::census::Census;
use crate::verify::inventory::Segment;
use crate::{Options, Shard};

/// The most epochs whose end is noted at one step, however many the log has skipped.
const SKIPPED_EPOCHS: u32 = 1024;

pub(super) struct Rebuild {
    pub shard: Rc<Shard>,
    tables: Rc<Tables>,
    pub groups: BTreeMap<GroupId, Mending>,
    /// The groups of each topic.
    pub readers: BTreeMap<TopicId, Vec<GroupId>>,
    pub passed: Passed,
}

struct Nobody;

impl Neighbours for Nobody {
    fn append(&self, _: TenantId, _: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(async { Err(stopping()) })
    }
}

impl Rebuild {
    /// Starts an empty index, whose tables are numbered after `last_table`.
    pub fn new(
        options: Options,
        files: Rc<Files>,
        catalog: &Catalog,
        census: &Census,
        last_table: Option<TableId>,
    ) -> Result<Self> {
        let tables = Rc::new(Tables::new(files.clone()));
        let shard = Shard::assemble(options, files, tables.clone(), Rc::new(Nobody), None)?;
        shard.index.number_tables_from(TableId(last_table.map_or(1, |it| it.0.saturating_add(1))));
        let groups = catalog.changes().filter_map(|change| shard.follow(&change));
        let groups: BTreeMap<_, _> = groups.map(|it| (it.id(), Mending::new(it))).collect();
        let mut readers = BTreeMap::<_, Vec<_>>::new();
        for (&id, group) in &groups {
            group
                .topic_id()
                .into_iter()
                .for_each(|topic| readers.entry(topic).or_default().push(id));
        }
        let holes = census.topics.iter().filter(|(_, trail)| !trail.holes.is_empty());
        shard.gaps.set(holes.map(|(&topic, trail)| (topic, trail.holes.clone())).collect());
        let newest = census.topics.values().flat_map(|trail| &trail.holes).map(|hole| hole.until);
        shard.time.set(newest.fold(census.time.max(shard.time.get()), Ord::max));
        let ends = |topic| census.topics.get(&topic).map(|trail| trail.next).unwrap_or_default();
        let mut rebuild = Self { shard, tables, groups, readers, passed: Passed::default() };
        for (&topic, _) in census.topics.iter().filter(|(_, trail)| trail.next.0 > 0) {
            rebuild.shard.topic_or_shadow(topic);
        }
        rebuild.inherit_remains(census);
        for group in rebuild.groups.values_mut() {
            group.end = group.topic_id().map(ends).unwrap_or_default();
        }
        Ok(rebuild)
    }

    pub fn check_catalog(&self, last_id: u32) -> Result<()> {
        self.shard.check_catalog(last_id)
    }

    /// Takes in what survives of a segment. One that needs no rewrite gets its map.
    pub async fn replay(&mut self, segment: &Segment, census: &Census) -> Result<()> {
        self.enter_epoch(segment.epoch.unwrap_or_default());
        let (mut walk, mut map) = (segment.walk(&self.shard.files).await?, segment.empty_map());
        while let Some(piece) = walk.next().await? {
            let Piece::Block(block, _) = piece else { continue };
            map.take_in(&block);
            for (entry, record) in block.each() {
                match (record, entry.kind) {
                    (Some(record), _) => self.replay_record(&record, census).await?,
                    (None, EntryKind::Removal) => self.replay_removal(entry.contents).await?,
                    (None, EntryKind::Batch) => self.shard.replay_batch(entry.contents).await?,
                    (None, EntryKind::Repair) => {
                        if let Note::LostHead(topic, key, head) = Note::decode(entry.contents)? {
                            self.keep_head(topic, key, head).await?;
                        }
                    }
                    _ => {}
                }
            }
            self.make_room().await?;
        }
        if segment.flaws.is_empty() {
            self.keep_map(&map, !segment.is_mapped).await?;
        }
        Ok(())
    }

    async fn replay_record(&mut self, record: &Stored<'_>, census: &Census) -> Result<()> {
        let (topic, offset) = (record.stamp.topic, record.stamp.offset);
        if self.pass_over(record, census).await? {
            for id in self.readers.get(&topic).into_iter().flatten() {
                self.groups
                    .get(id)
                    .into_iter()
                    .for_each(|group| _ = group.clear(offset..offset.next()));
            }
            let topic = self.shard.topic_or_shadow(topic);
            topic.inspect(|topic| topic.count_record(offset, record.body.encoded_len() as u64));
            return Ok(());
        }
        for id in self.readers.get(&topic).into_iter().flatten() {
            if let Some(group) = self.groups.get_mut(id) {
                group.examine(record).await?;
            }
        }
        self.supersede(topic, record.body.key).await?;
        // The census has accounted for every offset that this passes over.
        self.shard.replay_record(record, true)?;
        self.shard.replay_snapshot(record).await
    }

    /// Ends the epochs before `epoch`. A cursor of theirs may point into a gap or among removed records.
    pub fn enter_epoch(&self, epoch: Epoch) {
        let shard = &self.shard;
        if epoch <= shard.log.epoch.get() {
            return;
        }
        for topic in shard.topics.borrow().values() {
            let kept = shard.remains.kept(topic.id);
            topic.next.set(shard.gaps.of(topic.id).first_among(&kept, topic.next.get()));
        }
        let first = (shard.log.epoch.get().0 + 1).max(epoch.0.saturating_sub(SKIPPED_EPOCHS));
        (first..=epoch.0).for_each(|epoch| shard.begin_epoch(Epoch(epoch)));
    }

    pub async fn keep_head(&self, topic: TopicId, key: &[u8], head: Head) -> Result<()> {
        let (index, remains) = (&self.shard.index, &self.shard.remains);
        let is_older = |known: Head| {
            // The versions of a former life say nothing.
            let is_forgotten = !remains.has(topic, |it| &it.remembered, known.offset);
            known.offset < head.offset && (known.version < head.version || is_forgotten)
        };
        if index.head(topic, key).await?.is_none_or(is_older) {
            self.supersede(topic, key).await?;
            index.replay(topic, key, KeyHash::of(key), head);
        }
        self.make_room().await
    }

    pub async fn keep_gap(&self, topic: TopicId, hole: &Hole) -> Result<()> {
        hole.save(topic, &self.shard.index);
        self.make_room().await
    }

    /// Enters a segment in the index, and writes its map if that `is_new`.
    pub async fn keep_map(&self, map: &SegmentMap, is_new: bool) -> Result<()> {
        let files = &self.shard.files;
        map.enter(&self.shard.index);
        if is_new {
            let file = map.encode(files.header(Kind::Map), &files.coding);
            files.replace(Name::Map(map.layout.segment), Name::Next(Kind::Map), &file).await?;
        }
        self.make_room().await
    }

    /// Keeps the memtables within their budget.
    pub async fn make_room(&self) -> Result<()> {
        if self.shard.index.is_full() || self.shard.has_many_producers() {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        let shard = &self.shard;
        shard.producers.borrow_mut().save(&shard.index);
        shard.index.freeze();
        shard.index.flush().await?;
        while shard.index.wants_compaction() {
            shard.index.compact(&**shard).await?;
            for table in self.tables.take_unnamed() {
                shard.files.remove(Name::Table(table)).await?;
            }
        }
        Ok(())
    }

    /// Writes the checkpoint that puts the new index in the place of the old.
    pub async fn finish(self, place: Place, tidied: SegmentId) -> Result<()> {
        let shard = &self.shard;
        shard.groups.borrow().values().for_each(|group| group.save());
        shard.save_remains();
        self.flush().await?;
        let moment = Moment { is_closed: true, ..shard.moment(place) };
        shard.files.sync_directory().await?;
        Checkpoint { moment, tidied, manifest: shard.index.manifest() }.write(&shard.files).await
    }
}
