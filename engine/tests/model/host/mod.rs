//! A host in memory, in which one seed decides every delay and every loss.

mod disk;
mod image;
mod mailbox;
mod thread;

pub use disk::MemoryDisk;
pub use mailbox::{Letter, Mailbox};
pub use thread::Thread;
