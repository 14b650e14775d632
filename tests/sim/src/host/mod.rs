//! A host in memory, in which one seed decides every delay and every loss.

mod codec;
mod disk;
mod faults;
mod file;
mod image;
mod store;
mod thread;
mod trace;

pub use codec::Scrambler;
pub use disk::MemoryDisk;
pub use faults::{Fault, Faults, Operation};
pub use store::MemoryStore;
pub use thread::Thread;
pub use trace::{Counts, Trace};
