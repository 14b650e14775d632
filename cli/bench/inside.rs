//! Lends the load generator what no client reaches: the importer, a bare shard and a validator.

use strandlog_loadgen::{Drive, Inside};
use strandlog_model::extension::AppendHook;
use strandlog_model::report::Stats;
use strandlog_model::{Result, SchemaSource};
use strandlog_node::{Config, direct};

/// This program's own parts.
pub const INSIDE: Inside = Inside { parse: crate::import::parse, drive, validator };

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

#[cfg(feature = "schemas")]
fn validator(source: &SchemaSource) -> Result<Box<dyn AppendHook>> {
    use strandlog_model::extension::Extension;
    use strandlog_schema::{Schema, Versions};
    Versions::new(vec![(1, Schema::compile(source)?.into())]).hook()
}

#[cfg(not(feature = "schemas"))]
fn validator(_: &SchemaSource) -> Result<Box<dyn AppendHook>> {
    use strandlog_model::{Error, ErrorKind};
    let message = "this build has no schemas; use one with the feature schemas";
    Err(Error::new(ErrorKind::Unsupported, message))
}
