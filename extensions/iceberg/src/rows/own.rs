//! The columns that every table has. They go by their ids, since a field may take their names.

use iceberg::spec::{ListType, NestedField, PrimitiveType, Schema, StructType, Type};
use strandlog_model::record::Stored;
use strandlog_model::{Result, SchemaInfo, Timestamp};
use strandlog_schema::shape::Datum;

use crate::failed;

pub(crate) const TIME: i32 = 3;
pub(crate) const VALUE: i32 = 5;
/// It is the last, so that the ids are the same in whichever order a catalog gives them out.
const HEADERS: i32 = 12;

const PLAIN: [(&str, PrimitiveType); HEADERS as usize - 1] = [
    ("key", PrimitiveType::String),
    ("version", PrimitiveType::Long),
    ("time", PrimitiveType::Timestamptz),
    ("event_time", PrimitiveType::Timestamptz),
    ("value", PrimitiveType::Binary),
    ("event_time_ns", PrimitiveType::Long),
    ("seq", PrimitiveType::Long),
    ("snapshot", PrimitiveType::Boolean),
    ("schema_name", PrimitiveType::String),
    ("schema_version", PrimitiveType::Long),
    ("append_id", PrimitiveType::Binary),
];

pub(crate) fn is_own(id: i32) -> bool {
    id <= HEADERS
}

pub(crate) fn schema() -> iceberg::Result<Schema> {
    let column = |id, name: &str, kind| NestedField::new(id, name, kind, id <= TIME).into();
    let header = Type::Struct(StructType::new(vec![
        column(HEADERS + 2, "name", PrimitiveType::String.into()),
        column(HEADERS + 3, "value", PrimitiveType::Binary.into()),
    ]));
    let headers = Type::List(ListType::new(column(HEADERS + 1, "element", header)));
    let plain = (1..).zip(PLAIN).map(|(id, (name, kind))| column(id, name, kind.into()));
    Schema::builder().with_fields(plain.chain([column(HEADERS, "headers", headers)])).build()
}

/// Checks that those which the table still has are of their types.
pub(crate) fn check(schema: &Schema) -> Result<()> {
    for (id, (name, kind)) in (1..).zip(PLAIN) {
        if schema.field_by_id(id).is_some_and(|it| *it.field_type != kind.into()) {
            return Err(failed(format!("the table's column {id} is no longer its {name}")));
        }
    }
    Ok(())
}

/// What the column with `id` has of a record, with the whole of its value.
pub(crate) fn cell(
    id: i32,
    record: &Stored<'_>,
    seq: Option<u64>,
    schema: Option<&SchemaInfo>,
) -> Datum {
    let (stamp, body) = (&record.stamp, &record.body);
    let micros = |time: Timestamp| Datum::Long(time.0.div_euclid(1000));
    let bytes = |bytes: &[u8]| Datum::Bytes(bytes.to_vec());
    let header = |(name, value): (&str, Option<&[u8]>)| {
        Datum::Struct(vec![Datum::Text(name.to_owned()), value.map_or(Datum::Null, bytes)])
    };
    let cell = match id {
        1 => Some(Datum::Text(String::from_utf8_lossy(body.key).into_owned())),
        2 => Some(Datum::Long(stamp.version.0 as i64)),
        TIME => Some(micros(stamp.time)),
        4 => body.event_time.map(micros),
        VALUE => body.value.map(bytes),
        6 => body.event_time.map(|time| Datum::Long(time.0)),
        7 => seq.map(|seq| Datum::Long(seq as i64)),
        8 => Some(Datum::Boolean(body.is_snapshot)),
        9 => schema.map(|schema| Datum::Text(schema.name.clone())),
        10 => schema.map(|schema| Datum::Long(schema.version.into())),
        11 => body.id.map(bytes),
        HEADERS => Some(Datum::List(body.headers().map(header).collect())),
        _ => None,
    };
    cell.unwrap_or(Datum::Null)
}
