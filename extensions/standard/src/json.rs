//! Steps through JSON text in place, so that numbers keep their digits and no tree is built.
//!
//! A [`Cursor`] is safe on any bytes, and right on those that [`check`] accepts.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// `value` without the byte order mark that an editor may have put in front.
pub(crate) fn unmarked(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\xef\xbb\xbf").unwrap_or(value)
}

/// Says why `text` is not one JSON value. It does not recurse, however deep that is.
pub(crate) fn check(text: &[u8]) -> Result<(), String> {
    let text = str::from_utf8(text).map_err(|error| error.to_string())?;
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| error.to_string())
}

/// What the string `quoted` says. `None` if it is no string, or holds half of a surrogate pair.
pub(crate) fn unquote(quoted: &[u8]) -> Option<Cow<'_, [u8]>> {
    let inner = quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if !inner.contains(&b'\\') {
        return Some(Cow::Borrowed(inner));
    }
    serde_json::from_slice::<String>(quoted).ok().map(|text| Cow::Owned(text.into_bytes()))
}

/// A place in JSON text.
pub(crate) struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// How many bytes lie behind it.
    pub(crate) fn at(&self) -> usize {
        self.at
    }

    /// Moves to the next byte that is not white space, and gives it.
    pub(crate) fn peek(&mut self) -> Option<u8> {
        while self.text.get(self.at)?.is_ascii_whitespace() {
            self.at += 1;
        }
        Some(self.text[self.at])
    }

    /// Passes `byte` if that comes next.
    pub(crate) fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// In an object, moves to the next member's value and gives its name, in quotes. At the end
    /// it leaves the object.
    pub(crate) fn next_member(&mut self) -> Option<&'a [u8]> {
        self.take(b',');
        if self.take(b'}') || self.peek()? != b'"' {
            return None;
        }
        let name = self.value();
        self.take(b':').then_some(name)
    }

    /// In an array, moves to the next item. At the end it leaves the array.
    pub(crate) fn next_item(&mut self) -> bool {
        self.take(b',');
        !self.take(b']') && self.peek().is_some()
    }

    /// Passes one value, and gives its text. That is empty only at the end.
    pub(crate) fn value(&mut self) -> &'a [u8] {
        let first = self.peek();
        let start = self.at;
        match first {
            None => {}
            Some(b'"') => self.pass_string(),
            Some(b'{' | b'[') => self.pass_nested(),
            Some(_) => {
                let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
                let rest = &self.text[start + 1..];
                self.at += 1 + rest.iter().position(ends).unwrap_or(rest.len());
            }
        }
        &self.text[start..self.at]
    }

    fn pass_string(&mut self) {
        let mut at = self.at + 1;
        while let Some(len) = self.text.get(at..).and_then(|s| memchr::memchr2(b'"', b'\\', s)) {
            at += len + 1;
            if self.text[at - 1] == b'"' {
                self.at = at;
                return;
            }
            at += 1;
        }
        self.at = self.text.len();
    }

    fn pass_nested(&mut self) {
        let mut depth = 0_usize;
        while let Some(byte) = self.text.get(self.at) {
            match byte {
                b'"' => {
                    self.pass_string();
                    continue;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return;
            }
        }
    }
}
