//! The writer's catalog, as other threads may read it. Shards read copies of their own.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use strandlog_engine::catalog::Catalog;
use strandlog_model::Error;
use strandlog_model::sync::lock;

/// Whether this process may change the catalog. A single server always may.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Office {
    Follower,
    Lead,
    /// Another node has claimed the catalog while this one had shard 0.
    Deposed(Error),
}

/// Only the writer changes it, and never holds a lock for longer than that takes.
pub(crate) struct Current {
    catalog: RwLock<Catalog>,
    /// Counts its changes in this process.
    edition: AtomicU64,
    /// In a cluster, the revision that every shard of this node has.
    revision: AtomicU64,
    /// The catalog may be ahead of that.
    is_applying: AtomicBool,
    office: Mutex<Office>,
}

impl Current {
    pub fn new(catalog: Catalog, is_shared: bool) -> Self {
        let office = Mutex::new(if is_shared { Office::Follower } else { Office::Lead });
        let (edition, revision, is_applying) = Default::default();
        Self { catalog: RwLock::new(catalog), edition, revision, is_applying, office }
    }

    /// No thread but the writer's may hold two of these at once.
    pub fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// A copy, and its edition.
    pub fn snapshot(&self) -> (Catalog, u64) {
        let catalog = self.read();
        (catalog.clone(), self.edition.load(SeqCst))
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Whether `holds` is true of a catalog that [`Current::revision`] has reached.
    pub fn has_settled(&self, holds: impl FnOnce(&Catalog) -> bool) -> bool {
        holds(&self.read()) && !self.is_applying.load(SeqCst)
    }

    pub fn office(&self) -> Office {
        self.lock_office().clone()
    }

    pub fn is_lead(&self) -> bool {
        *self.lock_office() == Office::Lead
    }

    /// Makes the next edition, and gives its number.
    pub(super) fn change(&self, change: impl FnOnce(&mut Catalog)) -> u64 {
        let mut catalog = self.catalog.write().unwrap_or_else(PoisonError::into_inner);
        change(&mut catalog);
        self.edition.fetch_add(1, SeqCst) + 1
    }

    pub(super) fn set_applying(&self, is_applying: bool) {
        self.is_applying.store(is_applying, SeqCst);
    }

    pub(super) fn set_revision(&self, revision: u64) {
        self.revision.store(revision, SeqCst);
    }

    /// Gives the former one.
    pub(super) fn set_office(&self, office: Office) -> Office {
        std::mem::replace(&mut self.lock_office(), office)
    }

    fn lock_office(&self) -> MutexGuard<'_, Office> {
        lock(&self.office)
    }
}
