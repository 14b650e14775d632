//! The fields of a Protobuf message.

use super::{Count, Member, Messages, Of, Style};
use crate::outline::{Blank, Cell, Outline, Unfolding};
use crate::shape::{Field, Kind};

impl Messages {
    pub fn outline(&self) -> Outline {
        // An empty cell must not become a price of zero.
        let cell = |field: &Member| match field.count {
            Count::Implicit | Count::Required => Cell { blank: Blank::Itself, takes_text: false },
            _ => Cell { blank: Blank::Absent, takes_text: false },
        };
        let cells = || self.list[0].fields.iter().map(cell).collect();
        Outline::new(|unfolding| self.kind(Of::Message(0), unfolding), cells)
    }

    fn kind(&self, of: Of, unfolding: &mut Unfolding) -> Kind {
        match of {
            Of::Double => Kind::Double,
            Of::Float => Kind::Float,
            Of::Int32 | Of::Sint32 | Of::Sfixed32 => Kind::Int,
            Of::Int64 | Of::Sint64 | Of::Sfixed64 | Of::Uint32 | Of::Fixed32 => Kind::Long,
            Of::Uint64 | Of::Fixed64 => Kind::Decimal { precision: 20, scale: 0 },
            Of::Bool => Kind::Boolean,
            Of::String | Of::Enum(_) => Kind::Text,
            Of::Bytes => Kind::Bytes,
            Of::Message(id) => match (self.list[id].style, &self.list[id].fields) {
                (Style::Instant, _) => Kind::Timestamp,
                (Style::Wrapper, fields) => self.kind(fields[0].of, unfolding),
                (Style::Object, fields) => unfolding.enter(id, |unfolding| {
                    Kind::Struct(fields.iter().map(|it| self.shape_of(it, unfolding)).collect())
                }),
            },
        }
    }

    fn shape_of(&self, field: &Member, unfolding: &mut Unfolding) -> Field {
        let kind = match (self.entry(field), field.count) {
            (Some((_, value)), _) => Kind::Map(Box::new(self.kind(value.of, unfolding))),
            (_, Count::Repeated { .. }) => Kind::List(Box::new(self.kind(field.of, unfolding))),
            _ => self.kind(field.of, unfolding),
        };
        Field { name: field.name.clone(), kind, is_optional: field.count == Count::Optional }
    }
}
