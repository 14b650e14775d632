//! The part of a tenant's quotas that all cores share.
//!
//! An even split among shards would starve a tenant whose keys lie on one. So each batch of a
//! tenant with a quota costs an atomic operation, and that of any other costs none.

use std::collections::HashMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use strandlog_model::extension::{AppendHook, Extension};
use strandlog_model::{Quotas, Result, TenantId};

use crate::Loader;

/// Each tenant's that has connected. It outlasts the connections, or a new one would owe nothing.
#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<TenantId, Arc<Allowance>>>);

impl Allowances {
    pub fn of(&self, tenant: TenantId) -> Arc<Allowance> {
        self.lock().entry(tenant).or_default().clone()
    }

    /// Forgets what was worked out under quotas that no longer hold.
    pub fn change(&self, loader: &dyn Loader, tenant: TenantId, old: &Quotas, new: &Quotas) {
        let allowance = self.of(tenant);
        if old.append_rate != new.append_rate {
            allowance.appends.set(loader, new.append_rate);
        }
        if old.read_rate != new.read_rate {
            allowance.reads.set(loader, new.read_rate);
        }
        // Without that quota, nothing was taken for what came in.
        if old.max_bytes.is_none() {
            allowance.room.base.store(UNKNOWN, Relaxed);
        }
    }

    pub fn remove(&self, tenant: TenantId) {
        self.lock().remove(&tenant);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<TenantId, Arc<Allowance>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Allowance {
    pub(super) appends: Rate,
    pub(super) reads: Rate,
    pub(super) room: Room,
}

/// The extension that holds a tenant to one of its rates.
#[derive(Default)]
pub(super) struct Rate(Mutex<Option<Arc<dyn Extension>>>);

impl Rate {
    /// A hook for one shard, on the rate that was set last. If none was, that is `quota`.
    pub fn hook(&self, loader: &dyn Loader, quota: u64) -> Result<Box<dyn AppendHook>> {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(rate) => rate.hook(),
            slot => slot.insert(loader.rate(quota)?).hook(),
        }
    }

    /// Starts afresh, owing nothing. That is not left to shards, which hear of it at different times.
    fn set(&self, loader: &dyn Loader, quota: Option<u64>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            quota.and_then(|quota| loader.rate(quota).ok());
    }
}

const UNKNOWN: i64 = i64::MAX;

/// A bound on a tenant's stored bytes: their last count, and all that was let in since.
pub(super) struct Room {
    /// That count, less `taken` as it was then.
    base: AtomicI64,
    taken: AtomicI64,
}

impl Default for Room {
    fn default() -> Self {
        Self { base: AtomicI64::new(UNKNOWN), taken: AtomicI64::new(0) }
    }
}

impl Room {
    /// Lets `bytes` in, unless the bound would then be over `most`.
    pub fn take(&self, bytes: u64, most: u64) -> bool {
        let base = self.base.load(Relaxed);
        let more = |taken: i64| {
            let taken = taken + bytes as i64;
            (base != UNKNOWN && (base + taken) as u64 <= most).then_some(taken)
        };
        self.taken.fetch_update(Relaxed, Relaxed, more).is_ok()
    }

    /// Takes `bytes` that were stored without asking.
    pub fn add(&self, bytes: u64) {
        self.taken.fetch_add(bytes as i64, Relaxed);
    }

    pub fn is_known(&self) -> bool {
        self.base.load(Relaxed) != UNKNOWN
    }

    pub fn taken(&self) -> i64 {
        self.taken.load(Relaxed)
    }

    /// Takes in a count, which began when [`Room::taken`] gave `taken`.
    pub fn set(&self, stored: u64, taken: i64) {
        self.base.store(stored.min(1 << 62) as i64 - taken, Relaxed);
    }

    pub fn stored(&self) -> i64 {
        self.base.load(Relaxed).saturating_add(self.taken())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_known_only_after_a_count_and_keeps_what_came_during_it() {
        let room = Room::default();
        assert!(!room.take(1, u64::MAX));
        room.set(10, room.taken());
        let before = room.taken();
        assert!(room.take(60, 100) && !room.take(31, 100));
        room.set(5, before);
        assert!(room.take(35, 100) && !room.take(1, 100));
    }
}
