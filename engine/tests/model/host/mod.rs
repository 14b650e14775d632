//! The simulator's host, with neighbours that only keep what they are sent.

mod mailbox;

pub use mailbox::{Letter, Mailbox};
pub use strandlog_sim::host::{MemoryDisk, Thread};
