//! One life of the server: its shards, and what a node does between them.

use std::cell::{Cell, OnceCell, RefMut};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use futures_util::future::{LocalBoxFuture, join_all};
use strandlog_engine::catalog::Wish;
use strandlog_engine::host::{Neighbours, Runtime};
use strandlog_engine::signal::{Gate, Signal};
use strandlog_engine::{Batch, Receipt, Shard, WaitFor};
use strandlog_model::batch::Item;
use strandlog_model::bytes::Reader;
use strandlog_model::{
    Durability, Error, ErrorKind, Gap, GapReason, KeyHash, Result, TenantId, TopicChange, TopicId,
    topic_of,
};

use crate::model::{Model, Serial};
use crate::world::{TENANT, World};
use crate::{failover, say};

pub struct Server {
    pub world: Rc<World>,
    shards: Vec<OnceCell<Rc<Shard>>>,
    opened: Signal,
    /// The catalog has one writer.
    writer: Gate,
    pub is_stopping: Cell<bool>,
}

impl Deref for Server {
    type Target = World;
    fn deref(&self) -> &World {
        &self.world
    }
}

/// An answer that the shard has given, and that its client may have once it is durable.
#[derive(Clone)]
pub struct Accepted {
    pub receipt: Receipt,
    /// What the answer says is on the disk.
    pub vouches: Serial,
    /// And in the store.
    pub is_stored: bool,
}

impl Server {
    pub fn new(world: Rc<World>) -> Rc<Self> {
        let shards = world.sites.iter().map(|_| OnceCell::new()).collect();
        let (opened, is_stopping) = Default::default();
        Rc::new(Self { world, shards, opened, writer: Gate::new(1), is_stopping })
    }

    /// Recovers every shard, and checks what each has kept. Says whether all could be opened.
    pub async fn open(self: &Rc<Self>) -> bool {
        let catalog = self.catalog.borrow().clone();
        let opens = self.sites.iter().enumerate().map(async |(at, site)| {
            failover::raise_zombie(self, at).await;
            let courier = Rc::new(Courier { server: Rc::downgrade(self), from: at });
            let (disk, thread) = (site.disk.clone(), self.thread.clone());
            let opened = match self.tiering(site) {
                Some(it) => {
                    Shard::open_tiered(site.options, (disk, thread), it, courier, &catalog).await
                }
                None => Shard::open(site.options, disk, thread, courier, &catalog).await,
            };
            match opened {
                Ok(shard) => {
                    let topics = catalog.topics.after(TENANT, "");
                    let ends = topics.map(|topic| (topic.id, shard.hold(topic.id, false)));
                    say!(self, "shard {at} is open");
                    self.model(at).recovered(&ends.collect(), &shard);
                    self.shards[at].get_or_init(|| shard);
                    self.look(at);
                }
                Err(error) => self.excuse(at, &error),
            }
        });
        join_all(opens).await;
        self.opened.notify();
        if self.is_open() && self.is_restoring.take() {
            self.trace.count("restores");
        }
        self.is_open()
    }

    pub async fn until_open(&self) {
        self.opened.until(|| self.is_open()).await;
    }

    pub fn is_open(&self) -> bool {
        self.shards.iter().all(|shard| shard.get().is_some())
    }

    pub fn has_opened(&self, at: usize) -> bool {
        self.shards[at].get().is_some()
    }

    pub fn shard(&self, at: usize) -> &Rc<Shard> {
        self.shards[at].get().expect("actors start once every shard is open")
    }

    /// The shards that are open.
    pub fn shards(&self) -> impl Iterator<Item = &Rc<Shard>> {
        self.shards.iter().filter_map(OnceCell::get)
    }

    pub fn model(&self, at: usize) -> RefMut<'_, Model> {
        let mut model = self.sites[at].model.borrow_mut();
        model.is_scarred |= self.sites[at].has_met_damage();
        model
    }

    /// Has the model see how far the records of a shard have gone, and gives its count of looks.
    pub fn look(&self, at: usize) -> u64 {
        self.model(at).look(self.shard(at))
    }

    /// As [`World::excuse`], and a server that stops may say so.
    #[track_caller]
    pub fn excuse(&self, shard: usize, error: &Error) {
        let is_stop = error.kind() == ErrorKind::Unavailable
            || error.message().starts_with("the server is stopping");
        if !(is_stop && self.is_stopping.get()) {
            self.world.excuse(shard, error);
        }
    }

    /// The level of `topic` by the shard's own copy of the catalog, unless it is deleted there.
    pub fn durability(&self, at: usize, topic: TopicId) -> Option<Durability> {
        let catalog = self.shard(at).catalog();
        let found = catalog.topics.after(TENANT, "").find(|info| info.id == topic);
        found.map(|info| info.settings.durability)
    }

    /// The topic called `name` on a shard, and the offset below which its records are visible.
    pub fn topic(&self, at: usize, name: &str) -> Option<(TopicId, u64)> {
        let id = self.shard(at).catalog().topics.find(TENANT, name)?.id;
        self.look(at);
        let (end, usage) = (self.shard(at).presence(id).end.0, self.shard(at).usage(TENANT, name));
        self.model(at).shows(id, end, &usage.unwrap());
        Some((id, end))
    }

    /// Checks that a flipped bit can be the cause of `gap`, if that says it is unreadable.
    pub fn excuse_gap(&self, at: usize, gap: &Gap) {
        let is_excused = gap.reason != GapReason::Damaged || self.sites[at].has_met_damage();
        assert!(is_excused, "no fault explains {gap:?}");
    }

    /// Changes the catalog, and has the shards follow one by one.
    pub async fn wish(&self, name: &str, wish: Wish) {
        let _turn = self.writer.enter().await;
        let decided =
            self.catalog.borrow().decide(TENANT, name, &wish, self.plan.shards, self.now());
        // Two actors may have had the same idea.
        let Ok(changes) = decided else { return };
        for change in &changes {
            say!(self, "the catalog takes {change:?}");
            self.catalog.borrow_mut().apply(change);
            self.sites.iter().for_each(|site| site.model.borrow_mut().follow(change));
        }
        for shard in self.shards() {
            self.delay().await;
            let at = shard.options().id.0.into();
            self.look(at);
            shard.apply(&changes);
            self.look(at);
        }
    }

    /// Has a shard take a batch, and checks its answer. The future must run to its end.
    pub async fn append(&self, at: usize, batch: &Batch<'_>) -> Result<Accepted> {
        // Or a topic with a commit group would refuse it.
        let (shard, nobody) = (self.shard(at), WaitFor::Groups(&[]));
        let receipt = match self.plan.has_waits && batch.sender.is_some() {
            true => shard.append_waiting(batch, nobody).await?.0,
            false if let Some(result) = shard.try_append(batch) => result?,
            false => shard.append(batch).await?,
        };
        self.look(at);
        let last = self.model(at).accepted(batch, &receipt);
        let level = self.durability(at, batch.topic).unwrap_or(Durability::Buffered);
        let vouches = if level == Durability::Buffered { 0 } else { last };
        Ok(Accepted { receipt, vouches, is_stored: level == Durability::Store })
    }

    /// Stops every shard as a signal would.
    pub async fn stop(&self) {
        self.is_stopping.set(true);
        let stops = self.shards().enumerate().map(async |(at, shard)| {
            let last = self.model(at).last();
            match shard.stop().await {
                Ok(()) if self.plan.tier.has_store => self.model(at).vouch_stored(last),
                Ok(()) => self.model(at).vouch(last),
                Err(error) => self.excuse(at, &error),
            }
        });
        join_all(stops).await;
    }

    /// Takes a dead letter of shard `from` to the shard that owns its key.
    async fn carry(&self, from: usize, tenant: TenantId, records: &[u8]) -> Result<()> {
        self.until_open().await;
        let body = Item::decode(&mut Reader::new(records)).unwrap().body;
        let name = topic_of(str::from_utf8(body.key).unwrap());
        let source = self.model(from).letter_sent(&body);
        loop {
            self.delay().await;
            let Some(topic) = self.shard(from).catalog().topics.find(tenant, name).cloned() else {
                self.wish(name, Wish::CreateTopic { settings: TopicChange::new() }).await;
                continue;
            };
            let to = usize::from(topic.shard_of(KeyHash::of(body.key), self.plan.shards).0);
            let stored = async {
                self.append(to, &Batch { tenant, topic: topic.id, sender: None, records }).await?;
                let last = self.model(to).last();
                self.shard(to).durable(self.shard(to).ticket()).await.map(|()| last)
            };
            match stored.await {
                Err(error) if error.kind() == ErrorKind::Moved => self.nap().await,
                Err(error) => {
                    self.excuse(to, &error);
                    self.model(from).letter_refused(source);
                    return Err(error);
                }
                Ok(last) => {
                    self.model(to).vouch(last);
                    self.model(from).letter_stored(source);
                    self.trace.count(if from == to {
                        "dead_letters"
                    } else {
                        "dead_letters_across"
                    });
                    return Ok(());
                }
            }
        }
    }
}

struct Courier {
    server: Weak<Server>,
    from: usize,
}

impl Neighbours for Courier {
    fn append(&self, tenant: TenantId, batch: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        let (server, from) =
            (self.server.upgrade().expect("tasks end with their server"), self.from);
        Box::pin(async move { server.carry(from, tenant, &batch).await })
    }
}
