//! What the fuzz targets share: the form of their inputs, a host in memory, and a sample shard.
//!
//! An input holds no checksums. A target seals it first, so that a mutation
//! reaches the parser behind them.

pub mod host;
pub mod input;
pub mod sample;
pub mod seal;
pub mod tour;
