//! Reads a test as a user types it.

use super::decimal::Decimal;
use super::test::{Operand, Operator, Step, Test};

/// Levels in a field's path.
const LEVELS: usize = 32;

/// Each comes before those that it starts with.
const OPERATORS: [(&str, Operator); 7] = [
    ("==", Operator::Equal),
    ("=", Operator::Equal),
    ("!=", Operator::Unequal),
    ("<=", Operator::AtMost),
    ("<", Operator::Less),
    (">=", Operator::AtLeast),
    (">", Operator::Greater),
];

const SIGNS: [char; 4] = ['=', '!', '<', '>'];

/// What a word processor makes of quotes.
const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

/// And of a minus.
const DASHES: [char; 3] = ['−', '–', '—'];

/// What people put between the digits of a number.
const SEPARATORS: [char; 4] = [',', '_', '\'', '’'];

/// An error completes "the test …".
pub(super) fn parse(mut text: &str) -> Result<Test, String> {
    if text.trim_start().starts_with("$.") {
        return Err("starts with $.; leave that out, or quote the $ if it is a name".into());
    }
    let mut path = vec![take_step(&mut text)?];
    while let Some(rest) = text.strip_prefix('.') {
        text = rest;
        path.push(take_step(&mut text)?);
    }
    if path.len() > LEVELS {
        return Err(format!("names a field {} levels deep; the limit is {LEVELS}", path.len()));
    }
    let (operator, rest) = OPERATORS
        .iter()
        .find_map(|(sign, operator)| Some((*operator, text.strip_prefix(sign)?.trim())))
        .filter(|(_, rest)| !rest.starts_with(SIGNS))
        .ok_or("needs one of = != < <= > >= after its field, as in 'price >= 78000'")?;
    let operand = operand(rest)?;
    match &operand {
        Operand::Null if operator.orders() => Err("can compare with null only by = or !=".into()),
        Operand::Number(text) | Operand::Text(text)
            if (operator.orders() || matches!(operand, Operand::Number(_)))
                && Decimal::parse(text.as_bytes()).is_some_and(|number| !number.is_moderate()) =>
        {
            Err("has a number whose exponent is beyond a billion; if it is text, quote it".into())
        }
        _ => Ok(Test { path, operator, operand }),
    }
}

fn take_step(text: &mut &str) -> Result<Step, String> {
    if let Some(name) = take_quoted(text)? {
        return Ok(Step { name, index: None });
    }
    let end = text.find(|c| c == '.' || SIGNS.contains(&c)).unwrap_or(text.len());
    let name = text[..end].trim();
    *text = &text[end..];
    if name.is_empty() {
        return Err("lacks the name of a field, as in 'price >= 78000' or 'fill.size > 0'".into());
    }
    if name.contains(['[', ']']) {
        return Err("has brackets in a name; write an item as bids.0, or quote the name".into());
    }
    Ok(Step { name: name.to_owned(), index: name.parse().ok() })
}

fn operand(mut text: &str) -> Result<Operand, String> {
    let several = "give each test by itself, and all must hold";
    if let Some(quoted) = take_quoted(&mut text)? {
        return match text {
            "" => Ok(Operand::Text(quoted)),
            _ => Err(format!("goes on after its value; {several}")),
        };
    }
    let is_grouped = text.contains(SEPARATORS)
        && text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || "+-.".contains(c) || SEPARATORS.contains(&c));
    let is_dashed =
        text.strip_prefix(DASHES).is_some_and(|rest| Decimal::parse(rest.as_bytes()).is_some());
    match text {
        "" => Err("lacks a value; the empty text is \"\"".into()),
        "null" => Ok(Operand::Null),
        _ if Decimal::parse(text.as_bytes()).is_some() => Ok(Operand::Number(text.to_owned())),
        _ if is_dashed => {
            Err("has a dash before a number; use a plain -, or quote it as text".into())
        }
        _ if is_grouped => {
            Err("has separators in a number; write it like 78000.5, or quote it as text".into())
        }
        _ if text.contains(|c: char| c.is_whitespace() || SIGNS.contains(&c)) => {
            Err(format!("has a space or an operator in its value; quote the value, or {several}"))
        }
        _ => Ok(Operand::Text(text.to_owned())),
    }
}

/// Takes a string off `text` if one is next, and the spaces around it. In double quotes it has
/// JSON's escapes, and in single quotes none.
fn take_quoted(text: &mut &str) -> Result<Option<String>, String> {
    let start = text.trim_start();
    let (quoted, rest) = if let Some(inner) = start.strip_prefix('\'') {
        let (quoted, rest) = inner.split_once('\'').ok_or("has a quote that is not closed")?;
        (quoted.to_owned(), rest)
    } else if start.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(start).into_iter::<String>();
        let quoted = strings.next().and_then(Result::ok);
        let quoted =
            quoted.ok_or("has a quote that is not closed, or an escape that JSON lacks")?;
        (quoted, &start[strings.byte_offset()..])
    } else if start.starts_with(CURLY_QUOTES) {
        return Err("has curly quotes; use straight ones".into());
    } else {
        return Ok(None);
    };
    *text = rest.trim_start();
    Ok(Some(quoted))
}
