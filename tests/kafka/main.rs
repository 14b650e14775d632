//! The Kafka gateway, through its port.

#![cfg(feature = "kafka")]

#[path = "../harness/mod.rs"]
pub mod harness;
pub mod peer;
pub mod scene;

mod connections;
mod signing_in;
mod topics;
mod versions;
