//! Splits the rows of a table into cells.
//!
//! CSV libraries read on past a quote that was left open, which merges rows
//! without a word. This reports it, and resumes on the next line.

use memchr::{memchr, memchr_iter, memchr3};
use strandlog_model::{Result, limits};

use crate::import::text::{Input, line_end};

/// As many as a spreadsheet has.
const COLUMNS: usize = 16_384;

const UNCLOSED: &str = "a quote opens a cell and is not closed within 8 MiB; \
                        close it, or give --no-quotes if quotes are ordinary text";
const STRAY: &str = "a quoted cell is not closed, or has a lone quote inside; close it and double \
                     the quotes inside, or give --no-quotes if quotes are ordinary text";
const TOO_WIDE: &str = "the row has more than 16384 cells";

/// How a table is written.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// The byte between cells.
    pub delimiter: u8,
    /// Whether a cell may be in quotes.
    pub quotes: bool,
    /// Whether a space after the delimiter belongs to it.
    pub spaced: bool,
}

/// The cells of the row at the start of an input.
#[derive(Default)]
pub struct Cells {
    /// The row's bytes, without its line end.
    pub len: usize,
    /// Why the row is malformed. It is then only its first line.
    pub fault: Option<&'static str>,
    spans: Vec<Span>,
    has_quotes: bool,
    /// The text of the cells that had doubled quotes.
    unquoted: String,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
    doubled: bool,
}

impl Cells {
    /// Finds the next row, and leaves it in `input`. Returns false at the end.
    #[inline]
    pub fn scan(&mut self, input: &mut Input<'_>, dialect: Dialect) -> Result<bool> {
        if !input.begin_line()? {
            return Ok(false);
        }
        self.spans.clear();
        self.fault = None;
        let quote = if dialect.quotes { b'"' } else { b'\n' };
        self.len = input.find(0, |bytes| memchr3(b'\n', b'\r', quote, bytes))?;
        self.has_quotes = input.rest().get(self.len) == Some(&b'"');
        if self.has_quotes {
            self.fault = self.scan_quoted(input, dialect)?;
        }
        if self.fault.is_some() {
            self.spans.clear();
            self.len = input.find(0, line_end)?;
        }
        if self.spans.is_empty() {
            self.split(&input.rest()[..self.len], dialect);
        }
        if self.spans.len() > COLUMNS {
            self.fault = Some(TOO_WIDE);
        }
        Ok(true)
    }

    /// Moves `input` past the row.
    #[inline]
    pub fn pass(&self, input: &mut Input<'_>) {
        if self.has_quotes {
            input.pass(self.len);
            input.pass_line(0);
        } else {
            input.pass_line(self.len);
        }
    }

    #[inline]
    fn split(&mut self, row: &[u8], dialect: Dialect) {
        let mut start = 0;
        for end in memchr_iter(dialect.delimiter, row).take(COLUMNS) {
            self.spans.push(Span { start, end, doubled: false });
            start = end + 1 + usize::from(dialect.spaced && row.get(end + 1) == Some(&b' '));
        }
        self.spans.push(Span { start, end: row.len(), doubled: false });
    }

    fn scan_quoted(
        &mut self,
        input: &mut Input<'_>,
        dialect: Dialect,
    ) -> Result<Option<&'static str>> {
        let Dialect { delimiter, spaced, .. } = dialect;
        let mut at = 0;
        while self.spans.len() < COLUMNS {
            let mut span = Span { start: at, end: at, doubled: false };
            if input.peek(at)? == Some(b'"') {
                span.start += 1;
                let limit = at + limits::VALUE_BYTES;
                loop {
                    span.end = input.find_before(at + 1, limit, |bytes| memchr(b'"', bytes))?;
                    if span.end == input.rest().len() {
                        return Ok(Some(UNCLOSED));
                    }
                    at = span.end + 1;
                    if input.peek(at)? != Some(b'"') {
                        break;
                    }
                    span.doubled = true;
                }
                while delimiter != b' ' && input.peek(at)? == Some(b' ') {
                    at += 1;
                }
            } else {
                at = input.find(at, |bytes| memchr3(b'\n', b'\r', delimiter, bytes))?;
                span.end = at;
            }
            self.spans.push(span);
            match input.peek(at)? {
                None | Some(b'\n' | b'\r') => {
                    self.len = at;
                    return Ok(None);
                }
                Some(byte) if byte != delimiter => return Ok(Some(STRAY)),
                Some(_) => at += 1 + usize::from(spaced && input.peek(at + 1)? == Some(b' ')),
            }
        }
        Ok(Some(TOO_WIDE))
    }

    /// The row, given its `text`: its bytes as they are, or one character for each.
    #[inline]
    pub fn row<'a>(&'a mut self, text: &'a str) -> Row<'a> {
        if text.len() != self.len {
            let (mut characters, mut passed) = (text.chars(), 0);
            for place in self.spans.iter_mut().flat_map(|span| [&mut span.start, &mut span.end]) {
                characters.by_ref().take(*place - passed).for_each(drop);
                (passed, *place) = (*place, text.len() - characters.as_str().len());
            }
        }
        if self.has_quotes {
            self.unquoted.clear();
            for span in self.spans.iter_mut().filter(|span| span.doubled) {
                let start = self.unquoted.len();
                // Every second piece is the second quote of a pair.
                self.unquoted.extend(text[span.start..span.end].split_inclusive('"').step_by(2));
                (span.start, span.end) = (start, self.unquoted.len());
            }
        }
        Row { text, cells: self }
    }
}

/// The text of a row's cells.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The row as it was written.
    pub text: &'a str,
    cells: &'a Cells,
}

impl<'a> Row<'a> {
    /// The number of cells.
    #[inline]
    pub fn width(self) -> usize {
        self.cells.spans.len()
    }

    /// A cell's text, which is empty beyond the row's end.
    #[inline]
    pub fn cell(self, column: usize) -> &'a str {
        match self.cells.spans.get(column) {
            Some(&Span { start, end, doubled: false }) => &self.text[start..end],
            Some(&Span { start, end, doubled: true }) => &self.cells.unquoted[start..end],
            None => "",
        }
    }

    /// The text of each cell.
    #[inline]
    pub fn cells(self) -> impl Iterator<Item = &'a str> {
        (0..self.width()).map(move |column| self.cell(column))
    }

    /// Whether it holds no data: empty cells, a Markdown fence or an old end-of-file mark.
    #[inline]
    pub fn is_blank(self) -> bool {
        self.cells().all(|cell| cell.trim_start().is_empty()) || matches!(self.text, "```" | "\x1a")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn what_a_csv_library_writes_is_read_back(
            rows in vec(vec("[a,\"\r\n é]{0,5}", 1..4), 0..5),
        ) {
            let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let bytes = writer.into_inner().unwrap();

            let dialect = Dialect { delimiter: b',', quotes: true, spaced: false };
            let (mut input, mut cells) = (Input::new(Box::new(&bytes[..]), false), Cells::default());
            let mut read = Vec::new();
            while cells.scan(&mut input, dialect).unwrap() {
                prop_assert_eq!(cells.fault, None);
                let text = str::from_utf8(&input.rest()[..cells.len]).unwrap();
                read.push(cells.row(text).cells().map(str::to_owned).collect::<Vec<_>>());
                cells.pass(&mut input);
            }
            prop_assert_eq!(read, rows);
        }
    }
}
