//! What the command line reads: templates, the files of an import, and durations, sizes and times.
//!
//! The command is a binary, so its modules are compiled in from their files.

#![no_main]

#[expect(dead_code, reason = "only the parsers are used")]
#[path = "../../../cli/import"]
mod import {
    pub mod args;
    mod json;
    pub mod plan;
    pub mod rows;
    mod table;
    pub mod template;
    mod text;
    mod untyped;

    use self::args::Args;
    pub use self::untyped::Typing;
}
#[expect(dead_code, reason = "only its flags are used")]
#[path = "../../../cli/wait.rs"]
mod wait;
mod args {
    /// Takes any name, in place of the function beside the command's other flags.
    pub fn name_of(_: &str) -> impl Fn(&str) -> strandlog_model::Result<String> + Clone + use<> {
        |name| Ok(name.to_owned())
    }
}

mod files;

use jiff::tz::TimeZone;
use strandlog_fuzz::input;
use strandlog_model::check_key;
use strandlog_text::{json, notation, output};

use crate::import::template::Template;
use crate::notation::time::{self, TimeReader};
use crate::notation::{duration, size};

const TEMPLATE: u8 = 0;
const NOTATION: u8 = 1;

libfuzzer_sys::fuzz_target!(init: input::plant("templates", seeds()), |input: &[u8]| {
    let Some((&case, rest)) = input.split_first() else { return };
    if case > NOTATION {
        return files::check(case, rest);
    }
    let pieces = input::split(rest).into_iter().map(str::from_utf8).collect::<Result<Vec<_>, _>>();
    match (case, pieces.as_deref()) {
        (TEMPLATE, Ok([text, one, other])) => template(text, one, other),
        (NOTATION, Ok([text, format, zone])) => notations(text, format, zone),
        _ => {}
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let templates = ["o/{a}/{ b }", "o/{{{_file}}}:{_line}"]
        .map(|text| input::join(TEMPLATE, &[text, "é/*", "%2F"]));
    let (time, span) =
        (output::time::text(1.into()), duration::exact(std::time::Duration::new(90_061, 7)));
    let notations = [
        [&time, "", "UTC"],
        [&span, "epoch-ms", "+05:30"],
        ["1.5 GiB", "", "Z"],
        ["45000.25", "excel", "Europe/Berlin"],
        ["2026-03-29 02:30:00", "", "Europe/Berlin"],
        ["02/05/2026 14:00", "%d/%m/%Y %H:%M", "-08"],
        ["Sat, 2 May 2026 02:36:23 +0000", "", "UTC"],
        ["May 2, 2026 2:36 PM", "", "UTC"],
    ];
    let notations = notations.map(|pieces| input::join(NOTATION, &pieces));
    [&templates[..], &notations, &files::seeds()].concat()
}

/// A field stays within its level, and different fields make different texts.
fn template(text: &str, one: &str, other: &str) {
    let mut fields = Vec::new();
    let Ok(template) = Template::parse(text, &mut fields) else { return };
    let fill = |field| {
        let mut out = Vec::new();
        template.fill(&mut out, "f", 1, |_| field);
        String::from_utf8(out).unwrap()
    };
    let (filled, plain) = (fill(one), fill("x"));
    assert_eq!(filled == fill(other), one == other || fields.is_empty());
    for is_reserved in [|c| c == '/', |c| c == '*', char::is_control] {
        assert_eq!(filled.matches(is_reserved).count(), plain.matches(is_reserved).count());
    }
    if !one.is_empty() && filled.len() < 255 && check_key(plain.as_bytes()).is_ok() {
        check_key(filled.as_bytes()).unwrap();
    }
}

/// What is read can be written, and then reads the same.
fn notations(text: &str, format: &str, zone: &str) {
    if let Ok(span) = duration::parse(text) {
        assert_eq!(duration::parse(&duration::exact(span)), Ok(span));
    }
    if let Ok(bytes) = size::parse(text) {
        assert_eq!(size::parse(&format!("{bytes}B")), Ok(bytes));
    }
    let zone = time::zone(zone).unwrap_or(TimeZone::UTC);
    _ = time::argument("--since", text, &zone);
    let mut times = TimeReader::new(zone, format.parse().ok());
    let read = times.read(text);
    assert_eq!(times.read(text), read, "the row before changes how a time is read");
    if let Ok(time) = read {
        assert_eq!(TimeReader::new(TimeZone::UTC, None).read(&output::time::text(time)), Ok(time));
    }
}
