//! Readers. The shard keeps nothing for one but its open stream.

mod extent;
mod keys;
mod missed;
mod plan;
mod stream;
mod trie;
mod versions;

pub use keys::Keys;
pub use stream::{Page, Read};
pub(crate) use trie::Trie;
