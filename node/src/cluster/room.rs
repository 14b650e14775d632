//! How many shards a new cluster gets, and how many of them one node has room for.

use strandlog_engine::{Budget, Tiering};
use strandlog_model::{Result, limits};

use crate::Config;
use crate::config::check_count;

/// A multiple of this spreads evenly over two, three, four or six nodes.
const STEP: usize = 12;
/// So the cluster can grow to this many times the cores of its first node.
const GROWTH: usize = 4;

/// Checks all that does not depend on the cluster's count.
pub(super) fn check(config: &Config) -> Result<()> {
    let flags = [("--shards", config.shards), ("--max-shards", config.cluster.max_shards)];
    flags.iter().try_for_each(|&(flag, count)| count.map_or(Ok(()), |it| check_count(flag, it)))?;
    config.check_room(1)
}

/// The shards that the memory and the disk hold when each has the least that it needs.
fn affordable(config: &Config) -> u16 {
    let by_disk = config.local_disk.map_or(u64::MAX, |it| it / Tiering::LEAST_LOCAL_BYTES);
    (config.memory / Budget::LEAST as u64).min(by_disk).clamp(1, limits::SHARDS as u64) as u16
}

/// The shards of a cluster that a node with `cores` founds.
pub(super) fn new_shards(config: &Config, cores: usize) -> u16 {
    // Unless it is told to take only some, the first node must be able to serve them all.
    let most = config.cluster.max_shards.map_or(affordable(config).into(), |_| limits::SHARDS);
    let most = if most < STEP { most } else { most / STEP * STEP };
    config.shards.unwrap_or((GROWTH * cores).next_multiple_of(STEP).min(most) as u16)
}

/// How many of a cluster's `shards` this node takes at most.
pub(super) fn max_shards(config: &Config, shards: u16) -> Result<u16> {
    let most = config.cluster.max_shards.unwrap_or_else(|| affordable(config)).min(shards);
    config.check_room(most).map(|()| most)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(memory_mib: u64, max_shards: Option<u16>) -> Config {
        let mut config = Config { memory: memory_mib << 20, ..Config::default() };
        config.cluster.max_shards = max_shards;
        config
    }

    #[test]
    fn a_new_cluster_has_room_to_grow_as_far_as_its_first_node_can_serve_it() {
        for (cores, memory, max, expected) in [
            (1, 1024, None, (12, 12)),
            (4, 1024, None, (24, 24)),
            (64, 1024, None, (60, 60)),
            (2, 100, None, (6, 6)),
            (64, 1024, Some(8), (264, 8)),
            (512, 1 << 20, None, (1020, 1020)),
        ] {
            let config = config(memory, max);
            let shards = new_shards(&config, cores);
            assert_eq!((shards, max_shards(&config, shards).unwrap()), expected);
        }
    }

    #[test]
    fn a_node_takes_no_more_than_it_has_room_for() {
        assert_eq!(max_shards(&config(64, None), 12), Ok(4));
        let small_disk = Config { local_disk: Some(100 << 20), ..config(1024, None) };
        assert_eq!(max_shards(&small_disk, 12), Ok(3));
        let error = max_shards(&config(64, Some(5)), 12).unwrap_err();
        assert!(error.message().contains("at least 80MiB for 5"), "{error}");
    }
}
