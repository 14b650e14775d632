//! Why a value does not fit, or a version does not follow, and where.

use std::fmt::{self, Write};

use strandlog_model::Error;

use crate::limits;

/// A reason, and the path to its field, which grows on the way out.
#[derive(Debug)]
pub struct Misfit(Box<Detail>);

#[derive(Debug)]
struct Detail {
    /// Innermost first.
    path: Vec<String>,
    reason: String,
}

/// The result of looking at a value.
pub type Fit<T = ()> = Result<T, Misfit>;

/// An error with `reason`, which goes on from "the field x".
#[cold]
pub fn misfit<T>(reason: impl fmt::Display) -> Fit<T> {
    Err(Misfit::new(reason))
}

impl Misfit {
    #[cold]
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(Box::new(Detail { path: Vec::new(), reason: reason.to_string() }))
    }

    pub fn too_deep() -> Self {
        Self::new(format_args!("is nested more than {} levels deep", limits::DEPTH))
    }

    pub fn too_costly() -> Self {
        Self::new("takes more steps to check than its size allows")
    }

    /// The same, seen from the object that has it under `name`.
    #[cold]
    pub fn under(mut self, name: &str) -> Self {
        self.0.path.push(format!(".{}", brief(name)));
        self
    }

    /// The same, seen from the array that has it at `index`.
    #[cold]
    pub fn at(mut self, index: impl fmt::Display) -> Self {
        self.0.path.push(format!("[{index}]"));
        self
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Detail { path, reason } = &*self.0;
        if path.is_empty() {
            return write!(f, "the value {reason}");
        }
        let mut text: String = path.iter().rev().take(12).map(String::as_str).collect();
        if path.len() > 12 {
            text.write_char('…')?;
        }
        write!(f, "the field {:?} {reason}", text.strip_prefix('.').unwrap_or(&text))
    }
}

impl From<Misfit> for Error {
    fn from(misfit: Misfit) -> Self {
        Self::bad_input(misfit.to_string())
    }
}

/// As much of a user's `text` as a message should hold.
pub fn brief(text: &str) -> String {
    cut(text, 60)
}

/// The first `most` characters of `text`.
pub fn cut(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.into(), |(at, _)| format!("{}…", &text[..at]))
}
