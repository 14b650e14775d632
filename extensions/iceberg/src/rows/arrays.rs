//! Turns rows that have the table's shape into Arrow's columns.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, LargeBinaryArray, ListArray, MapArray, StringArray, StructArray,
    TimestampMicrosecondArray, new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Fields, TimeUnit};
use strandlog_schema::shape::Datum;

/// One array for each of `fields`. Each of `rows` is null or has a cell for each.
pub(super) fn columns(fields: &Fields, rows: Vec<Datum>) -> Result<Vec<ArrayRef>, ArrowError> {
    let mut columns: Vec<_> = fields.iter().map(|_| Vec::with_capacity(rows.len())).collect();
    for row in rows {
        let mut cells = if let Datum::Struct(cells) = row { cells } else { Vec::new() }.into_iter();
        columns.iter_mut().for_each(|column| column.push(cells.next().unwrap_or(Datum::Null)));
    }
    fields.iter().zip(columns).map(|(field, cells)| array(field.data_type(), cells)).collect()
}

fn array(kind: &DataType, cells: Vec<Datum>) -> Result<ArrayRef, ArrowError> {
    macro_rules! gather {
        ($variant:ident, $array:ty) => {
            (cells.into_iter())
                .map(|cell| if let Datum::$variant(it) = cell { Some(it) } else { None })
                .collect::<$array>()
        };
    }
    let nulls = |cells: &[Datum]| {
        Some(cells.iter().map(|cell| !matches!(cell, Datum::Null)).collect::<NullBuffer>())
    };
    Ok(match kind {
        DataType::Boolean => Arc::new(gather!(Boolean, BooleanArray)),
        DataType::Int32 => Arc::new(gather!(Int, Int32Array)),
        DataType::Int64 => Arc::new(gather!(Long, Int64Array)),
        DataType::Float32 => Arc::new(gather!(Float, Float32Array)),
        DataType::Float64 => Arc::new(gather!(Double, Float64Array)),
        DataType::Utf8 => Arc::new(gather!(Text, StringArray)),
        DataType::LargeBinary => Arc::new(gather!(Bytes, LargeBinaryArray)),
        DataType::Date32 => Arc::new(gather!(Date, Date32Array)),
        DataType::Decimal128(precision, scale) => Arc::new(
            gather!(Decimal, Decimal128Array).with_precision_and_scale(*precision, *scale)?,
        ),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            Arc::new(gather!(Long, TimestampMicrosecondArray).with_timezone_opt(zone.clone()))
        }
        DataType::Struct(fields) => {
            let nulls = nulls(&cells);
            Arc::new(StructArray::try_new(fields.clone(), columns(fields, cells)?, nulls)?)
        }
        DataType::List(item) => {
            let (nulls, (offsets, items)) = (nulls(&cells), flatten(cells));
            let items = array(item.data_type(), items)?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        DataType::Map(entry, is_sorted) if let DataType::Struct(fields) = entry.data_type() => {
            let (nulls, (offsets, entries)) = (nulls(&cells), flatten(cells));
            let entries = StructArray::try_new(fields.clone(), columns(fields, entries)?, None)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?)
        }
        // Another program has added it.
        other => new_null_array(other, cells.len()),
    })
}

/// The items of lists, or the entries of maps, and where each cell's are.
fn flatten(cells: Vec<Datum>) -> (OffsetBuffer<i32>, Vec<Datum>) {
    let mut all = Vec::new();
    let lengths = cells.into_iter().map(|cell| {
        let before = all.len();
        match cell {
            Datum::List(items) => all.extend(items),
            Datum::Map(entries) => all.extend(
                entries
                    .into_iter()
                    .map(|(key, value)| Datum::Struct(vec![Datum::Text(key), value])),
            ),
            _ => {}
        }
        all.len() - before
    });
    (OffsetBuffer::from_lengths(lengths), all)
}
