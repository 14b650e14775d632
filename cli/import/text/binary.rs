//! Recognises files that are not text, to say what to do with them.

use strandlog_model::{Error, Result};

const SAVE: &str = "save the sheet as CSV and import that";
const EXPORT: &str = "export it as CSV or JSON Lines and import that";
const UNPACK: &str = "unpack it first, or pipe it to `import -`";

/// A signature's place and bytes, what it marks, and the way out.
const SIGNATURES: [(usize, &[u8], &str, &str); 18] = [
    (
        0,
        b"PK\x03\x04",
        "a spreadsheet (.xlsx, .ods) or a ZIP archive",
        "save it as CSV, or unzip it",
    ),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls)", SAVE),
    (0, b"<?xml", "XML", EXPORT),
    (0, b"<!doctype", "a web page", EXPORT),
    (0, b"<html", "a web page", EXPORT),
    (0, b"{\\rtf", "rich text", "save it as plain text"),
    (0, b"%PDF-", "a PDF", EXPORT),
    (0, b"PAR1\x15", "Parquet", EXPORT),
    (0, b"Obj\x01", "Avro", EXPORT),
    (0, b"ARROW1\0", "Arrow", EXPORT),
    (0, b"SQLite format 3\0", "an SQLite database", EXPORT),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
    (0, b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (4, b"1AY&SY", "compressed with bzip2", UNPACK),
    (0, b"\x1f\x8b", "gzipped twice", UNPACK),
    (257, b"ustar", "a tar archive", UNPACK),
    (0, b"\xff\xfe\0\0", "UTF-32 text", "save it as UTF-8"),
    (0, b"\0\0\xfe\xff", "UTF-32 text", "save it as UTF-8"),
];

/// Refuses a stream whose `head` has a known signature.
pub fn refuse_known(head: &[u8]) -> Result<()> {
    for (at, signature, what, fix) in SIGNATURES {
        // Text has "ustar" in "mustard", but no zero before it.
        let plausible = at < 257 || head.get(at - 1) == Some(&0);
        let found = head.get(at..at + signature.len());
        if plausible && found.is_some_and(|found| found.eq_ignore_ascii_case(signature)) {
            return Err(Error::bad_input(format!("this is {what}; {fix}")));
        }
    }
    Ok(())
}

/// Refuses a stream whose `head` has more control characters than any text.
pub fn refuse_unknown(head: &[u8]) -> Result<()> {
    let odd = head.iter().filter(|byte| matches!(byte, 1..=8 | 14..=25 | 28..=31)).count();
    let first_line = &head[..super::line_end(head).unwrap_or(head.len())];
    if odd > 2 + head.len() / 50 || first_line.contains(&0) {
        return Err(Error::bad_input(format!(
            "this is binary data, not text; {EXPORT}, or give --format or --encoding if it is text"
        )));
    }
    Ok(())
}
