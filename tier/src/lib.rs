//! What Strandlog keeps in an object store. `docs/store.md` explains it.
//!
//! A [`Chain`] of numbered links says what the store holds and who may add to it. Some links
//! are [`Manifest`]s, which name a [`Replica`] of each file. It knows no disk, clock or task.

#[cfg(feature = "bucket")]
mod bucket;
mod chain;
#[cfg(feature = "bucket")]
#[doc(hidden)]
pub mod fuzzing;
mod link;
mod manifest;
#[cfg(feature = "bucket")]
mod object;
mod replica;
mod store;
mod takeover;

#[cfg(feature = "bucket")]
pub use bucket::{Bucket, Holding};
pub use chain::Chain;
pub use link::{Body, Head, Mark};
pub use manifest::{Listing, Manifest};
pub use replica::{Chunk, Replica, ReplicaId};
pub use store::{Names, Request, Store};
