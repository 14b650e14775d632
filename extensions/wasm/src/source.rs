//! From a module's file to its binary form.

use std::borrow::Cow;

use strandlog_model::limits::MODULE_BYTES;
use strandlog_model::{Error, Result};
use wast::Wat;
use wast::parser::{self, ParseBuffer};

use crate::failure::clipped;

/// Bytes in a module's text. The parser's time can grow with the square of that.
const TEXT_BYTES: usize = 1 << 20;

/// The module in `file`, which is binary, or text in UTF-8 or, with a byte order mark, UTF-16.
pub(crate) fn binary(file: &[u8]) -> Result<Cow<'_, [u8]>> {
    check_size(file.len(), MODULE_BYTES, "build it for release, without debug info")?;
    if file.starts_with(b"\0asm") {
        return Ok(Cow::Borrowed(file));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
    if is_malformed || text.contains('\0') {
        return Err(Error::bad_input(
            "the file is neither a WASM binary nor UTF-8 text; build it for \
             wasm32-unknown-unknown, or save it as UTF-8",
        ));
    }
    check_size(text.len(), TEXT_BYTES, "that is for text, so add it as a .wasm file")?;
    let assemble = || parser::parse::<Wat<'_>>(&ParseBuffer::new(&text)?)?.encode();
    assemble().map(Cow::Owned).map_err(|error| {
        let (line, column) = error.span().linecol_in(&text);
        let (line, column, why) = (line + 1, column + 1, clipped(&error.message()));
        Error::bad_input(format!("the file is not WASM text: line {line}, column {column}: {why}"))
    })
}

fn check_size(len: usize, limit: usize, advice: &str) -> Result<()> {
    let message = || format!("the module is {len} bytes; the limit is {limit} bytes; {advice}");
    if len <= limit { Ok(()) } else { Err(Error::bad_input(message())) }
}
