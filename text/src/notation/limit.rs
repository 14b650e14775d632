//! Limits, and the words that lift them.

use strandlog_model::{Error, Result};

/// A limit, or the word that lifts it. Clap would take a plain `Option` for a flag without a value.
pub type Liftable<T> = Option<T>;

/// Reads a limit with `parse`, unless it is lifted.
pub fn unless_none<T>(
    parse: fn(&str) -> Result<T>,
) -> impl Fn(&str) -> Result<Liftable<T>> + Clone {
    move |text| match &*text.trim().to_ascii_lowercase() {
        "none" | "never" | "forever" | "unlimited" | "off" => Ok(None),
        _ => parse(text).map(Some),
    }
}

/// Reads a count.
pub fn number(text: &str) -> Result<u64> {
    text.trim().parse().map_err(|_| Error::bad_input(format!("{text:?} is not a whole number")))
}
