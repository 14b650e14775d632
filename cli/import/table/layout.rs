//! Finds a table's delimiter and header from its first rows.

use std::cmp::Reverse;

use encoding_rs::WINDOWS_1252;
use strandlog_model::{Error, Result};

use super::cells::{Cells, Dialect};
use crate::import::args::Format;
use crate::import::plan::Plan;
use crate::import::rows::fault_on;
use crate::import::template::same_name;
use crate::import::text::{Input, line_end};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;
/// A live stream that shows no header in this many rows is not waited for any longer.
const LIVE_ROWS: usize = 8;

/// How to read a table.
pub struct Layout {
    /// How its rows are written.
    pub dialect: Dialect,
    /// The line of its column names, if it has them.
    pub header_line: Option<u64>,
}

/// The first rows, as one delimiter splits them.
struct Sample {
    dialect: Dialect,
    rows: Vec<SampleRow>,
    /// The most common width above one, and the number of rows that have it.
    width: usize,
    agreeing: usize,
}

struct SampleRow {
    line: u64,
    cells: Vec<String>,
    filled: usize,
    /// Every delimiter has a space after it.
    spaced: bool,
    malformed: bool,
}

/// Looks ahead in `input`, and passes only a `sep=` line. `None` means that it has no rows.
pub fn find(input: &mut Input<'_>, plan: &Plan) -> Result<Option<Layout>> {
    let shape = &plan.shape;
    let declared = take_sep_line(input)?;
    let tabs = (shape.format == Some(Format::Tsv)).then_some(b'\t');
    let delimiters =
        shape.delimiter.or(declared).or(tabs).map_or(DELIMITERS.to_vec(), |it| vec![it]);
    if let Some(line) = shape.header_line {
        skip_to(input, line)?;
    }
    let mut wanted = if input.is_live() { 0 } else { SAMPLE_BYTES / 16 };
    loop {
        let last_line = input.find(wanted, line_end)?;
        let whole_lines = input.rest().iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        let len =
            if input.has_ended() { input.rest().len() } else { whole_lines.unwrap_or(last_line) };
        let samples = delimiters.iter().map(|&delimiter| {
            let dialect = Dialect { delimiter, quotes: !shape.no_quotes, spaced: false };
            Sample::take(&input.rest()[..len], input.line(), dialect)
        });
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let rows = samples.iter().map(|sample| sample.rows.len()).min().unwrap_or(0);
        if rows == 0 && input.has_ended() {
            return Ok(None);
        }
        let enough = input.has_ended() || rows >= LIVE_ROWS || (rows > 0 && len >= SAMPLE_BYTES);
        if rows > 0
            && (enough || input.is_live())
            && let Some(layout) = decide(&samples, plan, enough)?
        {
            return Ok(Some(layout));
        }
        if rows == 0 {
            input.pass(len);
            input.pass_line(0);
            input.begin_line()?;
        } else {
            wanted = if input.is_live() { len + 1 } else { 2 * len };
        }
    }
}

/// Passes the lines before `line`.
pub fn skip_to(input: &mut Input<'_>, line: u64) -> Result<()> {
    while input.begin_line()? && input.line() < line {
        let len = input.find(0, line_end)?;
        input.pass_line(len);
    }
    if input.rest().is_empty() {
        return Err(Error::bad_input(format!("it ends before line {line}; check --header-line")));
    }
    Ok(())
}

/// Excel's `sep=;` on the first line.
fn take_sep_line(input: &mut Input<'_>) -> Result<Option<u8>> {
    let len = input.find(0, line_end)?;
    let line = &input.rest()[..len];
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    let [
        b's' | b'S',
        b'e' | b'E',
        b'p' | b'P',
        b'=',
        delimiter @ (b'\t' | b' ' | b'!' | b'#'..=b'~'),
    ] = *line
    else {
        return Ok(None);
    };
    input.pass_line(len);
    input.begin_line()?;
    Ok(Some(delimiter))
}

/// Without `enough` rows, it gives `None` unless more rows could not help.
fn decide(samples: &[Sample], plan: &Plan, enough: bool) -> Result<Option<Layout>> {
    let rank = |sample: &Sample| match sample.is_regular() {
        true => (sample.agreeing, sample.dialect.delimiter == b'\t', sample.width),
        false => (0, false, sample.rows[0].cells.len()),
    };
    let best = samples.iter().min_by_key(|sample| Reverse(rank(sample))).unwrap_or(&samples[0]);
    let told = plan.shape.header_line.is_some() || plan.shape.columns.is_some();
    let likely = if told { &best.rows[0] } else { best.likely_header() };

    // The fields that the flags name are the surest sign of the header.
    let mut too_late = None;
    if !plan.fields.is_empty() && plan.shape.columns.is_none() {
        let named = samples.iter().flat_map(|sample| {
            let rows = sample.rows.iter().take(if told { 1 } else { SAMPLE_ROWS });
            rows.filter(|row| row.has_names(&plan.fields)).map(move |row| (sample, row))
        });
        let width = |row: &SampleRow| row.cells.len();
        let first =
            named.min_by_key(|(_, row)| (row.line != likely.line, row.line, Reverse(width(row))));
        match first {
            Some((sample, row)) if row.line <= likely.line || sample.has_only_titles_above(row) => {
                return Ok(Some(sample.layout(row, plan)));
            }
            Some((_, row)) => too_late = Some(row.line),
            None if enough => return Ok(Some(best.layout(likely, plan))),
            None => {}
        }
    }
    if let Some(line) = too_late {
        return Err(Error::bad_input(format!(
            "line {} looks like the header, but the fields that the flags name are on line {line}; \
             check their spelling, or give --header-line {line}",
            likely.line
        )));
    }
    if !(enough || told || (plan.fields.is_empty() && best.is_regular())) {
        return Ok(None);
    }
    let mut tied = samples.iter().filter(|sample| rank(sample) == rank(best) && rank(best).2 > 1);
    if let Some(other) = tied.nth(1) {
        let [one, other] = [best, other].map(|sample| char::from(sample.dialect.delimiter));
        return Err(Error::bad_input(format!(
            "its rows split equally well at {one:?} and at {other:?}; choose with --delimiter"
        )));
    }
    if !told && likely.looks_like_data() {
        let line = likely.line;
        return Err(fault_on(
            line,
            format_args!(
                "this looks like data, not column names; name the columns with --columns a,b,…, \
             or give --header-line {line} if these are their names"
            ),
        ));
    }
    Ok(Some(best.layout(likely, plan)))
}

impl Sample {
    fn take(bytes: &[u8], first_line: u64, dialect: Dialect) -> Result<Self> {
        let (mut input, mut cells) = (Input::new(Box::new(bytes), false), Cells::default());
        // So that `a, "b, c"` is two cells.
        let lenient = Dialect { spaced: dialect.delimiter != b' ', ..dialect };
        let mut rows = Vec::new();
        while rows.len() < SAMPLE_ROWS && cells.scan(&mut input, lenient)? {
            let (bytes, malformed) = (&input.rest()[..cells.len], cells.fault.is_some());
            let text = str::from_utf8(bytes)
                .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Into::into);
            let row = cells.row(&text);
            if !row.is_blank() {
                let spaces = bytes.windows(2).filter(|pair| *pair == [dialect.delimiter, b' ']);
                rows.push(SampleRow {
                    line: first_line + input.line() - 1,
                    cells: row.cells().map(|cell| cell.trim().to_owned()).collect(),
                    filled: row.cells().filter(|cell| !cell.trim().is_empty()).count(),
                    spaced: lenient.spaced && spaces.count() >= (row.width() - 1).max(1),
                    malformed,
                });
            }
            cells.pass(&mut input);
        }
        let widths = || rows.iter().filter(|row| !row.malformed).map(|row| row.cells.len());
        let votes = |width| (widths().filter(|&other| other == width).count(), width);
        let (agreeing, width) =
            widths().filter(|&width| width > 1).map(votes).max().unwrap_or((0, 1));
        Ok(Self { dialect, rows, width, agreeing })
    }

    /// Whether most rows have the same number of cells.
    fn is_regular(&self) -> bool {
        self.agreeing >= 2 && 2 * self.agreeing >= self.rows.len()
    }

    /// The first row that is no title, remark or row of group names.
    fn likely_header(&self) -> &SampleRow {
        let fullest = self.rows.iter().filter(|row| row.cells.len() == self.width);
        let fullest = fullest.map(|row| row.filled).max().unwrap_or(0);
        let is_title = |row: &SampleRow| {
            let remark = row.cells[0].starts_with('#') && row.cells.len() != self.width;
            // Data frames leave the name of their first column empty.
            let unnamed_index = row.cells[0].is_empty() && row.filled + 1 == fullest;
            remark || (2 * row.filled <= fullest && !unnamed_index)
        };
        self.rows.iter().find(|row| !self.is_regular() || !is_title(row)).unwrap_or(&self.rows[0])
    }

    fn has_only_titles_above(&self, header: &SampleRow) -> bool {
        let mut above = self.rows.iter().take_while(|row| row.line < header.line);
        !header.looks_like_data() && above.all(|row| row.filled < header.filled)
    }

    fn layout(&self, first: &SampleRow, plan: &Plan) -> Layout {
        let has_header = plan.shape.columns.is_none() || plan.shape.header_line.is_some();
        let dialect = Dialect { spaced: first.spaced, ..self.dialect };
        Layout { dialect, header_line: has_header.then_some(first.line) }
    }
}

impl SampleRow {
    fn has_names(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.cells.iter().any(|cell| same_name(cell, name)))
    }

    /// Whether a cell is a number or a date. A year may well name a column.
    fn looks_like_data(&self) -> bool {
        self.cells.iter().any(|cell| {
            cell.contains(|c: char| c.is_ascii_digit())
                && cell.chars().all(|c| c.is_ascii_digit() || "+-.,:/ TZ".contains(c))
                && !cell.starts_with(['T', 'Z'])
                && !cell.parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
        })
    }
}
