//! Replays history at the speed at which it happened.

use std::time::Duration;

use strandlog_model::{Timestamp, limits};
use tokio::time::Instant;

#[derive(Debug)]
pub(super) struct Pace {
    factor: f64,
    /// The first record's time, and when it was handed out. All others are
    /// measured from here, so that late wake-ups do not add up.
    origin: Option<(Timestamp, Instant)>,
}

impl Pace {
    pub fn new(factor: f64) -> Self {
        Self { factor, origin: None }
    }

    /// When a record of `time` is due, unless it is by `now`.
    pub fn delay(&mut self, time: Timestamp, now: Instant) -> Option<Instant> {
        let (first, began) = *self.origin.get_or_insert((time, now));
        let wait = Duration::try_from_secs_f64(time.since(first).as_secs_f64() / self.factor);
        let due = began + wait.unwrap_or(limits::DURATION).min(limits::DURATION);
        (due > now).then_some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_due_by_their_distance_from_the_first() {
        let (mut pace, now) = (Pace::new(10.0), Instant::now());
        let at = |secs: i64| Timestamp(secs * 1_000_000_000);
        assert_eq!(pace.delay(at(100), now), None);
        assert_eq!(pace.delay(at(120), now), Some(now + Duration::from_secs(2)));
        assert_eq!(pace.delay(at(120), now + Duration::from_secs(2)), None);
        assert_eq!(pace.delay(at(50), now), None);

        let mut crawl = Pace::new(f64::MIN_POSITIVE);
        crawl.delay(Timestamp(i64::MIN), now);
        assert_eq!(crawl.delay(Timestamp(i64::MAX), now), Some(now + limits::DURATION));
    }
}
