//! Counts of a shard's work since it started.

use std::cell::Cell;

/// A count that only rises.
#[derive(Debug, Default)]
pub(crate) struct Counter(Cell<u64>);

impl Counter {
    #[inline]
    pub fn add(&self, amount: usize) {
        self.0.set(self.0.get() + amount as u64);
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

macro_rules! counters {
    ($set:ident: $($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Debug, Default)]
        pub(crate) struct $set {
            $($(#[$doc])* pub $name: Counter,)*
        }

        impl $set {
            /// Each count, under the name that `stats` shows.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name.get()),)*].into_iter()
            }
        }
    };
}

counters! {
    Counters:
    records_appended,
    batches_appended,
    /// Batches that came again and got their first answer.
    batches_resent,
    /// Records that readers and groups took from the log to look at.
    records_examined,
    records_read,
    records_delivered,
    records_acked,
    /// Records that a group's filter has acknowledged.
    records_filtered,
    attempts_failed,
    commits,
    checkpoints,
    segments_started,
    /// Those that took over a packed segment's old file.
    segments_reused,
    segments_packed,
    /// Those that were rewritten without the records of deleted topics.
    segments_cleaned,
    /// Those that were rewritten without the records that their topics have let go.
    segments_thinned,
    keys_deleted,
    snapshots_stored,
    /// Keys that a fold could not make a snapshot of.
    folds_failed,
    /// The log that was read at the start.
    bytes_replayed,
    /// Every block of the log or a map that was asked for, cached or not.
    bytes_read,
    /// What the device was asked for before a scan came to it.
    bytes_read_ahead,
    /// Every byte written to any file.
    bytes_written,
    /// What went to the log, without the padding that depends on how commits happen to fall.
    bytes_logged,
    device_reads,
    device_bytes_read,
    device_writes,
}

counters! {
    TierCounters:
    /// Of segments and their maps. Like the next two, before compression.
    segment_bytes_uploaded,
    table_bytes_uploaded,
    tail_bytes_uploaded,
    tails_uploaded,
    manifests_uploaded,
    files_evicted,
    /// Local files that failed a check and were replaced from the store.
    files_healed,
    cold_chunks_fetched,
    /// Reads that found their chunk on the local disk.
    cold_cache_hits,
    /// Chunks that a former life had left in the store.
    orphans_deleted,
}
