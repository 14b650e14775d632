//! One of a tenant's rates, over all cores and, in a cluster, all nodes.
//!
//! Its hook holds this process to the whole rate. Each node also keeps a balance of what all of
//! them have passed, and adds to the hook's debt what that is overdrawn by. So a tenant that
//! keeps to its rate never waits, wherever its keys lie.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use strandlog_model::Result;
use strandlog_model::extension::{AppendHook, Extension};
use strandlog_model::sync::lock;

use crate::Loader;

/// The most that a balance saves up, which makes up for news that comes late and in lumps.
const SAVINGS: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Rate {
    limit: Mutex<Option<Limit>>,
    /// In a cluster, the bytes that have passed here and that are in no balance yet.
    untold: AtomicU64,
}

struct Limit {
    extension: Arc<dyn Extension>,
    balance: Balance,
}

struct Balance {
    each_second: u64,
    /// When all that has passed is paid for.
    paid: Option<Instant>,
}

impl Balance {
    /// Takes `bytes`, and gives the time that it is overdrawn by.
    fn draw(&mut self, bytes: u64, now: Instant) -> Duration {
        let cost = bytes.saturating_mul(1_000_000_000) / self.each_second.max(1);
        let earliest = now.checked_sub(SAVINGS).unwrap_or(now);
        let paid = self.paid.map_or(earliest, |paid| paid.max(earliest));
        let paid = paid.checked_add(Duration::from_nanos(cost)).unwrap_or(paid);
        self.paid.insert(paid).saturating_duration_since(now)
    }
}

impl Limit {
    fn new(loader: &dyn Loader, each_second: u64) -> Result<Self> {
        let balance = Balance { each_second, paid: None };
        Ok(Self { extension: loader.rate(each_second)?, balance })
    }
}

impl Rate {
    /// A hook for one shard, on the rate that was set last. If none was, that is `quota`.
    pub fn hook(&self, loader: &dyn Loader, quota: u64) -> Result<Box<dyn AppendHook>> {
        match &mut *self.lock() {
            Some(limit) => limit.extension.hook(),
            slot => slot.insert(Limit::new(loader, quota)?).extension.hook(),
        }
    }

    /// Starts afresh, owing nothing. That is not left to shards, which hear of it at different times.
    pub fn set(&self, loader: &dyn Loader, quota: Option<u64>) {
        *self.lock() = quota.and_then(|quota| Limit::new(loader, quota).ok());
    }

    /// Notes `bytes` that have passed one of its hooks, for the other nodes.
    pub fn note(&self, bytes: usize) {
        self.untold.fetch_add(bytes as u64, Relaxed);
    }

    /// Takes what was noted into the balance, and gives it.
    pub fn take_untold(&self) -> u64 {
        let bytes = self.untold.swap(0, Relaxed);
        self.charge(bytes);
        bytes
    }

    /// Takes `bytes` into the balance.
    pub fn charge(&self, bytes: u64) {
        let mut limit = self.lock();
        let Some(Limit { extension, balance }) = limit.as_mut().filter(|_| bytes > 0) else {
            return;
        };
        let overdrawn = balance.draw(bytes, Instant::now());
        if !overdrawn.is_zero()
            && let Ok(mut hook) = extension.hook()
        {
            let more = overdrawn.saturating_sub(hook.delay());
            hook.pass((more.as_secs_f64() * balance.each_second as f64) as usize);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Limit>> {
        lock(&self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of a rate that pass in a minute, if each of `nodes` wants `share` of it, and they
    /// tell each other ten times a second. Also gives how often they were held up.
    fn minute(nodes: u64, share: f64) -> (f64, usize) {
        let (mut balance, start) = (Balance { each_second: 10_000, paid: None }, Instant::now());
        let (mut passed, mut debt, mut waits) = (0, Duration::ZERO, 0);
        for tick in 1..=600 {
            let free = Duration::from_millis(100).saturating_sub(debt).as_secs_f64();
            let bytes = nodes * (10_000.0 * free.min(share / 10.0)) as u64;
            debt = balance.draw(bytes, start + Duration::from_millis(100 * tick));
            (passed, waits) = (passed + bytes, waits + usize::from(!debt.is_zero()));
        }
        (passed as f64 / 10_000.0, waits)
    }

    #[test]
    fn nodes_share_one_rate_and_do_not_wait_within_it() {
        for nodes in [1, 2, 5] {
            assert!((59.9..61.0).contains(&minute(nodes, 1.0).0), "{:?}", minute(nodes, 1.0));
            assert_eq!(minute(nodes, 1.0 / nodes as f64).1, 0);
        }
    }
}
