//! The files of an import. The first byte picks the flags.

use std::io::{self, Read, Write};
use std::sync::LazyLock;

use clap::Parser;
use jiff::tz::TimeZone;
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version};

use crate::import::Typing;
use crate::import::args::Args;
use crate::import::plan::Plan;
use crate::import::rows::{self, Sink, Stream};

const FLAGS: [&str; 8] = [
    "--key t/{a.b} --format json",
    "--key t/{id} --encoding shift_jis --no-quotes",
    "--key t/{id}",
    "",
    "--key t/{id} --event-time at --id {_file}:{_line}",
    "--key t/{id} --ragged --delimiter ;",
    "--key t/{id} --columns id,at,c",
    "--key t --header-line 2 --format tsv",
];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    args: Args,
}

static PLANS: LazyLock<[Plan; 8]> = LazyLock::new(|| {
    FLAGS.map(|flags| {
        let Flags { args } =
            Flags::parse_from(["import", "-"].into_iter().chain(flags.split_whitespace()));
        Plan::new(&args, &TimeZone::UTC).unwrap()
    })
});

pub fn seeds() -> Vec<Vec<u8>> {
    let table = "title\nid,at,c\r\n1,2026-05-02,\"a,\"\"b\"\"\"\n2,1777689383,Zürich\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(table.as_bytes()).unwrap();
    let files = [
        table.into(),
        table.replace(',', ";").into(),
        table.replace(',', "\t").into(),
        format!("\u{feff}{table}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
        br#"[{"id":1,"at":1777689383,"a":{"b":"\u00e9"}}, // remark
            {"id":"2","at":"2026-05-02","a":{"b":[]}}]"#
            .into(),
        br#"{"key":"t/k","value":"v","headers":{"a":["b",null]},"id":"i","expect_version":0}
{"key":"t/k","value_base64":"/w==","event_time":"2026-05-02T02:36:23Z"}"#
            .into(),
    ];
    (8..16)
        .flat_map(|case| files.iter().map(move |file: &Vec<u8>| [&[case], &file[..]].concat()))
        .collect()
}

/// Each row's line, and its key if it made a record.
struct Rows {
    wants_values: bool,
    rows: Vec<(u64, Option<Vec<u8>>)>,
}

impl Sink for Rows {
    fn wants_values(&self) -> bool {
        self.wants_values
    }

    fn record(&mut self, line: u64, _: Option<Version>, body: &Body<'_>) -> Result<()> {
        body.check().expect("a row makes a record that a server takes");
        self.rows.push((line, Some(body.key.to_vec())));
        Ok(())
    }

    fn bad(&mut self, line: u64, _: Error, _: &[u8]) -> Result<()> {
        self.rows.push((line, None));
        Ok(())
    }

    fn note(&mut self, _: String) {}
}

/// Gives a few bytes at a time, so that every scan meets the end of the buffer.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = out.len().min(1 + self.0.len() % 3);
        self.0.read(&mut out[..len])
    }
}

/// The pass that checks a file and the pass that uploads it must find the same rows.
pub fn check(case: u8, file: &[u8]) {
    let plan = &PLANS[usize::from(case) % FLAGS.len()];
    let read = |bytes, live, wants_values| {
        let mut sink = Rows { wants_values, rows: Vec::new() };
        let stream = Stream { bytes, stem: "f", live };
        let ended = rows::read(stream, plan, &mut Typing::default(), &mut sink);
        assert!(sink.rows.is_sorted_by_key(|&(line, _)| line));
        (sink.rows, ended)
    };
    assert_eq!(read(Box::new(file), false, false), read(Box::new(file), false, true));
    _ = read(Box::new(Trickle(file)), true, true);
}
