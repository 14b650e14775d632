//! The three languages, through the crate's interface.

mod avro;
mod follows;
mod hostile;
mod json;
mod protobuf;
mod versions;

use strandlog_model::{ErrorKind, Result, SchemaFormat, SchemaSource};
use strandlog_schema::Schema;

fn compile(format: SchemaFormat, text: &str) -> Result<Schema> {
    Schema::compile(&SchemaSource::new(format, text))
}

#[track_caller]
fn json(text: &str) -> Schema {
    compile(SchemaFormat::Json, text).unwrap()
}

/// A record with `fields`.
#[track_caller]
fn avro(fields: &str) -> Schema {
    compile(SchemaFormat::Avro, &avro_text(fields)).unwrap()
}

fn avro_text(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"R","namespace":"n","fields":[{fields}]}}"#)
}

/// A message of proto3 with `fields`.
#[track_caller]
fn proto(fields: &str) -> Schema {
    let text = format!(r#"syntax = "proto3"; message M {{ {fields} }}"#);
    compile(SchemaFormat::Protobuf, &text).unwrap()
}

#[track_caller]
fn encode(schema: &Schema, json: &str) -> Vec<u8> {
    let mut value = Vec::new();
    schema.encode(json.as_bytes(), &mut value).unwrap();
    value
}

#[track_caller]
fn show(schema: &Schema, value: &[u8]) -> String {
    let mut json = Vec::new();
    schema.to_json(value, &mut json).unwrap();
    String::from_utf8(json).unwrap()
}

/// Checks that `result` is bad input with `cause` in a short message, or for no cause is fine.
#[track_caller]
fn expect<T>(result: Result<T>, cause: &str) {
    match result {
        Ok(_) => assert_eq!(cause, "", "it was accepted"),
        Err(error) => {
            assert!(!cause.is_empty() && error.message().contains(cause), "{error}; not {cause:?}");
            assert!(error.kind() == ErrorKind::BadInput && error.message().len() < 1000, "{error}");
        }
    }
}

/// Checks that a damaged `value` is either refused, or has JSON that stands for just what it says.
fn damage(schema: &Schema, value: &[u8], random: &mut fastrand::Rng) {
    let mut value = value.to_vec();
    let at = random.usize(..value.len().max(1));
    match random.u8(..3) {
        0 if !value.is_empty() => value[at] = random.u8(..),
        1 => value.insert(at, random.u8(..)),
        _ => value.truncate(at),
    }
    if schema.check(&value).is_ok() {
        let json = show(schema, &value);
        assert_eq!(show(schema, &encode(schema, &json)), json);
        assert_eq!(schema.row(&value).unwrap().len(), schema.fields().len());
    }
}
