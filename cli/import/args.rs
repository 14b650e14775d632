//! The flags of `import`.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;

use crate::notation::time::TimeFormat;
use crate::notation::{DateOrder, DecimalMark, duration};
use crate::wait::Wait;

/// What to import, and how rows become records.
#[derive(clap::Args)]
pub struct Args {
    /// CSV, TSV, JSON Lines or JSON files, gzipped or not; - is stdin
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Each row's key, like 'orders/{direction}/{id}'; without it, lines are records as
    /// `read --json` prints them
    #[arg(long, value_name = "TEMPLATE")]
    pub key: Option<String>,
    /// The field that holds the event time
    #[arg(long, value_name = "FIELD")]
    pub event_time: Option<String>,
    /// Each row's append id; with '{_file}:{_line}' an import can safely be run again
    #[arg(long, value_name = "TEMPLATE")]
    pub id: Option<String>,
    /// Leave out bad rows and count them, instead of refusing the file
    #[arg(long)]
    pub skip_bad: bool,
    /// Write each bad row to this file as JSON, with its line and cause
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    #[command(flatten)]
    pub wait: Wait,
    /// Fail if a record has waited this long for a group
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub shape: Shape,
    /// How times are written: a pattern like '%d/%m/%Y %H:%M', epoch-s, epoch-ms,
    /// epoch-us, epoch-ns or excel
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
    /// Whether the day or the month comes first in a date like 02/05/2026
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub date_order: Option<DateOrder>,
    /// The decimal mark of the numbers that a schema types; the other one separates thousands
    #[arg(long, value_name = "MARK", ignore_case = true)]
    pub decimal: Option<DecimalMark>,
    /// Leave out the columns that the topic's schema has no field for
    #[arg(long)]
    pub drop_unknown: bool,
}

/// Answers to what a file leaves in doubt.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "When a file is ambiguous")]
pub struct Shape {
    /// The format, instead of telling it by the content
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// The text encoding, like utf-16le, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The character between cells, or tab
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// The line that holds the column names
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
    /// Column names for a file without them, or in place of those on --header-line
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub columns: Option<Vec<String>>,
    /// Take quotes as ordinary characters
    #[arg(long)]
    pub no_quotes: bool,
    /// Accept rows with fewer or more cells than the header
    #[arg(long)]
    pub ragged: bool,
}

/// The formats that can be imported.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    #[value(alias = "ndjson")]
    Jsonl,
    Json,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("use a name like utf-8, utf-16le, windows-1252, shift_jis or gbk")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("use one ASCII character other than a quote or a line end, or tab"),
    }
}
