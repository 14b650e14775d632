//! Keeps a batch from overtaking one that its producer has under way at another broker.
//!
//! A producer that hears of a new leader may go on there at once. Kafka would refuse the gap in
//! its sequence, but a shard sees only the batches with its own keys, and so takes any gap:
//!
//! ```text
//! old leader   gets 5, and waits for the shard to open . . . . . stores 5
//! new leader                  gets 6, and stores it
//! ```
//!
//! So a batch that does not follow on from its connection's last is turned away once. A producer
//! sends it again only when it is the oldest that has no answer.

use std::collections::HashMap;
use std::sync::Mutex;

use strandlog_model::batch::Origin;
use strandlog_model::sync::lock;

/// The producers and partitions that a connection watches. Further ones pass unchecked.
const SOURCES: usize = 16_384;

/// For each producer and partition, the number that follows the furthest batch on a connection.
#[derive(Default)]
pub(super) struct Arrivals(Mutex<HashMap<u64, u64>>);

impl Arrivals {
    /// Notes the batch `origin`, after which comes the number `next`. It says whether that is the
    /// first sight of it, and one before it has not come this way.
    pub fn skips_ahead(&self, origin: &Origin, next: u64) -> bool {
        let (source, mut all) = (origin.producer.0 as u64, lock(&self.0));
        let is_after = |one: u64, other: u64| one.wrapping_sub(other).cast_signed() > 0;
        if let Some(expected) = all.get_mut(&source) {
            let skips = is_after(origin.number, *expected);
            if is_after(next, *expected) {
                *expected = next;
            }
            return skips;
        }
        all.len() < SOURCES && all.insert(source, next).is_none() && origin.number != 0
    }
}

#[cfg(test)]
mod tests {
    use strandlog_model::ProducerId;

    use super::*;

    #[test]
    fn a_batch_after_a_gap_is_turned_away_once() {
        let arrivals = Arrivals::default();
        for (producer, number, next, skips) in [
            (1, 0, 5, false),
            (1, 5, 7, false),
            (1, 0, 5, false),
            (1, 7, 8, false),
            (1, 9, 10, true),
            (1, 9, 10, false),
            (2, u64::MAX - 1, 1, true),
            (2, u64::MAX - 1, 1, false),
            (2, 1, 2, false),
        ] {
            let origin = Origin { producer: ProducerId(producer), number, digest: 0 };
            assert_eq!(arrivals.skips_ahead(&origin, next), skips, "{producer} {number}");
        }
    }
}
