//! All that outlasts a life of the server: its disks, its catalog, and the model of both.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::catalog::Catalog;
use strandlog_engine::host::{Priority, Runtime};
use strandlog_engine::{Budget, Options};
use strandlog_model::{Error, ErrorKind, ShardId, TenantId};

use crate::host::{Fault, MemoryDisk, Thread};
use crate::model::Model;
use crate::plan::Plan;
use crate::say;

pub const TENANT: TenantId = TenantId::DEFAULT;

/// One shard's disk, and what it ought to hold.
pub struct Site {
    pub options: Options,
    pub disk: Rc<MemoryDisk>,
    pub model: RefCell<Model>,
    /// A bit has been rotten at some time in this life, and whether one still is.
    pub has_had_rot: Cell<bool>,
    pub has_rot: Cell<bool>,
}

pub struct World {
    pub thread: Rc<Thread>,
    pub plan: Plan,
    pub sites: Vec<Site>,
    /// Each change to it is durable at once. Its file is the node's, not the engine's.
    pub catalog: RefCell<Catalog>,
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
    pub fn new(thread: Rc<Thread>) -> Rc<Self> {
        let plan = Plan::draw(&thread);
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
            model: RefCell::new(Model::new(thread.clone())),
            has_had_rot: Cell::default(),
            has_rot: Cell::default(),
        };
        let (sites, (catalog, calm_since)) =
            ((0..plan.shards).map(site).collect(), Default::default());
        Rc::new(Self { thread, plan, sites, catalog, calm_since })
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
        let is_full = struck(&[Fault::NoRoom]);
        let is_damaged = site.has_had_rot.get() || struck(&[Fault::FlippedRead]);
        let is_failing =
            struck(&[Fault::FailedRead, Fault::FailedWrite, Fault::FailedSync, Fault::FailedCall]);
        let is_excused = match error.kind() {
            ErrorKind::DiskFull => is_full,
            ErrorKind::Damaged => is_damaged,
            ErrorKind::Failed => is_failing,
            ErrorKind::OutcomeUnknown => is_failing || is_damaged,
            _ => false,
        };
        assert!(is_excused, "no fault explains the error {:?}: {error}", error.kind());
        self.trace.count(&format!("errors_{:?}", error.kind()).to_lowercase());
    }
}
