//! How a value was written, which decides what a binary schema makes of it.

/// What a value that a command was given is.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "schemas"), expect(dead_code, reason = "only a schema asks"))]
pub enum Written {
    /// The very bytes to store.
    Bytes,
    /// JSON.
    Json,
    /// JSON if it looks so, which may have been printed under this version of a schema.
    Text(Option<u32>),
}
