//! The command in a build without schemas.

use strandlog_model::{Error, ErrorKind};

use super::Command;
use crate::args::Global;
use crate::exit::Done;

/// Refuses the command.
pub async fn run(_: Command, _: &Global) -> Done {
    let message = "this build has no schemas; use one with the feature schemas";
    Err(Error::new(ErrorKind::Unsupported, message).into())
}
