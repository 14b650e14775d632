//! A limit on bytes a second, as an append hook. The server gives one to each rate of a tenant.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use strandlog_model::Result;
use strandlog_model::extension::{Accepted, AppendHook, Extension, Point};
use strandlog_model::record::Body;

/// How far ahead of its rate a sender may be, which makes up for late timers.
const BURST: Duration = Duration::from_millis(20);

/// Slows appends to a rate, and refuses none. All its hooks and clones share that rate.
#[derive(Clone, Debug)]
pub struct Rate(Arc<Account>);

#[derive(Debug)]
struct Account {
    each_second: u64,
    opened: Instant,
    /// The nanoseconds after `opened` at which all that has passed is paid for.
    paid: AtomicU64,
}

impl Rate {
    /// One of so many `bytes` a second.
    pub fn new(bytes: u64) -> Self {
        let (each_second, opened, paid) = (bytes.max(1), Instant::now(), AtomicU64::new(0));
        Self(Arc::new(Account { each_second, opened, paid }))
    }
}

impl Account {
    fn debt(&self, now: Duration) -> Duration {
        Duration::from_nanos(self.paid.load(Relaxed)).saturating_sub(now + BURST)
    }

    fn pay(&self, bytes: u64, now: Duration) {
        let cost = bytes.saturating_mul(1_000_000_000) / self.each_second;
        let later = |paid: u64| Some(paid.max(now.as_nanos() as u64).saturating_add(cost));
        self.paid.fetch_update(Relaxed, Relaxed, later).ok();
    }
}

impl Extension for Rate {
    fn points(&self) -> &[Point] {
        &[Point::Hook]
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(Box::new(self.clone()))
    }
}

impl AppendHook for Rate {
    fn check(&mut self, _: &Body<'_>) -> Result<Accepted> {
        Ok(Accepted::default())
    }

    fn delay(&mut self) -> Duration {
        self.0.debt(self.0.opened.elapsed())
    }

    fn pass(&mut self, bytes: usize) {
        self.0.pay(bytes as u64, self.0.opened.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_lets_through_its_bytes_each_second_and_saves_none_up() {
        let (Rate(rate), mut now, mut passed) = (Rate::new(10_000), Duration::from_secs(100), 0);
        while now < Duration::from_secs(110) {
            rate.pay(700, now);
            passed += 700;
            now += rate.debt(now);
        }
        assert!((100_000..=101_000).contains(&passed), "{passed}");
    }
}
