//! The shards that have failed on this node. The plan gives those to others for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use strandlog_model::{Error, ShardId};
use tokio::time::Instant;

/// How long the first failure is held against the node, and the longest that repeats double it to.
const FIRST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(300);
/// The least wait between tries at a shard that no node can open.
const RETRY: Duration = Duration::from_secs(2);
/// So that a record of 1,024 failures fits a request to etcd.
const REASON_BYTES: usize = 400;

struct Failure {
    reason: String,
    at: Instant,
    /// How long it counts.
    span: Duration,
    is_mended: bool,
}

impl Failure {
    fn counts(&self) -> bool {
        !self.is_mended && self.at.elapsed() < self.span
    }

    /// It grows, since each try leaves a claim in the store, which every later try has to read.
    fn pause(&self) -> Duration {
        RETRY.max(self.span / 10)
    }
}

#[derive(Default)]
pub(super) struct Failures(BTreeMap<ShardId, Failure>);

impl Failures {
    pub fn note(&mut self, shard: ShardId, error: &Error) {
        let earlier = self.0.get(&shard).filter(|it| it.at.elapsed() < 2 * LONGEST);
        let span = earlier.map_or(FIRST, |it| LONGEST.min(2 * it.span));
        let reason =
            error.message()[..error.message().floor_char_boundary(REASON_BYTES)].to_owned();
        self.0.insert(shard, Failure { reason, at: Instant::now(), span, is_mended: false });
    }

    /// Notes that `shard` has opened. If it soon fails again, that is still a repeat.
    pub fn mend(&mut self, shard: ShardId) {
        self.0.entry(shard).and_modify(|it| it.is_mended = true);
    }

    pub fn forget_all(&mut self) {
        self.0.clear();
    }

    /// Those that the other nodes should know of.
    pub fn recent(&self) -> BTreeMap<u16, String> {
        let recent = self.0.iter().filter(|(_, it)| it.counts());
        recent.map(|(shard, it)| (shard.0, it.reason.clone())).collect()
    }

    /// Whether `shard` has failed too lately to be tried again.
    pub fn blocks(&self, shard: ShardId) -> bool {
        self.0.get(&shard).is_some_and(|it| it.counts() && it.at.elapsed() < it.pause())
    }

    /// Whether `shard` has failed, and may be tried again.
    pub fn is_due(&self, shard: ShardId) -> bool {
        self.0.get(&shard).is_some_and(Failure::counts) && !self.blocks(shard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_that_keeps_failing_is_tried_less_often_but_still_tried() {
        let (mut failures, shard) = (Failures::default(), ShardId(0));
        let mut is_due_after = |repeats, seconds| {
            (0..repeats).for_each(|_| failures.note(shard, &Error::damaged("rot")));
            failures.0.get_mut(&shard).unwrap().at -= Duration::from_secs(seconds);
            failures.is_due(shard)
        };
        assert!(is_due_after(4, 3));
        assert!(!is_due_after(10, 3));
        assert!(is_due_after(10, 31));
    }
}
