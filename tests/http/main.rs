//! The HTTP gateway and the console, as their users meet them on the real binary.

#![cfg(feature = "http")]

#[path = "../harness/mod.rs"]
pub mod harness;

mod admin;
mod append;
mod browse;
mod conform;
mod connections;
mod console;
mod consume;
mod curl;
mod events;
mod exchange;
mod guard;
mod openapi;
pub mod peer;
mod read;
mod records;
#[cfg(feature = "schemas")]
mod schemas;
mod tokens;
