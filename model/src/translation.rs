//! Values under a schema, as people and scripts write and read them: in JSON.
//!
//! An extension does the work. The command line and the gateways know it by these traits.

use std::sync::Arc;

use crate::record::Body;
use crate::{Result, SchemaSource};

/// Compiles schemas. Each call may take a second for each version.
pub trait Translator: Send + Sync {
    /// What shows the values of one version of a binary schema.
    fn printer(&self, source: &SchemaSource) -> Result<Arc<dyn Printer>>;

    /// What fits values to the schema `name`. It takes all versions of a binary schema, oldest
    /// first, and the newest of any other.
    fn fitter(&self, name: &str, versions: &[SchemaSource]) -> Result<Box<dyn Fitter>>;
}

/// Shows binary values.
pub trait Printer: Send + Sync {
    /// Replaces the content of `out` with the JSON of `value`.
    fn to_json(&self, value: &[u8], out: &mut Vec<u8>) -> Result<()>;
}

/// Makes values fit a schema before they are sent.
pub trait Fitter: Send + Sync {
    /// `body` as the server will take it, or the reason why it would not.
    fn fit<'a>(&'a mut self, body: Body<'a>, written: Written) -> Result<Body<'a>>;

    /// Another for the same schema, with buffers of its own.
    fn fork(&self) -> Box<dyn Fitter>;
}

/// How a value was written, which decides what a binary schema makes of it.
#[derive(Clone, Copy)]
pub enum Written {
    /// The very bytes to store.
    Bytes,
    /// JSON.
    Json,
    /// JSON if it looks so, which may have been printed under this version of a schema.
    Text(Option<u32>),
}

/// Also JSON with a slip in it, which might else pass for the bytes of quite another value.
pub fn looks_like_json(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| {
        text.starts_with(['{', '[', '\u{feff}'])
            || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
    })
}
