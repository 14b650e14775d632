//! Records as a spreadsheet, with a column for each field of their JSON values.
//!
//! The header comes first, but any record may bring a new field. So rows wait in
//! a temporary file until [`Sheet::settle`], and a field first seen after that
//! goes to the column `_other`. Nothing is left out either way.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use strandlog_model::Error;
use tempfile::SpooledTempFile;

use super::record::{Shown, put_base64, put_number};
use super::time::TimeWriter;
use super::{escape, headers};
use crate::json;

const FIXED: [&str; 4] = ["key", "version", "time", "event_time"];
const OTHER: &str = "_other";
/// Values that use ids as field names would otherwise make every row wider than the last.
const COLUMNS: usize = 1024;
/// Waiting rows stay in memory up to this size.
const MEMORY_BYTES: usize = 8 << 20;

/// Where a sheet's text goes.
pub trait Paper {
    /// Why it may take no more.
    type Error: From<Error>;

    /// What text is added to.
    fn buffer(&mut self) -> &mut Vec<u8>;

    /// Lets it pass on what it has, between two rows.
    fn pass_on(&mut self) -> Result<(), Self::Error>;
}

impl Paper for Vec<u8> {
    type Error = Error;

    fn buffer(&mut self) -> &mut Vec<u8> {
        self
    }

    fn pass_on(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// A CSV file in the making.
pub struct Sheet {
    row: Row,
    /// Each row is its length, its number of columns and its text.
    waiting: Option<BufWriter<SpooledTempFile>>,
    waiting_rows: u64,
    line: Vec<u8>,
    times: TimeWriter,
    event_times: TimeWriter,
}

/// The columns after the fixed ones, and one record's cells in them.
#[derive(Default)]
struct Row {
    names: Vec<String>,
    places: HashMap<String, usize>,
    settled: bool,
    terminal: bool,
    cells: Vec<Option<Range<usize>>>,
    text: Vec<u8>,
    /// The members of the object in `_other`.
    others: Vec<u8>,
    /// Where the next field is likely to go, as records tend to look alike.
    next: usize,
}

impl Sheet {
    /// An empty sheet. For a `terminal`, it escapes control characters.
    pub fn new(terminal: bool) -> Self {
        Self {
            row: Row { terminal, ..Row::default() },
            waiting: Some(BufWriter::with_capacity(64 << 10, SpooledTempFile::new(MEMORY_BYTES))),
            waiting_rows: 0,
            line: Vec::new(),
            times: TimeWriter::default(),
            event_times: TimeWriter::default(),
        }
    }

    /// Adds a row.
    pub fn put(&mut self, out: &mut Vec<u8>, record: &Shown<'_>) -> Result<(), Error> {
        self.row.fill(record);
        let line = &mut self.line;
        line.clear();
        put_cell(line, &String::from_utf8_lossy(record.body.key), self.row.terminal);
        put_number(line, ",", Some(record.version.0));
        line.push(b',');
        self.times.put(line, record.time);
        line.push(b',');
        if let Some(time) = record.body.event_time {
            self.event_times.put(line, time);
        }
        for cell in &self.row.cells {
            line.push(b',');
            line.extend_from_slice(&self.row.text[cell.clone().unwrap_or_default()]);
        }
        let Some(waiting) = &mut self.waiting else {
            out.extend_from_slice(line);
            out.push(b'\n');
            return Ok(());
        };
        self.waiting_rows += 1;
        let sizes = [line.len(), self.row.cells.len()].map(usize::to_le_bytes);
        waiting.write_all(sizes.as_flattened()).map_err(spool_failed)?;
        waiting.write_all(line).map_err(spool_failed)
    }

    /// Fixes the columns and prints what has waited, if any row has. `more` may follow.
    pub fn settle<P: Paper>(&mut self, paper: &mut P, more: bool) -> Result<(), P::Error> {
        let Some(waiting) = self.waiting.take_if(|_| self.waiting_rows > 0) else { return Ok(()) };
        if more {
            self.row.place(OTHER);
        }
        self.row.settled = true;
        let out = paper.buffer();
        out.extend_from_slice(FIXED.join(",").as_bytes());
        for name in &self.row.names {
            out.push(b',');
            put_cell(out, name, self.row.terminal);
        }
        out.push(b'\n');

        let mut file = waiting.into_inner().map_err(|error| spool_failed(error.into_error()))?;
        file.rewind().map_err(spool_failed)?;
        let mut file = BufReader::with_capacity(64 << 10, file);
        for _ in 0..self.waiting_rows {
            let mut sizes = [0usize.to_le_bytes(); 2];
            file.read_exact(sizes.as_flattened_mut()).map_err(spool_failed)?;
            let out = paper.buffer();
            let ([len, columns], start) = (sizes.map(usize::from_le_bytes), out.len());
            out.resize(start + len + self.row.names.len() - columns, b',');
            file.read_exact(&mut out[start..start + len]).map_err(spool_failed)?;
            out.push(b'\n');
            paper.pass_on()?;
        }
        Ok(())
    }
}

impl Row {
    fn fill(&mut self, record: &Shown<'_>) {
        self.clear();
        let value = record.body.value.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes));
        match value {
            Some(Ok(text)) if self.set_fields(text) => {}
            Some(Ok(text)) => self.set("value", text, None),
            Some(Err(bytes)) => self.set_with("value_base64", |out| put_base64(out, bytes)),
            None => {}
        }
        if record.body.is_snapshot {
            self.set("_snapshot", "true", None);
        }
        if let Some(seq) = record.seq {
            self.set("_seq", itoa::Buffer::new().format(seq), None);
        }
        if !record.body.headers.is_empty() {
            self.set_with("_headers", |out| _ = headers::put_object(out, &record.body));
        }
        if !self.others.is_empty()
            && let Some(place) = self.place(OTHER)
        {
            let object = format!("{{{}}}", String::from_utf8_lossy(&self.others[1..]));
            self.store(place, &object);
        }
    }

    fn clear(&mut self) {
        self.cells.fill(None);
        self.text.clear();
        self.others.clear();
        self.next = 0;
    }

    /// Returns false, with nothing changed, unless `value` is a JSON object.
    fn set_fields(&mut self, value: &str) -> bool {
        if !value.trim_start().starts_with('{') {
            return false;
        }
        let (known, mut buffer) = (self.names.len(), String::new());
        let read = json::members(value, |name, raw| {
            let text = if raw == "null" { "" } else { json::text(raw, &mut buffer).unwrap_or(raw) };
            if FIXED.contains(&name) || name == OTHER {
                self.set(&format!("value.{name}"), text, Some(raw));
            } else {
                self.set(name, text, Some(raw));
            }
        });
        if read.is_err() {
            self.names.drain(known..).for_each(|name| _ = self.places.remove(&name));
            self.cells.truncate(known);
            self.clear();
        }
        read.is_ok()
    }

    fn set_with(&mut self, name: &str, put: impl FnOnce(&mut Vec<u8>)) {
        let mut text = Vec::new();
        put(&mut text);
        self.set(name, &String::from_utf8_lossy(&text), None);
    }

    fn set(&mut self, name: &str, text: &str, raw: Option<&str>) {
        if let Some(place) = self.place(name).filter(|&place| self.cells[place].is_none()) {
            return self.store(place, text);
        }
        self.others.push(b',');
        json::put_string(&mut self.others, name);
        self.others.push(b':');
        match raw {
            Some(raw) => self.others.extend_from_slice(raw.as_bytes()),
            None => json::put_string(&mut self.others, text),
        }
    }

    fn store(&mut self, place: usize, text: &str) {
        let start = self.text.len();
        put_cell(&mut self.text, text, self.terminal);
        self.cells[place] = Some(start..self.text.len());
        self.next = place + 1;
    }

    /// The column called `name`, which is added if it still can be.
    fn place(&mut self, name: &str) -> Option<usize> {
        if self.names.get(self.next).is_some_and(|next| next == name) {
            return Some(self.next);
        }
        if let Some(&place) = self.places.get(name) {
            return Some(place);
        }
        if self.settled || (self.names.len() >= COLUMNS && name != OTHER) {
            return None;
        }
        self.places.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        self.cells.push(None);
        Some(self.names.len() - 1)
    }
}

fn put_cell(out: &mut Vec<u8>, text: &str, terminal: bool) {
    if terminal {
        return put_cell(out, &escape::text(text), false);
    }
    // Semicolons and tabs too, since some spreadsheets split on those.
    let quoted =
        text.bytes().any(|byte| matches!(byte, b',' | b';' | b'"' | b'\t' | b'\r' | b'\n'));
    out.extend(quoted.then_some(b'"'));
    out.extend(is_formula(text).then_some(b'\''));
    if quoted {
        for byte in text.bytes() {
            out.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 }));
        }
        out.push(b'"');
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

/// Whether a spreadsheet would run `text` instead of showing it.
fn is_formula(text: &str) -> bool {
    let is_number = || text.ends_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok();
    text.starts_with(['\t', '\r'])
        || (text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number())
}

fn spool_failed(error: io::Error) -> Error {
    Error::io("keep the rows in a temporary file (TMPDIR says where)", &error)
}

#[cfg(test)]
mod tests {
    use strandlog_model::record::Body;

    use super::*;

    /// The sheet of `early` and then `late`, without the fixed columns.
    fn sheet(early: &[&str], late: &[&str]) -> Vec<String> {
        let (mut sheet, mut out) = (Sheet::new(false), Vec::new());
        for values in [early, late] {
            for value in values {
                let body = Body { key: b"t/k", value: Some(value.as_bytes()), ..Body::default() };
                sheet.put(&mut out, &Shown { body, ..Shown::default() }).unwrap();
            }
            sheet.settle(&mut out, !late.is_empty()).unwrap();
        }
        let text = String::from_utf8(out).unwrap();
        text.lines().map(|line| line.splitn(5, ',').last().unwrap().to_owned()).collect()
    }

    #[test]
    fn every_field_gets_a_column() {
        let values = [r#"{"a":1}"#, r#"{"time":"x,y","a":null}"#, r#"{"cut":1,"#];
        let expected = ["a,value.time,value", "1,,", r#","x,y","#, r#",,"{""cut"":1,""#];
        assert_eq!(sheet(&values, &[]), expected);
    }

    #[test]
    fn a_field_that_comes_after_the_header_is_kept() {
        let expected = ["a,_other", "1,", r#"2,"{""b"":[3]}""#];
        assert_eq!(sheet(&[r#"{"a":1}"#], &[r#"{"b":[3],"a":2}"#]), expected);
    }

    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        let value = r#"{"=a":"=1+1","b":"-12.5","c":-1e3,"d":"-2+3","e":" @x","f":"-inf"}"#;
        assert_eq!(sheet(&[value], &[]), ["'=a,b,c,d,e,f", "'=1+1,-12.5,-1e3,'-2+3,' @x,'-inf"]);
    }
}
