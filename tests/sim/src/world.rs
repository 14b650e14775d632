//! All that outlasts a life of the server: its disks, its catalog, and the model of both.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::catalog::Catalog;
use strandlog_engine::host::{Priority, Runtime};
use strandlog_engine::{Budget, Options, Tiering};
use strandlog_model::{Error, ErrorKind, ShardId, TenantId};

use crate::disaster::Remains;
use crate::host::{Fault, MemoryDisk, MemoryStore, Thread};
use crate::model::Model;
use crate::plan::Plan;
use crate::say;

pub const TENANT: TenantId = TenantId::DEFAULT;

/// One shard's disk, and what it ought to hold.
pub struct Site {
    pub options: Options,
    pub disk: Rc<MemoryDisk>,
    pub store: MemoryStore,
    /// What a lost machine has left, if that is to run again.
    pub remains: RefCell<Option<Remains>>,
    /// In a cluster: the shard's directories on the other nodes, and which of those runs on.
    pub others: [Rc<MemoryDisk>; 2],
    pub zombie: Cell<Option<usize>>,
    pub model: RefCell<Model>,
    /// A bit is rotten.
    pub has_rot: Cell<bool>,
    /// One has been at some time in this life.
    pub has_had_rot: Cell<bool>,
    /// The shard may have met a flipped bit in a former life, and there was no repair since.
    had_met_damage: Cell<bool>,
    /// In some former life, the log may have been unable to grow.
    pub has_lacked_room: Cell<bool>,
}

impl Site {
    fn is_damaged_in_this_life(&self) -> bool {
        self.has_had_rot.get() || self.disk.faults.has_struck(Fault::FlippedRead)
    }

    /// Whether the shard may have met a flipped bit since its last repair.
    pub fn has_met_damage(&self) -> bool {
        self.had_met_damage.get() || self.is_damaged_in_this_life()
    }

    /// Has the faults so far explain no more errors, unless they last.
    pub fn begin_life(&self) {
        self.had_met_damage.set(self.has_met_damage());
        self.has_had_rot.set(self.has_rot.get());
        let lacks_room = [Fault::NoRoom, Fault::FailedCall, Fault::FailedSync];
        self.has_lacked_room
            .update(|had| had || lacks_room.iter().any(|&it| self.disk.faults.has_struck(it)));
        self.disk.faults.forget();
        self.store.has_failed.set(false);
    }

    pub fn repaired(&self) {
        // What rot is left lies in padding, or in files that nothing reads.
        self.has_rot.set(false);
        self.begin_life();
        self.had_met_damage.set(false);
    }
}

pub struct World {
    pub thread: Rc<Thread>,
    pub plan: Plan,
    pub sites: Vec<Site>,
    /// Each change to it is durable at once. Its file is the node's, not the engine's.
    pub catalog: RefCell<Catalog>,
    /// Who has the store, and whether some shard is still to be filled from it.
    pub owner: Cell<u64>,
    pub is_restoring: Cell<bool>,
    /// The uptime at which the faults ended.
    pub calm_since: Cell<Option<Duration>>,
}

impl Deref for World {
    type Target = Thread;
    fn deref(&self) -> &Thread {
        &self.thread
    }
}

impl World {
    pub fn new(thread: Rc<Thread>, plan: Plan) -> Rc<Self> {
        say!(thread, "{plan:#?}");
        let site = |id| Site {
            options: Options {
                id: ShardId(id),
                shards: plan.shards,
                budget: Budget::of(plan.memory),
                segment_bytes: plan.segment_bytes,
                replay_bytes: plan.replay_bytes,
            },
            disk: MemoryDisk::at(&format!("shard-{id}"), thread.clone()),
            store: MemoryStore::new(thread.clone()),
            remains: RefCell::default(),
            others: [0, 1]
                .map(|it| MemoryDisk::at(&format!("node-{it}/shard-{id}"), thread.clone())),
            zombie: Cell::default(),
            model: RefCell::new(Model::new(thread.clone())),
            has_had_rot: Cell::default(),
            has_rot: Cell::default(),
            had_met_damage: Cell::default(),
            has_lacked_room: Cell::default(),
        };
        let (sites, (catalog, is_restoring, calm_since)) =
            ((0..plan.shards).map(site).collect(), Default::default());
        Rc::new(Self {
            thread,
            plan,
            sites,
            catalog,
            owner: Cell::new(1),
            is_restoring,
            calm_since,
        })
    }

    /// How the shard of `site` uses its store, if it has one.
    pub fn tiering(&self, site: &Site) -> Option<Tiering> {
        let plan = Some(&self.plan.tier).filter(|plan| plan.has_store)?;
        Some(Tiering {
            is_restoring: self.is_restoring.get(),
            cache_bytes: plan.cache_bytes,
            upload_after: plan.upload_after,
            grace: plan.grace,
            is_shared: plan.is_cluster,
            replay_links: plan.replay_links,
            ..Tiering::new(Rc::new(site.store.clone()), self.owner.get(), plan.local_bytes)
        })
    }

    /// Whether the faults have ended. From then on the actors behave, too.
    pub fn is_calm(&self) -> bool {
        self.calm_since.get().is_some()
    }

    /// As [`Thread::one_in`], but never once it is calm.
    pub fn misfortune(&self, odds: usize) -> bool {
        !self.is_calm() && self.one_in(odds)
    }

    pub fn start(&self, task: impl Future<Output = ()> + 'static) {
        self.spawn(Priority::Foreground, Box::pin(task));
    }

    /// Polls tasks and moves the clock, until `is_done` or for so many polls. Says whether it is done.
    pub fn drive(&self, polls: usize, mut is_done: impl FnMut() -> bool) -> bool {
        for _ in 0..polls {
            if is_done() {
                return true;
            }
            match self.run(1) {
                false => self.advance(self.plan.tick),
                true => match self.until_alarm() {
                    Some(span) => self.advance(span),
                    None => break,
                },
            }
        }
        is_done()
    }

    /// The wait between two steps of an actor.
    pub async fn nap(&self) {
        let span = if !self.is_calm() && self.one_in(self.plan.burst) {
            let beat = self.plan.beat.as_micros();
            Duration::from_micros((beat - self.uptime().as_micros() % beat) as u64)
        } else {
            self.plan.tick + self.span(200 * self.plan.tick)
        };
        self.sleep(span).await;
    }

    /// The wait before an actor tries again. It grows once it is calm, so that hours are cheap.
    pub async fn back_off(&self) {
        let waited = self.calm_since.get().map_or(Duration::ZERO, |since| self.uptime() - since);
        self.sleep(self.span(self.plan.beat) + waited / 2).await;
        self.nap().await;
    }

    /// Checks that a fault of this life, on the disk of `shard`, can be the cause of `error`.
    #[track_caller]
    pub fn excuse(&self, shard: usize, error: &Error) {
        say!(self, "shard {shard} gives the error {:?}: {error}", error.kind());
        let site = &self.sites[shard];
        let struck = |faults: &[Fault]| faults.iter().any(|&f| site.disk.faults.has_struck(f));
        let is_full = struck(&[Fault::NoRoom]) || error.message().contains("--local-disk");
        let is_damaged = site.is_damaged_in_this_life();
        let is_failing = struck(&[Fault::FailedRead, Fault::FailedWrite, Fault::FailedSync, Fault::FailedCall])
 || site.store.has_failed.get()
 // A slow disk holds uploads up too.
 || struck(&[Fault::Slow]) && error.message().starts_with("the store takes no uploads");
        let is_excused = match error.kind() {
            ErrorKind::DiskFull => is_full,
            ErrorKind::Damaged if error.message().ends_with("since it met damage") => {
                site.has_met_damage()
            }
            ErrorKind::Damaged => {
                is_damaged && error.message().contains(&format!("shard-{shard}/"))
            }
            ErrorKind::Failed => is_failing,
            ErrorKind::Unavailable => {
                is_failing && error.message().starts_with("this shard takes no writes")
            }
            ErrorKind::OutcomeUnknown => {
                is_failing || is_damaged || site.model.borrow().at_risk.has_answers
            }
            _ => false,
        };
        assert!(is_excused, "no fault explains the error {:?}: {error}", error.kind());
        self.trace.count(&format!("errors_{:?}", error.kind()).to_lowercase());
    }
}
