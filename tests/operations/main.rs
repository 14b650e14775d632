//! What an operator sees of a real server: metrics, probes, logs, `top` and `doctor`.

#[path = "../harness/mod.rs"]
pub mod harness;

mod commands;
mod http;
mod package;
