//! Tables, which the node that has shard 0 writes.

mod embedded;
#[cfg(feature = "tables")]
mod iceberg;
