//! What commands print: results on stdout, and notes and errors on stderr.

mod confirm;
mod facts;
pub mod gap;
mod progress;
mod stdout;
pub mod table;
pub mod trouble;

use std::fmt::Display;
use std::io::{self, Write};

pub use strandlog_text::output::csv::Sheet;
pub use strandlog_text::output::{Facts, count, escape, record, report, results, time};

pub use self::confirm::confirm;
pub use self::facts::Print;
pub use self::progress::Progress;
pub use self::stdout::{Out, is_closed, is_terminal};

/// Writes one line to stderr. If that fails, there is nowhere left to say so.
pub fn tell(label: &str, message: impl Display) {
    let line = format!("{label}: {}\n", escape::text(&message.to_string()));
    _ = io::stderr().write_all(line.as_bytes());
}
