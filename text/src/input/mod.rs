//! The lines that programs send: records to append, and answers to delivered ones.

pub mod answer;
pub mod append;
pub mod record;
pub mod start;

use strandlog_model::Error;

use crate::json;

/// The row in a line of JSON Lines, unless the line is blank or a remark.
#[inline]
pub fn row(line: &[u8]) -> Option<&[u8]> {
    // Files that were joined end to end have a byte-order mark at each start.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let start = line.trim_ascii_start();
    (!(start.is_empty() || is_remark(start) || start == b"\x1a")).then_some(line)
}

/// A comment or a Markdown fence, neither of which can start a value.
#[inline]
pub fn is_remark(line: &[u8]) -> bool {
    line.starts_with(b"//") || line.starts_with(b"#") || line.starts_with(b"```")
}

/// The error for a row that is no JSON object.
pub fn malformed(error: &serde_json::Error) -> Error {
    Error::bad_input(if error.is_data() {
        "the row is not a JSON object, so it has no fields".to_owned()
    } else {
        format!("the row is not valid JSON: {} at its byte {}", json::fault(error), error.column())
    })
}
