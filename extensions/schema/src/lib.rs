//! JSON Schema, Avro and Protobuf for Strandlog.
//!
//! A [`Schema`] is one compiled version, and [`Versions`] is the append hook of all of them.
//! JSON is what the three languages meet in: a binary value is shown as JSON, is made from JSON,
//! and becomes a table's row through it. No step rounds a number.
//!
//! Schemas and values are users' input, so all work on them is within [`limits`].

mod avro;
mod fit;
mod json;
pub mod limits;
mod misfit;
mod number;
mod outline;
mod printer;
mod protobuf;
mod row;
pub mod shape;
mod text;
mod varint;
mod versions;

use std::{fmt, thread};

use strandlog_model::{Error, Result, SchemaFormat, SchemaSource};

pub use self::fit::{Fitter, Languages};
use self::misfit::Fit;
use self::outline::Outline;
pub use self::outline::{Blank, Cell};
use self::shape::{Datum, Field};
use self::text::Buffers;
pub use self::versions::{Judge, VERSION_HEADER, Versions};

/// One version of a schema, ready for use.
pub struct Schema {
    language: Language,
    outline: Outline,
}

enum Language {
    Json(Box<json::Rules>),
    Avro(avro::Types),
    Protobuf(protobuf::Messages),
}

impl Schema {
    /// Compiles `source`, reading no file and no network. It may take a second.
    pub fn compile(source: &SchemaSource) -> Result<Self> {
        let text = source.text.trim_start_matches('\u{feff}');
        if text.len() > limits::SCHEMA_BYTES {
            let (len, most) = (text.len(), limits::SCHEMA_BYTES);
            return Err(Error::bad_input(format!(
                "the schema has {len} bytes; the limit is {most}"
            )));
        }
        if text.trim().is_empty() {
            return Err(Error::bad_input("the schema is empty"));
        }
        with_large_stack(|| {
            let language = match (source.format, source.message.as_deref()) {
                (SchemaFormat::Protobuf, name) => {
                    Language::Protobuf(protobuf::compile(text, name)?)
                }
                (_, Some(_)) => {
                    return Err(Error::bad_input("only Protobuf has a message to name"));
                }
                (SchemaFormat::Json, _) => Language::Json(Box::new(json::compile(text)?)),
                (SchemaFormat::Avro, _) => Language::Avro(avro::compile(text)?),
                (other, _) => return Err(Error::bad_input(format!("{other} is no known format"))),
            };
            let outline = match &language {
                Language::Json(rules) => rules.outline(),
                Language::Avro(types) => types.outline(),
                Language::Protobuf(messages) => messages.outline(),
            };
            Ok(Self { language, outline })
        })
    }

    /// Its language.
    pub fn format(&self) -> SchemaFormat {
        match self.language {
            Language::Json(_) => SchemaFormat::Json,
            Language::Avro(_) => SchemaFormat::Avro,
            Language::Protobuf(_) => SchemaFormat::Protobuf,
        }
    }

    /// Whether its values are anything but JSON text.
    pub fn is_binary(&self) -> bool {
        !matches!(self.language, Language::Json(_))
    }

    /// Refuses this version if its readers could not read the records of `earlier`, or the readers
    /// of `earlier` its records, or if a table's column could not follow it.
    pub fn check_follows(&self, earlier: &Self) -> Result<()> {
        with_large_stack(|| {
            match (&self.language, &earlier.language) {
                (Language::Json(new), Language::Json(old)) => new.check_follows(old)?,
                (Language::Avro(new), Language::Avro(old)) => new.check_follows(old)?,
                (Language::Protobuf(new), Language::Protobuf(old)) => new.check_follows(old)?,
                _ => {
                    let (old, new) = (earlier.format(), self.format());
                    return Err(Error::bad_input(format!(
                        "the format changes from {old} to {new}"
                    )));
                }
            }
            Ok(outline::check_columns(self.fields(), earlier.fields())?)
        })
    }

    /// Refuses a value that does not fit, with the path of its field and the reason.
    pub fn check(&self, value: &[u8]) -> Result<()> {
        Ok(self.judge(value, &mut Buffers::default())?)
    }

    #[inline]
    fn judge(&self, value: &[u8], buffers: &mut Buffers) -> Fit {
        match &self.language {
            Language::Json(rules) => {
                let verdict = buffers.parse(value).and_then(|document| rules.check(&document));
                buffers.trim();
                verdict
            }
            Language::Avro(types) => types.decode(value, None),
            Language::Protobuf(messages) => messages.decode(value, None),
        }
    }

    /// Replaces the content of `out` with the JSON of `value`. JSON text stays as it is.
    pub fn to_json(&self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        match &self.language {
            Language::Json(_) => out.extend_from_slice(value),
            Language::Avro(types) => types.decode(value, Some(out))?,
            Language::Protobuf(messages) => messages.decode(value, Some(out))?,
        }
        Ok(())
    }

    /// Replaces the content of `out` with the value that `json` stands for, which must fit.
    pub fn encode(&self, json: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        let mut buffers = Buffers::default();
        let document = buffers.parse(json)?;
        match &self.language {
            Language::Json(rules) => {
                rules.check(&document).map(|()| out.extend_from_slice(json))?
            }
            Language::Avro(types) => types.encode(document.root(), out)?,
            Language::Protobuf(messages) => messages.encode(document.root(), out)?,
        }
        Ok(())
    }

    /// It as a part of a JSON document, at the pointer `base`. `text` is its source.
    ///
    /// JSON Schema comes in draft 7, with references that hold there. Protobuf is a string.
    pub fn embedded(&self, text: &str, base: &str) -> serde_json::Value {
        match &self.language {
            Language::Json(rules) => rules.draft_7(base),
            Language::Avro(_) => text.trim_start_matches('\u{feff}').parse().unwrap_or_default(),
            Language::Protobuf(_) => text.into(),
        }
    }

    /// The fields of its values. If those are no records, there is the one field `value`.
    pub fn fields(&self) -> &[Field] {
        &self.outline.fields
    }

    /// How a table's cell fills each of its fields. Empty if its values are no records.
    pub fn cells(&self) -> &[Cell] {
        &self.outline.cells
    }

    /// One datum for each of its fields, from a value that fits.
    pub fn row(&self, value: &[u8]) -> Result<Vec<Datum>> {
        self.row_and_rest(value).map(|(row, _)| row)
    }

    /// The [row](Schema::row), and whether the value has members that no field has a place for.
    pub fn row_and_rest(&self, value: &[u8]) -> Result<(Vec<Datum>, bool)> {
        let (mut buffers, mut json) = (Buffers::default(), Vec::new());
        if self.is_binary() {
            self.to_json(value, &mut json)?;
        }
        let document = buffers.parse(if self.is_binary() { &json } else { value })?;
        Ok(row::of(&self.outline, document.root())?)
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").field("format", &self.format()).finish_non_exhaustive()
    }
}

/// Compilers recurse as deep as the limits let a schema nest, whatever stack their caller has.
fn with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("schema".into()).stack_size(64 << 20);
        let thread =
            builder.spawn_scoped(scope, work).map_err(|it| Error::io("start a thread", &it))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Reads the text of a schema that is written in JSON.
fn parse_schema<'a>(buffers: &'a mut Buffers, text: &'a str) -> Result<text::Document<'a>> {
    let about_schema = |misfit: misfit::Misfit| misfit.to_string().replacen("value", "schema", 1);
    buffers.parse(text.as_bytes()).map_err(|misfit| Error::bad_input(about_schema(misfit)))
}
