//! A table's row as the JSON object that a schema asks for.

use std::collections::HashMap;
use std::sync::Arc;

use strandlog_model::{Error, Result};
use strandlog_schema::shape::Kind;
use strandlog_schema::{Blank, Cell, Schema};

use super::cell::{CellReader, Place};
use crate::import::table::{Columns, TableRow};
use crate::import::template::letters;
use crate::json::put_string;

/// What people and exports write where they have no number or date.
const NOTHING: [&str; 10] =
    ["", "null", "na", "n/a", "#n/a", "none", "nil", "-", "\u{2014}", "\\n"];

/// Which field of a schema each column of a table fills.
pub struct Mapping {
    schema: Arc<Schema>,
    /// The field's place for each column. One that the schema lacks stays text, under its own name.
    fields: Vec<Option<usize>>,
    /// `"name":` for each column that has a field.
    prefixes: Vec<Vec<u8>>,
    /// Whether the columns that have none are left out.
    drops_unknown: bool,
}

impl Mapping {
    /// Names are forgiven as in templates, where that leaves no doubt.
    pub fn new(schema: &Arc<Schema>, columns: &Columns, drops_unknown: bool) -> Self {
        let names = || schema.fields().iter().take(schema.cells().len()).map(|it| it.name.as_str());
        let mut free: HashMap<_, _> = names().zip(0..).collect();
        let mut fields: Vec<_> = columns.names().map(|name| free.remove(name)).collect();
        let mut alike = HashMap::<String, [Vec<usize>; 2]>::new();
        for (name, field) in free {
            alike.entry(letters(name).collect()).or_default()[0].push(field);
        }
        for (column, name) in columns.names().enumerate().filter(|it| fields[it.0].is_none()) {
            alike.entry(letters(name).collect()).or_default()[1].push(column);
        }
        for [field, column] in alike.into_values() {
            if let (&[field], &[column]) = (&field[..], &column[..]) {
                fields[column] = Some(field);
            }
        }
        let prefix = |field: usize| {
            let mut prefix = Vec::new();
            put_string(&mut prefix, &schema.fields()[field].name);
            prefix.push(b':');
            prefix
        };
        let prefixes = fields.iter().map(|field| field.map(prefix).unwrap_or_default()).collect();
        Self { schema: schema.clone(), fields, prefixes, drops_unknown }
    }

    /// Adds the fix to the schema's refusal of a column that it has no field for.
    pub fn advise(&self, error: Error) -> Error {
        if self.fields.contains(&None) && error.message().ends_with("is not in the schema") {
            return Error::bad_input(format!("{error}; rename the column, or give --drop-unknown"));
        }
        error
    }

    /// Replaces the content of `out`. It reads every cell, also after a bad one, to learn from it.
    pub fn put(
        &self,
        out: &mut Vec<u8>,
        table: TableRow<'_>,
        reader: &mut CellReader,
    ) -> Result<()> {
        let (mut names, mut verdict) = (table.columns.names(), Ok(()));
        out.clear();
        out.push(b'{');
        for (column, text) in table.row.cells().enumerate() {
            let (name, start) = (names.next(), out.len());
            out.extend((start > 1).then_some(b','));
            let is_kept = match (name, self.fields.get(column)) {
                (Some(name), Some(&Some(field))) => {
                    out.extend_from_slice(&self.prefixes[column]);
                    let place = Place { column, line: table.line, delimiter: table.delimiter };
                    self.put_field(out, field, text, place, reader).unwrap_or_else(|error| {
                        verdict =
                            verdict.clone().and(Err(error.at(format_args!("column {name:?}"))));
                        false
                    })
                }
                _ if self.drops_unknown => false,
                _ if text.trim().is_empty() && !table.columns.is_named(column) => false,
                _ => {
                    put_string(
                        out,
                        &name.map_or_else(|| format!("column_{}", column + 1), Into::into),
                    );
                    out.push(b':');
                    put_string(out, text);
                    true
                }
            };
            if !is_kept {
                out.truncate(start);
            }
        }
        out.push(b'}');
        verdict
    }

    /// Returns false if the field is to be left out.
    fn put_field(
        &self,
        out: &mut Vec<u8>,
        field: usize,
        text: &str,
        place: Place,
        reader: &mut CellReader,
    ) -> Result<bool> {
        let (kind, Cell { blank, takes_text }) =
            (&self.schema.fields()[field].kind, self.schema.cells()[field]);
        let is_text =
            matches!((kind, takes_text), (Kind::Text | Kind::Bytes, _) | (Kind::Json, true));
        let is_blank = match is_text || text.as_bytes().first().is_some_and(u8::is_ascii_digit) {
            true => text.is_empty(),
            false => NOTHING.iter().any(|word| text.trim().eq_ignore_ascii_case(word)),
        };
        match blank {
            Blank::Absent if is_blank => return Ok(false),
            Blank::Null if is_blank => out.extend_from_slice(b"null"),
            _ if is_text => put_string(out, text),
            _ if text.trim().is_empty() => {
                return Err(Error::bad_input("the cell is empty, but the schema needs a value"));
            }
            _ => reader.put(out, text.trim(), kind, self.schema.is_binary(), place)?,
        }
        Ok(true)
    }
}
