//! A shard: what it is made of, and how it follows the catalog.

use std::cell::{Cell, Ref, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use strandlog_index::Index;
use strandlog_model::{
    Error, ErrorKind, GroupId, Offset, Result, ShardId, TenantId, Timestamp, TopicId,
};

use crate::cache::Map;
use crate::catalog::{Catalog, Change};
use crate::checkpoint::Upkeep;
use crate::files::Files;
use crate::gaps::Gaps;
use crate::group::{Group, Shares};
use crate::host::{Neighbours, Runtime};
use crate::log::Log;
use crate::producers::Producers;
use crate::retention::{Folds, Register, shadow_of};
use crate::signal::Signal;
use crate::topic::Topic;
use crate::{Budget, Ticket, trees};

/// A deleted topic with fewer records leaves the index in the course of ordinary merges.
const SWEEP_RECORDS: u64 = 1 << 20;

/// How to run a shard.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Which shard it is.
    pub id: ShardId,
    /// Of how many.
    pub shards: u16,
    /// Its memory.
    pub budget: Budget,
    /// The size at which a segment ends, from 1 MiB to 1 GiB.
    pub segment_bytes: u32,
    /// How much log a recovery may have to replay, which sets how often it checkpoints.
    pub replay_bytes: u64,
}

/// The parts of a shard that its groups use too.
pub struct Parts {
    pub(crate) options: Options,
    pub(crate) files: Rc<Files>,
    pub(crate) log: Rc<Log>,
    pub(crate) index: Rc<Index>,
    pub(crate) gaps: Gaps,
    pub(crate) remains: Rc<Register>,
    pub(crate) neighbours: Rc<dyn Neighbours>,
    pub(crate) upkeep: Upkeep,
    pub(crate) shares: Shares,
    /// The newest broker time. It never goes back.
    pub(crate) time: Cell<Timestamp>,
    pub(crate) stopping: Cell<bool>,
}

impl Parts {
    /// The thread that the shard runs on.
    pub fn runtime(&self) -> &dyn Runtime {
        &*self.files.runtime
    }

    /// How the shard was opened.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The broker time, which no later record will precede.
    pub(crate) fn now(&self) -> Timestamp {
        self.time.set(self.time.get().max(self.runtime().now()));
        self.time.get()
    }

    /// Waits until `ticket` is durable. After an error, it may or may not be.
    pub async fn durable(&self, ticket: Ticket) -> Result<()> {
        self.log.durable(ticket).await
    }

    /// What [`Parts::durable`] would give, if it would not wait.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        self.log.outcome(ticket)
    }

    /// What to wait for before anybody is told that all up to `ticket` is at the level of `topic`.
    pub(crate) fn at_level(&self, topic: &Topic, ticket: Ticket) -> Ticket {
        match () {
            () if topic.is_buffered() => Ticket::default(),
            () if topic.needs_store() => self.log.demand(ticket),
            () => ticket,
        }
    }

    /// The same, but never below the disk, and such that the topic's records are then visible.
    pub(crate) fn at_least_on_disk(&self, topic: Option<&Topic>, ticket: Ticket) -> Ticket {
        let needs_store = |topic: &&Topic| topic.needs_store() || self.log.upload.hides(topic);
        topic.filter(needs_store).map_or(ticket, |_| self.log.demand(ticket))
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        if self.stopping.get() { Err(stopping()) } else { Ok(()) }
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}

/// The owner of a range of key hashes, and of everything about those keys.
pub struct Shard {
    pub(crate) parts: Rc<Parts>,
    pub(crate) catalog: RefCell<Catalog>,
    /// Fires after the catalog or a hold has changed.
    pub(crate) catalog_changed: Signal,
    pub(crate) topics: RefCell<Map<TopicId, Rc<Topic>>>,
    pub(crate) groups: RefCell<Map<GroupId, Rc<Group>>>,
    /// The groups whose topic does not exist yet.
    unbound: RefCell<Vec<Rc<Group>>>,
    pub(crate) producers: RefCell<Producers>,
    pub(crate) folds: Folds,
}

impl Deref for Shard {
    type Target = Parts;
    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Shard {
    pub(crate) fn new(parts: Parts) -> Self {
        Self {
            parts: Rc::new(parts),
            catalog: RefCell::default(),
            catalog_changed: Signal::default(),
            topics: RefCell::default(),
            groups: RefCell::default(),
            unbound: RefCell::default(),
            producers: RefCell::default(),
            folds: Folds::default(),
        }
    }

    /// This shard's copy of the catalog.
    pub fn catalog(&self) -> Ref<'_, Catalog> {
        self.catalog.borrow()
    }

    /// Follows changes that are durable in the catalog.
    pub fn apply(&self, changes: &[Change]) {
        for change in changes {
            if let Some(group) = self.follow(change) {
                group.finish_recovery();
                group.skip_expired();
                group.start();
            }
        }
        self.catalog_changed.notify();
    }

    /// Follows one change, and gives the group that it made.
    pub(crate) fn follow(&self, change: &Change) -> Option<Rc<Group>> {
        let mut made = None;
        match change {
            Change::PutTopic { tenant, topic: info } => {
                if let Some(topic) = self.topic(*tenant, &info.name) {
                    // Only a checkpoint has what a limit has hidden, and now it may not do so again.
                    if topic.info().settings.has_retention() && topic.next.get() > Offset(0) {
                        self.upkeep.want();
                    }
                    topic.set_info(info.clone());
                } else {
                    let topic = Rc::new(Topic::new(*tenant, info.clone()));
                    self.unbound.borrow_mut().retain(|group| !group.bind(&topic));
                    self.topics.borrow_mut().insert(info.id, topic);
                }
                if info.settings.has_retention() || self.remains.find(info.id).is_some() {
                    self.remains.of(info.id);
                }
            }
            Change::DeleteTopic { tenant, name } => {
                let ids = self.topic(*tenant, name).map(|topic| [topic.id, shadow_of(topic.id)]);
                for id in ids.into_iter().flatten() {
                    let Some(topic) = self.topics.borrow_mut().remove(&id) else { continue };
                    topic.deleted.set(true);
                    if topic.next.get().0 >= SWEEP_RECORDS {
                        self.index.sweep_keys();
                    }
                    if topic.next.get() > Offset(0) {
                        self.upkeep.cleaning.note(topic.id, topic.next.get(), topic.bytes.get());
                        self.upkeep.changed.notify();
                    }
                    topic.changed.notify();
                    topic.followers.borrow().wake_all();
                }
            }
            Change::PutGroup { tenant, group: info } => match self.group(*tenant, &info.name) {
                Ok(group) if group.id() == info.id => group.set_info(info.clone()),
                _ => {
                    self.end_group(*tenant, &info.name, ErrorKind::Moved, "lost its topic");
                    // So that a group from `now` misses nothing if the clock steps back.
                    self.time.set(self.time.get().max(info.created));
                    let group = Rc::new(Group::new(self.parts.clone(), *tenant, info.clone()));
                    if !self.topic(*tenant, info.pattern.topic()).is_some_and(|t| group.bind(&t)) {
                        self.unbound.borrow_mut().push(group.clone());
                    }
                    self.groups.borrow_mut().insert(info.id, group.clone());
                    made = Some(group);
                }
            },
            Change::DeleteGroup { tenant, name } => {
                self.end_group(*tenant, name, ErrorKind::NotFound, "was deleted");
            }
            Change::HoldTopic { topic, held } => _ = self.hold(*topic, *held),
            Change::UsedIds(_)
            | Change::PutTenant { .. }
            | Change::DeleteTenant { .. }
            | Change::PutToken { .. }
            | Change::DeleteToken { .. }
            | Change::PutTraffic { .. }
            | Change::PutSchema { .. }
            | Change::DeleteSchema { .. }
            | Change::PutModule { .. }
            | Change::DeleteModule { .. }
            | Change::PutTable { .. }
            | Change::DeleteTable { .. } => {}
        }
        self.catalog.borrow_mut().apply(change);
        self.equip(change);
        made
    }

    fn end_group(&self, tenant: TenantId, name: &str, kind: ErrorKind, fate: &str) {
        if let Ok(group) = self.group(tenant, name) {
            self.groups.borrow_mut().remove(&group.id());
            group.unbind();
            self.unbound.borrow_mut().retain(|other| other.id() != group.id());
            [trees::RETRIES, trees::TIMERS].into_iter().for_each(|tree| self.index.sweep(tree));
            group.end(Error::new(kind, format!("the group {name:?} {fate}")));
        }
    }

    /// Has appends to a topic wait, or lets them go on. Gives how many records it has here.
    ///
    /// The catalog's writer holds a topic on every shard while it changes its order.
    pub fn hold(&self, topic: TopicId, held: bool) -> u64 {
        self.catalog_changed.notify();
        self.topics.borrow().get(&topic).map_or(0, |topic| {
            topic.held.set(held);
            topic.next.get().0
        })
    }

    pub(crate) fn topic(&self, tenant: TenantId, name: &str) -> Option<Rc<Topic>> {
        self.topics.borrow().get(&self.catalog().topics.find(tenant, name)?.id).cloned()
    }

    /// This shard's part of the group `name`.
    pub fn group(&self, tenant: TenantId, name: &str) -> Result<Rc<Group>> {
        let id = self.catalog().groups.get(tenant, name)?.id;
        self.group_by_id(tenant, id)
    }

    /// This shard's part of the group `id`.
    pub fn group_by_id(&self, tenant: TenantId, id: GroupId) -> Result<Rc<Group>> {
        let group = self.groups.borrow().get(&id).filter(|group| group.tenant() == tenant).cloned();
        group
            .ok_or_else(|| Error::new(ErrorKind::Moved, "the group was replaced; look it up again"))
    }

    /// Gives the shard up at once: it takes no more work, and begins no write to its log or its
    /// chain. Whoever waits for one is told `why`, as an unknown outcome.
    pub fn abandon(&self, why: Error) {
        self.stopping.set(true);
        self.log.refuse(why.clone());
        self.files.tier.iter().for_each(|tier| self.end_uploads(tier, why.clone()));
        let groups: Vec<_> = self.groups.borrow().values().cloned().collect();
        groups.iter().for_each(|group| group.end(why.clone()));
        self.catalog_changed.notify();
        self.upkeep.changed.notify();
    }

    /// Takes no more work, makes all that it accepted durable, checkpoints, and flushes to its store.
    ///
    /// In a cluster it only flushes, and gives up on a store that takes nothing for five seconds.
    pub async fn stop(&self) -> Result<()> {
        self.stopping.set(true);
        self.catalog_changed.notify();
        let groups: Vec<_> = self.groups.borrow().values().cloned().collect();
        for group in groups {
            group.end(stopping());
            // What this leaves out was never confirmed to anybody.
            group.commit().await.ok();
        }
        let settled = self.log.settle().await;
        if let Some(tier) = self.files.tier.as_ref().filter(|tier| tier.settings.is_shared) {
            return settled.and(self.hand_over(tier).await);
        }
        self.finish_upkeep().await;
        settled.and(self.finish_uploads().await)
    }
}
