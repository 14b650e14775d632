//! A schema's file, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use strandlog_model::{Error, Result, SchemaFormat, SchemaSource, limits};
use strandlog_schema::Schema;

use super::Format;
use crate::import::unmarked_utf16;
use crate::output;

/// The schema in the file at `path`, which is known to compile.
pub fn read(path: &Path, format: Option<Format>, message: Option<String>) -> Result<SchemaSource> {
    let name = if path == "-" { "stdin".into() } else { path.display().to_string() };
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let format = match (format, extension.as_str()) {
        (Some(Format::Json), _) | (None, "json") => SchemaFormat::Json,
        (Some(Format::Avro), _) | (None, "avsc") => SchemaFormat::Avro,
        (Some(Format::Protobuf), _) | (None, "proto") => SchemaFormat::Protobuf,
        (None, _) => {
            return Err(Error::bad_input(format!(
                "{name} does not end in .json, .avsc or .proto; give --format json, avro or protobuf"
            )));
        }
    };
    let mut source = SchemaSource::new(format, text(path, &name)?);
    source.message = message;
    let schema = Schema::compile(&source).map_err(|error| {
        let as_avro = SchemaSource::new(SchemaFormat::Avro, &*source.text);
        let hint = if Schema::compile(&as_avro).is_ok() {
            "; if it is Avro, give --format avro"
        } else {
            ""
        };
        Error::new(error.kind(), format!("{name}: {error}{hint}"))
    })?;
    if !schema.is_binary()
        && [&b"null"[..], b"0.5", b"\"\"", b"[0]", b"{}"].iter().all(|it| schema.check(it).is_ok())
    {
        output::tell("note", format_args!("{name} has no \"type\", so values of any type fit it"));
    }
    Ok(source)
}

fn text(path: &Path, name: &str) -> Result<String> {
    // In UTF-16 and with CRLF, a text of the largest size may take four times its bytes.
    let (mut bytes, most) = (Vec::new(), 4 * limits::SCHEMA_BYTES as u64);
    let read = match path == "-" {
        true => io::stdin().take(most + 1).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)),
    };
    if read.map_err(|error| Error::bad_input(format!("cannot read {name}: {error}")))? as u64 > most
    {
        let limit = limits::SCHEMA_BYTES;
        return Err(Error::bad_input(format!("{name} is over the limit of {limit} bytes")));
    }
    let (mut text, encoding, is_malformed) = unmarked_utf16(&bytes).unwrap_or(UTF_8).decode(&bytes);
    if text.contains('\0') || is_malformed && encoding != UTF_8 {
        return Err(Error::bad_input(format!("{name} is not text; give the schema's source file")));
    }
    if is_malformed {
        output::tell("note", format_args!("{name} is not UTF-8, and was read as Windows-1252"));
        text = WINDOWS_1252.decode(&bytes).0;
    }
    // So that the same schema from another system is not a new version.
    Ok(text.trim_end_matches('\x1a').replace("\r\n", "\n").replace('\r', "\n"))
}
