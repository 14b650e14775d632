//! JSON Lines, and JSON documents whose values or array elements are the rows.

mod document;
mod fields;

use serde::de::IgnoredAny;
use strandlog_model::Result;
use strandlog_model::record::Body;
use strandlog_model::translation::Written;
use strandlog_text::input::record::{Advice, RecordLine};
use strandlog_text::input::{is_remark, malformed, row};

use self::fields::Fields;
use super::Typing;
use super::args::Format;
use super::plan::{Labeller, Plan};
use super::rows::Sink;
use super::text::{Charset, Input, line_end};

const ADVICE: Advice = Advice {
    on_no_key: "to make keys from its fields, give a template like --key 'topic/{field}'",
    on_other_fields: "give --key to store the row as the value",
};

/// Reads JSON to its end.
pub fn read(
    input: &mut Input<'_>,
    charset: &mut Charset,
    plan: &Plan,
    typing: &mut Typing,
    stem: &str,
    sink: &mut impl Sink,
) -> Result<()> {
    let mut rows = Rows {
        plan,
        typing,
        labeller: Labeller::new(plan, stem),
        fields: Fields::new(&plan.fields),
        whole: RecordLine::new(plan.times(), ADVICE),
    };
    let is_document = match plan.shape.format {
        Some(format) => format == Format::Json,
        None => is_document(input)?,
    };
    if is_document {
        return document::read(input, charset, &mut rows, sink);
    }
    while input.begin_line()? {
        let len = input.find(0, line_end)?;
        let (line, bytes) = (input.line(), &input.rest()[..len]);
        if let Some(bytes) = row(bytes) {
            match charset.decode(bytes) {
                Ok(text) => rows.take(text, line, line, sink)?,
                Err(cause) => sink.bad(line, cause, bytes)?,
            }
        }
        input.pass_line(len);
    }
    Ok(())
}

/// Makes records of JSON texts.
struct Rows<'a> {
    plan: &'a Plan,
    typing: &'a mut Typing,
    labeller: Labeller<'a>,
    fields: Fields<'a>,
    whole: RecordLine,
}

impl Rows<'_> {
    /// Passes one row to `sink`. `number` is its `{_line}`.
    #[inline]
    fn take(&mut self, text: &str, line: u64, number: u64, sink: &mut impl Sink) -> Result<()> {
        let parts = match self.plan.key {
            Some(_) => Ok(Some((
                None,
                Body { value: Some(text.as_bytes()), ..Body::default() },
                Written::Json,
            ))),
            None => self.whole.read(text),
        };
        let Some(parts) = parts.transpose() else { return Ok(()) };
        let record = parts.and_then(|(expect, body, written)| {
            if !self.plan.fields.is_empty() {
                self.fields.read(text)?;
            } else if self.plan.key.is_some() {
                serde_json::from_str::<IgnoredAny>(text).map_err(|error| malformed(&error))?;
            }
            Ok((
                expect,
                self.labeller.label(body, number, |index| self.fields.get(index))?,
                written,
            ))
        });
        let record = match record {
            Ok((expect, body, written)) => {
                self.typing.json(body, written)?.map(|body| (expect, body))
            }
            Err(cause) => Err(cause),
        };
        match record {
            Ok((expect, body)) => sink.record(line, expect, &body),
            Err(cause) => sink.bad(line, cause, text.as_bytes()),
        }
    }
}

/// Whether the values are laid out in any way but one to a line.
fn is_document(input: &mut Input<'_>) -> Result<bool> {
    let start = skip_remarks(input, 0)?;
    if input.peek(start)? == Some(b'[') {
        return Ok(true);
    }
    let end = input.find(start, line_end)?;
    let line = String::from_utf8_lossy(&input.rest()[start..end]);
    let mut values = serde_json::Deserializer::from_str(&line).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => Ok(line[values.byte_offset()..].trim_start().starts_with(['{', ','])),
        // Either it goes on in the next line, or it is a line that was cut short.
        Some(Err(error)) if error.is_eof() => {
            let next = skip_remarks(input, end)?;
            let flush_left = matches!(input.rest().get(next - 1), Some(b'\n' | b'\r'));
            Ok(input.peek(next)?.is_some_and(|byte| byte != b'{' || !flush_left))
        }
        _ => Ok(false),
    }
}

/// The first place at or after `at` that is neither white space nor a remark.
pub fn skip_remarks(input: &mut Input<'_>, mut at: usize) -> Result<usize> {
    loop {
        at = input.find(at, |bytes| bytes.iter().position(|byte| !byte.is_ascii_whitespace()))?;
        if !matches!(input.peek(at)?, Some(b'/' | b'#' | b'`')) {
            return Ok(at);
        }
        let end = input.find(at, line_end)?;
        if !is_remark(&input.rest()[at..end]) {
            return Ok(at);
        }
        at = end;
    }
}
