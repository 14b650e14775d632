//! Cuts a JSON document into rows without holding more than one.

use memchr::memchr3;
use strandlog_model::Result;

use super::{Rows, skip_remarks};
use crate::import::rows::{Sink, fault_on};
use crate::import::text::{Charset, Input, line_end};

/// Reads values that follow one another. Each element of an outermost array is a row.
pub fn read(
    input: &mut Input<'_>,
    charset: &mut Charset,
    rows: &mut Rows<'_>,
    sink: &mut impl Sink,
) -> Result<()> {
    let (mut array_line, mut had_array) = (None, false);
    let (mut number, mut compact) = (0, String::new());
    loop {
        let start = skip_remarks(input, 0)?;
        input.pass(start);
        let line = input.line();
        let len = match (input.peek(0)?, array_line) {
            (None, None) => return Ok(()),
            (None, Some(line)) => {
                return Err(fault_on(
                    line,
                    "this array is never closed; the file may be cut short",
                ));
            }
            (Some(b','), _) => 1,
            (Some(b']'), Some(_)) => {
                array_line = None;
                1
            }
            (Some(b'['), None) if had_array && rows.plan.shape.format.is_none() => {
                return Err(fault_on(
                    line,
                    "a second array starts here; give --format jsonl if each array is a row, \
                     or --format json if their elements are",
                ));
            }
            (Some(b'['), None) => {
                (array_line, had_array) = (Some(line), true);
                1
            }
            (Some(_), _) => {
                let len = value_len(input)?;
                let bytes = &input.rest()[..len];
                // A whole array may be on one line, so rows are counted instead.
                number += 1;
                match charset.decode(bytes) {
                    Ok(text) if line_end(bytes).is_none() => rows.take(text, line, number, sink)?,
                    Ok(text) => rows.take(on_one_line(text, &mut compact), line, number, sink)?,
                    Err(cause) => sink.bad(line, cause, bytes)?,
                }
                len
            }
        };
        input.pass(len);
    }
}

/// Where the value at the start of `input` ends, going by its brackets and quotes alone.
fn value_len(input: &mut Input<'_>) -> Result<usize> {
    let line = input.line();
    let broken = |fault| Err(fault_on(line, format_args!("the JSON that starts here {fault}")));
    if !matches!(input.peek(0)?, Some(b'{' | b'[' | b'"')) {
        let ends = |byte: &u8| byte.is_ascii_whitespace() || b",]{[".contains(byte);
        return input.find(1, |bytes| bytes.iter().position(ends));
    }
    let (mut at, mut depth) = (0, 0usize);
    loop {
        at = input.find(at, |bytes| bytes.iter().position(|byte| b"{}[]\"".contains(byte)))?;
        match input.peek(at)? {
            Some(b'{' | b'[') => depth += 1,
            Some(b'}' | b']') => depth -= 1,
            Some(_) => loop {
                at = input.find(at + 1, |bytes| memchr3(b'"', b'\\', b'\n', bytes))?;
                match input.peek(at)? {
                    Some(b'"') => break,
                    Some(b'\\') => at += 1,
                    _ => return broken("has a string that is not closed on its line"),
                }
            },
            None => return broken("is never closed; the file may be cut short"),
        }
        at += 1;
        if depth == 0 {
            return Ok(at);
        }
    }
}

/// `text` without the white space between its tokens, so that `read --raw` gives one a line.
fn on_one_line<'a>(text: &str, out: &'a mut String) -> &'a str {
    out.clear();
    let (mut in_string, mut escaped, mut gap) = (false, false, false);
    let in_word = |c: char| c.is_alphanumeric() || "+-.".contains(c);
    for character in text.chars() {
        if !in_string && character.is_ascii_whitespace() {
            gap = true;
            continue;
        }
        // `1 2` is malformed, and must not turn into `12`.
        if std::mem::take(&mut gap) && in_word(character) && out.ends_with(in_word) {
            out.push(' ');
        }
        in_string ^= character == '"' && !escaped;
        escaped = in_string && character == '\\' && !escaped;
        out.push(character);
    }
    out
}
