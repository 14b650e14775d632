//! Splits JSON text into tokens.

use std::cell::Cell;
use std::collections::HashSet;

use super::{Buffers, Document, Node, Sort, Token};
use crate::limits;
use crate::misfit::{Fit, Misfit, brief, misfit};
use crate::number::Exact;

/// Buffers that one large value has blown up are not kept.
const KEPT_TOKENS: usize = 1 << 14;

impl Buffers {
    /// Reads `bytes`, which must be one JSON value.
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8]) -> Fit<Document<'a>> {
        if bytes.len() > limits::JSON_BYTES {
            return misfit(format_args!("has more than {} bytes", limits::JSON_BYTES));
        }
        let Ok(text) = str::from_utf8(bytes) else { return misfit("is not JSON, nor UTF-8 text") };
        self.tokens.clear();
        self.unescaped.clear();
        let mut parser = Parser { text, at: 0, longest_path: 0, out: self };
        parser.value(0, 0)?;
        if parser.peek().is_some() {
            return parser.expected("its end");
        }
        let longest_path = parser.longest_path;
        Ok(Document { longest_path, ..self.document(text) })
    }

    /// Makes a document of the one string `text`.
    pub fn string<'a>(&'a mut self, text: &'a str) -> Document<'a> {
        self.tokens.clear();
        self.unescaped = format!("\"{text}\"");
        let end = self.unescaped.len() as u32;
        self.tokens.push(Token { sort: Sort::String, start: 0, end, inner: 0, len: 0 });
        self.document(&self.unescaped)
    }

    /// Gives back the memory of a large value.
    #[inline]
    pub fn trim(&mut self) {
        if self.tokens.capacity().max(self.unescaped.capacity() / 16) > KEPT_TOKENS {
            *self = Self::default();
        }
    }

    fn document<'a>(&'a self, text: &'a str) -> Document<'a> {
        let (steps, stack) = (Cell::new(usize::MAX), Cell::new(0));
        let Self { tokens, unescaped } = self;
        Document { text, tokens, unescaped, longest_path: 0, steps, stack }
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    longest_path: usize,
    out: &'a mut Buffers,
}

impl Parser<'_> {
    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is no white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.byte() {
            self.at += 1;
        }
        self.byte()
    }

    #[inline]
    fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.byte() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn push(&mut self, sort: Sort, start: usize, inner: usize, len: usize) {
        let [start, end, inner, len] = [start, self.at, inner, len].map(|it| it as u32);
        self.out.tokens.push(Token { sort, start, end, inner, len });
    }

    #[inline(always)]
    fn value(&mut self, depth: usize, path: usize) -> Fit {
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'{') => self.container(Sort::Object, b'}', depth + 1, path),
            Some(b'[') => self.container(Sort::Array, b']', depth + 1, path),
            _ => self.word(),
        }
    }

    fn word(&mut self) -> Fit {
        let (start, words) = (self.at, ["null", "true", "false"]);
        let Some(word) = words.iter().find(|word| self.text[start..].starts_with(**word)) else {
            return self.expected("a value");
        };
        self.at += word.len();
        self.push(if *word == "null" { Sort::Null } else { Sort::Boolean }, start, 0, 0);
        Ok(())
    }

    fn container(&mut self, sort: Sort, close: u8, depth: usize, path: usize) -> Fit {
        if depth > limits::DEPTH {
            return Err(Misfit::too_deep());
        }
        let (index, mut len) = (self.out.tokens.len(), 0);
        // One bit for each name, so that most objects are seen to repeat none without a search.
        let (mut marks, mut may_repeat) = (0u128, false);
        self.push(sort, self.at, 0, 0);
        self.at += 1;
        while len > 0 || self.peek() != Some(close) {
            let mut path = path;
            if sort == Sort::Object {
                if self.peek() != Some(b'"') {
                    return self.expected("a name in double quotes");
                }
                let start = self.at;
                self.string()?;
                let name = &self.text.as_bytes()[start..self.at];
                let ends = usize::from(name[1]) * 7 + usize::from(name[name.len() - 2]) * 13;
                let mark = 1 << ((ends + name.len()) % 128);
                may_repeat |=
                    marks & mark != 0 || self.out.tokens.last().is_some_and(|it| it.len > 0);
                (marks, path) = (marks | mark, path + name.len());
                self.longest_path = self.longest_path.max(path);
                if self.peek() != Some(b':') {
                    return self.expected("a colon");
                }
                self.at += 1;
            }
            self.value(depth, path)?;
            len += 1;
            match self.peek() {
                Some(b',') => self.at += 1,
                Some(byte) if byte == close => break,
                _ => return self.expected(&format!("a comma or {}", char::from(close))),
            }
        }
        self.at += 1;
        let inner = (self.out.tokens.len() - index - 1) as u32;
        let token = &mut self.out.tokens[index];
        (token.end, token.inner, token.len) = (self.at as u32, inner, len);
        if may_repeat { self.refuse_repeats(index) } else { Ok(()) }
    }

    /// Readers differ on which of two members with one name counts.
    fn refuse_repeats(&self, index: usize) -> Fit {
        let object = Node { document: &self.out.document(self.text), index };
        let (mut few, mut many) = ([""; 24], HashSet::new());
        for (place, (name, _)) in object.members().enumerate() {
            let is_repeat = if object.count() <= few.len() {
                few[place] = name;
                few[..place].contains(&name)
            } else {
                !many.insert(name)
            };
            if is_repeat {
                return misfit(format_args!("has the name {:?} twice in one object", brief(name)));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self) -> Fit {
        let (start, mut has_escapes) = (self.at, false);
        self.at += 1;
        loop {
            let rest = self.text.as_bytes().get(self.at..).unwrap_or_default();
            let special = rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' '));
            self.at += special.unwrap_or(rest.len());
            match self.byte() {
                Some(b'"') => break,
                Some(b'\\') => (self.at, has_escapes) = (self.at + 2, true),
                _ => return self.expected("a closing quote"),
            }
        }
        self.at += 1;
        if has_escapes {
            return self.unescape(start);
        }
        self.push(Sort::String, start, 0, 0);
        Ok(())
    }

    fn unescape(&mut self, start: usize) -> Fit {
        let Ok(text) = serde_json::from_str::<String>(&self.text[start..self.at]) else {
            self.at = start;
            return self.expected("a string with valid escapes");
        };
        self.push(Sort::String, start, self.out.unescaped.len(), text.len());
        self.out.unescaped.push_str(&text);
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Fit {
        let start = self.at;
        self.takes(b'-');
        if !self.takes(b'0') {
            self.digits()?;
        }
        if self.takes(b'.') {
            self.digits()?;
        }
        if self.takes(b'e') || self.takes(b'E') {
            _ = self.takes(b'-') || self.takes(b'+');
            self.digits()?;
            if Exact::parse(&self.text[start..self.at]).is_none() {
                return misfit("has a number with more than nine digits in its exponent");
            }
        }
        self.push(Sort::Number, start, 0, 0);
        Ok(())
    }

    #[inline]
    fn digits(&mut self) -> Fit {
        let len =
            self.text.as_bytes()[self.at..].iter().take_while(|it| it.is_ascii_digit()).count();
        self.at += len;
        if len == 0 { self.expected("a digit") } else { Ok(()) }
    }

    #[cold]
    fn expected<T>(&self, what: &str) -> Fit<T> {
        let (before, rest) = self.text.split_at(self.text.floor_char_boundary(self.at));
        let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
        let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
        let found = rest.chars().next().map_or("the end".into(), |it| format!("{it:?}"));
        misfit(format_args!(
            "is not valid JSON: expected {what} at line {line}, column {column}, but found {found}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn tree(node: Node<'_>) -> Value {
        match node.sort() {
            Sort::Array => node.parts().map(tree).collect(),
            Sort::Object => node.members().map(|(name, value)| (name, tree(value))).collect(),
            Sort::String => node.string().into(),
            _ => node.raw().parse().unwrap(),
        }
    }

    #[test]
    fn it_reads_what_serde_reads_and_nothing_else() {
        let sample = r#" {"abc":[1,-0.5e+1,true,null,{}],"\u00e9\n":"x\"é\ud83d\ude00","":[[],0]}"#;
        let (mut random, mut buffers, mut valid) =
            (fastrand::Rng::with_seed(2), Buffers::default(), 0);
        for _ in 0..20_000 {
            let mut text = sample.as_bytes().to_vec();
            for _ in 0..random.usize(1..3) {
                let (at, byte) =
                    (random.usize(..text.len()), random.choice(sample.bytes()).unwrap());
                match random.u8(..7) {
                    0 | 1 => text[at] = byte,
                    2 | 3 => text.insert(at, byte),
                    4 | 5 => _ = text.remove(at),
                    _ => text.truncate(at + 2),
                }
            }
            let ours = buffers.parse(&text).ok().map(|document| tree(document.root()));
            assert_eq!(ours, serde_json::from_slice(&text).ok(), "{}", text.escape_ascii());
            valid += usize::from(ours.is_some());
        }
        assert!(valid > 1000);
    }

    #[test]
    fn a_name_may_not_repeat_however_it_is_spelled() {
        let wide: String = (0..40).map(|it| format!("\"n{it}\":0,")).collect();
        for text in [r#"{"a":1,"a":1}"#, r#"{"a":1,"\u0061":2}"#, &format!("{{{wide}\"n7\":0}}")] {
            let error = Buffers::default().parse(text.as_bytes()).err().unwrap();
            assert!(error.to_string().contains("twice"), "{error}");
        }
    }
}
