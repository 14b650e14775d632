//! The server as its surroundings meet it: bad peers, busy ports, damaged files and limits.

#[path = "../harness/mod.rs"]
pub mod harness;

mod credit;
mod crowds;
mod descriptors;
mod files;
mod full_disk;
mod mount;
mod peer;
mod protocol;
mod scale;
mod surroundings;
mod waits;
