//! From records to Parquet files. It does no I/O.
//!
//! Records wait as they are stored, and get their columns at the commit. Whatever those cannot
//! hold of a value, for any reason, has the whole value kept beside them.

mod arrays;
mod evolve;
mod file;
pub(crate) mod own;
mod route;

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::spec::{NestedFieldRef, SchemaRef, TableMetadata};
use strandlog_model::record::Stored;
use strandlog_model::sink::Row;
use strandlog_model::{Result, SchemaInfo};
use strandlog_schema::Schema;
use strandlog_schema::shape::Datum;

use self::file::Encoder;
pub(crate) use self::file::Parquet;
use self::route::{CELLS, Route, Tally, nodes};

/// A batch is full with so many bytes, days or schema versions.
const BYTES: usize = 32 << 20;
const DAYS: usize = 32;
const SCHEMAS: usize = 16;
/// Rows are encoded once they have so many cells and bytes together.
const CHUNK: usize = 256 << 10;
const DAY_NANOS: i64 = 24 * 60 * 60 * 1_000_000_000;

/// The records of the next commit.
#[derive(Default)]
pub(crate) struct Batch {
    days: BTreeMap<i32, Day>,
    bytes: usize,
    /// By their ids. They stay compiled from one commit to the next.
    schemas: BTreeMap<u32, Known>,
}

#[derive(Default)]
struct Day {
    /// End to end.
    records: Vec<u8>,
    /// Each one's place in its topic, and the id of its schema.
    notes: Vec<(Option<u64>, Option<u32>)>,
}

struct Known {
    info: SchemaInfo,
    compiled: Option<Schema>,
}

impl Batch {
    pub fn push(&mut self, Row { record, seq, schema, .. }: Row<'_>) {
        if let Some(schema) = schema {
            self.schemas.entry(schema.info.id).or_insert_with(|| {
                let compiled = Schema::compile(&schema.source).inspect_err(|error| {
                    tracing::warn!(schema.info.name, "a table gets only raw values: {error}");
                });
                Known { info: schema.info.clone(), compiled: compiled.ok() }
            });
        }
        let day = self.days.entry(record.stamp.time.0.div_euclid(DAY_NANOS) as i32).or_default();
        let note = (seq, schema.map(|schema| schema.info.id));
        day.records.extend_from_slice(record.bytes);
        day.notes.push(note);
        self.bytes += record.bytes.len() + size_of_val(&note);
    }

    pub fn is_empty(&self) -> bool {
        self.days.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BYTES || self.days.len() >= DAYS || self.schemas.len() >= SCHEMAS
    }

    /// Takes its records out as a file for each day, and gives the columns that those have.
    pub fn encode(&mut self, table: &TableMetadata) -> Result<(SchemaRef, Vec<Parquet>)> {
        let compiled =
            || self.schemas.iter().filter_map(|(id, it)| Some((*id, it.compiled.as_ref()?)));
        let fields: Vec<_> = compiled().map(|(_, schema)| schema.fields()).collect();
        let (schema, routes) = evolve::evolve(table, &fields)?;
        let routes: BTreeMap<_, _> = compiled().map(|(id, _)| id).zip(routes).collect();
        let columns = schema.as_struct().fields();
        let least: usize = columns.iter().map(|column| nodes(&column.field_type)).sum();
        let mut files = Vec::new();
        for (number, day) in std::mem::take(&mut self.days) {
            let (mut encoder, mut rows, mut size) = (Encoder::new(&schema)?, Vec::new(), 0);
            for (record, (seq, id)) in Stored::each(&day.records).zip(day.notes) {
                let (record, known) = (record?, id.and_then(|id| self.schemas.get(&id)));
                let (row, weight) =
                    row(columns, &record, seq, known, id.and_then(|id| routes.get(&id)));
                rows.push(row);
                size += weight.max(least) + record.bytes.len();
                if size >= CHUNK {
                    encoder.write(std::mem::take(&mut rows))?;
                    size = 0;
                }
            }
            encoder.write(rows)?;
            files.push(encoder.finish(number, &schema)?);
        }
        self.bytes = 0;
        if self.schemas.len() >= SCHEMAS {
            self.schemas.clear();
        }
        Ok((Arc::new(schema), files))
    }
}

/// A record in the table's shape, and the cells and the text of that.
fn row(
    columns: &[NestedFieldRef],
    record: &Stored<'_>,
    seq: Option<u64>,
    known: Option<&Known>,
    route: Option<&Route>,
) -> (Datum, usize) {
    let (known, mut tally) = (known.filter(|_| record.body.value.is_some()), Tally::default());
    let fitted = (|| {
        let (fields, has_rest) = known?.compiled.as_ref()?.row_and_rest(record.body.value?).ok()?;
        tally.is_short = has_rest;
        Some(route?.fit(Datum::Struct(fields), &mut tally))
    })();
    let (mut cells, needs_raw) = match fitted {
        Some(Datum::Struct(cells)) if tally.cells <= CELLS => (cells, tally.is_short),
        _ => (vec![Datum::Null; columns.len()], true),
    };
    for (cell, column) in cells.iter_mut().zip(columns) {
        if own::is_own(column.id) && (needs_raw || column.id != own::VALUE) {
            *cell = own::cell(column.id, record, seq, known.map(|known| &known.info));
        }
    }
    (Datum::Struct(cells), tally.cells + tally.bytes)
}
