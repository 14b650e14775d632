//! The Kafka gateway, through its port.

#![cfg(feature = "kafka")]

#[path = "../harness/mod.rs"]
pub mod harness;
pub mod peer;
pub mod records;
pub mod scene;

mod commits;
mod connections;
mod fetching;
mod fixtures;
mod groups;
mod hooks;
mod member;
mod numbers;
mod offsets;
mod producing;
mod rates;
mod refusals;
mod retries;
mod signing_in;
mod stock;
mod topics;
mod versions;
