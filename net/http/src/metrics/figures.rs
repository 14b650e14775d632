//! What each figure of `stats` is called as a metric, and what it means.

use super::page::Kind::{self, Counter, Gauge};

/// A figure's name in `stats`, its kind and its help. Its metric has that name too, in base units.
pub(super) const FIGURES: &[(&str, Kind, &str)] = &[
    ("records", Gauge, "Records that can be read."),
    ("records_removed", Gauge, "Records of present topics that can no longer be read."),
    ("records_appended", Counter, "Records stored."),
    ("records_examined", Counter, "Records that reads and groups took from the log to look at."),
    ("records_read", Counter, "Records sent to readers."),
    ("records_delivered", Counter, "Records sent to consumers."),
    ("records_acked", Counter, "Records acknowledged."),
    ("records_filtered", Counter, "Records that a group's filter acknowledged unseen."),
    ("attempts_failed", Counter, "Deliveries that were nacked, timed out or lost."),
    ("waiting_records", Gauge, "Records whose appends wait for a group."),
    ("batches_appended", Counter, "Batches stored."),
    ("batches_resent", Counter, "Batches that came again and got their first answer."),
    ("batches_slowed", Counter, "Batches that waited for their tenant's rate."),
    ("batches_over_quota", Counter, "Batches refused for their tenant's max-bytes."),
    ("keys_deleted", Counter, "Keys deleted."),
    ("snapshots_stored", Counter, "Snapshots stored."),
    ("folds_failed", Counter, "Keys that kept their history because a fold failed."),
    ("connections", Gauge, "Open connections."),
    ("connections_denied", Counter, "Connections refused for their token."),
    ("requests_denied", Counter, "Requests that their token did not allow."),
    ("consumers", Gauge, "Consumers that have joined a group."),
    ("shards", Gauge, "Shards that answer."),
    ("shards_in_memory", Gauge, "Shards whose memory is taken, also those that have just left."),
    ("failed_shards", Gauge, "Shards that refuse appends, because a write has failed."),
    ("commits", Counter, "Writes of the log."),
    ("checkpoints", Counter, "Checkpoints written."),
    ("segments_started", Counter, "Segments begun."),
    ("segments_reused", Counter, "Segments that took over an old file."),
    ("segments_packed", Counter, "Segments rewritten without their padding."),
    ("segments_cleaned", Counter, "Segments rewritten without deleted topics."),
    ("segments_thinned", Counter, "Segments rewritten without removed records."),
    ("bytes_replayed", Counter, "Log that was read at the start."),
    ("bytes_read", Counter, "Blocks asked for, cached or not."),
    ("bytes_read_ahead", Counter, "What was read before a scan came to it."),
    ("bytes_written", Counter, "What was written to any file."),
    ("bytes_logged", Counter, "What went to the log, without padding."),
    ("device_reads", Counter, "Reads of the disk."),
    ("device_bytes_read", Counter, "What those reads took."),
    ("device_writes", Counter, "Writes to the disk."),
    ("reserve_bytes", Gauge, "Disk that is kept for acks and deletes."),
    ("index_lookups", Counter, "Lookups in the index."),
    ("index_filter_bytes_read", Counter, "Filter pages asked for."),
    ("index_flushes", Counter, "Memtables written."),
    ("index_compactions", Counter, "Merges of index tables."),
    ("index_tables", Gauge, "Tables of the index."),
    ("index_bytes", Gauge, "The size of those tables."),
    ("upload_lag_bytes", Gauge, "Log that the object store lacks."),
    ("upload_lag_millis", Gauge, "The age of the oldest write that the object store lacks."),
    ("shards_failing_to_upload", Gauge, "Shards whose last upload has failed."),
    ("local_bytes", Gauge, "Local disk that counts against --local-disk."),
    ("local_bytes_evictable", Gauge, "The part of that which the object store has."),
    ("tiered_bytes", Gauge, "The size of the files that the object store has."),
    ("segment_bytes_uploaded", Counter, "Segments and maps uploaded, before compression."),
    ("table_bytes_uploaded", Counter, "Index tables uploaded, before compression."),
    ("tail_bytes_uploaded", Counter, "Tails of the log uploaded, before compression."),
    ("tails_uploaded", Counter, "Tails of the log uploaded."),
    ("manifests_uploaded", Counter, "Manifests uploaded."),
    ("files_evicted", Counter, "Files evicted from the local disk."),
    ("files_healed", Counter, "Damaged files that were replaced from the object store."),
    ("cold_chunks_fetched", Counter, "Chunks fetched from the object store."),
    ("cold_cache_hits", Counter, "Reads that found their chunk on the local disk."),
    ("orphans_deleted", Counter, "Chunks deleted that an earlier start had left."),
    ("store_puts", Counter, "Puts to the object store."),
    ("store_gets", Counter, "Gets from the object store."),
    ("store_lists", Counter, "Listings of the object store."),
    ("store_deletes", Counter, "Deletes in the object store."),
    ("store_bytes_put", Counter, "What was put to the object store."),
    ("store_bytes_got", Counter, "What came from the object store."),
    ("store_failures", Counter, "Requests to the object store that failed."),
    ("cpu_nanos", Counter, "The process's CPU time."),
    ("resident_bytes", Gauge, "The process's resident memory."),
    ("peak_resident_bytes", Gauge, "The most resident memory that the process has had."),
    ("messages_between_cores", Counter, "Messages between the server's threads."),
];

/// The figures of memory, each with its label `use`.
pub(super) const MEMORY: [(&str, &str); 4] = [
    ("index_memory_bytes", "index"),
    ("log_memory_bytes", "log"),
    ("map_memory_bytes", "maps"),
    ("connection_memory_bytes", "connections"),
];

/// The metric for the figure `name`, and what the figure is divided by to give its unit.
pub(super) fn metric(name: &str) -> (String, f64) {
    match name.rsplit_once('_') {
        Some((stem, "nanos")) => (format!("{stem}_seconds"), 1e9),
        Some((stem, "millis")) => (format!("{stem}_seconds"), 1e3),
        _ if name.split('_').any(|word| word == "bytes") => {
            let words = name.split('_').filter(|&word| word != "bytes").chain(["bytes"]);
            (words.collect::<Vec<_>>().join("_"), 1.0)
        }
        _ => (name.to_owned(), 1.0),
    }
}
