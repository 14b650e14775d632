//! Tables under a schema, read without a server.

use std::sync::Arc;

use clap::Parser;
use strandlog_model::{SchemaFormat, SchemaSource};
use strandlog_schema::{Fitter, Schema};

use super::*;
use crate::import::tests::{Flags, Lines};

const SCHEMA: &str = r#"{"type":"object","properties":{
    "id":{"type":"integer"}, "price":{"type":"number","multipleOf":0.001}, "rate":{"type":"number"},
    "day":{"type":"string","format":"date"}, "at":{"type":"string","format":"date-time"},
    "zip":{"type":"string"}, "is_paid":{"type":"boolean"}, "tags":{"type":"array"}}}"#;

/// Checks that each row's value or error contains what is expected.
#[track_caller]
fn check(flags: &str, table: &str, expected: &[&str]) {
    let words = ["import", "-", "--key", "t/k", "--header-line", "1"];
    let args = Flags::parse_from(words.into_iter().chain(flags.split_whitespace())).args;
    let zone = time_zone();
    let schema = Schema::compile(&SchemaSource::new(SchemaFormat::Json, SCHEMA)).unwrap();
    let topics = Topics::with("t", Fitter::new("s", vec![Arc::new(schema)]));
    let mut typing = Typing { topics, reader: CellReader::new(&args, &zone), ..Typing::default() };
    let (plan, mut lines) = (Plan::new(&args, &zone).unwrap(), Lines::default());
    let stream = || Stream { bytes: Box::new(table.as_bytes()), stem: "f", live: false };
    typing.survey(0, &plan, || Ok(stream()));
    typing.begin(0);
    rows::read(stream(), &plan, &mut typing, &mut lines).unwrap();
    let found = &lines.0[..lines.0.len().min(expected.len())];
    let fits =
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a.contains(b));
    assert!(fits, "{found:#?}");
}

fn time_zone() -> TimeZone {
    TimeZone::fixed(jiff::tz::offset(2))
}

#[test]
fn cells_get_their_types_and_text_stays_text() {
    check(
        "",
        "ID,Price,zip,Is Paid,tags,more\n2002347637329922123.0, 78318.10 ,007 ,YES,[1],5\n,N/A,NA,,,\n",
        &[
            r#"{"id":2002347637329922123,"price":78318.10,"zip":"007 ","is_paid":true,"tags":[1],"more":"5"}"#,
            r#"{"zip":"NA","more":""}"#,
        ],
    );
}

#[test]
fn a_number_in_doubt_is_read_as_its_column_or_its_table_shows() {
    let late = format!("id;price\n{}1;0,5\n", "1;1.234\n".repeat(2000));
    check("", &late, &[r#""price":1234}"#]);
    check("", "price;rate\n1,234;0,5\n", &[r#"{"price":1.234,"rate":0.5}"#]);
    check("", "price;rate\n1,234;0,5\n0.5;1,234\n", &[r#"{"price":1234,"#, r#""rate":1.234}"#]);
    check("", "id,price\n\"1,234\",1.234\n", &[r#"{"id":1234,"price":1.234}"#]);
    check("--decimal comma", "id,price\n1,1.234\n2,0.5\n", &[":1234}", "does not fit --decimal"]);
}

#[test]
fn a_number_that_stays_in_doubt_is_refused_with_the_fix() {
    let fix = r#"line 2: column "price": "1,234" may have decimals or thousands; give --decimal"#;
    check("", "id,price\n1,\"1,234\"\n", &[fix]);
    check("", "id;price\n1;1.234\n", &["give --decimal"]);
    check("", "id,zip\n1.000,a\n", &["give --decimal"]);
    check(
        "",
        "id;price\n1;0.5\n2;0,5\n3;1.234\n",
        &["0.5", "line 2 was read with a point", "give --decimal"],
    );
    check("", "id;price\n1;$5\n2;5 €\n3;5%\n", &[":5}", "another currency", "without %"]);
}

#[test]
fn nothing_is_rounded() {
    check(
        "",
        "id,price\n2.00235E+15,1\n2.002347637329922E+15,7.1e-2\n1.5,1\n1,0.0005\n",
        &[
            "write all of them",
            r#"{"id":2002347637329922,"price":7.1e-2}"#,
            "not of type integer",
            "multiple of 0.001",
        ],
    );
}

#[test]
fn dates_and_times_may_be_spelled_in_many_ways() {
    for day in [
        "2026-05-02",
        "20260502",
        "2.5.2026",
        "２０２６／５／２",
        "Saturday, 2 May 2026",
        "2 May 2026",
        "May 2nd, 2026",
        "2026/5/2 00:00",
    ] {
        check("", &format!("id;day\n1;{day}\n"), &[r#""day":"2026-05-02""#]);
    }
    check("", "id;at\n1;2026\n2;20260502143000\n", &["unit is in doubt", "%Y%m%d%H%M%S"]);
    for at in
        ["2026-05-02 04:36:23", "1777689383000", "02.05.2026 04:36:23", "2026-05-02T02:36:23Z"]
    {
        check("", &format!("id;at\n1;{at}\n"), &[r#""at":"2026-05-02T02:36:23Z""#]);
    }
    check(
        "",
        "day;at\n1066-10-14;9999-12-31T00:00:00+01:00\n",
        &["1066-10-14\",\"at\":\"9999-12-31T00:00:00+01:00"],
    );
    check(
        "",
        "id;day\n1;2026-05-02 10:00\n2;46144\n",
        &["has a time of day", "--time-format excel"],
    );
    check(
        "--time-format excel",
        "day;at\n46144;2026-05-02 02:00\n",
        &["05-02\",\"at\":\"2026-05-02T00:00:00Z"],
    );
}

#[test]
fn a_date_is_the_day_that_is_written_whatever_its_offset() {
    let (day, late) = (r#""day":"2026-05-02""#, "has a time of day");
    check("", "id;day\n1;2026-05-02T00:00:00+02:00\n2;2026-05-01T22:00:00-02:00\n", &[day, late]);
    check("", "id;day\n1;Sat, 02 May 2026 00:00:00 +0200\n", &[day]);
    check("--time-format %F_%R%z", "id;day\n1;2026-05-01_22:00-0200\n", &[late]);
}

#[test]
fn the_first_and_the_last_day_may_stand_for_no_start_and_no_end() {
    check(
        "",
        "day;at\n31.12.9999;9999-12-31 23:59:59.5\n0001-01-01;1969-12-31 23:59:59.5\n",
        &[
            r#"{"day":"9999-12-31","at":"9999-12-31T21:59:59.5Z"}"#,
            r#"{"day":"0001-01-01","at":"1969-12-31T21:59:59.5Z"}"#,
        ],
    );
}

#[test]
fn day_and_month_are_never_guessed() {
    check("", "id;day\n1;02/05/2026\n", &["--date-order dmy or mdy"]);
    check("", "id;day\n1;02/05/2026\n2;13/05/2026\n", &["2026-05-02", "2026-05-13"]);
    check(
        "",
        "id;day\n1;05/13/2026\n2;13/05/2026\n3;01/02/2026\n",
        &["05-13", "another order", "--date-order"],
    );
    check(
        "--date-order mdy",
        "id;day\n1;02/05/2026\n2;13/05/2026\n",
        &["2026-02-05", "--date-order"],
    );
    check("--time-format %m/%d/%Y", "id;day\n1;13/05/2026\n", &["does not fit --time-format"]);
}
