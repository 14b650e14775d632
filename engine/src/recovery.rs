//! Opening a shard: load the checkpoint, replay the log after it, and start a new epoch.
//!
//! Nothing is changed on disk until all that must be read has been read and found whole.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use strandlog_index::Head;
use strandlog_model::batch::Origin;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::record::Stored;
use strandlog_model::{Epoch, Error, ErrorKind, KeyHash, Offset, Result};

use crate::catalog::{Catalog, Change};
use crate::checkpoint::{Checkpoint, Upkeep};
use crate::files::{Files, Name};
use crate::gaps::Gaps;
use crate::group::{self, Shares};
use crate::host::{Disk, Mode, Neighbours, Runtime};
use crate::log::{Claim, Entry, EntryKind, Log, Place, Scanner, SegmentId, SegmentMap};
use crate::producers::{self, Answer};
use crate::retention::owner_of;
use crate::shard::Parts;
use crate::tables::Tables;
use crate::tier::Tier;
use crate::topic::Topic;
use crate::trees::{self, TreeKey};
use crate::{Options, Shard, Tiering};

impl Shard {
    /// Opens the shard in `disk`, which is empty for a new one, and starts its tasks.
    pub async fn open(
        options: Options,
        disk: Rc<dyn Disk>,
        runtime: Rc<dyn Runtime>,
        neighbours: Rc<dyn Neighbours>,
        catalog: &Catalog,
    ) -> Result<Rc<Self>> {
        let files = Rc::new(Files::new(disk, runtime));
        Ok(Self::recover(options, files, neighbours, catalog).await?.start_groups())
    }

    /// The same for a shard with an object store, which it takes over from any former owner.
    ///
    /// Until it is fenced, that one may log what only a newer catalog explains. In a cluster
    /// this then fails with `Moved`, and works once it is given that catalog.
    pub async fn open_tiered(
        options: Options,
        (disk, runtime): (Rc<dyn Disk>, Rc<dyn Runtime>),
        tiering: Tiering,
        neighbours: Rc<dyn Neighbours>,
        catalog: &Catalog,
    ) -> Result<Rc<Self>> {
        let options = tiering.fit(options);
        let shard = if tiering.is_shared {
            let plain = Files::new(disk, runtime);
            Box::pin(Self::take_over((options, tiering), plain, neighbours, catalog)).await?
        } else {
            let tier = Tier::claim(&options, tiering, disk, runtime).await?;
            let files = || Rc::new(tier.files());
            let recover = || Self::recover(options, files(), neighbours.clone(), catalog);
            match recover().await {
                Err(error)
                    if error.kind() == ErrorKind::Damaged && tier.mend_for_recovery().await? =>
                {
                    recover().await?
                }
                recovered => recovered?,
            }
        };
        if let Err(error) = shard.start_uploads().await {
            shard.stop().await.ok();
            return Err(error);
        }
        Ok(shard.start_groups())
    }

    /// Last of all, since a group may send a dead letter at once.
    fn start_groups(self: Rc<Self>) -> Rc<Self> {
        for change in self.catalog().changes() {
            if let Change::PutGroup { group, .. } = change {
                self.groups.borrow().get(&group.id).into_iter().for_each(group::Group::start);
            }
        }
        self
    }

    pub(crate) async fn recover(
        options: Options,
        files: Rc<Files>,
        neighbours: Rc<dyn Neighbours>,
        catalog: &Catalog,
    ) -> Result<Rc<Self>> {
        let names = files.list().await?;
        let has = |name: Name| names.contains(&name.to_string());
        let numbered: Vec<_> = names.iter().filter_map(|name| Name::parse(name)).collect();
        // A shard writes a checkpoint before any file other than a segment.
        let is_young = numbered.iter().all(|name| matches!(name, Name::Segment(_)));
        let checkpoint = if is_young { None } else { Some(read_checkpoint(&files).await?) };

        let tables = Rc::new(Tables::new(files.clone()));
        let shard =
            Self::assemble(options, files, tables.clone(), neighbours, checkpoint.as_ref())?;
        let checkpoint = checkpoint.unwrap_or_default();
        if let Some(tier) = shard.files.tier.as_ref().filter(|tier| tier.settings.is_shared) {
            tier.fetch_table_ends().await;
        }
        shard.gaps.set(Gaps::load(&shard.index).await?);
        let groups: Vec<_> = catalog.changes().filter_map(|change| shard.follow(&change)).collect();
        shard.check_catalog(checkpoint.moment.last_id)?;
        shard.log.epoch.set(checkpoint.moment.epoch);
        for &(id, next, bytes) in &checkpoint.moment.topics {
            if let Some(topic) = shard.topic_or_shadow(id) {
                topic.next.set(next);
                topic.bytes.set(bytes);
            } else {
                shard.upkeep.cleaning.note(id, next, bytes);
            }
        }
        shard.load_remains().await?;
        shard.measure_log();
        for name in &numbered {
            if let Name::Map(segment) = *name {
                shard.log.adopt_map(segment);
            }
        }
        for group in &groups {
            group.load(&shard.index).await?;
        }
        // In a cluster, a directory's claim shows whose it is.
        if !shard.files.is_shared() {
            shard.check_indexed_key(&checkpoint).await?;
        }
        let segments = numbered.iter().filter_map(|name| match name {
            Name::Segment(segment) => Some(*segment),
            _ => None,
        });
        shard.replay(checkpoint.moment.place, segments.max().unwrap_or_default()).await?;

        for name in numbered {
            match name {
                Name::Table(table) if !tables.named.borrow().contains(&table) => {
                    shard.files.remove(name).await?
                }
                Name::Repacked(segment) => shard.log.finish_repacking(segment).await?,
                _ => {}
            }
        }
        if has(Name::Spare) {
            shard.log.adopt_spare().await?;
        }
        shard
            .begin_epoch(shard.join_store(Epoch(shard.log.epoch.get().0.saturating_add(1))).await?);
        if let Some(tier) = &shard.files.tier {
            tier.note_checkpoint(checkpoint, shard.index.tables());
        }
        shard.topics.borrow().values().for_each(|topic| topic.reveal(topic.next.get()));
        shard.log.start();
        let is_new = shard.log.cut().0 == Place::default();
        if let Err(error) = shard.log.make_room(Claim::upkeep(0, 0)).await {
            // It has nothing to serve, and with no file it would later look like one that lost all.
            if is_new {
                return Err(error);
            }
            tracing::error!("shard {} serves reads only for now: {error}", options.id);
        }
        groups.iter().for_each(|group| group.finish_recovery());
        shard.start_upkeep();
        Ok(shard)
    }

    /// A shard with the index of `checkpoint`, and with no topic and no task yet.
    pub(crate) fn assemble(
        options: Options,
        files: Rc<Files>,
        tables: Rc<Tables>,
        neighbours: Rc<dyn Neighbours>,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Rc<Self>> {
        let (budget, none) = (options.budget, Checkpoint::default());
        let index = tables.clone().index(budget, checkpoint)?;
        let checkpoint = checkpoint.unwrap_or(&none);
        Ok(Rc::new(Self::new(Parts {
            options,
            log: Rc::new(Log::new(files.clone(), index.clone(), budget, options.segment_bytes)),
            files,
            index,
            gaps: Gaps::default(),
            remains: tables.remains.clone(),
            neighbours,
            upkeep: Upkeep::new(tables, checkpoint),
            shares: Shares::default(),
            time: Cell::new(checkpoint.moment.time),
            stopping: Cell::new(false),
        })))
    }

    /// One key shows whether the directory is another shard's, whose keys would start again here.
    fn check_own(&self, topic: &Topic, key: &[u8]) -> Result<()> {
        let owner = topic.info().shard_of(KeyHash::of(key), self.options.shards);
        if owner == self.options.id {
            return Ok(());
        }
        let path = self.files.disk.describe("");
        Err(Error::damaged(format!(
            "{path} holds the keys of shard {owner}; give each shard's directory its own name back"
        )))
    }

    async fn check_indexed_key(&self, checkpoint: &Checkpoint) -> Result<()> {
        let mut topics = checkpoint.moment.topics.iter();
        let Some(topic) = topics.find_map(|(id, ..)| self.topics.borrow().get(id).cloned()) else {
            return Ok(());
        };
        match self.index.heads(topic.id, &[], None).next().await {
            Ok(Some((key, _))) => self.check_own(&topic, key),
            // A table that cannot be read is reported by whoever needs it.
            _ => Ok(()),
        }
    }

    /// An id that the catalog lacks would be given out again, to a stranger to these records.
    pub(crate) fn check_catalog(&self, id: u32) -> Result<()> {
        if owner_of(id.into()).0 <= self.catalog().last_id() {
            return Ok(());
        }
        // It is no reason to give a directory up.
        if self.files.is_shared() {
            let message = format!(
                "this node's catalog is older than shard {}, which opens once that has caught up",
                self.options.id
            );
            return Err(Error::new(ErrorKind::Moved, message));
        }
        Err(Error::damaged(format!(
            "the catalog is older than {}; restore the whole data directory from one backup",
            self.files.disk.describe("")
        )))
    }

    /// Notes where the present epoch ended in each topic, by which old cursors are judged.
    pub(crate) fn begin_epoch(&self, epoch: Epoch) {
        let ended = self.log.epoch.replace(epoch);
        for topic in self.topics.borrow().values().filter(|topic| topic.next.get() > Offset(0)) {
            let mut end = Vec::new();
            end.put_varint(topic.next.get().0);
            self.index.put(trees::EPOCHS, &TreeKey::of(topic.id.0).number(ended.0.into()), &end);
        }
    }

    async fn replay(&self, from: Place, mut last: SegmentId) -> Result<()> {
        let mut stillborn = None;
        if last > from.segment {
            let mut scanner = Scanner::open(self.files.clone(), last).await?;
            if scanner.next_write().await?.is_none() {
                // A crash came before its opening was durable, so it holds nothing.
                scanner.judge(0).await?;
                stillborn = Some(Name::Segment(last));
                last.0 -= 1;
            }
        }
        let mut tail = None;
        for number in from.segment.0.max(1)..=last.0.max(from.segment.0) {
            let segment = SegmentId(number);
            let mut len = None;
            if segment < last {
                let mut next = Scanner::open(self.files.clone(), SegmentId(number + 1)).await?;
                len = Some(next.whole_opening().await?.0.previous_len);
            }
            tail = Some(self.replay_segment(segment, from, len).await?);
        }
        if let Some(name) = stillborn {
            self.files.remove(name).await?;
        }
        match tail {
            Some((scanner, torn)) => self.cut_tail(last, &scanner, torn).await,
            None => Ok(()),
        }
    }

    /// Rebuilds a segment's map, and applies its entries from `from` on. Gives its torn tail.
    async fn replay_segment(
        &self,
        segment: SegmentId,
        from: Place,
        len: Option<u32>,
    ) -> Result<(Scanner, Range<u32>)> {
        let mut scanner = Scanner::open(self.files.clone(), segment).await?;
        let (_, epoch, salt) = scanner.whole_opening().await?;
        if epoch > self.log.epoch.get() {
            self.begin_epoch(epoch);
        }
        let mut map = SegmentMap::new(segment, salt, scanner.scheme());
        while len.is_none_or(|len| scanner.end() < len) {
            let start = scanner.end();
            let Some(blocks) = scanner.next_write().await? else { break };
            let is_new = Place { segment, position: start } >= from;
            for block in blocks {
                map.layout.used += block.len;
                let at = |error: Error| {
                    let path = self.files.describe(Name::Segment(segment));
                    error.at(format_args!("{path}, in the block at byte {}", block.position))
                };
                let mut entries = Reader::new(&block.entries);
                while !entries.is_empty() {
                    let entry = Entry::decode(&mut entries).map_err(at)?;
                    match entry.kind {
                        EntryKind::Record => {
                            let record =
                                Stored::decode(&mut Reader::new(entry.sized)).map_err(at)?;
                            let stamp = record.stamp;
                            let offsets = stamp.offset..stamp.offset.next();
                            map.add(stamp.topic, offsets, stamp.time, block.position, block.len);
                            if is_new {
                                self.replay_record(&record, false).map_err(at)?;
                                self.replay_snapshot(&record).await.map_err(at)?;
                            }
                        }
                        EntryKind::Batch if is_new => {
                            self.replay_batch(entry.contents).await.map_err(at)?
                        }
                        EntryKind::Delta if is_new => {
                            self.replay_delta(entry.contents).map_err(at)?
                        }
                        EntryKind::Removal if is_new => {
                            self.replay_removal(entry.contents).await.map_err(at)?
                        }
                        EntryKind::Repair if is_new => {
                            return Err(at(Error::damaged(
                                "a repair did not finish, or its checkpoint is lost",
                            )));
                        }
                        EntryKind::Batch
                        | EntryKind::Delta
                        | EntryKind::Opening
                        | EntryKind::Removal
                        | EntryKind::Repair => {}
                    }
                }
            }
            if is_new {
                self.log.add_debt((scanner.end() - start).into());
            }
        }
        let torn = match len {
            Some(len) => scanner.check_sealed_at(len).await.map(|()| len..len)?,
            None => scanner.judge(if segment == from.segment { from.position } else { 0 }).await?,
        };
        map.layout.len = scanner.end();
        self.log.adopt(map);
        Ok((scanner, torn))
    }

    /// Takes in the topic's next record, or a later one if it `may_skip`.
    pub(crate) fn replay_record(&self, record: &Stored<'_>, may_skip: bool) -> Result<()> {
        let (stamp, key) = (record.stamp, record.body.key);
        record.body.check().map_err(|error| error.with_kind(ErrorKind::Damaged))?;
        self.time.set(self.time.get().max(stamp.time));
        let Some(topic) = self.topic_or_shadow(stamp.topic) else {
            let bytes = record.body.encoded_len() as u64;
            self.upkeep.cleaning.note(stamp.topic, stamp.offset.next(), bytes);
            return self.check_catalog(stamp.topic.0);
        };
        if stamp.offset != topic.next.get() && !may_skip {
            let (found, wanted) = (stamp.offset, topic.next.get());
            return Err(Error::damaged(format!(
                "a record has offset {found} where {wanted} is due"
            )));
        }
        if stamp.offset == Offset(0) {
            self.check_own(&topic, key)?;
        }
        topic.count_record(stamp.offset, record.body.encoded_len() as u64);
        let head = Head { version: stamp.version, offset: stamp.offset, time: stamp.time };
        self.index.replay(stamp.topic, key, KeyHash::of(key), head);
        if let Some(id) = record.body.id {
            self.remember_id(&stamp, key, id);
        }
        Ok(())
    }

    pub(crate) async fn replay_batch(&self, entry: &[u8]) -> Result<()> {
        let (tenant, sender, answer) = Answer::from_entry(entry)?;
        if !self.producers.borrow().is_loaded(tenant, sender.producer) {
            let key = producers::tree_key(tenant, sender.producer);
            let saved = self.index.get(trees::PRODUCERS, &key).await?;
            self.producers.borrow_mut().load(tenant, sender.producer, saved.as_deref())?;
        }
        if let Some(Origin { producer, .. }) = sender.origin
            && !self.producers.borrow().origins.is_loaded(tenant, producer)
        {
            let key = producers::origin_key(tenant, producer);
            let saved = self.index.get(trees::PRODUCERS, &key).await?;
            self.producers.borrow_mut().origins.load(tenant, producer, saved.as_deref())?;
        }
        self.producers.borrow_mut().stored(tenant, &sender, answer);
        Ok(())
    }

    fn replay_delta(&self, entry: &[u8]) -> Result<()> {
        let mut delta = Reader::new(entry);
        let id = delta.varint32()?;
        match self.groups.borrow().get(&id.into()) {
            Some(group) => group.replay(&mut delta),
            None => self.check_catalog(id),
        }
    }

    /// Ends the last segment at its last whole write, and makes that durable:
    /// after a kill it may be only in the device's cache, and it is about to be served.
    async fn cut_tail(
        &self,
        segment: SegmentId,
        scanner: &Scanner,
        torn: Range<u32>,
    ) -> Result<()> {
        let name = Name::Segment(segment);
        if !torn.is_empty() {
            let (path, len) = (self.files.describe(name), torn.len());
            let kept = match scanner.set_aside(torn.clone()).await {
                Ok(()) => format!("they are kept in {}", self.files.describe(Name::Torn(segment))),
                Err(error) => format!("they are not kept ({error})"),
            };
            tracing::warn!(
                "{path} ends in {len} bytes of a write that a crash tore, from byte {}; {kept}",
                torn.start
            );
        }
        let handle = self.files.open(name, Mode::Commit).await?;
        let cut = async {
            handle.file.truncate(torn.start.into()).await?;
            handle.file.sync().await
        };
        cut.await.map_err(|error| self.files.failed("sync", name, &error))?;
        // The checkpoint that was read, too, may not have reached the device.
        self.files.sync_directory().await
    }
}

async fn read_checkpoint(files: &Files) -> Result<Checkpoint> {
    let bytes = files.read_whole(Name::Checkpoint).await?;
    Checkpoint::decode(&bytes, &files.coding)
        .map_err(|error| error.at(files.describe(Name::Checkpoint)))
}
