//! A read's events as text, in the form that was asked for.
//!
//! The data of a server-sent event is one line of JSON, in which every line break is escaped. So
//! nothing that a record holds can end its event or begin another.

use std::io::Write;

use strandlog_client::{Event, Reader, Record};
use strandlog_model::{Error, Result};
use strandlog_text::output::csv::Sheet;
use strandlog_text::output::record::{self, RecordWriter, Shown};
use strandlog_text::output::{Facts, gap};
use strandlog_text::schema::Decoder;

use super::terms::{Form, Terms};
use crate::call::put_line;

pub(super) const CSV: &str = "text/csv; charset=utf-8";
/// The rows, and their bytes, that may wait so that the header has all of their columns.
const SURVEYED_ROWS: usize = 4096;
const SURVEYED_BYTES: usize = 1 << 20;

pub(super) struct Text {
    pub terms: Terms,
    lines: RecordWriter,
    headers: Vec<u8>,
    sheet: Option<Sheet>,
    /// The rows and the bytes that the sheet has been given.
    surveyed: (usize, usize),
    is_caught_up: bool,
}

impl Text {
    pub fn new(terms: Terms) -> Self {
        Self {
            lines: RecordWriter::new(record::Form::chosen(terms.is_raw(), true), false),
            headers: Vec::new(),
            sheet: (terms.form == Form::Csv).then(|| Sheet::new(false)),
            surveyed: (0, 0),
            is_caught_up: false,
            terms,
        }
    }

    /// Has a follower of events learn at once that it is one, and the times that it asked for.
    pub fn begin(&mut self, out: &mut Vec<u8>, reader: &Reader) {
        if self.terms.form == Form::Events && !self.terms.id_suffix.is_empty() {
            self.put_id(out, reader);
            out.push(b'\n');
        }
        self.keep_alive(out);
    }

    /// Gives a follower of events a comment, if there is nothing else for it.
    pub fn keep_alive(&self, out: &mut Vec<u8>) {
        if self.terms.form == Form::Events && out.is_empty() {
            out.extend_from_slice(b": waiting\n\n");
        }
    }

    /// Appends the `event` that `reader` has just given.
    #[inline]
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        event: &Event,
        decoder: &Decoder,
        reader: &Reader,
    ) -> Result<()> {
        match (event, self.terms.form) {
            (Event::Record(record), Form::Events) => {
                self.put_id(out, reader);
                out.extend_from_slice(b"data: ");
                self.put_record(out, record, decoder)?;
                out.push(b'\n');
            }
            (Event::Record(record), _) => self.put_record(out, record, decoder)?,
            (Event::Gap(_), Form::Raw | Form::Csv) if self.terms.skip_gaps => {}
            (Event::Gap(gap), Form::Raw | Form::Csv) => {
                let message = format!("{}; skip-gaps goes on without them", gap::text(gap));
                return Err(Error::from(gap.clone()).with_message(message));
            }
            (Event::Gap(gap), _) => self.put_mark(out, "gap", &gap::facts(gap), reader),
            (Event::CaughtUp, _) => {
                self.is_caught_up = true;
                if self.terms.mark_caught_up {
                    let mark = Facts::default().with("caught_up", true);
                    self.put_mark(out, "caught_up", &mark, reader);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn put_cursor(&self, out: &mut Vec<u8>, reader: &Reader) {
        let mark = Facts::default().with("cursor", reader.cursor().to_string());
        self.put_mark(out, "cursor", &mark, reader);
    }

    /// Lets a live sheet begin, now that no record is at hand.
    pub fn pause(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let is_due = self.terms.is_paced || (self.terms.is_live && self.is_caught_up);
        if is_due { self.settle(out, true) } else { Ok(()) }
    }

    /// Appends the rows that wait for their header. `more` may follow.
    pub fn settle(&mut self, out: &mut Vec<u8>, more: bool) -> Result<()> {
        self.sheet.as_mut().map_or(Ok(()), |sheet| sheet.settle(out, more))
    }

    #[inline]
    fn put_record(&mut self, out: &mut Vec<u8>, record: &Record, decoder: &Decoder) -> Result<()> {
        let shown = Shown::of(record, &mut self.headers);
        let Some(sheet) = &mut self.sheet else {
            decoder.show(record, shown, |shown| self.lines.put(out, shown));
            return Ok(());
        };
        let (rows, bytes) = &mut self.surveyed;
        decoder.show(record, shown, |shown| {
            (*rows, *bytes) = (*rows + 1, *bytes + shown.body.encoded_len());
            sheet.put(out, shown)
        })?;
        let is_due = *rows > SURVEYED_ROWS || *bytes > SURVEYED_BYTES;
        if is_due { sheet.settle(out, true) } else { Ok(()) }
    }

    fn put_mark(&self, out: &mut Vec<u8>, name: &str, mark: &Facts, reader: &Reader) {
        if self.terms.form != Form::Events {
            return put_line(out, mark);
        }
        self.put_id(out, reader);
        _ = write!(out, "event: {name}\ndata: ");
        put_line(out, mark);
        out.push(b'\n');
    }

    fn put_id(&self, out: &mut Vec<u8>, reader: &Reader) {
        _ = writeln!(out, "id: {}{}", reader.cursor(), self.terms.id_suffix);
    }
}
