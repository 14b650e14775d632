//! `schema`, and the schemas of other commands. A build without them has `absent` in its place.

#[cfg(not(feature = "schemas"))]
mod absent;
#[cfg(feature = "schemas")]
mod asyncapi;
#[cfg(feature = "schemas")]
mod commands;
#[cfg(feature = "schemas")]
mod file;

use std::path::PathBuf;

use strandlog_node::Extensions;
pub use strandlog_text::schema::Decoder;
use strandlog_text::schema::Schemas;

#[cfg(not(feature = "schemas"))]
pub use self::absent::run;
#[cfg(feature = "schemas")]
pub use self::commands::run;
use crate::args::name_of;

/// What a command prints and writes values with.
pub fn schemas() -> Schemas {
    Schemas::new(Extensions::translator())
}

/// What to do with schemas.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a schema, or its next version; one that would break readers is refused
    Add {
        #[arg(value_parser = name_of("schema"))]
        name: String,
        /// JSON Schema (.json), Avro (.avsc) or Protobuf (.proto); - is stdin
        file: PathBuf,
        /// The format, instead of telling it by the file's extension
        #[arg(long, ignore_case = true)]
        format: Option<Format>,
        /// The Protobuf message that values are [default: the one that no other uses]
        #[arg(long, value_name = "NAME")]
        message: Option<String>,
    },
    /// List the schemas, each with its newest version
    List,
    /// Print a schema's text, or with --json also its version and format
    Show {
        #[arg(value_parser = name_of("schema"))]
        name: String,
        /// This version, and not the newest
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        version: Option<u32>,
    },
    /// Delete all versions of a schema that no topic has
    Delete {
        #[arg(value_parser = name_of("schema"))]
        name: String,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
    /// Describe the topics and their schemas as an AsyncAPI 3 document
    Asyncapi,
}

/// The languages of schemas.
#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Format {
    #[value(alias = "json-schema")]
    Json,
    #[value(alias = "avsc")]
    Avro,
    #[value(alias = "proto")]
    Protobuf,
}
