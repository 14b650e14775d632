//! The limits that clients and servers both enforce.

use std::time::Duration;

/// Bytes in a key or a pattern.
pub const KEY_BYTES: usize = 1024;
/// Levels in a key or a pattern.
pub const KEY_LEVELS: usize = 32;
/// Bytes in a group's name.
pub const NAME_BYTES: usize = 255;
/// Bytes in a record's encoded headers.
pub const HEADER_BYTES: usize = 64 << 10;
/// Bytes in a value.
pub const VALUE_BYTES: usize = 8 << 20;
/// Bytes in an append id.
pub const ID_BYTES: usize = 1024;
/// Encoded bytes in one batch, and so in one atomic append.
pub const BATCH_BYTES: usize = 9 << 20;
/// Records in one batch, and so in one atomic append.
pub const BATCH_RECORDS: usize = 65_536;
/// Batches that one producer may have unanswered on one shard.
pub const BATCHES_IN_FLIGHT: usize = 256;
/// Batches whose answers a shard keeps for a producer that a client relays.
pub const RELAYED_BATCHES: usize = 8;
/// How long a shard remembers a producer after its last batch.
pub const PRODUCER_MEMORY: Duration = Duration::from_secs(24 * 3600);
/// Bytes kept of the reason for a nack.
pub const REASON_BYTES: usize = 1024;
/// Bytes in the reply that a consumer attaches to an ack.
pub const REPLY_BYTES: usize = 4096;
/// Groups that one append may wait for.
pub const WAIT_GROUPS: usize = 8;
/// Records that appends may wait for on one shard, each counted once for every group.
pub const WAITING_RECORDS: usize = 131_072;
/// The batches that those may have come in.
pub const WAITING_BATCHES: usize = 32_768;
/// Records in one delivery.
pub const DELIVERY_RECORDS: usize = 256;
/// Deliveries that one consumer may hold from one shard.
pub const CONSUMER_DELIVERIES: usize = 131_072;
/// Where a doubling backoff stops, unless it starts higher.
pub const BACKOFF: Duration = Duration::from_secs(300);
/// Any duration in a setting or a nack: a hundred years.
pub const DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// Shards in a data directory.
pub const SHARDS: usize = 1024;
/// Topics on a server.
pub const TOPICS: usize = 100_000;
/// Groups on a server.
pub const GROUPS: usize = 10_000;
/// Tenants on a server.
pub const TENANTS: usize = 100_000;
/// Tokens on a server.
pub const TOKENS: usize = 200_000;
/// Tokens of one tenant.
pub const TENANT_TOKENS: usize = 1000;
/// Patterns in a token's scope.
pub const ALLOWS: usize = 64;
/// Bytes in all of those.
pub const ALLOW_BYTES: usize = 4096;
/// Bytes in the text of a schema.
pub const SCHEMA_BYTES: usize = 256 << 10;
/// Bytes in a WASM module.
pub const MODULE_BYTES: usize = 2 << 20;
/// Versions of one schema.
pub const SCHEMA_VERSIONS: usize = 100;
/// Schemas of one tenant, and also its modules.
pub const TENANT_SOURCES: usize = 256;
/// Bytes in all schemas and modules of one tenant, each of which counts as a KiB or more.
pub const TENANT_SOURCE_BYTES: usize = 16 << 20;
/// The same for a server.
pub const SOURCE_BYTES: usize = 64 << 20;
/// Tests of fields in one read or group.
pub const TESTS: usize = 16;
/// Bytes in one of those.
pub const TEST_BYTES: usize = 256;
/// Tables on a server.
pub const TABLES: usize = 64;
/// Bytes in the options of a table.
pub const TABLE_OPTION_BYTES: usize = 4096;
