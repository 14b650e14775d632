//! How a shard's part of `--memory` is divided.

/// The bytes that each use of memory may take in one shard.
///
/// The parts add up to about 85% of the whole. The rest is for what comes and
/// goes: reads under way, flushes, compaction and the allocator's slack.
/// An object store takes a tenth of the whole out of that rest.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The index's active memtables. A frozen set may take as much again.
    pub(crate) memtable: usize,
    /// The head cache.
    pub(crate) heads: usize,
    /// The index's blocks, filters and fences.
    pub(crate) blocks: usize,
    /// The newest writes of the log, durable or not.
    pub(crate) tail: usize,
    /// Writes that are not yet durable; they are part of the tail.
    pub(crate) unwritten: usize,
    /// What is read ahead of scans.
    pub(crate) ahead: usize,
    /// Segment maps.
    pub(crate) maps: usize,
    /// The records that groups scanned last.
    pub(crate) windows: usize,
    /// Deliveries that are out, and those waiting for their socket.
    pub(crate) deliveries: usize,
    /// Chunks on their way to the object store.
    pub(crate) uploads: usize,
    /// Chunks that came from it.
    pub(crate) cold: usize,
    /// The appends and replies that connections hold.
    pub connections: usize,
}

impl Budget {
    /// The least memory for a shard.
    pub const LEAST: usize = 16 << 20;
    /// Below this, a few batches of the largest size take a shard past its budget.
    pub const COMFORTABLE: usize = 128 << 20;

    /// Divides `bytes`.
    pub fn of(bytes: usize) -> Self {
        let percent = |share: usize| bytes / 100 * share;
        Self {
            // A larger memtable would only lengthen recovery.
            memtable: percent(11).min(64 << 20),
            heads: percent(11),
            blocks: percent(17),
            tail: percent(7),
            unwritten: percent(4).min(8 << 20),
            ahead: percent(1).min(8 << 20),
            maps: percent(4),
            windows: percent(6),
            deliveries: percent(7),
            uploads: percent(4).min(64 << 20),
            cold: percent(6).min(128 << 20),
            connections: percent(10),
        }
    }
}
