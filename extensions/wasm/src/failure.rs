//! Why a call has no answer, in words for the module's author.

use std::fmt;

use strandlog_model::limits::{REASON_BYTES, VALUE_BYTES};
use strandlog_model::{Error, ErrorKind};
use wasmtime::Trap;

use crate::limits;

/// What ends a call, and its instance.
#[derive(Debug)]
pub(crate) enum Failure {
    /// It has used up this much.
    Fuel(u64),
    Memory {
        wanted: usize,
        limit: usize,
    },
    Table {
        wanted: usize,
    },
    Stack,
    /// Its output has this many bytes.
    Output(usize),
    /// With what the module left as its reason, if anything.
    Trap(Trap, String),
    /// The module did what the ABI forbids. It completes "the module …".
    Breach(String),
    /// The server could not do its part.
    Host(String),
}

impl Failure {
    /// Of a call that had `fuel`.
    #[cold]
    pub(crate) fn of(error: wasmtime::Error, fuel: u64) -> Self {
        match error.downcast_ref::<Trap>() {
            Some(Trap::OutOfFuel) => Self::Fuel(fuel),
            Some(Trap::StackOverflow) => Self::Stack,
            Some(&trap) => Self::Trap(trap, String::new()),
            None => error.downcast().unwrap_or_else(|error| Self::Host(clipped(&error))),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fuel(fuel) => {
                write!(f, "the module ran out of fuel, of which it had {fuel}; it may be in a loop")
            }
            Self::Memory { wanted, limit } => write!(
                f,
                "the module wants {wanted} bytes of memory; the limit for this call is {limit} bytes"
            ),
            Self::Table { wanted } => {
                let limit = limits::TABLE_ENTRIES;
                write!(f, "the module wants a table of {wanted} entries; the limit is {limit}")
            }
            Self::Stack => {
                let limit = limits::STACK_BYTES;
                write!(f, "the module ran out of stack; the limit is {limit} bytes")
            }
            Self::Output(len) => {
                write!(f, "the module's output is {len} bytes; the limit is {VALUE_BYTES} bytes")
            }
            Self::Trap(trap, reason) => {
                let trap = trap.to_string();
                write!(f, "the module trapped: {}", trap.trim_start_matches("wasm trap: "))?;
                if reason.is_empty() { Ok(()) } else { write!(f, "; it says: {reason}") }
            }
            Self::Breach(what) => write!(f, "the module {what}"),
            Self::Host(why) => write!(f, "cannot run the module: {why}"),
        }
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::Trap(..) | Failure::Breach(_) | Failure::Host(_) => ErrorKind::Failed,
            _ => ErrorKind::Limit,
        };
        Self::new(kind, failure.to_string())
    }
}

/// The start of some text of a module's making, as one line.
pub(crate) fn reason(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(REASON_BYTES + 3)]);
    text[..text.floor_char_boundary(REASON_BYTES)].replace(char::is_control, " ").trim().to_owned()
}

/// The same for a message that may quote a module.
pub(crate) fn clipped(message: &dyn fmt::Display) -> String {
    reason(format!("{message:#}").as_bytes())
}
