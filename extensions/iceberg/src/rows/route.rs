//! Brings a value from the shape of its schema into that of the table.

use iceberg::spec::{PrimitiveType, Type};
use strandlog_schema::shape::Datum;

/// The cells that one record may fill. One with more has only its raw value.
pub(super) const CELLS: usize = 1 << 20;

/// Where the parts of a value go.
#[derive(Debug)]
pub(super) enum Route {
    Plain(PrimitiveType),
    List(Box<Route>),
    Map(Box<Route>),
    Struct {
        /// For each field its column, if it has one.
        places: Vec<Option<(usize, Route)>>,
        /// The columns here, and those with all that are within them.
        width: usize,
        cells: usize,
    },
}

/// What has become of one value.
#[derive(Default)]
pub(super) struct Tally {
    pub cells: usize,
    /// Of text, which can be far longer than the value: an enumeration's symbols are spelled out.
    pub bytes: usize,
    /// The columns lack some of it.
    pub is_short: bool,
}

impl Route {
    /// A null group or an empty list still takes a cell of each column within it.
    fn cells(&self) -> usize {
        match self {
            Self::Plain(_) => 1,
            Self::List(route) | Self::Map(route) => route.cells(),
            Self::Struct { cells, .. } => *cells,
        }
    }

    pub fn fit(&self, datum: Datum, tally: &mut Tally) -> Datum {
        tally.cells += self.cells();
        tally.bytes += if let Datum::Text(text) = &datum { text.len() } else { 0 };
        let fitted = match (self, datum) {
            (_, Datum::Null) => Some(Datum::Null),
            _ if tally.cells > CELLS => None,
            (Self::Plain(kind), datum) => plain(kind, datum, tally),
            (Self::List(route), Datum::List(items)) => {
                Some(Datum::List(items.into_iter().map(|it| route.fit(it, tally)).collect()))
            }
            (Self::Map(route), Datum::Map(entries)) => {
                let entries = entries.into_iter().map(|(key, it)| (key, route.fit(it, tally)));
                Some(Datum::Map(entries.collect()))
            }
            (Self::Struct { places, width, .. }, Datum::Struct(fields)) => {
                let mut row = vec![Datum::Null; *width];
                for (field, place) in fields.into_iter().zip(places) {
                    match place {
                        Some((at, route)) => row[*at] = route.fit(field, tally),
                        None => tally.is_short |= field != Datum::Null,
                    }
                }
                Some(Datum::Struct(row))
            }
            _ => None,
        };
        tally.is_short |= fitted.is_none();
        fitted.unwrap_or(Datum::Null)
    }
}

/// `datum` as a column of `kind` holds it. An instant becomes its microseconds.
fn plain(kind: &PrimitiveType, datum: Datum, tally: &mut Tally) -> Option<Datum> {
    use PrimitiveType as Has;
    match (kind, datum) {
        (Has::Long, Datum::Int(number)) => Some(Datum::Long(number.into())),
        (Has::Double, Datum::Float(number)) => Some(Datum::Double(number.into())),
        (Has::Decimal { precision, .. }, Datum::Decimal(digits)) => (digits.unsigned_abs()
            < 10u128.checked_pow(*precision)?)
        .then_some(Datum::Decimal(digits)),
        (Has::Timestamptz, Datum::Timestamp(nanos)) => {
            tally.is_short |= nanos % 1000 != 0;
            nanos.div_euclid(1000).try_into().ok().map(Datum::Long)
        }
        (Has::String, Datum::Struct(fields)) if fields.is_empty() => Some(Datum::Text("{}".into())),
        (Has::Boolean, datum @ Datum::Boolean(_))
        | (Has::Int, datum @ Datum::Int(_))
        | (Has::Long, datum @ Datum::Long(_))
        | (Has::Float, datum @ Datum::Float(_))
        | (Has::Double, datum @ Datum::Double(_))
        | (Has::String, datum @ Datum::Text(_))
        | (Has::Binary, datum @ Datum::Bytes(_))
        | (Has::Date, datum @ Datum::Date(_)) => Some(datum),
        _ => None,
    }
}

/// The cells that a null of `kind` takes.
pub(super) fn nodes(kind: &Type) -> usize {
    match kind {
        Type::Struct(group) => {
            1 + group.fields().iter().map(|it| nodes(&it.field_type)).sum::<usize>()
        }
        Type::List(list) => nodes(&list.element_field.field_type),
        Type::Map(map) => 1 + nodes(&map.value_field.field_type),
        _ => 1,
    }
}
