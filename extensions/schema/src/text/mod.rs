//! JSON text as a flat list of its parts, whose numbers stay as they were written.
//!
//! A tree of `serde_json` would round them, and costs an allocation for each name and string.

mod parse;
mod scalars;

use std::cell::Cell;
use std::fmt::Write;

use crate::misfit::{Fit, brief, misfit};
use crate::number::Exact;

/// The types of JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy)]
struct Token {
    sort: Sort,
    /// Its place in the text.
    start: u32,
    end: u32,
    /// The tokens within a container. For a string with escapes, its place in `unescaped`.
    inner: u32,
    /// A container's parts. For a string with escapes, its length without them; for others, 0.
    len: u32,
}

/// The memory of a [`Document`], for the next to use.
#[derive(Default)]
pub struct Buffers {
    tokens: Vec<Token>,
    unescaped: String,
}

/// One valid JSON value, in which no object has a name twice.
pub struct Document<'a> {
    text: &'a str,
    tokens: &'a [Token],
    unescaped: &'a str,
    /// The bytes of the names on the longest way into it.
    pub longest_path: usize,
    /// The steps that a validator may still take on it.
    pub steps: Cell<usize>,
    /// Where the stack was when that began.
    pub stack: Cell<usize>,
}

/// A part of a [`Document`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub document: &'a Document<'a>,
    pub index: usize,
}

/// The elements of an array, or the names and values of an object in turn.
pub struct Parts<'a> {
    next: Node<'a>,
    end: usize,
}

impl Document<'_> {
    pub fn root(&self) -> Node<'_> {
        Node { document: self, index: 0 }
    }
}

impl<'a> Node<'a> {
    #[inline]
    fn token(self) -> &'a Token {
        &self.document.tokens[self.index]
    }

    #[inline]
    pub fn sort(self) -> Sort {
        self.token().sort
    }

    /// Its JSON text.
    #[inline]
    pub fn raw(self) -> &'a str {
        let token = self.token();
        &self.document.text[token.start as usize..token.end as usize]
    }

    #[inline]
    pub fn string(self) -> Option<&'a str> {
        let &Token { sort, start, end, inner, len } = self.token();
        match (sort, len) {
            (Sort::String, 0) => Some(&self.document.text[start as usize + 1..end as usize - 1]),
            (Sort::String, _) => Some(&self.document.unescaped[inner as usize..][..len as usize]),
            _ => None,
        }
    }

    #[inline]
    pub fn number(self) -> Option<Exact<'a>> {
        if self.sort() == Sort::Number { Exact::parse(self.raw()) } else { None }
    }

    /// The number of a container's elements or members.
    #[inline]
    pub fn count(self) -> usize {
        self.token().len as usize
    }

    #[inline]
    fn end(self) -> usize {
        let token = self.token();
        let is_container = matches!(token.sort, Sort::Array | Sort::Object);
        self.index + 1 + if is_container { token.inner as usize } else { 0 }
    }

    #[inline]
    pub fn parts(self) -> Parts<'a> {
        Parts { next: Node { index: self.index + 1, ..self }, end: self.end() }
    }

    /// An object's members. Anything else has none.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut parts = (self.sort() == Sort::Object).then(|| self.parts());
        std::iter::from_fn(move || parts.as_mut()?.member())
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Self> {
        self.members().find(|member| member.0 == name).map(|member| member.1)
    }

    /// Refuses it, unless it is of `sort`, which is what `wanted` is written as.
    pub fn must_be(self, sort: Sort, wanted: &str) -> Fit<Self> {
        if self.sort() == sort { Ok(self) } else { self.is_not(wanted) }
    }

    pub fn is_not<T>(self, wanted: impl std::fmt::Display) -> Fit<T> {
        misfit(format_args!("is {}, not {wanted}", self.shown()))
    }

    /// What a message calls it.
    pub fn shown(self) -> String {
        match self.sort() {
            Sort::Array => "an array".into(),
            Sort::Object => "an object".into(),
            _ => brief(self.raw()),
        }
    }

    /// Appends a text that it shares with just the values that are equal to it.
    pub fn put_identity(self, out: &mut String) {
        match (self.sort(), self.string(), self.number()) {
            (Sort::Array, ..) => {
                _ = write!(out, "[{}:", self.count());
                self.parts().for_each(|part| part.put_identity(out));
            }
            (Sort::Object, ..) => {
                _ = write!(out, "{{{}:", self.count());
                let mut members: Vec<_> = self.members().collect();
                members.sort_unstable_by_key(|member| member.0);
                for (name, value) in members {
                    _ = write!(out, "{}:{name}", name.len());
                    value.put_identity(out);
                }
            }
            (_, Some(text), _) => _ = write!(out, "s{}:{text}", text.len()),
            (.., Some(number)) => _ = write!(out, "#{number};"),
            _ => out.push_str(self.raw()),
        }
    }
}

impl<'a> Parts<'a> {
    #[inline]
    pub fn member(&mut self) -> Option<(&'a str, Node<'a>)> {
        Some((self.next()?.string()?, self.next()?))
    }

    pub fn document(&self) -> &'a Document<'a> {
        self.next.document
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let node = (self.next.index < self.end).then_some(self.next)?;
        self.next.index = node.end();
        Some(node)
    }
}
