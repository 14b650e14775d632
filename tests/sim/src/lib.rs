//! Runs the real engine on a simulated host.

pub mod host;
