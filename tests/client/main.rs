//! The Rust client against the real binary.

#[path = "../harness/mod.rs"]
pub mod harness;

mod admin;
mod append;
mod callbacks;
mod conditions;
mod connect;
mod consume;
mod entity;
mod example;
mod exclusive;
mod follow;
mod handler;
mod proxy;
mod read;
mod record;
mod relay;
mod resend;
mod scene;
mod shards;
mod snapshots;
mod stuck;
