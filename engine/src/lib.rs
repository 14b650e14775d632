//! One Strandlog shard: its log, key heads, groups and recovery.
//!
//! A shard lives on one thread and knows no sockets. It reaches the disk, the
//! clock and its neighbours only through the traits in [`host`].

mod append;
mod budget;
mod cache;
pub mod catalog;
mod checkpoint;
mod cleaning;
mod counters;
mod figures;
mod files;
mod gaps;
mod group;
pub mod host;
mod log;
mod merging;
mod producers;
mod read;
mod recovery;
mod repair;
mod reserve;
mod retention;
mod shard;
pub mod signal;
mod stages;
mod tables;
mod tier;
mod topic;
mod trees;
pub mod uring;
pub mod verify;

pub use append::{Batch, Pending, Receipt, WaitFor};
pub use budget::Budget;
pub use group::{Consumer, Group, Handout, Leaving, Parcel, Wait};
pub use log::Ticket;
pub use producers::Sender;
pub use read::{Keys, Page, Read};
pub use retention::{Presence, Standing};
pub use shard::{Options, Parts, Shard};
pub use tier::Tiering;
