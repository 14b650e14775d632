//! What commands print: results on stdout, and notes and errors on stderr.

mod confirm;
mod csv;
pub mod escape;
mod facts;
pub mod gap;
mod headers;
mod progress;
pub mod record;
mod stdout;
pub mod table;
pub mod time;

use std::fmt::Display;
use std::io::{self, Write};

pub use self::confirm::confirm;
pub use self::csv::Sheet;
pub use self::facts::Facts;
pub use self::progress::Progress;
pub use self::stdout::{Out, is_closed};

/// Writes one line to stderr. If that fails, there is nowhere left to say so.
pub fn tell(label: &str, message: impl Display) {
    let line = format!("{label}: {}\n", escape::text(&message.to_string()));
    _ = io::stderr().write_all(line.as_bytes());
}

/// A number and its noun, such as "1 record" or "2 records".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
