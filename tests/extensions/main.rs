//! The extension points as users meet them: in an embedded server, at the command line, and in a lean build.

#[path = "../harness/mod.rs"]
pub mod harness;

#[cfg(all(feature = "schemas", feature = "standard"))]
mod commands;
mod embedded;
#[cfg(not(any(feature = "schemas", feature = "standard", feature = "wasm")))]
mod lean;
