//! The value that a command is given: its last argument, or else all of stdin.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;

use strandlog_model::{Error, Result, limits};

use crate::output;

/// The bytes of `argument` or of stdin. `advice` says what to do with too many.
pub fn take(argument: Option<OsString>, advice: &str) -> Result<Vec<u8>> {
    if let Some(argument) = argument {
        return Ok(argument.into_vec());
    }
    if io::stdin().is_terminal() {
        output::tell("note", "reading the value from the terminal; Ctrl-D ends it");
    }
    let (mut value, limit) = (Vec::new(), limits::VALUE_BYTES);
    let read = io::stdin().take(limit as u64 + 1).read_to_end(&mut value);
    if read.map_err(|error| Error::io("read stdin", &error))? > limit {
        return Err(Error::bad_input(format!(
            "the value on stdin is over the limit of {limit} bytes; {advice}"
        )));
    }
    Ok(value)
}
