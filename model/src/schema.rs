//! Schemas as the catalog has them. What they mean is an extension's business.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// The language of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SchemaFormat {
    /// JSON Schema. Values are JSON text.
    Json,
    /// Avro. A value is one datum in the binary encoding, with no header.
    Avro,
    /// Protobuf. A value is one message in the binary encoding.
    Protobuf,
}

/// What one version of a schema says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SchemaSource {
    /// Its language.
    pub format: SchemaFormat,
    /// The text of its one file.
    pub text: String,
    /// For Protobuf, the message that values are. It is needed if the file leaves that in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// One version of a schema, without its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaInfo {
    /// What a record that fits it remembers. No other version of any schema has it.
    pub id: u32,
    /// The schema's name.
    pub name: String,
    /// Its place among the versions of that name, from 1.
    pub version: u32,
    /// Its language, which all versions share.
    pub format: SchemaFormat,
    /// When it was added.
    pub created: Timestamp,
}

/// One version of a schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaVersion {
    /// Which one it is.
    pub info: SchemaInfo,
    /// What it says.
    pub source: SchemaSource,
}

impl SchemaSource {
    /// A schema that names no message.
    pub fn new(format: SchemaFormat, text: impl Into<String>) -> Self {
        Self { format, text: text.into(), message: None }
    }
}

impl fmt::Display for SchemaFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Json => "json",
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
        })
    }
}
