//! The part of a tenant's quotas that all cores share.
//!
//! An even split among shards would starve a tenant whose keys lie on one. So each batch of a
//! tenant with a quota costs an atomic operation, and that of any other costs none.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use strandlog_model::{Quotas, TenantId};

/// How far ahead of its rate a tenant may be, which makes up for late timers.
const BURST: Duration = Duration::from_millis(20);

/// Each tenant's that has connected. It outlasts the connections, or a new one would owe nothing.
#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<TenantId, Arc<Allowance>>>);

impl Allowances {
    pub fn of(&self, tenant: TenantId) -> Arc<Allowance> {
        self.lock().entry(tenant).or_default().clone()
    }

    /// Forgets what was worked out under quotas that no longer hold.
    pub fn change(&self, tenant: TenantId, old: &Quotas, new: &Quotas) {
        let Some(allowance) = self.lock().get(&tenant).cloned() else { return };
        if old.append_rate != new.append_rate {
            allowance.appends.0.store(0, Relaxed);
        }
        if old.read_rate != new.read_rate {
            allowance.reads.0.store(0, Relaxed);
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

/// The uptime, in nanoseconds, at which all that has passed is paid for.
#[derive(Default)]
pub(super) struct Rate(AtomicU64);

impl Rate {
    /// How long the next bytes have to wait.
    pub fn debt(&self, now: Duration) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed)).saturating_sub(now + BURST)
    }

    pub fn pay(&self, bytes: u64, each_second: u64, now: Duration) {
        let cost = bytes.saturating_mul(1_000_000_000) / each_second.max(1);
        let later = |paid: u64| Some(paid.max(now.as_nanos() as u64).saturating_add(cost));
        self.0.fetch_update(Relaxed, Relaxed, later).ok();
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
    fn a_rate_lets_through_its_bytes_each_second_and_saves_none_up() {
        let (rate, mut now, mut passed) = (Rate::default(), Duration::from_secs(100), 0);
        while now < Duration::from_secs(110) {
            rate.pay(700, 10_000, now);
            passed += 700;
            now += rate.debt(now);
        }
        assert!((100_000..=101_000).contains(&passed), "{passed}");
    }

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
