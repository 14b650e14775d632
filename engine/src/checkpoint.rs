//! Upkeep: checkpoints, compaction and tidying, each in a background task.
//!
//! A checkpoint names a place in the log, and index tables that hold all that
//! the log says before that place. Recovery replays only what follows it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::codec::Coding;
use strandlog_model::file::{Header, Kind};
use strandlog_model::{Epoch, Error, ErrorKind, Offset, Result, Timestamp, TopicId};

use crate::cleaning::{self, Cleaning};
use crate::files::{Files, Name};
use crate::host::Priority;
use crate::log::{Claim, Place, SegmentId};
use crate::shard::stopping;
use crate::signal::{Gate, Signal};
use crate::tables::Tables;
use crate::{Shard, Ticket, merging, trees};

/// The wait before upkeep that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// The memory for producers beyond which a checkpoint moves them to the index.
const PRODUCER_BYTES: usize = 4 << 20;

/// The shard at one place in its log, apart from the index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moment {
    pub place: Place,
    pub epoch: Epoch,
    pub time: Timestamp,
    /// The highest id of the catalog, which must never be behind a shard.
    pub last_id: u32,
    /// The shard was stopping, so no record follows in that segment.
    pub is_closed: bool,
    /// Each topic with records, its next offset and its bytes. A deleted one stays until it is cleaned.
    pub topics: Vec<(TopicId, Offset, u64)>,
}

/// What the file `checkpoint` holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    pub moment: Moment,
    /// The segments up to this one have been tidied.
    pub tidied: SegmentId,
    pub manifest: Vec<u8>,
}

impl Checkpoint {
    fn encode(&self) -> Vec<u8> {
        let Moment { place, epoch, time, last_id, is_closed, topics } = &self.moment;
        let mut out = Vec::new();
        for number in [place.segment.0, place.position, epoch.0, *last_id, self.tidied.0] {
            out.put_varint(number.into());
        }
        out.put_u8((*is_closed).into());
        out.put_i64(time.0);
        out.put_sized(&self.manifest);
        out.put_varint(topics.len() as u64);
        for (topic, next, bytes) in topics {
            [topic.0.into(), next.0, *bytes].into_iter().for_each(|number| out.put_varint(number));
        }
        out
    }

    pub fn decode(file: &[u8], coding: &Coding) -> Result<Self> {
        let contents = Header::unwrap(coding, file, Kind::Checkpoint)?;
        let mut input = Reader::new(&contents);
        let place = Place { segment: SegmentId(input.varint32()?), position: input.varint32()? };
        let (epoch, last_id) = (Epoch(input.varint32()?), input.varint32()?);
        let (tidied, is_closed) = (SegmentId(input.varint32()?), input.u8()? == 1);
        let time = Timestamp(input.i64()?);
        let manifest = input.sized()?.to_vec();
        let mut topics = Vec::new();
        for _ in 0..input.varint()? {
            topics.push((TopicId(input.varint32()?), Offset(input.varint()?), input.varint()?));
        }
        let moment = Moment { place, epoch, time, last_id, is_closed, topics };
        Ok(Self { moment, tidied, manifest })
    }

    /// Its whole file.
    pub fn file(&self, files: &Files) -> Vec<u8> {
        files.header(Kind::Checkpoint).wrap(&files.coding, &self.encode())
    }

    /// Puts it in the place of the one on disk. The names of its tables must be durable.
    pub async fn write(&self, files: &Rc<Files>) -> Result<()> {
        files.replace(Name::Checkpoint, Name::Next(Kind::Checkpoint), &self.file(files)).await
    }
}

pub(crate) struct Upkeep {
    pub tables: Rc<Tables>,
    /// The moment that goes with the index's installed tables.
    flushed: RefCell<Moment>,
    /// The moment that goes with its frozen memtables.
    frozen: RefCell<Option<(Moment, Ticket)>>,
    /// The segment that the checkpoint on disk points into.
    pub saved: Cell<SegmentId>,
    pub tidied: Cell<SegmentId>,
    pub cleaning: Cleaning,
    /// The seconds without a write after which merges that are not due begin; `None` for never.
    pub quiet_secs: Cell<Option<u32>>,
    /// The uptime until which history is not merged, since that has failed.
    pub history_rests: Cell<Option<Duration>>,
    wanted: Cell<bool>,
    /// The history is to be swept after the next flush, and whether the keys are too.
    sweep: Cell<Option<bool>>,
    /// Appends that need the memtables to stay as they are.
    pins: Cell<usize>,
    freezing: Cell<bool>,
    /// Why each task's last piece of work failed, if it did.
    trouble: RefCell<BTreeMap<&'static str, Error>>,
    tasks: Cell<usize>,
    pub changed: Signal,
    saving: Gate,
}

/// Keeps the memtables from being frozen.
pub(crate) struct Pin<'a>(&'a Upkeep);

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.0.pins.set(self.0.pins.get() - 1);
        if self.0.freezing.get() {
            self.0.changed.notify();
        }
    }
}

impl Upkeep {
    pub fn new(tables: Rc<Tables>, checkpoint: &Checkpoint) -> Self {
        Self {
            tables,
            flushed: RefCell::new(checkpoint.moment.clone()),
            frozen: RefCell::default(),
            saved: Cell::new(checkpoint.moment.place.segment),
            tidied: Cell::new(checkpoint.tidied),
            cleaning: Cleaning::default(),
            quiet_secs: Cell::new(Some(merging::QUIET_SECS)),
            history_rests: Cell::default(),
            wanted: Cell::default(),
            sweep: Cell::default(),
            pins: Cell::default(),
            freezing: Cell::default(),
            trouble: RefCell::default(),
            tasks: Cell::default(),
            changed: Signal::default(),
            saving: Gate::new(1),
        }
    }

    /// Why some task's last piece of work failed, if one did.
    pub fn trouble(&self) -> Option<Error> {
        self.trouble.borrow().values().next().cloned()
    }

    pub async fn pin(&self) -> Pin<'_> {
        self.changed.until(|| !self.freezing.get()).await;
        self.pins.set(self.pins.get() + 1);
        Pin(self)
    }

    /// Asks for a checkpoint, and then for a merge of all history and perhaps of all keys.
    pub fn want_sweep(&self, has_keys: bool) {
        self.sweep.set(self.sweep.get().max(Some(has_keys)));
        self.want();
    }

    /// Asks for a checkpoint.
    pub fn want(&self) {
        if !self.wanted.replace(true) {
            self.changed.notify();
        }
    }
}

impl crate::shard::Parts {
    /// Asks for a checkpoint if the log or the memtables have grown enough.
    pub(crate) fn consider_flush(&self) {
        if self.log.since_checkpoint.get() >= self.options.replay_bytes
            || self.index.is_full()
            || self.log.has_many_maps()
        {
            self.upkeep.want();
        }
    }

    /// Waits until the memtables take more.
    pub(crate) async fn memtable_room(&self) -> Result<()> {
        self.consider_flush();
        let room = || match &*self.upkeep.trouble.borrow() {
            _ if !self.index.is_full() => Some(Ok(())),
            _ if self.stopping.get() => Some(Err(stopping())),
            trouble => trouble.values().next().cloned().map(Err),
        };
        loop {
            // A pinned append may fill the next memtable before this task runs.
            let full_again = || self.index.is_full() && !self.upkeep.wanted.get();
            match self
                .upkeep
                .changed
                .wait(|| room().map(Some).or(full_again().then_some(None)))
                .await
            {
                Some(result) => return result,
                None => self.upkeep.want(),
            }
        }
    }
}

impl Shard {
    pub(crate) fn consider_checkpoint(&self) {
        self.consider_flush();
        if self.has_many_producers() {
            self.upkeep.want();
        }
    }

    pub(crate) fn has_many_producers(&self) -> bool {
        self.producers.borrow().new_bytes() > PRODUCER_BYTES
    }

    pub(crate) fn start_upkeep(self: &Rc<Self>) {
        self.repeat(
            "checkpoint",
            |shard| shard.upkeep.wanted.get() && !shard.index.is_behind(),
            Self::checkpoint,
        );
        self.repeat("compact the index", Self::has_merges, Self::merge);
        self.repeat("tidy a segment", Self::has_untidy_segment, Self::tidy);
        self.repeat("make room", |_| true, Self::keep_room);
        self.repeat("apply retention", |_| true, Self::retain);
        self.repeat("thin the log", Self::is_thinning_due, Self::thin);
        if self.files.coding.recodes() {
            self.upkeep.tasks.set(self.upkeep.tasks.get() + 1);
            self.runtime().spawn(Priority::Background, Box::pin(self.clone().keep_recoding()));
        }
        self.consider_checkpoint();
    }

    /// Unlike the other tasks it has no part in the shard's troubles, which refuse appends.
    async fn keep_recoding(self: Rc<Self>) {
        self.recode().await;
        self.upkeep.tasks.set(self.upkeep.tasks.get() - 1);
        self.upkeep.changed.notify();
    }

    /// Starts a task that does `work` whenever it is `due`, until the shard stops.
    fn repeat(
        self: &Rc<Self>,
        doing: &'static str,
        due: fn(&Self) -> bool,
        work: impl AsyncFn(&Self) -> Result<()> + 'static,
    ) {
        let shard = self.clone();
        self.upkeep.tasks.set(self.upkeep.tasks.get() + 1);
        let task = async move {
            let upkeep = &shard.upkeep;
            loop {
                upkeep.changed.until(|| due(&shard) || shard.stopping.get()).await;
                if shard.stopping.get() {
                    break;
                }
                let outcome = work(&shard).await;
                let before = upkeep.trouble.borrow_mut().remove(doing);
                upkeep.changed.notify();
                if let Err(error) = outcome {
                    if before.as_ref() != Some(&error) {
                        tracing::error!("cannot {doing}, and will keep trying: {error}");
                    }
                    upkeep.trouble.borrow_mut().insert(doing, error);
                    or(shard.runtime().sleep(RETRY), shard.until_stopping()).await;
                }
            }
            upkeep.tasks.set(upkeep.tasks.get() - 1);
            upkeep.changed.notify();
        };
        self.runtime().spawn(Priority::Background, Box::pin(task));
    }

    pub(crate) async fn until_stopping(&self) {
        self.upkeep.changed.until(|| self.stopping.get()).await;
    }

    /// Ends the background tasks of a shard that is stopping.
    pub(crate) async fn end_upkeep(&self) {
        self.upkeep.changed.notify();
        self.upkeep.changed.until(|| self.upkeep.tasks.get() == 0).await;
    }

    /// The same, and checkpoints so that the next start has nothing to replay.
    pub(crate) async fn finish_upkeep(&self) {
        self.end_upkeep().await;
        // A start and a stop write three pages, which are not worth a table. A record is:
        // if damage takes it, only the index can tell a repair what was lost.
        let count = |moment: &Moment| moment.topics.iter().map(|it| it.1.0).sum::<u64>();
        let has_news =
            count(&self.moment(Place::default())) != count(&self.upkeep.flushed.borrow());
        let worthwhile =
            has_news || self.log.since_checkpoint.get() > 64 << 10 || self.upkeep.wanted.get();
        if worthwhile && let Err(error) = self.checkpoint().await {
            tracing::warn!("cannot checkpoint, so the next start will replay more log: {error}");
        }
    }

    async fn checkpoint(&self) -> Result<()> {
        let (upkeep, _licence) = (&self.upkeep, self.files.reserve.licence());
        if upkeep.frozen.borrow().is_none() {
            if self.files.tier.is_some() && !self.stopping.get() && self.log.is_worth_sealing() {
                // The store would get the open segment twice: up to the checkpoint, and then whole.
                self.log.seal().await.ok();
            }
            upkeep.freezing.set(true);
            upkeep.changed.until(|| upkeep.pins.get() == 0).await;
            // During a roll the log has no room for the deltas that the freeze is to log.
            if self.groups.borrow().values().any(|group| group.try_commit().is_none()) {
                self.log.make_room(Claim::upkeep(0, 0)).await.ok();
            }
            upkeep.frozen.replace(Some(self.freeze()));
            upkeep.freezing.set(false);
            upkeep.wanted.set(false);
            upkeep.changed.notify();
        }
        let saved = self.flush_frozen().await;
        if saved.is_err() {
            upkeep.wanted.set(true);
        }
        saved
    }

    /// Moves all state into the memtables and freezes them, at one place in the log.
    fn freeze(&self) -> (Moment, Ticket) {
        // So that the log alone has all that the groups are about to save, for a repair.
        self.groups.borrow().values().for_each(|group| _ = group.try_commit());
        let (place, ticket) = self.log.cut();
        self.log.since_checkpoint.set(0);
        self.log.index_sealed(place.segment);
        self.producers.borrow_mut().save(&self.index);
        self.groups.borrow().values().for_each(|group| group.save());
        self.save_remains();
        self.index.freeze();
        self.measure_log();
        (self.moment(place), ticket)
    }

    /// Notes about what the records take of the log.
    pub(crate) fn measure_log(&self) {
        let topics = self.topics.borrow();
        let kept = topics.values().map(|topic| {
            let kept = self.remains.kept(topic.id);
            (Offset(kept.count(Offset(0)..topic.next.get())), topic.bytes_in(&kept))
        });
        let deleted =
            self.upkeep.cleaning.topics().into_iter().map(|(_, next, bytes)| (next, bytes));
        let each = kept.chain(deleted).map(|(records, bytes)| cleaning::log_bytes(records, bytes));
        self.log.stored.set(each.fold(0, u64::saturating_add));
    }

    pub(crate) fn moment(&self, place: Place) -> Moment {
        let topics = self.topics.borrow();
        let topics = topics.values().map(|topic| (topic.id, topic.next.get(), topic.bytes.get()));
        Moment {
            place,
            epoch: self.log.epoch.get(),
            time: self.time.get(),
            last_id: self.catalog().last_id(),
            is_closed: self.stopping.get(),
            topics: topics
                .filter(|&(_, next, _)| next > Offset(0))
                .chain(self.upkeep.cleaning.topics())
                .collect(),
        }
    }

    async fn flush_frozen(&self) -> Result<()> {
        let frozen = self.upkeep.frozen.borrow().as_ref().map(|(at, ticket)| (at.place, *ticket));
        let Some((place, ticket)) = frozen else { return Ok(()) };
        // A checkpoint ahead of the log would name records that a crash has lost.
        self.log.durable(ticket).await.map_err(|error| error.with_kind(ErrorKind::Failed))?;
        if self.upkeep.saved.get() == SegmentId(0) {
            // An empty one first, so that a map or a table without a checkpoint is always damage.
            self.remove_released(true).await?;
        }
        self.note_stored_ends();
        self.log.write_sealed(place.segment).await?;
        if let Err(error) = self.index.flush().await {
            return self.remove_released(false).await.and(Err(error));
        }
        if let Some((moment, _)) = self.upkeep.frozen.take() {
            self.upkeep.flushed.replace(moment);
        }
        if let Some(has_keys) = self.upkeep.sweep.take() {
            if has_keys {
                self.index.sweep_keys()
            } else {
                self.index.sweep_history()
            }
            [trees::LOCATORS, trees::FADING, trees::DELETIONS]
                .into_iter()
                .for_each(|tree| self.index.sweep(tree));
        }
        self.files.counters.checkpoints.add(1);
        self.upkeep.changed.notify();
        self.remove_released(true).await
    }

    /// Removes the tables that the index is done with, after saving the checkpoint if `save`.
    /// Without that it removes only those that no checkpoint ever named.
    pub(crate) async fn remove_released(&self, save: bool) -> Result<()> {
        let _turn = self.upkeep.saving.enter().await;
        let tables = &self.upkeep.tables;
        if save {
            let moment = self.upkeep.flushed.borrow().clone();
            let (segment, named) = (moment.place.segment, self.index.tables());
            let checkpoint = Checkpoint {
                moment,
                tidied: self.upkeep.tidied.get(),
                manifest: self.index.manifest(),
            };
            // The names of its tables must be durable before it can be.
            self.files.sync_directory().await?;
            // If this fails halfway, either checkpoint may be the one on disk.
            tables.named.borrow_mut().extend(&named);
            checkpoint.write(&self.files).await?;
            tables.named.replace(named.iter().copied().collect());
            self.upkeep.saved.set(segment);
            if let Some(tier) = &self.files.tier {
                tier.note_checkpoint(checkpoint, named);
            }
        }
        for table in tables.take_unnamed() {
            self.files.remove(Name::Table(table)).await?;
        }
        Ok(())
    }

    pub(crate) fn has_untidy_segment(&self) -> bool {
        self.upkeep.tidied.get().0 + 1 < self.upkeep.saved.get().0
    }

    pub(crate) async fn tidy(&self) -> Result<()> {
        let segment = SegmentId(self.upkeep.tidied.get().0 + 1);
        let _licence = self.files.reserve.licence();
        // The segment is as good untidied, so no failure here may refuse an append.
        if let Err(error) = self.log.tidy(segment, self).await {
            tracing::warn!("segment {} keeps its padding: {error}", segment.0);
        }
        self.upkeep.tidied.set(segment);
        Ok(())
    }
}
