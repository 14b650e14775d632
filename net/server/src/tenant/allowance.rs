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

    /// Forgets what was worked out under the `old` quotas.
    pub fn change(&self, tenant: TenantId, old: &Quotas) {
        let Some(allowance) = self.lock().get(&tenant).cloned() else { return };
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

/// The extension that holds a tenant to one of its rates, and that rate.
#[derive(Default)]
pub(super) struct Rate(Mutex<Option<(u64, Arc<dyn Extension>)>>);

impl Rate {
    /// A hook for one shard. All of them draw on the same `quota`, and a new quota owes nothing.
    pub fn hook(&self, loader: &dyn Loader, quota: u64) -> Result<Box<dyn AppendHook>> {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((known, rate)) if *known == quota => rate.hook(),
            slot => slot.insert((quota, loader.rate(quota)?)).1.hook(),
        }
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
