//! The point at which code of others changes how blocks are stored.

use std::fmt;
use std::sync::Arc;

/// Turns the contents of a block into the bytes that are stored, and back.
pub trait Codec: Send + Sync + 'static {
    /// Its number in the header of a file, which is never 0.
    fn id(&self) -> u16;
}

/// A server's codec, or the lack of one. Clones share it.
#[derive(Clone, Default)]
pub struct Coding(Option<Arc<dyn Codec>>);

impl Coding {
    /// Stores every block as it is.
    pub const PLAIN: Self = Self(None);

    /// Passes every block through `codec`.
    pub fn new(codec: impl Codec) -> Self {
        Self(Some(Arc::new(codec)))
    }
}

impl fmt::Debug for Coding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Coding({})", self.0.as_ref().map_or(0, |codec| codec.id()))
    }
}
