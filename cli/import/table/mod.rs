//! CSV and its kin: each row becomes a JSON object of its cells.

mod cells;
mod columns;
mod layout;
mod oddities;

use strandlog_model::record::Body;
use strandlog_model::{Error, Result, limits};

use self::cells::{Cells, Row};
pub use self::columns::Columns;
use self::layout::Layout;
use self::oddities::Oddities;
use super::Typing;
use super::plan::{Labeller, Plan};
use super::rows::{Sink, fault_on};
use super::text::{Charset, Input};
use crate::output::count;

/// A row, with what it takes to give its cells types.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "schemas"), expect(dead_code, reason = "only a schema gives types"))]
pub struct TableRow<'a> {
    pub row: Row<'a>,
    pub columns: &'a Columns,
    pub line: u64,
    pub delimiter: u8,
}

/// Reads a table to its end.
pub fn read(
    input: &mut Input<'_>,
    charset: &mut Charset,
    plan: &Plan,
    typing: &mut Typing,
    stem: &str,
    sink: &mut impl Sink,
) -> Result<()> {
    if plan.key.is_none() {
        let first = input.find(0, |bytes| bytes.iter().position(|it| !it.is_ascii_whitespace()))?;
        return input.peek(first)?.map_or(Ok(()), |_| {
            Err(Error::bad_input(
                "this is not JSON, so it was taken for a table, whose rows need a key; \
             give a template like --key 'topic/{column}'",
            ))
        });
    }
    let Some(Layout { dialect, header_line }) = layout::find(input, plan)? else { return Ok(()) };
    let (mut cells, mut header) = (Cells::default(), String::new());
    let mut columns = plan
        .shape
        .columns
        .as_ref()
        .map(|names| Columns::new(names.iter().map(String::as_str), sink));
    if let Some(line) = header_line {
        let skipped = line.saturating_sub(input.line());
        if skipped > 0 && plan.shape.header_line.is_none() {
            let lines = count(skipped, "line");
            sink.note(format!("has its header on line {line}; skipped {lines} above it"));
        }
        layout::skip_to(input, line)?;
        cells.scan(input, dialect)?;
        let row = decode(&mut cells, input, charset).map_err(|error| fault_on(line, error))?;
        header = row.text.to_owned();
        columns.get_or_insert_with(|| Columns::new(row.cells(), sink));
        cells.pass(input);
    }
    let columns = columns.expect("a table has a header unless --columns is given");
    let places = plan.fields.iter().map(|field| columns.find(field)).collect::<Result<Vec<_>>>()?;

    let (mut labeller, mut value) = (Labeller::new(plan, stem), Vec::new());
    let (mut repeated_headers, mut oddities) = (0, Oddities::default());
    while cells.scan(input, dialect)? {
        let (line, bytes) = (input.line(), &input.rest()[..cells.len]);
        match decode(&mut cells, input, charset) {
            Ok(row) if row.is_blank() => {}
            // Files that were joined end to end. In a lone column it may as well be a value.
            Ok(row) if row.width() > 1 && row.text.trim_start_matches('\u{feff}') == header => {
                repeated_headers += 1;
            }
            Ok(row) => {
                let built = sink.wants_values() || columns.value_bound(row) > limits::VALUE_BYTES;
                if built {
                    columns.put_value(&mut value, row);
                }
                let body = Body { value: built.then_some(&value), ..Body::default() };
                let field = |index: usize| row.cell(places[index]).trim_matches([' ', '\u{a0}']);
                let fits = if plan.shape.ragged { Ok(()) } else { columns.check_width(row) };
                let cells = TableRow { row, columns: &columns, line, delimiter: dialect.delimiter };
                let record = match fits.and_then(|()| labeller.label(body, line, field)) {
                    Ok(body) => typing.row(body, cells)?,
                    Err(cause) => Err(cause),
                };
                match record {
                    Ok(body) => {
                        oddities.see(line, row);
                        sink.record(line, None, &body)?;
                    }
                    Err(cause) => sink.bad(line, cause, row.text.as_bytes())?,
                }
            }
            Err(cause) => sink.bad(line, cause, bytes)?,
        }
        cells.pass(input);
    }
    if repeated_headers > 0 {
        sink.note(format!("repeats its header; skipped {}", count(repeated_headers, "line")));
    }
    oddities.report(sink);
    Ok(())
}

#[inline]
fn decode<'a>(
    cells: &'a mut Cells,
    input: &'a Input<'_>,
    charset: &'a mut Charset,
) -> Result<Row<'a>> {
    match cells.fault {
        Some(fault) => Err(Error::bad_input(fault)),
        None => Ok(cells.row(charset.decode(&input.rest()[..cells.len])?)),
    }
}
