//! The index of one shard: an LSM of key states, key histories and plain trees.
//!
//! It decides what to read and write, and its host does the I/O through
//! [`Storage`]. It spawns nothing and reads neither a clock nor randomness. It
//! belongs to one thread, on which any number of reads may run alongside one
//! flush and one compaction, and any of its futures may be dropped at any await.
//!
//! `docs/index.md` gives the formats and the limits.

mod cache;
mod entry;
mod index;
mod manifest;
mod memtable;
mod merge;
mod policy;
mod run;
mod scan;
mod storage;
mod store;
mod table;

pub use entry::Head;
pub use index::{
    BatchIds, BatchSlots, Budget, Index, IndexStats, PLAIN_KEY_BYTES, PLAIN_VALUE_BYTES,
};
pub use memtable::Slot;
pub use scan::{HeadScan, HistoryScan, Scan};
pub use storage::{Io, Liveness, Storage, TableId, TableSink, Tree};
pub use table::{TableSummary, verify_table};
