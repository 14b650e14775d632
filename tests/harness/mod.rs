//! Runs the real binary: a server in a temporary directory, and commands against it.
//!
//! A test binary takes it with `#[path = "../harness/mod.rs"] pub mod harness;`.
//! The `pub` keeps the parts that one binary does not use from counting as dead code.

mod etcd;
mod minio;
mod port;
mod process;
mod server;

pub use etcd::Etcd;
pub use minio::Minio;
pub use port::Port;
pub use process::{Finished, Running, answers, command, run};
pub use server::Server;

use std::time::{Duration, Instant};

/// How long a test waits for anything before it fails. Only a hang comes near it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `holds`, and fails the test with `what` if that never happens.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
