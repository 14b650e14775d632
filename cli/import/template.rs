//! Templates such as `orders/{direction}/{id}`, which make a key or an id from a row's fields.

use strandlog_model::{Error, Result};

/// A parsed template.
#[derive(Debug)]
pub struct Template(Vec<Part>);

#[derive(Debug, PartialEq)]
enum Part {
    Text(String),
    /// An index into the names that all of an import's templates share.
    Field(usize),
    File,
    Line,
}

impl Template {
    /// Reads `text`, and adds the fields that it names to `fields`.
    pub fn parse(text: &str, fields: &mut Vec<String>) -> Result<Self> {
        let refuse = |why: &str| Error::bad_input(format!("the template {text:?} {why}"));
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some(at) = rest.find(['{', '}']) {
            parts.push(Part::Text(rest[..at].to_owned()));
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                parts.push(Part::Text(brace.to_owned()));
                rest = after;
                continue;
            }
            let closed =
                after.split_once('}').filter(|(name, _)| brace == "{" && !name.contains('{'));
            let Some((name, after)) = closed else {
                return Err(refuse(
                    "has an unpaired brace; write {field}, or {{ and }} for braces",
                ));
            };
            parts.push(match name.trim() {
                "" => return Err(refuse("has {} with no field's name in it")),
                "_file" => Part::File,
                "_line" => Part::Line,
                name => Part::Field(field_index(fields, name)),
            });
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        if parts.is_empty() { Err(refuse("is empty")) } else { Ok(Self(parts)) }
    }

    /// Whether it gives the same text for every row of every file.
    pub fn is_constant(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// Whether only a row's place decides the text, and whether the file's name is part of that.
    pub fn by_place(&self) -> Option<bool> {
        let named = self.0.iter().any(|part| matches!(part, Part::Field(_)));
        (!named).then(|| self.0.contains(&Part::File))
    }

    /// Replaces the content of `out` with the text for one row.
    #[inline]
    pub fn fill<'a>(
        &self,
        out: &mut Vec<u8>,
        file: &str,
        line: u64,
        field: impl Fn(usize) -> &'a str,
    ) {
        out.clear();
        for part in &self.0 {
            match part {
                Part::Text(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field(index) => put_level(out, field(*index)),
                Part::File => put_level(out, file),
                Part::Line => out.extend_from_slice(itoa::Buffer::new().format(line).as_bytes()),
            }
        }
    }
}

/// The place of `name` in `fields`, to which it is added if it is new.
pub fn field_index(fields: &mut Vec<String>, name: &str) -> usize {
    fields.iter().position(|known| known == name).unwrap_or_else(|| {
        fields.push(name.to_owned());
        fields.len() - 1
    })
}

/// Whether two names differ only in case, spaces, `_` and `-`.
pub fn same_name(one: &str, other: &str) -> bool {
    one == other || (letters(one).eq(letters(other)) && letters(one).next().is_some())
}

/// What counts of a name.
pub fn letters(name: &str) -> impl Iterator<Item = char> {
    let counts = |c: &char| !c.is_whitespace() && !matches!(c, '_' | '-');
    name.chars().filter(counts).flat_map(char::to_lowercase)
}

/// Appends `text` so that it stays within one level, and different texts stay different.
#[inline]
fn put_level(out: &mut Vec<u8>, text: &str) {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'/' | b'*' | b'%')) {
        return out.extend_from_slice(text.as_bytes());
    }
    for character in text.chars() {
        let reserved = matches!(character, '/' | '*' | '%') || character.is_control();
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            if reserved {
                out.extend([b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
            } else {
                out.push(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_fills_exactly_one_level() {
        let (mut fields, mut out) = (Vec::new(), Vec::new());
        let template = Template::parse("t/{a}/{{{ a }}}/{_file}:{_line}", &mut fields).unwrap();
        template.fill(&mut out, "f", 7, |_| "é/*%\n\u{85}");
        assert_eq!(str::from_utf8(&out), Ok("t/é%2F%2A%25%0A%C2%85/{é%2F%2A%25%0A%C2%85}/f:7"));
        assert_eq!(fields, ["a"]);
    }

    #[test]
    fn a_malformed_template_is_refused() {
        for text in ["", "t/{a", "t/a}", "t/{}", "t/{a{b}", "t/}a}"] {
            assert!(Template::parse(text, &mut Vec::new()).is_err(), "{text}");
        }
    }
}
