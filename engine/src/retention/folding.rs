//! Which keys are due for a fold, and how far one may go.
//!
//! A key is noted whenever its version reaches a multiple of the topic's `fold_after`. What is not
//! noted, for lack of room or across a restart, a sweep of the topic's keys finds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use strandlog_model::batch::Outcome;
use strandlog_model::bytes::Reader;
use strandlog_model::{Offset, Position, Result, TopicId, Version};

use crate::Shard;
use crate::cache::Map;
use crate::catalog::Source;
use crate::signal::Signal;
use crate::topic::Topic;

/// How long a record stays as it is, so that a follower still gets it.
const DELAY: Duration = Duration::from_secs(1);
/// How long one topic starts folds before the others have a turn.
const SLICE: Duration = Duration::from_secs(1);
/// The keys whose failure a topic remembers.
const FAILED_KEYS: usize = 1024;
/// The keys that a sweep looks at in one round.
const SWEEP_KEYS: usize = 1 << 18;
/// Keys that are folded at once.
const AT_ONCE: usize = 8;

/// A topic's fold on one shard.
pub(crate) struct Folding {
    pub(super) source: Source,
    pub(super) after: u64,
    /// The keys to fold, each with a record that the fold is to reach.
    due: RefCell<BTreeMap<Vec<u8>, Offset>>,
    /// The key after which its sweep goes on, and whether another has to follow that one.
    sweep: RefCell<Option<Vec<u8>>>,
    has_missed: Cell<bool>,
    /// For a key that has failed, the version at which it is tried again.
    pub(super) failed: RefCell<BTreeMap<Vec<u8>, Version>>,
    pub(crate) error: RefCell<Option<String>>,
}

/// What a shard's folds share.
#[derive(Default)]
pub(crate) struct Folds {
    /// The topics that have keys to fold or to sweep.
    busy: RefCell<BTreeMap<TopicId, Rc<Topic>>>,
    /// How far each table has committed.
    copied: RefCell<Map<u32, Position>>,
    changed: Signal,
}

impl Shard {
    /// Has `topic` folded by `source` from now on.
    pub(crate) fn set_fold(&self, topic: &Rc<Topic>, source: Option<Source>) {
        let (after, old) = (topic.info().settings.fold_after, topic.folding.borrow().clone());
        if old.is_some_and(|old| (Some(&old.source), old.after) == (source.as_ref(), after)) {
            return;
        }
        topic.folding.replace(source.map(|source| {
            let (due, sweep, failed, error) = Default::default();
            self.stir_folds(topic);
            Rc::new(Folding {
                source,
                after,
                due,
                sweep,
                has_missed: Cell::new(true),
                failed,
                error,
            })
        }));
    }

    /// Notes those of a stored batch's `keys` that its `outcomes` make due.
    pub(crate) fn note_for_folding<'a>(
        &self,
        topic: &Rc<Topic>,
        keys: impl Iterator<Item = &'a [u8]>,
        mut offset: Offset,
        outcomes: &[u8],
    ) {
        let Some(folding) = topic.folding.borrow().clone() else { return };
        let mut outcomes = Reader::new(outcomes);
        for key in keys {
            let Ok(Outcome::Stored(version)) = Outcome::decode(&mut outcomes) else { continue };
            if version.0.is_multiple_of(folding.after) {
                self.note_key(topic, &folding, key, offset);
            }
            offset = offset.next();
        }
    }

    pub(super) fn note_key(&self, topic: &Rc<Topic>, folding: &Folding, key: &[u8], at: Offset) {
        let (is_full, due) = (self.has_noted_enough(folding), &mut *folding.due.borrow_mut());
        match due.contains_key(key) {
            true => return,
            false if is_full => folding.has_missed.set(true),
            false => _ = due.insert(key.to_vec(), at),
        }
        self.stir_folds(topic);
    }

    /// Each topic has its share, so that one whose keys wait for a table holds up no other.
    fn has_noted_enough(&self, folding: &Folding) -> bool {
        let all = (self.options.budget.windows / 2048).clamp(64, 16_384);
        folding.due.borrow().len() > all / self.folds.busy.borrow().len().max(1)
    }

    fn stir_folds(&self, topic: &Rc<Topic>) {
        if self.folds.busy.borrow_mut().insert(topic.id, topic.clone()).is_none() {
            self.folds.changed.notify();
        }
    }

    /// Notes that a table has committed this shard's records before `position`. Folds leave the others.
    pub fn note_copied(&self, table: u32, position: Position) {
        let (catalog, copied) = (self.catalog(), &mut *self.folds.copied.borrow_mut());
        copied.insert(table, position);
        copied.retain(|&id, _| catalog.tables_after("").any(|table| table.id == id));
    }

    /// Brings the tables' positions into the present epoch. Their own may have lost its tail, whose
    /// offsets other records have now.
    async fn update_copied(&self, topic: TopicId) {
        let mut former: Vec<_> = self.folds.copied.borrow().clone().into_iter().collect();
        former.retain(|(_, it)| it.topic == topic && it.epoch != self.epoch());
        for (table, was) in former {
            let Ok(end) = self.end_of_epoch(topic, was.epoch).await else { continue };
            let mut copied = self.folds.copied.borrow_mut();
            if let Some(position) = copied.get_mut(&table).filter(|it| **it == was) {
                (position.epoch, position.next) = (self.epoch(), was.next.min(end));
            }
        }
    }

    /// The offset below which every table of `key` has its records.
    fn copied_end(&self, topic: &Topic, key: &[u8]) -> Offset {
        let (catalog, copied) = (self.catalog(), self.folds.copied.borrow());
        let tables = catalog.tables_after("");
        let ends =
            tables.filter(|it| it.tenant == topic.tenant && it.settings.pattern.matches(key));
        let is_valid = |it: &&Position| it.topic == topic.id && it.epoch == self.epoch();
        let end_of = |id| copied.get(&id).filter(is_valid).map(|it| it.next);
        ends.map(|table| end_of(table.id).unwrap_or_default()).min().unwrap_or(Offset(u64::MAX))
    }

    /// Folds keys as they grow, until the shard stops. Its host runs this in the background.
    pub async fn keep_folding(self: Rc<Self>) {
        let (folds, mut ripe) = (&self.folds, Vec::new());
        while !self.stopping.get() {
            let has_work = folds.changed.until(|| !folds.busy.borrow().is_empty());
            futures_lite::future::or(has_work, self.until_stopping()).await;
            let start = self.runtime().uptime();
            let topics: Vec<_> = folds.busy.borrow().values().cloned().collect();
            let ends = topics.iter().map(|topic| (topic.id, topic.visible())).collect();
            let ripe = std::mem::replace(&mut ripe, ends);
            for topic in topics {
                let end = ripe.binary_search_by_key(&topic.id, |it| it.0);
                let end = end.map_or(Offset(0), |at| ripe[at].1);
                self.fold_topic(&topic, end).await;
                let folding = topic.folding.borrow().clone().filter(|_| !topic.deleted.get());
                if folding.is_none_or(|folding| !folding.has_work()) {
                    folds.busy.borrow_mut().remove(&topic.id);
                }
                self.runtime().pause().await;
            }
            let rest =
                self.runtime().sleep((start + DELAY).saturating_sub(self.runtime().uptime()));
            futures_lite::future::or(rest, self.until_stopping()).await;
        }
    }

    /// Folds the noted keys of `topic` up to `end`, and sweeps on.
    async fn fold_topic(self: &Rc<Self>, topic: &Rc<Topic>, end: Offset) {
        let Some(folding) = topic.folding.borrow().clone() else { return };
        self.update_copied(topic.id).await;
        let mut noted: Vec<_> =
            folding.due.borrow().iter().map(|(key, &at)| (key.clone(), at)).collect();
        noted.sort_unstable_by_key(|&(_, at)| at);
        let deadline = self.runtime().uptime() + SLICE;
        let has_time = || self.runtime().uptime() <= deadline && !self.stopping.get();
        let fold = async |(key, wanted): (Vec<u8>, Offset)| {
            let end = end.min(self.copied_end(topic, &key));
            if wanted < end && has_time() && !topic.deleted.get() {
                folding.due.borrow_mut().remove(&key);
                self.fold_key(topic, &folding, &key, end).await;
            }
            self.runtime().pause().await;
        };
        stream::iter(noted).for_each_concurrent(AT_ONCE, fold).await;
        if let Err(error) = self.sweep(topic, &folding).await {
            folding.sweep.take();
            self.report_fold(topic, &folding, &error);
        }
    }

    /// Notes the next keys whose history is long, while there is room.
    async fn sweep(&self, topic: &Rc<Topic>, folding: &Folding) -> Result<()> {
        let after = folding.sweep.take().or_else(|| folding.has_missed.take().then(Vec::new));
        let Some(mut after) = after else { return Ok(()) };
        let mut heads = self.index.heads(topic.id, b"", Some(&*after).filter(|it| !it.is_empty()));
        for _ in 0..SWEEP_KEYS {
            if self.has_noted_enough(folding) {
                break;
            }
            self.check_running()?;
            let Some((key, head)) = heads.next().await? else { return Ok(()) };
            after.clear();
            after.extend_from_slice(key);
            if head.version.0 >= folding.after {
                if self.readable_versions(topic.id, &after, head).await? >= folding.after {
                    self.note_key(topic, folding, &after, head.offset);
                }
                self.runtime().pause().await;
            }
        }
        folding.sweep.replace(Some(after));
        Ok(())
    }
}

impl Folding {
    fn has_work(&self) -> bool {
        !self.due.borrow().is_empty() || self.sweep.borrow().is_some() || self.has_missed.get()
    }

    /// Has `key` left alone until it is at `version`.
    pub(super) fn put_off(&self, key: &[u8], version: Version) {
        let failed = &mut *self.failed.borrow_mut();
        if failed.len() == FAILED_KEYS {
            failed.pop_first();
        }
        failed.insert(key.to_vec(), version);
    }
}
