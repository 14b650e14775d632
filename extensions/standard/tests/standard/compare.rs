use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;
use strandlog_model::ErrorKind;
use strandlog_model::extension::Extension;
use strandlog_standard::Tests;

use crate::{document, record, seeded};

fn keeps(tests: &[&str], value: impl AsRef<[u8]>) -> bool {
    let tests: Vec<_> = tests.iter().map(|&test| test.to_owned()).collect();
    let mut filter = Tests::parse(&tests).unwrap().filter().unwrap();
    // What it found in one value must not count for the next.
    filter.keeps(&record(Some(br#"{"a":{"a":1,"b":1},"b":1,"x":1}"#))).unwrap();
    filter.keeps(&record(Some(value.as_ref()))).unwrap()
}

/// Checks `test` on objects whose `x` is each of some JSON texts, which ` | ` divides.
#[track_caller]
fn check(test: &str, kept: &str, dropped: &str) {
    for (fields, expected) in [(kept, true), (dropped, false)] {
        for field in fields.split(" | ").filter(|field| !field.is_empty()) {
            let value = format!(r#"{{"before":[{{"x":0}}], "x" : {field} ,"after":"}}"}}"#);
            assert_eq!(keeps(&[test], value), expected, "{test} on {field}");
        }
    }
}

#[test]
fn numbers_compare_as_exact_decimals_also_in_strings() {
    check(
        "x >= 78000",
        r#"78000 | 78000.00 | 7.8e4 | "78000.5" | " +078000 " | 1e99999999999999999999999"#,
        r#"77999.99999999999999999999 | "9000" | -1e9 | "lots" | "" | "78,000" | true | [78000]"#,
    );
    check("x = 9007199254740993", r#"9007199254740993 | "9007199254740993""#, "9007199254740992");
    check("x = 0", r#"0 | -0.0 | 0e7 | ".0" | "0.""#, r#"1e-99999999999999999999 | "." | "e1""#);
    check("x<-.5", "-0.51 | -1", "-0.5 | -5e-1 | -0.05 | 0");
}

#[test]
fn text_stays_text() {
    check("x = bid", r#""bid" | "b\u0069d""#, r#""Bid" | "bid " | 1 | "\ud800""#);
    check(r#"x = "007""#, r#""007""#, r#""7" | 7"#);
    check(r#"x != "1e3""#, "1000", r#""1e3" | 1e3"#);
    check("x >= '78000'", r#""100000""#, r#""9000""#);
    check(r#"x == "a \"b\" >""#, r#""a \"b\" >""#, r#""a""#);
    check("x < 2026-05-02T03:00", r#""2026-05-02T02:59:59Z""#, r#""2026-05-02T03:00:01Z" | 5"#);
    check("x = true", r#"true | "true""#, "false | 1");
    check("x = 'null'", r#""null""#, "null");
}

#[test]
fn a_missing_or_null_field_passes_only_a_test_for_null() {
    check("x != 1", r#"2 | "one" | {} | [1] | false"#, r#"1 | "1.0" | null"#);
    check("x.y = null", r#"{} | {"y":null} | 1"#, r#"{"y":0} | {"y":"null"}"#);
    check("x.y != null", r#"{"y":0} | {"y":{}}"#, r#"{} | {"y":null}"#);
    check("x.y != 1", "", "{} | null");
}

#[test]
fn a_path_leads_through_objects_and_arrays() {
    check("x.1.y = 1", r#"[0,{"y":1}] | {"1":{"\u0079":1}}"#, r#"[{"y":1}] | []"#);
    check(r#"x."a.b".'c=' = 1"#, r#"{"a.b":{"c=":1}}"#, r#"{"a":{"b":{"c=":1}}}"#);
    check(" x.order id = 1 ", r#"{"order id":1}"#, r#"{"orderid":1}"#);
    check("x.a.b = 1", r#"{"a":0,"a":{"b":1}}"#, r#"{"a":{"b":1},"a":{}}"#);
}

#[test]
fn a_value_that_is_not_json_passes_no_test() {
    assert!(keeps(&["x = 1"], "\u{feff}{\r\n\"x\": 1\r\n}\r\n"));
    for value in [&b""[..], b"x=1", b"{\"x\":1", b"{\"x\":1}}", b"{\"x\":1,\"y\":\"\xff\"}"] {
        assert!(!keeps(&["x = 1"], value) && !keeps(&["z = null"], value) && keeps(&[], value));
    }
}

#[test]
fn depth_takes_no_stack() {
    let deep = format!(r#"{{"a":{}{},"x":1}}"#, "[".repeat(500_000), "]".repeat(500_000));
    assert!(keeps(&["x = 1", &format!("a{} != 1", ".0".repeat(31))], deep));
}

#[test]
fn a_bad_test_is_refused_with_its_cause() {
    let (deep, long) = (format!("{}a = 1", "a.".repeat(32)), "a".repeat(257));
    for (test, cause) in [
        ("price", "needs one of"),
        ("price => 1", "needs one of"),
        ("price <> 1", "needs one of"),
        ("= 1", "lacks the name"),
        ("a..b = 1", "lacks the name"),
        ("bids[0] = 1", "bids.0"),
        ("price >=", "lacks a value"),
        ("price > 78,000", "separators"),
        ("price > 78'000", "separators"),
        ("price > −5", "a plain -"),
        ("$.price > 5", "leave that out"),
        ("price > 1 and side = bid", "each test by itself"),
        ("side = 'bid' or 1", "each test by itself"),
        ("side = \"bid", "not closed"),
        ("side = “bid”", "curly"),
        ("price < null", "only by = or !="),
        ("price < 1e9999999999", "exponent"),
        (&deep, "the limit is 32"),
        (&long, "the limit is 256"),
    ] {
        let error = Tests::parse(&[test.to_owned()]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(error.message().contains(cause), "{test}: {error}");
    }
    assert!(keeps(&["x = 1"; 16], r#"{"x":1}"#));
    assert!(Tests::parse(&vec!["x = 1".to_owned(); 17]).unwrap_err().message().contains("is 16"));
}

/// A number's spelling, and how many billionths it is.
fn number() -> impl Strategy<Value = (String, i128)> {
    ("[-+]?", "[019]{1,3}", "[019]{0,3}", -3..4_i32).prop_map(|(sign, whole, fraction, power)| {
        let digits: i128 = format!("{sign}{whole}{fraction}").parse().unwrap();
        let scale = 10_i128.pow((9 + power - fraction.len() as i32) as u32);
        (format!("{sign}{whole}.{fraction}e{power}"), digits * scale)
    })
}

fn holds(operator: &str, field: i128, operand: i128) -> bool {
    match operator {
        "=" => field == operand,
        "!=" => field != operand,
        "<" => field < operand,
        "<=" => field <= operand,
        ">" => field > operand,
        _ => field >= operand,
    }
}

const OPERATORS: &[&str] = &["=", "!=", "<", "<=", ">", ">="];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn decimals_compare_as_integers_do(a in number(), b in number(), operator in select(OPERATORS)) {
        let kept = keeps(&[&format!("x {operator} {}", b.0)], format!(r#"{{"x":"{}"}}"#, a.0));
        prop_assert_eq!(kept, holds(operator, a.1, b.1));
    }

    #[test]
    fn fields_are_found_as_in_a_tree(
        document in document(),
        tests in vec(("[ab0](\\.[ab0]){0,2}", select(OPERATORS), -1..2_i64), 1..3),
    ) {
        let expected = tests.iter().all(|(path, operator, operand)| {
            match document.pointer(&format!("/{}", path.replace('.', "/"))) {
                None | Some(Value::Null) => false,
                Some(field) => field.as_i64().map_or(*operator == "!=", |field| {
                    holds(operator, field.into(), (*operand).into())
                }),
            }
        });
        let tests: Vec<_> = tests.iter().map(|(a, b, c)| format!("{a} {b} {c}")).collect();
        let tests: Vec<_> = tests.iter().map(String::as_str).collect();
        prop_assert_eq!(keeps(&tests, format!("{document}")), expected);
        prop_assert_eq!(keeps(&tests, format!("{document:#}")), expected);
    }

    #[test]
    fn broken_json_is_never_kept(text in r#"(\{"a":|[]\[{}",:\\a1 ]){0,12}"#) {
        let is_json = serde_json::from_str::<Value>(&text).is_ok();
        prop_assert_eq!(keeps(&["a.0.b = null"], &text), is_json);
    }

    #[test]
    fn any_test_is_read_or_refused(test in r#"[a1.=<!'"\\ é“e-]{0,10}"#) {
        if let Err(error) = Tests::parse(std::slice::from_ref(&test)) {
            prop_assert!(error.message().contains(&test));
        }
    }
}
