//! Lends the load generator the two things that no client reaches: the importer and a bare shard.

use strandlog_loadgen::{Drive, Inside};
use strandlog_model::Result;
use strandlog_model::report::Stats;
use strandlog_node::{Config, direct};

/// This program's own parts.
pub const INSIDE: Inside = Inside { parse: crate::import::parse, drive };

fn drive(drive: Drive<'_>) -> Result<Stats> {
    let Drive { dir, cores, shard: id, memory, topic, fill, answer } = drive;
    let mut config = Config::default();
    config.data = dir.to_owned();
    (config.shards, config.cores) = (Some(cores.len() as u16), Some(cores.to_vec()));
    config.memory = memory.unwrap_or(config.memory);
    direct::with_shard(&config, id, async |shard| {
        direct::append(shard, direct::topic(shard, topic)?, fill, answer).await
    })
}
