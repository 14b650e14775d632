//! The fields of an Avro schema.

use super::{Form, Member, Types};
use crate::outline::{Blank, Cell, Outline, Unfolding};
use crate::shape::{Field, Kind};

impl Types {
    pub fn outline(&self) -> Outline {
        let cell = |field: &Member| {
            let is_text = |&id: &usize| matches!(self.form(id), Form::String);
            let blank = match (self.is_nullable(field.of), &field.default) {
                (true, _) => Blank::Null,
                (false, Some(_)) if !is_text(&field.of) => Blank::Absent,
                (false, _) => Blank::Itself,
            };
            let takes_text =
                matches!(self.form(field.of), Form::Union(ids) if ids.iter().any(is_text));
            Cell { blank, takes_text }
        };
        let cells = || match self.form(self.bare(self.root)) {
            Form::Record { fields, .. } => fields.iter().map(cell).collect(),
            _ => Vec::new(),
        };
        Outline::new(|unfolding| self.kind(self.root, unfolding), cells)
    }

    /// The type, without a union that only adds null.
    fn bare(&self, id: usize) -> usize {
        match self.form(id) {
            Form::Union(branches) => self.sole_branch(branches).unwrap_or(id),
            _ => id,
        }
    }

    fn kind(&self, id: usize, unfolding: &mut Unfolding) -> Kind {
        let id = self.bare(id);
        match *self.form(id) {
            Form::Null | Form::Union(_) => Kind::Json,
            Form::Boolean => Kind::Boolean,
            Form::Int => Kind::Int,
            Form::Long => Kind::Long,
            Form::Float => Kind::Float,
            Form::Double => Kind::Double,
            Form::String | Form::Enum { .. } => Kind::Text,
            Form::Bytes(_) => Kind::Bytes,
            Form::Decimal { precision, scale, .. } => Kind::Decimal { precision, scale },
            Form::Date => Kind::Date,
            Form::Instant(_) => Kind::Timestamp,
            Form::Array(of) => unfolding.enter(id, |it| Kind::List(Box::new(self.kind(of, it)))),
            Form::Map(of) => unfolding.enter(id, |it| Kind::Map(Box::new(self.kind(of, it)))),
            Form::Record { ref names, ref fields } => unfolding.enter(id, |unfolding| {
                let field = |(name, field): (&String, &Member)| Field {
                    name: name.clone(),
                    kind: self.kind(field.of, unfolding),
                    is_optional: self.is_nullable(field.of),
                };
                Kind::Struct(names.list.iter().zip(fields).map(field).collect())
            }),
        }
    }
}
