//! How a command ends, and the exit code that says so.

use std::process::ExitCode;

use strandlog_model::{Error, ErrorKind};

use crate::output;

/// Why a command ended before its work was done.
#[derive(Debug)]
pub enum Stop {
    /// Whoever read its output has seen enough, which is no failure.
    ClosedPipe,
    /// It failed.
    Failed(Error),
}

/// What a command, or a step of one, comes to.
pub type Done<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Reports a failure, and picks the exit code.
pub fn code(done: Done) -> ExitCode {
    let Err(Stop::Failed(error)) = done else { return ExitCode::SUCCESS };
    output::tell("error", error.message());
    ExitCode::from(match error.kind() {
        ErrorKind::BadInput => 2,
        ErrorKind::Conflict => 3,
        _ => 1,
    })
}
