//! A table's column names, and a row as the JSON object that they make of it.

use std::collections::HashSet;
use std::io::Write;

use strandlog_model::{Error, Result};
use strandlog_text::output::some_of;

use super::cells::Row;
use crate::import::rows::Sink;
use crate::import::template::same_name;
use crate::json::put_string;

/// The columns of one table.
pub struct Columns {
    columns: Vec<Column>,
    /// The cells up to the last named column, which every row must have.
    needed: usize,
    /// The bytes of all the prefixes.
    prefix_bytes: usize,
}

struct Column {
    /// As in the header, which may be empty or repeat another.
    written: String,
    /// Its own name in the value.
    name: String,
    /// `,"name":`
    prefix: Vec<u8>,
}

impl Columns {
    /// Gives each column a name of its own, and says so where one repeats.
    pub fn new<'a>(header: impl Iterator<Item = &'a str>, sink: &mut impl Sink) -> Self {
        let header: Vec<_> = header.map(str::trim).collect();
        let mut taken: HashSet<_> = header.iter().map(|&name| name.to_owned()).collect();
        let (mut seen, mut columns, mut renamed) = (HashSet::new(), Vec::new(), Vec::new());
        for (index, &written) in header.iter().enumerate() {
            let mut name = written.to_owned();
            if written.is_empty() || !seen.insert(written) {
                name = format!(
                    "{}_{}",
                    if written.is_empty() { "column" } else { written },
                    index + 1
                );
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                renamed.extend((!written.is_empty()).then(|| name.clone()));
            }
            let mut prefix = vec![b','];
            put_string(&mut prefix, &name);
            prefix.push(b':');
            columns.push(Column { written: written.to_owned(), name, prefix });
        }
        if !renamed.is_empty() {
            sink.note(format!("repeats column names; the repeats became {}", some_of(&renamed)));
        }
        let needed = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let prefix_bytes = columns.iter().map(|column| column.prefix.len()).sum();
        Self { columns, needed, prefix_bytes }
    }

    /// The name of each column in a value.
    #[cfg(feature = "schemas")]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Whether the header has a name for `column`.
    #[cfg(feature = "schemas")]
    pub fn is_named(&self, column: usize) -> bool {
        self.columns.get(column).is_some_and(|column| !column.written.is_empty())
    }

    /// The column that a flag means by `field`.
    pub fn find(&self, field: &str) -> Result<usize> {
        let tests: [&dyn Fn(&Column) -> bool; 3] = [
            &|column| column.written == field,
            &|column| same_name(&column.written, field),
            &|column| same_name(&column.name, field),
        ];
        for test in tests {
            let mut found = (0..self.columns.len()).filter(|&index| test(&self.columns[index]));
            match (found.next(), found.next()) {
                (Some(only), None) => return Ok(only),
                (Some(one), Some(other)) => {
                    return Err(Error::bad_input(format!(
                        "{field:?} may mean column {} or column {}; rename one in the file, \
                         or all of them with --header-line and --columns",
                        one + 1,
                        other + 1
                    )));
                }
                (None, _) => {}
            }
        }
        Err(Error::bad_input(format!(
            "there is no column {field:?}; the columns are {}. \
             If that is not the header, give --header-line, --delimiter or --columns",
            some_of(self.columns.iter().map(|column| &column.name))
        )))
    }

    /// Refuses a row whose cells may not be under their columns.
    #[inline]
    pub fn check_width(&self, row: Row<'_>) -> Result<()> {
        let (width, known) = (row.width(), self.columns.len());
        let fix = if width < self.needed {
            "complete it, or give --ragged to accept it"
        } else if (known..width).any(|column| !row.cell(column).trim().is_empty()) {
            "put quotes around a cell that holds the delimiter, or give --ragged to accept it"
        } else {
            return Ok(());
        };
        let cells = crate::output::count(width as u64, "cell");
        Err(Error::bad_input(format!("the row has {cells}, but the header has {known}; {fix}")))
    }

    /// The most bytes that the value of `row` can take.
    #[inline]
    pub fn value_bound(&self, row: Row<'_>) -> usize {
        self.prefix_bytes + 6 * row.text.len() + 24 * row.width() + 2
    }

    /// Replaces the content of `out` with the value of `row`.
    #[inline]
    pub fn put_value(&self, out: &mut Vec<u8>, row: Row<'_>) {
        // One vectorised look at the row spares a look at each byte of each cell.
        let escaped = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        let plain = !row.text.bytes().fold(false, |any, byte| any | escaped(byte));
        out.clear();
        for (index, cell) in row.cells().enumerate() {
            match self.columns.get(index) {
                Some(column) if !column.written.is_empty() => out.extend_from_slice(&column.prefix),
                _ if cell.trim().is_empty() => continue,
                Some(column) => out.extend_from_slice(&column.prefix),
                None => _ = write!(out, ",\"column_{}\":", index + 1),
            }
            if plain {
                out.push(b'"');
                out.extend_from_slice(cell.as_bytes());
                out.push(b'"');
            } else {
                put_string(out, cell);
            }
        }
        match out.first_mut() {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }
}
