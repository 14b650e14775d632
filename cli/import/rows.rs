//! Turns one stream of bytes into records and bad rows.

use std::io::Read;

use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version};

use super::args::Format;
use super::plan::Plan;
use super::text::{self, Input};
use super::{Typing, json, table};

/// Takes the rows of a stream, in order. An error ends the reading.
pub trait Sink {
    /// Whether values matter. If not, one that is sure to fit its limit may be left out.
    fn wants_values(&self) -> bool;

    /// A valid record, and the version that its key must be at.
    fn record(&mut self, line: u64, expect: Option<Version>, body: &Body<'_>) -> Result<()>;

    /// A row that makes no record. The rows after it can still be read.
    fn bad(&mut self, line: u64, cause: Error, row: &[u8]) -> Result<()>;

    /// A guess about the stream that the user should be able to check.
    fn note(&mut self, text: String);
}

/// A stream, and what is known of it.
pub struct Stream<'a> {
    /// Its bytes.
    pub bytes: Box<dyn Read + 'a>,
    /// The text of `{_file}`.
    pub stem: &'a str,
    /// Its next bytes may be a long time coming, so no row may wait for them.
    pub live: bool,
}

/// Reads all of `stream`. An error is one that no later row can make up for.
pub fn read(
    stream: Stream<'_>,
    plan: &Plan,
    typing: &mut Typing,
    sink: &mut impl Sink,
) -> Result<()> {
    let (mut input, mut charset) = text::open(stream.bytes, stream.live, &plan.shape)?;
    let is_json = match plan.shape.format {
        Some(format) => matches!(format, Format::Json | Format::Jsonl),
        None => plan.shape.delimiter.is_none() && looks_like_json(&mut input)?,
    };
    if is_json {
        json::read(&mut input, &mut charset, plan, typing, stream.stem, sink)?;
    } else {
        table::read(&mut input, &mut charset, plan, typing, stream.stem, sink)?;
    }
    if charset.fell_back() {
        sink.note("is not UTF-8, and was read as Windows-1252; --encoding names another".into());
    }
    Ok(())
}

fn looks_like_json(input: &mut Input<'_>) -> Result<bool> {
    let first = json::skip_remarks(input, 0)?;
    Ok(match input.peek(first)? {
        Some(b'{') => true,
        // A table may start with a bracket too, as in `[id],[name]`.
        Some(b'[') => {
            let second = json::skip_remarks(input, first + 1)?;
            matches!(input.peek(second)?, Some(b'{' | b'[' | b']' | b'"' | b'-' | b'0'..=b'9'))
        }
        _ => false,
    })
}

/// The error for a fault on `line`.
pub fn fault_on(line: u64, fault: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("line {line}: {fault}"))
}
