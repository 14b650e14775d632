//! The text that the command line and the HTTP gateway read and write, so that both mean the
//! same by a line, a duration, a size or a time.
//!
//! It knows no terminal and no socket of its own, and names no extension.

pub mod input;
pub mod json;
pub mod notation;
pub mod output;
pub mod schema;
