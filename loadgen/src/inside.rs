//! What three workloads need beyond a client. This crate may not depend on it, so its caller lends it.

use std::path::Path;

use strandlog_model::extension::AppendHook;
use strandlog_model::record::Body;
use strandlog_model::report::Stats;
use strandlog_model::{Result, SchemaSource, ShardId};

/// Takes the records of a file, one by one.
type Each<'a> = &'a mut dyn FnMut(&Body<'_>);

/// Parts of the program under test, to call in this process.
#[derive(Clone, Copy, Debug)]
pub struct Inside {
    /// Makes records of a file under a key template, as `import` does, and stores nothing.
    pub parse: fn(&Path, &str, Each<'_>) -> Result<()>,
    /// Appends to a new shard on the calling thread, and gives its figures.
    pub drive: fn(Drive<'_>) -> Result<Stats>,
    /// Makes the hook that holds a topic's records to a schema.
    pub validator: fn(&SchemaSource) -> Result<Box<dyn AppendHook>>,
}

/// A shard to run with no socket, and both ends of its appends.
pub struct Drive<'a> {
    /// A directory in which to make its own.
    pub dir: &'a Path,
    /// The core of each shard.
    pub cores: &'a [usize],
    /// Which of them it is.
    pub shard: ShardId,
    /// The bytes that all shards share.
    pub memory: Option<u64>,
    /// The topic of all records.
    pub topic: &'a str,
    /// Encodes the next batch. An empty one is the end.
    pub fill: &'a mut dyn FnMut(&mut Vec<u8>),
    /// Takes the outcomes of the oldest unanswered batch, once it is durable.
    pub answer: &'a mut dyn FnMut(&[u8]) -> Result<()>,
}
