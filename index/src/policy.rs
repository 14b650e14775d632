//! Chooses which runs of a tree to merge. Runs are listed newest first.
//!
//! Only neighbours merge, so of two entries for a key the newer is always in
//! the earlier run. A run joins a merge once the newer ones weigh about as much
//! as it does, so an entry is rewritten a logarithmic number of times.

use std::ops::Range;

use crate::Tree;
use crate::run::Size;

/// With more runs than this, some merge whatever their sizes.
const MANY_RUNS: usize = 14;
/// With this many, flushes should wait.
pub(crate) const TOO_MANY_RUNS: usize = 24;
/// Fewer tombstones than this are not worth a merge of their own.
const MANY_TOMBSTONES: u64 = 1024;

/// The merge that is due, if any.
pub(crate) fn due(tree: Tree, runs: &[Size]) -> Option<Range<usize>> {
    // Each run of key state costs a cold key a probe. A run of history costs only readers,
    // and one of ids only the few that pass a sieve.
    let width = if matches!(tree, Tree::HISTORY | Tree::IDS) { 8 } else { 4 };
    mostly_deleted(runs, width)
        .or_else(|| alike(runs, width, |newer| newer + newer / 4))
        .or_else(|| lightest(runs, width))
}

/// A merge for an idle shard, which leaves each run four times the size of all newer ones.
pub(crate) fn tidying(runs: &[Size]) -> Option<Range<usize>> {
    alike(runs, 2, |newer| 4 * newer)
}

/// Tombstones are small, so by size alone they might never meet what they delete.
fn mostly_deleted(runs: &[Size], width: usize) -> Option<Range<usize>> {
    let tombstones: u64 = runs.iter().map(|run| run.tombstones).sum();
    let entries: u64 = runs.iter().map(|run| run.entries).sum();
    let is_worth_it = tombstones >= MANY_TOMBSTONES || runs.len() >= width;
    (is_worth_it && 3 * tombstones >= entries).then_some(0..runs.len())
}

/// The newest `width` or more runs of which each is within `reach` of those before it.
fn alike(runs: &[Size], width: usize, reach: fn(u64) -> u64) -> Option<Range<usize>> {
    (0..runs.len()).find_map(|start| {
        let (mut end, mut bytes) = (start + 1, runs[start].bytes);
        while end < runs.len() && runs[end].bytes <= reach(bytes) {
            bytes += runs[end].bytes;
            end += 1;
        }
        (end - start >= width).then_some(start..end)
    })
}

fn lightest(runs: &[Size], width: usize) -> Option<Range<usize>> {
    let weight = |start: &usize| runs[*start..][..width].iter().map(|run| run.bytes).sum::<u64>();
    let start = (runs.len() > MANY_RUNS).then(|| (0..=runs.len() - width).min_by_key(weight))??;
    Some(start..start + width)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most runs ever left standing, and how often a byte was merged on average.
    fn play(tree: Tree, flushes: impl Iterator<Item = u64>) -> (usize, f64) {
        let size = |bytes| Size { bytes, entries: bytes, tombstones: 0 };
        let (mut runs, mut most, mut merged) = (Vec::new(), 0, 0);
        for bytes in flushes {
            runs.insert(0, size(bytes));
            while let Some(job) = due(tree, &runs) {
                let bytes = runs[job.clone()].iter().map(|run| run.bytes).sum();
                merged += bytes;
                runs.splice(job, [size(bytes)]);
            }
            most = most.max(runs.len());
        }
        (most, merged as f64 / runs.iter().map(|run| run.bytes as f64).sum::<f64>())
    }

    #[test]
    fn runs_and_rewrites_stay_few_whatever_the_sizes_of_flushes() {
        for tree in [Tree::KEY_STATE, Tree::HISTORY] {
            let mut rng = fastrand::Rng::with_seed(1);
            let even = play(tree, (0..1000).map(|_| 1000));
            let uneven = play(tree, (0..1000).map(|_| 1 << rng.u32(0..20)));
            let shrinking = play(tree, (0..40).rev().map(|bit| 1 << bit));
            for (most, rewrites) in [even, uneven, shrinking] {
                assert!(most <= MANY_RUNS && rewrites < 7.0, "{most} runs, {rewrites} rewrites");
            }
        }
    }
}
