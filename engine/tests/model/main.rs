//! The real engine on a simulated host, checked against plain models.
//!
//! A failure prints its seed. `STRANDLOG_SEED=n` runs that one again, and
//! `STRANDLOG_SEEDS=n` runs each seeded test with `n` of them.

mod appends;
mod buffered;
mod callbacks;
mod cleaning;
mod cluster;
mod coding;
mod extensions;
mod faults;
mod groups;
mod host;
mod reads;
mod repair;
mod retention;
mod rig;
mod seeds;
mod tier;
