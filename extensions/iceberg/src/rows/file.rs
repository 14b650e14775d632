//! One Parquet file of one day, and what a manifest says of it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{
    self, DataContentType, DataFile, DataFileBuilder, DataFileFormat, Literal, PrimitiveType,
    Schema, Struct,
};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Type as Physical, ZstdLevel};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use strandlog_model::Result;
use strandlog_schema::shape::Datum;

use super::arrays;
use crate::cannot;

/// The columns whose bounds a manifest has, and the bytes of a bound.
const MEASURED: usize = 48;
const BOUND_BYTES: usize = 64;

pub(super) struct Encoder {
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

pub(crate) struct Parquet {
    pub bytes: Bytes,
    /// Since 1970.
    day: i32,
    rows: u64,
    measures: Vec<(i32, Measure)>,
}

struct Measure {
    nulls: Option<u64>,
    least: Option<spec::Datum>,
    most: Option<spec::Datum>,
}

impl Encoder {
    pub fn new(schema: &Schema) -> Result<Self> {
        let schema = Arc::new(schema_to_arrow_schema(schema).map_err(cannot("lay out a file"))?);
        // A commit is small enough for one row group, whose bounds are then the file's.
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_row_count(None)
            .set_statistics_truncate_length(Some(BOUND_BYTES));
        let options = ArrowWriterOptions::new().with_properties(properties.build());
        let options = options.with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options);
        Ok(Self { schema, writer: writer.map_err(cannot("lay out a file"))? })
    }

    pub fn write(&mut self, rows: Vec<Datum>) -> Result<()> {
        let columns = arrays::columns(self.schema.fields(), rows);
        let batch = columns.and_then(|columns| RecordBatch::try_new(self.schema.clone(), columns));
        let batch = batch.map_err(cannot("fill the table's columns"))?;
        self.writer.write(&batch).map_err(cannot("encode a Parquet file"))
    }

    pub fn finish(mut self, day: i32, schema: &Schema) -> Result<Parquet> {
        let footer = self.writer.finish().map_err(cannot("encode a Parquet file"))?;
        let bytes = std::mem::take(self.writer.inner_mut()).into();
        let rows = footer.file_metadata().num_rows() as u64;
        Ok(Parquet { bytes, day, rows, measures: measures(&footer, schema) })
    }
}

fn measures(footer: &ParquetMetaData, schema: &Schema) -> Vec<(i32, Measure)> {
    let [group] = footer.row_groups() else { return Vec::new() };
    let measure = |chunk: &ColumnChunkMetaData| {
        let (id, found) =
            (chunk.column_descr().self_type().get_basic_info().id(), chunk.statistics()?);
        let kind = schema.as_struct().field_by_id(id)?.field_type.as_primitive_type()?;
        let bound = |bytes: Option<&[u8]>| {
            let mut bytes = bytes.filter(|it| it.len() <= BOUND_BYTES)?.to_vec();
            // Iceberg has the first digits of a decimal first, and Parquet not if they are few.
            if matches!(kind, PrimitiveType::Decimal { .. })
                && chunk.column_type() != Physical::FIXED_LEN_BYTE_ARRAY
            {
                bytes.reverse();
            }
            spec::Datum::try_from_bytes(&bytes, kind.clone()).ok()
        };
        let (least, most) = (bound(found.min_bytes_opt()), bound(found.max_bytes_opt()));
        Some((id, Measure { nulls: found.null_count_opt(), least, most }))
    };
    group.columns().iter().filter_map(measure).take(MEASURED).collect()
}

impl Parquet {
    pub fn date(&self) -> jiff::civil::Date {
        jiff::civil::date(1970, 1, 1)
            .saturating_add(jiff::SignedDuration::from_hours(24 * i64::from(self.day)))
    }

    pub fn describe(&self, location: String, spec: i32) -> Result<DataFile> {
        let mut file = DataFileBuilder::default();
        file.content(DataContentType::Data).file_format(DataFileFormat::Parquet);
        file.file_path(location)
            .file_size_in_bytes(self.bytes.len() as u64)
            .record_count(self.rows);
        file.partition_spec_id(spec).partition(Struct::from_iter([Some(Literal::date(self.day))]));
        file.value_counts(self.each(|_| Some(self.rows)))
            .null_value_counts(self.each(|it| it.nulls));
        file.lower_bounds(self.each(|it| it.least.clone()))
            .upper_bounds(self.each(|it| it.most.clone()));
        file.build().map_err(cannot("describe a Parquet file"))
    }

    fn each<T>(&self, pick: impl Fn(&Measure) -> Option<T>) -> HashMap<i32, T> {
        self.measures.iter().filter_map(|(id, measure)| Some((*id, pick(measure)?))).collect()
    }
}
