//! The fields of a JSON Schema.

use super::Rules;
use super::keywords::types;
use super::view::View;
use crate::number::Exact;
use crate::outline::{Blank, Cell, Outline, Unfolding};
use crate::shape::{Field, Kind};

/// The most that a table's decimal can have.
const PRECISION: u8 = 38;

impl Rules {
    pub fn outline(&self) -> Outline {
        let root = View::new(&self.graph, &[0]);
        let cells = || {
            let required = root.required();
            let cell = |(name, ids): &(&str, Vec<usize>)| {
                let types = View::new(&self.graph, ids).types;
                let blank = match (required.contains(name), types & types::NULL != 0) {
                    (false, _) => Blank::Absent,
                    (true, true) => Blank::Null,
                    (true, false) => Blank::Itself,
                };
                Cell { blank, takes_text: types & types::STRING != 0 }
            };
            root.properties().iter().map(cell).collect()
        };
        Outline::new(|unfolding| kind(&root, true, unfolding), cells)
    }
}

fn kind(view: &View<'_>, is_root: bool, unfolding: &mut Unfolding) -> Kind {
    let id = view.edges.first().map_or(usize::MAX, |edge| edge.to);
    let inner = |keyword, unfolding: &mut Unfolding| {
        Box::new(kind(&View::new(view.graph, &view.under(keyword)), false, unfolding))
    };
    let has = |keyword| view.edges.iter().any(|edge| edge.keyword == keyword);
    match view.types & !types::NULL {
        types::BOOLEAN => Kind::Boolean,
        types::INTEGER if exceeds_a_long(view) => Kind::Decimal { precision: PRECISION, scale: 0 },
        types::INTEGER => Kind::Long,
        types::NUMBER => match view.numbers("multipleOf").map(|step| step.scale()).min() {
            Some(scale @ ..=37) => Kind::Decimal { precision: PRECISION, scale: scale as u8 },
            _ => Kind::Double,
        },
        types::STRING => match view.facts("format").find_map(|format| format.as_str()) {
            Some("date") => Kind::Date,
            Some("date-time") => Kind::Timestamp,
            _ => Kind::Text,
        },
        types::ARRAY if !has("prefixItems") => {
            unfolding.enter(id, |it| Kind::List(inner("items", it)))
        }
        // People often leave out the type of the root, and never mean anything but an object.
        set if has("properties")
            && (set == types::OBJECT || is_root && view.types == types::ALL) =>
        {
            let first = view.edges.iter().find(|edge| edge.keyword == "properties");
            unfolding.enter(first.map_or(id, |edge| edge.to), |it| Kind::Struct(fields(view, it)))
        }
        types::OBJECT if has("additionalProperties") && !has("patternProperties") => {
            match unfolding.enter(id, |it| Kind::Map(inner("additionalProperties", it))) {
                Kind::Map(values) if *values == Kind::Json => Kind::Json,
                other => other,
            }
        }
        _ => Kind::Json,
    }
}

fn fields(view: &View<'_>, unfolding: &mut Unfolding) -> Vec<Field> {
    let required = view.required();
    let field = |(name, ids): (&str, Vec<usize>)| {
        let view = View::new(view.graph, &ids);
        let is_optional = !required.contains(name) || view.types & types::NULL != 0;
        Field { name: name.into(), kind: kind(&view, false, unfolding), is_optional }
    };
    view.properties().into_iter().map(field).collect()
}

/// Whether its limits say that it may go beyond 64 bits.
fn exceeds_a_long(view: &View<'_>) -> bool {
    let is_long = |limit: Exact<'_>| limit.scale() > 0 || limit.whole::<i64>().is_some();
    [view.numbers("maximum").min(), view.numbers("minimum").max()]
        .into_iter()
        .flatten()
        .any(|it| !is_long(it))
}
