//! What a schema and a value may ask of us.

pub use strandlog_model::limits::SCHEMA_BYTES;

/// The objects and arrays that a value, or a schema, may nest.
pub const DEPTH: usize = 100;
/// The subschemas of a JSON Schema.
pub const SUBSCHEMAS: usize = 10_000;
/// The subschemas that apply to one part of a value, counted each time they are referred to.
pub const APPLIED: usize = 2000;
/// How deep those may refer to each other.
pub const APPLIED_DEPTH: usize = 32;
/// The regular expressions of a JSON Schema.
pub const PATTERNS: usize = 256;
/// The bytes that one of them may compile to.
pub const PATTERN_BYTES: usize = 1 << 20;
/// The bytes of a binary value's JSON.
pub const JSON_BYTES: usize = 128 << 20;
/// How deep typed fields nest. What lies below is JSON text.
pub const FIELD_DEPTH: usize = 8;
/// The typed fields at all depths. A schema with more gets fewer depths.
pub const FIELDS: usize = 10_000;

/// The data in the row of one value, nulls included.
pub const ROW_DATA: usize = 4 << 20;

/// The steps that judging a value of `len` bytes may take: 32 a byte, and 8 beyond 512 KiB.
pub fn steps(len: usize) -> usize {
    50_000 + 8 * len + 24 * len.min(1 << 19)
}
