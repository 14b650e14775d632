//! A JSON value, taken apart only as far as a merge patch reaches: into objects.
//!
//! Each object knows its size, so a patch is measured and applied without a look at the rest.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use strandlog_model::{Error, ErrorKind, Result};

use crate::json::{self, Cursor};

/// Members in all objects of a value, but for those in arrays.
pub(super) const MEMBERS: usize = 65_536;
/// Objects within objects.
const DEPTH: usize = 64;

pub(super) enum Node {
    /// Anything but an object, as it was written.
    Text(Box<[u8]>),
    Object(Object),
}

#[derive(Default)]
pub(super) struct Object {
    /// By their names, which are in quotes and have one spelling.
    members: BTreeMap<Box<[u8]>, Node>,
    /// Of the members, each with a colon and a comma.
    inner: Size,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) bytes: usize,
    pub(super) members: usize,
}

impl Node {
    /// Reads `value`, which errors call `what`.
    pub(super) fn parse(value: &[u8], what: &str) -> Result<Self> {
        let text = json::unmarked(value);
        json::check(text).map_err(|why| Error::bad_input(format!("{what} is not JSON: {why}")))?;
        Self::take(&mut Cursor::new(text), 0, &mut 0).ok_or_else(|| {
            let limits = format!("{MEMBERS} members or {DEPTH} levels of objects");
            Error::new(ErrorKind::Limit, format!("{what} has more than {limits}"))
        })
    }

    fn take(cursor: &mut Cursor<'_>, depth: usize, members: &mut usize) -> Option<Self> {
        if !cursor.take(b'{') {
            return Some(Self::Text(cursor.value().into()));
        }
        (depth < DEPTH).then_some(())?;
        let mut object = Object::default();
        while let Some(name) = cursor.next_member() {
            *members += 1;
            (*members <= MEMBERS).then_some(())?;
            let name = respelled(name);
            object.remove(&name);
            object.insert(name, Self::take(cursor, depth + 1, members)?);
        }
        Some(Self::Object(object))
    }

    /// The result of this patch on `target`.
    pub(super) fn applied_to(self, target: Option<Self>) -> Self {
        let Self::Object(patch) = self else { return self };
        let mut object = match target {
            Some(Self::Object(object)) => object,
            _ => Object::default(),
        };
        for (name, patch) in patch.members {
            let old = object.remove(&name);
            if !patch.is_null() {
                object.insert(name, patch.applied_to(old));
            }
        }
        Self::Object(object)
    }

    /// The size that [`Node::applied_to`] would give.
    pub(super) fn size_on(&self, target: Option<&Self>) -> Size {
        let Self::Object(patch) = self else { return self.size() };
        let empty = Object::default();
        let object = if let Some(Self::Object(object)) = target { object } else { &empty };
        let mut inner = object.inner;
        for (name, patch) in &patch.members {
            let old = object.members.get(name);
            if let Some(old) = old {
                inner = inner - old.size().under(name);
            }
            if !patch.is_null() {
                inner = inner + patch.size_on(old).under(name);
            }
        }
        inner.in_braces()
    }

    pub(super) fn to_text(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.size().bytes);
        self.write(&mut text);
        debug_assert_eq!(text.len(), self.size().bytes);
        text
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text),
            Self::Object(object) => {
                out.push(b'{');
                for (index, (name, value)) in object.members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    out.extend_from_slice(name);
                    out.push(b':');
                    value.write(out);
                }
                out.push(b'}');
            }
        }
    }

    fn size(&self) -> Size {
        match self {
            Self::Text(text) => Size { bytes: text.len(), members: 0 },
            Self::Object(object) => object.inner.in_braces(),
        }
    }

    fn is_null(&self) -> bool {
        matches!(self, Self::Text(text) if **text == *b"null")
    }
}

impl Object {
    /// `name` must be new.
    fn insert(&mut self, name: Box<[u8]>, value: Node) {
        self.inner = self.inner + value.size().under(&name);
        self.members.insert(name, value);
    }

    fn remove(&mut self, name: &[u8]) -> Option<Node> {
        let value = self.members.remove(name)?;
        self.inner = self.inner - value.size().under(name);
        Some(value)
    }
}

/// The name `quoted` with no escape that it can do without.
fn respelled(quoted: &[u8]) -> Box<[u8]> {
    let respell = || serde_json::to_vec(&serde_json::from_slice::<String>(quoted).ok()?).ok();
    quoted.contains(&b'\\').then(respell).flatten().map_or_else(|| quoted.into(), Into::into)
}

impl Size {
    /// Of a member with this value.
    fn under(self, name: &[u8]) -> Self {
        self + Self { bytes: name.len() + 2, members: 1 }
    }

    /// Of an object with these members, the last of which has no comma.
    fn in_braces(self) -> Self {
        Self { bytes: self.bytes.max(1) + 1, ..self }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, members: self.members + other.members }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, members: self.members - other.members }
    }
}
