//! Files as people save them, read without a server.

use std::io::{self, Read, Write};

use clap::Parser;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version};

use super::args::Args;
use super::plan::Plan;
use super::rows::{self, Sink, Stream};

const KEYED: &str = "--key t/{id}";
const TABLE: &str = "id,city\n1,Zürich\n2,\"a,\"\"b\"\"\"\n";
const ROWS: [&str; 2] = [r#"t/1 {"id":"1","city":"Zürich"}"#, r#"t/2 {"id":"2","city":"a,\"b\""}"#];

#[derive(Parser)]
pub struct Flags {
    #[command(flatten)]
    pub args: Args,
}

/// Each record as "key value", and each bad row as "line N: cause".
#[derive(Default)]
pub struct Lines(pub Vec<String>);

impl Sink for Lines {
    fn wants_values(&self) -> bool {
        true
    }

    fn record(&mut self, _: u64, _: Option<Version>, body: &Body<'_>) -> Result<()> {
        let text = [body.key, b" ", body.value.unwrap_or(b"null")].concat();
        self.0.push(String::from_utf8_lossy(&text).into_owned());
        Ok(())
    }

    fn bad(&mut self, line: u64, cause: Error, _: &[u8]) -> Result<()> {
        self.0.push(format!("line {line}: {cause}"));
        Ok(())
    }

    fn note(&mut self, _: String) {}
}

/// Gives a byte at a time, so that every scan meets the end of the buffer.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = out.len().min(1);
        self.0.read(&mut out[..len])
    }
}

fn read_from(flags: &str, bytes: impl Read, live: bool) -> Vec<String> {
    let args = Flags::parse_from(["import", "-"].into_iter().chain(flags.split_whitespace())).args;
    let (plan, mut lines) = (Plan::new(&args, &TimeZone::UTC).unwrap(), Lines::default());
    let stream = Stream { bytes: Box::new(bytes), stem: "f", live };
    if let Err(error) = rows::read(stream, &plan, &mut super::Typing::default(), &mut lines) {
        lines.0.push(format!("refused: {error}"));
    }
    lines.0
}

/// Checks that each line starts as expected, however the bytes arrive.
#[track_caller]
fn check(flags: &str, bytes: impl AsRef<[u8]>, expected: &[&str]) {
    let bytes = bytes.as_ref();
    for lines in [read_from(flags, bytes, false), read_from(flags, Trickle(bytes), true)] {
        let fits = lines.iter().zip(expected).all(|(line, start)| line.starts_with(start));
        assert!(fits && lines.len() == expected.len(), "{}: {lines:#?}", bytes.escape_ascii());
    }
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_table_reads_the_same_however_it_is_encoded() {
    let marked = format!("\u{feff}{TABLE}");
    for bytes in [
        TABLE.into(),
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(TABLE, u16::to_le_bytes),
        utf16(TABLE, u16::to_be_bytes),
        encoding_rs::WINDOWS_1252.encode(TABLE).0.into(),
        gzip(&utf16(&marked, u16::to_le_bytes)),
        [gzip(&TABLE.as_bytes()[..9]), gzip(&TABLE.as_bytes()[9..])].concat(),
    ] {
        check(KEYED, bytes, &ROWS);
    }
}

#[test]
fn a_table_reads_the_same_however_it_is_laid_out() {
    let with =
        |delimiter: &str| TABLE.replace(',', delimiter).replace(&format!("a{delimiter}"), "a,");
    for text in [
        TABLE.replace('\n', "\r\n"),
        TABLE.replace('\n', "\r"),
        TABLE.replace('\n', "\n\n,\n  \n"),
        TABLE.replace('\n', ",,\n"),
        TABLE.trim_end().to_owned(),
        with(";"),
        with("\t"),
        with(", "),
        format!("sep=:\r\n{}", with(":")),
        format!("Report,\n,\n{TABLE}"),
        format!("# Exported: today\n# Source: here\n{TABLE}"),
        format!("```csv\n{TABLE}```\n"),
        TABLE.replace("\n2", "\nid,city\n2"),
    ] {
        check(KEYED, &text, &ROWS);
        let unkeyed = ROWS.map(|row| format!("t{}", &row[3..]));
        assert_eq!(read_from("--key t", text.as_bytes(), false), unkeyed, "{text:?}");
    }
}

#[test]
fn cells_stay_as_typed_and_names_are_forgiven() {
    let expected = r#"t/007 {"Order ID":" 007","n":"1,50\r\nx"}"#;
    check("--key t/{order_id}", "Order ID ;n\n 007;\"1,50\r\nx\"\n", &[expected]);
    check(KEYED, ",id,a,a\n0,1,2,3\n", &[r#"t/1 {"column_1":"0","id":"1","a":"2","a_4":"3"}"#]);
    check("--key t/{a} --columns a,b", "1,2\n", &[r#"t/1 {"a":"1","b":"2"}"#]);
    check("--key t --no-quotes", "a\tb\n\"x\ty\n", &[r#"t {"a":"\"x","b":"y"}"#]);
    check("--key t/{id} --ragged", "id,a\n1\n2,3,4\n", &[r#"t/1 {"id":"1"}"#, "t/2 {"]);
}

#[test]
fn a_bad_row_costs_only_itself() {
    let text = "id,a\n1,\"x\ny\"\n2\n3,4,5\n,6\n7,\"open\n8,ok\n9,\"z\"\n10,\"open\n";
    let expected = [
        "t/1",
        "line 4: the row has 1 cell,",
        "line 5: the row has 3 cells",
        "line 6: the field \"id\" is empty",
        "line 7: a quoted cell is not closed",
        "t/8",
        "t/9",
        "line 10: a quote opens a cell",
    ];
    for ends in ["\n", "\r\n", "\r"] {
        check(KEYED, text.replace('\n', ends), &expected);
    }
    let lines = "{\"id\":1\n{\"id\":2}\n{\"id\":null}\n{}\n[]\n{\"id\":1,\"id\":2}";
    check(
        KEYED,
        lines,
        &["line 1: the row is not valid", "t/2", "line 3", "line 4", "line 5", "line 6"],
    );
}

#[test]
fn what_is_ambiguous_is_refused_with_the_reason() {
    check("--key t", "1,2\n3,4\n", &["refused: line 1: this looks like data"]);
    check("--key t", "a,b;c\nd,e;f\n", &["refused: its rows split equally well"]);
    check("--key t/{a}", "a,a\n1,2\n", &["refused: \"a\" may mean column 1 or column 2"]);
    check("--key t/{bid}", "id,side\nx,bid\ny,ask\n", &["refused: line 1 looks like the header"]);
    check(
        "--key t/{town}",
        TABLE,
        &["refused: there is no column \"town\"; the columns are \"id\""],
    );
    check("", TABLE, &["refused: this is not JSON"]);
    check("--key t", "[1]\n[2]\n", &["t 1", "refused: line 2: a second array"]);
    check(KEYED, b"id\n\xc3\xa9\n\xe9\n", &["t/é", "line 3: the file mixes"]);
    check(KEYED, b"id\n\xcc\xee\xf1\xea\n", &["line 2: the text is not UTF-8"]);
    check("--key t/{id} --encoding windows-1251", b"id\n\xcc\xee\xf1\xea\n", &["t/Моск"]);
    check(
        KEYED,
        b"\xff\xfei\0d\0\n\0\0\xd8\n\x001\0",
        &["line 2: the text is not valid UTF-16", "t/1"],
    );
    check(KEYED, b"PK\x03\x04\x14\0", &["refused: this is a spreadsheet"]);
    check(KEYED, b"\x01\x02\x03\x04\x05\x06", &["refused: this is binary data"]);
    check(KEYED, &gzip(TABLE.as_bytes())[..12], &["refused: its gzip data is damaged"]);
}

#[test]
fn json_reads_the_same_however_it_is_laid_out() {
    let expected = [r#"t/1 {"id":1,"a":["] }"]}"#, r#"t/b%2F {"id":"b\/"}"#];
    let (one, two) = (&expected[0][4..], &expected[1][7..]);
    let pretty = "{\n  \"id\": 1,\n  \"a\": [\n    \"] }\"\n  ]\n}";
    for text in [
        format!("{one}\r\n\r\n{two}"),
        format!("// exported today\n{one}\n{two}\n"),
        format!("[{one},{two}]"),
        format!("[\n{pretty},\n{two}\n]\n"),
        format!("{pretty}\n{two}\n"),
        format!("{one}{two}"),
        format!("{one},\n{two}"),
    ] {
        check(KEYED, text, &expected);
    }
    check("--key t/{_line}/{user.id}", r#"[{"User":{"id":7}},{"user.id":8}]"#, &["t/1/7", "t/2/8"]);
    check(KEYED, "[{\"id\":1},", &["t/1", "refused: line 1: this array is never closed"]);
}

#[test]
fn lines_without_a_template_are_whole_records() {
    let lines = r#"{"key":"t/a","version":9,"time":"x","value":"1\n"}
        {"caught_up":true}
        {"key":"t/b","value":null}
        {"key":"t/c","value_base64":"aGk="}
        {"key":"t/d","value":{"n": 1}}
        {"key":"t/e"}
        {"key":"t/f","value":"","event-time":1}
        {"key":"t/*","value":""}"#;
    let expected =
        ["t/a 1\n", "t/b null", "t/c hi", r#"t/d {"n": 1}"#, "line 6", "line 7", "line 8"];
    check("", lines, &expected);
}

#[test]
fn an_empty_file_has_no_rows() {
    for text in ["", "\n\n", "id,city\n", "[]", "\u{feff}"] {
        check(KEYED, text, &[]);
    }
}

#[test]
fn a_live_row_does_not_wait_for_the_next() {
    struct Stalled;
    impl Read for Stalled {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("stalled"))
        }
    }
    for (flags, text) in
        [(KEYED, "id\n1\n"), ("--key t", "a,b\r1,\"2\"\r"), (KEYED, "{\"id\":1}\n")]
    {
        let lines = read_from(flags, text.as_bytes().chain(Stalled), true);
        assert!(lines[0].starts_with('t') && lines[1].contains("stalled"), "{lines:?}");
    }
}

#[test]
fn a_row_without_end_is_refused_at_the_limit() {
    let lines = read_from(KEYED, b"id\n1\n".chain(io::repeat(b'x')), true);
    assert!(lines[1].contains("line 3: the row is longer than the limit"), "{lines:?}");
}

proptest! {
    #[test]
    fn how_bytes_arrive_changes_nothing(
        text in "(id,a\n|\\[|\\{\"id\":|sep=)?([\\[\\]{}\",;: \r\n\\\\/#1]|id|é){0,30}",
        flags in prop::sample::select(vec![KEYED, "--key t", "", "--key t --header-line 2"]),
        latin in any::<bool>(),
    ) {
        let bytes = if latin { encoding_rs::WINDOWS_1252.encode(&text).0 } else { text.as_bytes().into() };
        prop_assert_eq!(read_from(flags, &bytes[..], false), read_from(flags, Trickle(&bytes), false));
        prop_assert!(read_from(flags, Trickle(&bytes), true).len() <= bytes.len() + 1);
    }
}
