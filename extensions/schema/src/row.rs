//! A value's JSON as the data of its fields.

use std::collections::HashMap;

use crate::limits;
use crate::misfit::{Fit, misfit};
use crate::outline::Outline;
use crate::shape::{Datum, Field, Kind};
use crate::text::{Node, Sort};

/// The row of `root`, and whether it leaves out any member.
pub fn of(outline: &Outline, root: Node<'_>) -> Fit<(Vec<Datum>, bool)> {
    let mut filling = Filling { data: 0, has_rest: false };
    let row = if outline.cells.is_empty() {
        vec![filling.datum(&outline.fields[0].kind, root)]
    } else {
        filling.has_rest = root.sort() != Sort::Object;
        filling.fields(&outline.fields, root)
    };
    if filling.data > limits::ROW_DATA {
        return misfit(format_args!("fills more than {} cells", limits::ROW_DATA));
    }
    Ok((row, filling.has_rest))
}

struct Filling {
    /// An empty object makes a null for each of its fields, so a small value can make many.
    data: usize,
    has_rest: bool,
}

impl Filling {
    fn fields(&mut self, fields: &[Field], object: Node<'_>) -> Vec<Datum> {
        self.data += fields.len();
        let by_name = (object.count() > 16).then(|| object.members().collect::<HashMap<_, _>>());
        let mut found = 0;
        let each = |Field { name, kind, .. }: &Field| {
            let node =
                by_name.as_ref().map_or_else(|| object.get(name), |it| it.get(&**name).copied());
            found += usize::from(node.is_some());
            node.map_or(Datum::Null, |node| self.datum(kind, node))
        };
        let row = fields.iter().map(each).collect();
        self.has_rest |= found < object.count();
        row
    }

    fn datum(&mut self, kind: &Kind, node: Node<'_>) -> Datum {
        if node.sort() == Sort::Null || self.data > limits::ROW_DATA {
            return Datum::Null;
        }
        self.typed(kind, node).unwrap_or_else(|_| Datum::Unfit(node.raw().into()))
    }

    fn typed(&mut self, kind: &Kind, node: Node<'_>) -> Fit<Datum> {
        Ok(match kind {
            Kind::Boolean => Datum::Boolean(node.to_boolean()?),
            Kind::Int => Datum::Int(node.to_whole()?),
            Kind::Long => Datum::Long(node.to_whole()?),
            Kind::Float => Datum::Float(node.to_fraction()?),
            Kind::Double => Datum::Double(node.to_fraction()?),
            &Kind::Decimal { precision, scale } => {
                Datum::Decimal(node.to_decimal(precision, scale)?)
            }
            // An open enumeration may hold a number that it has no name for.
            Kind::Text => Datum::Text(node.string().unwrap_or(node.raw()).into()),
            Kind::Bytes => Datum::Bytes(node.to_bytes()?),
            Kind::Date => Datum::Date(node.to_date()?),
            Kind::Timestamp => Datum::Timestamp(node.to_instant()?),
            Kind::Json => Datum::Text(node.raw().into()),
            Kind::List(kind) => {
                let elements = node.must_be(Sort::Array, "an array")?.parts();
                Datum::List(elements.map(|node| self.datum(kind, node)).collect())
            }
            Kind::Map(kind) => {
                let members = node.must_be(Sort::Object, "an object")?.members();
                Datum::Map(
                    members.map(|(name, node)| (name.into(), self.datum(kind, node))).collect(),
                )
            }
            Kind::Struct(fields) => {
                Datum::Struct(self.fields(fields, node.must_be(Sort::Object, "an object")?))
            }
        })
    }
}
