//! Avro, in its binary encoding with no header.
//!
//! The usual decoder allocates what a count asks for, recurses without a limit and names no field
//! in its errors, none of which will do on a shard. So this is our own, tested against that one.

mod decode;
mod encode;
mod follow;
mod parse;
mod shape;

use std::collections::HashMap;

pub use self::parse::compile;

/// The types of one schema, which refer to each other by their places.
#[derive(Default)]
pub struct Types {
    list: Vec<Type>,
    root: usize,
    /// All that decides how bytes are read. See [`Types::never_differs_from`].
    layout: String,
}

struct Type {
    form: Form,
    /// Its full name, or else that of its primitive. It tells the branches of a union apart.
    label: String,
    /// Its logical type, also where that changes nothing here.
    logical: Option<String>,
}

enum Form {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// Of that size, if they are `fixed`.
    Bytes(Option<usize>),
    Decimal {
        size: Option<usize>,
        precision: u8,
        scale: u8,
    },
    Date,
    /// A count of that many nanoseconds.
    Instant(i128),
    Enum {
        symbols: Names,
        has_default: bool,
    },
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record {
        names: Names,
        fields: Vec<Member>,
    },
}

struct Member {
    of: usize,
    /// Encoded.
    default: Option<Vec<u8>>,
}

/// Names in their order.
#[derive(Default)]
struct Names {
    list: Vec<String>,
    places: HashMap<String, usize>,
}

impl Names {
    /// Returns whether `name` is new.
    fn push(&mut self, name: &str) -> bool {
        self.list.push(name.into());
        self.places.insert(name.into(), self.list.len() - 1).is_none()
    }
}

impl Types {
    fn form(&self, id: usize) -> &Form {
        &self.list[id].form
    }

    /// The one branch that is not null, if a union has just one. JSON then needs no label for it.
    fn sole_branch(&self, branches: &[usize]) -> Option<usize> {
        let mut real = branches.iter().filter(|&&id| !matches!(self.form(id), Form::Null));
        real.next().copied().filter(|_| real.next().is_none())
    }

    fn is_nullable(&self, id: usize) -> bool {
        match self.form(id) {
            Form::Union(branches) => branches.iter().any(|&id| self.is_nullable(id)),
            form => matches!(form, Form::Null),
        }
    }

    /// Whether bytes that both can read surely mean the same to both. They do if one has only
    /// added fields at the end, which is how most schemas grow.
    pub fn never_differs_from(&self, other: &Self) -> bool {
        self.layout.starts_with(&other.layout) || other.layout.starts_with(&self.layout)
    }
}
