//! JSON Schema, Avro and Protobuf for Strandlog.

pub mod shape;
