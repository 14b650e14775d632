//! Bounds the fields that a schema unfolds into, and compares those of two versions.

use std::collections::HashMap;

use crate::limits;
use crate::misfit::{Fit, misfit};
use crate::shape::{Field, Kind};

/// How a table's cell fills a field of the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// What an empty cell stands for.
    pub blank: Blank,
    /// Whether the field may hold a string. It matters for [`Kind::Json`].
    pub takes_text: bool,
}

/// What an empty cell stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blank {
    /// The field is left out.
    Absent,
    /// The field is null.
    Null,
    /// Nothing but itself: it is empty text, and no number.
    Itself,
}

/// The fields of a schema.
pub struct Outline {
    pub fields: Vec<Field>,
    /// One for each field. Empty if the root is no record, and `fields` has only `value`.
    pub cells: Vec<Cell>,
}

impl Outline {
    /// Unfolds the root with `kind`, as deep as the limit on fields allows.
    pub fn new(kind: impl Fn(&mut Unfolding) -> Kind, cells: impl FnOnce() -> Vec<Cell>) -> Self {
        let attempt = |depth| {
            let mut unfolding = Unfolding { path: Vec::new(), depth, fields: 0 };
            Some(kind(&mut unfolding)).filter(|_| unfolding.fields <= limits::FIELDS || depth == 1)
        };
        match (1..=limits::FIELD_DEPTH).rev().find_map(attempt).unwrap_or(Kind::Json) {
            Kind::Struct(fields) => Self { fields, cells: cells() },
            kind => {
                let fields = vec![Field { name: "value".into(), kind, is_optional: true }];
                Self { fields, cells: Vec::new() }
            }
        }
    }
}

/// The way from the root to the type at hand.
pub struct Unfolding {
    path: Vec<usize>,
    depth: usize,
    fields: usize,
}

impl Unfolding {
    /// The kind of the container `id`, which is JSON within itself or beyond the limits.
    pub fn enter(&mut self, id: usize, kind: impl FnOnce(&mut Self) -> Kind) -> Kind {
        if self.path.contains(&id) || self.path.len() >= self.depth || self.fields > limits::FIELDS
        {
            return Kind::Json;
        }
        self.path.push(id);
        let kind = kind(self);
        self.path.pop();
        let Kind::Struct(fields) = &kind else { return kind };
        // Each copy of a long name costs memory.
        self.fields += fields.iter().map(|field| 1 + field.name.len() / 256).sum::<usize>();
        if fields.is_empty() { Kind::Json } else { kind }
    }
}

/// Refuses a field whose column in a table would have to change its type.
pub fn check_columns(new: &[Field], old: &[Field]) -> Fit {
    let old: HashMap<_, _> = old.iter().map(|field| (&field.name, &field.kind)).collect();
    new.iter().try_for_each(|Field { name, kind, .. }| {
        old.get(name).map_or(Ok(()), |old| check_kind(kind, old).map_err(|it| it.under(name)))
    })
}

fn check_kind(new: &Kind, old: &Kind) -> Fit {
    match (new, old) {
        (Kind::Struct(new), Kind::Struct(old)) => check_columns(new, old),
        (Kind::List(new), Kind::List(old)) | (Kind::Map(new), Kind::Map(old)) => {
            check_kind(new, old).map_err(|it| it.at(""))
        }
        _ if new == old => Ok(()),
        _ => misfit(format_args!(
            "would change its column in a table from {} to {}",
            describe(old),
            describe(new)
        )),
    }
}

fn describe(kind: &Kind) -> String {
    match kind {
        Kind::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        Kind::Struct(_) => "struct".into(),
        Kind::List(_) => "list".into(),
        Kind::Map(_) => "map".into(),
        Kind::Json => "JSON text".into(),
        _ => format!("{kind:?}").to_lowercase(),
    }
}
