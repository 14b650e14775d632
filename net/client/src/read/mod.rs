//! Reading: a stream from each shard, merged into one.

mod builder;
mod children;
mod cursor;
mod feed;
mod keys;
mod mailbox;
mod pace;
mod reader;
mod salvage;
mod shard;

pub use builder::ReadBuilder;
pub use children::{Child, Children};
pub use cursor::Cursor;
pub use keys::{KeyInfo, Keys};
pub use reader::{Event, Reader};
pub use salvage::Setback;
pub use shard::{Page, ShardReader};
