use strandlog_model::SchemaFormat::Json;
use strandlog_schema::shape::{Datum, Kind};

use crate::{compile, expect, json};

#[track_caller]
fn check(schema: &str, cases: &[(&str, &str)]) {
    let schema = json(schema);
    for (value, cause) in cases {
        expect(schema.check(value.as_bytes()), cause);
    }
}

#[test]
fn a_refusal_has_the_path_and_the_reason() {
    check(
        r##"{"type":"object","required":["id"],"additionalProperties":false,
            "properties":{"id":{"type":"integer"},"a/b":{"type":"string","format":"date"},
                "side":{"enum":["bid","ask"]},
                "fills":{"anyOf":[{"type":"null"},{"type":"array","items":{"$ref":"#/$defs/f"}}]}},
            "$defs":{"f":{"properties":{"price":{"type":"number","minimum":0}}}}}"##,
        &[
            (r#"{"id":1.0,"fills":null,"a/b":"2026-05-02"}"#, ""),
            ("{}", r#"the field "id" is missing"#),
            (r#"{"id":"1"}"#, r#"the field "id" is "1", not of type integer"#),
            (r#"{"id":1,"x":1}"#, r#"the field "x" is not in the schema"#),
            (r#"{"id":1,"side":"up"}"#, r#""side" is "up", not one of ["bid","ask"]"#),
            (r#"{"id":1,"a/b":"2026-02-30"}"#, r#""a/b" is "2026-02-30", not a valid date"#),
            (r#"{"id":1,"fills":[{},{"price":-1}]}"#, r#""fills[1].price" is -1, which is below"#),
            ("[]", "the value is an array, not of type object"),
            (
                r#"{"id":1,}"#,
                "not valid JSON: expected a name in double quotes at line 1, column 9",
            ),
            ("", "not valid JSON"),
        ],
    );
}

#[test]
fn numbers_are_judged_on_their_digits() {
    let off = "not a multiple";
    check(
        r#"{"multipleOf":0.01}"#,
        &[
            ("0.07", ""),
            ("19.99", ""),
            ("1e400", ""),
            ("12345678901234567890.12", ""),
            ("0.070000000000000001", off),
            ("1e-999999999", off),
        ],
    );
    check(r#"{"maximum":9999999999999999.99}"#, &[("9999999999999999.99", ""), ("1e16", "above")]);
    check(r#"{"exclusiveMinimum":0}"#, &[("1e-999", ""), ("-0.0", "not above")]);
    check(r#"{"type":"integer"}"#, &[("1e30", ""), ("9007199254740993.5", "not of type")]);
    for keyword in [
        r#""const":9007199254740993"#,
        r#""enum":[9007199254740993,5]"#,
        r#""enum":[9007199254740993,"a",0.5]"#,
    ] {
        check(
            &format!("{{{keyword}}}"),
            &[("9007199254740993.0", ""), ("9007199254740992", "not")],
        );
    }
    check(
        r#"{"const":0.1}"#,
        &[("1e-1", ""), ("0.10000000000000001", "not"), ("0.1000000000000000000001", "not")],
    );
    check(
        r#"{"uniqueItems":true}"#,
        &[
            ("[1e30,1000000000000000000000000000001]", ""),
            (r#"[{"a":1,"b":2},{"b":2.0,"a":1}]"#, "twice"),
        ],
    );
    check(
        r#"{"$schema":"http://json-schema.org/draft-04/schema#","maximum":1,"exclusiveMaximum":true}"#,
        &[("0.99999999999999999999", ""), ("1", "not below")],
    );
}

#[test]
fn references_are_followed_only_within_the_text() {
    check(
        r##"{"$id":"https://example.com/a","properties":{"x":{"$ref":"b"},"y":{"$ref":"#it"}},
            "$defs":{"b":{"$id":"b","type":"string"},"c":{"$anchor":"it","type":"null"}},
            "propertyNames":{"maxLength":1}}"##,
        &[
            (r#"{"x":"","y":null}"#, ""),
            (r#"{"x":1}"#, "string"),
            (r#"{"y":1}"#, "null"),
            (r#"{"zz":1}"#, r#"name "zz""#),
        ],
    );
    for (text, cause) in [
        (r#"{"$ref":"http://127.0.0.1:1/a.json"}"#, "no file or URL is fetched"),
        (r#"{"items":{"$ref":"other.json"}}"#, "no file or URL is fetched"),
        (r#"{"$ref":"http://json-schema.org/draft-07/schema"}"#, "no file or URL is fetched"),
        (r#"{"$schema":"http://127.0.0.1:1/meta"}"#, "name draft 4"),
        (r#"{"$schema":"http://json-schema.org/schema#"}"#, ""),
        (r##"{"$ref":"#/$defs/none"}"##, "bad reference"),
        (r#"{"properties":{"a":{"type":"text"}}}"#, "at #/properties/a/type"),
        (r#"{"pattern":"(a)\\1"}"#, "linear time"),
        (r#"{"multipleOf":0}"#, "multipleOf"),
        (r#"{"const":0.12345678901234567890123}"#, "too many digits"),
        ("{\n\"type\": 'object'}", "the schema is not valid JSON: expected a value at line 2"),
    ] {
        expect(compile(Json, text), cause);
    }
}

#[test]
fn fields_come_in_the_order_of_the_text_and_rows_lose_nothing() {
    let schema = json(
        r##"{"type":"object","required":["z"],"allOf":[{"$ref":"#/$defs/base"}],"properties":{
            "price":{"type":["number","null"],"multipleOf":0.05},"rate":{"type":"number"},
            "at":{"anyOf":[{"type":"string","format":"date-time"},{"type":"null"}]},
            "days":{"type":"array","items":{"type":"string","format":"date"}},
            "by":{"type":"object","additionalProperties":{"type":"boolean"}},"next":{"$ref":"#"}},
            "$defs":{"base":{"properties":{"z":{"type":"integer"}}}}}"##,
    );
    let fields: Vec<_> =
        schema.fields().iter().map(|it| (&*it.name, it.kind.clone(), it.is_optional)).collect();
    let expected = [
        ("z", Kind::Long, false),
        ("price", Kind::Decimal { precision: 38, scale: 2 }, true),
        ("rate", Kind::Double, true),
        ("at", Kind::Timestamp, true),
        ("days", Kind::List(Kind::Date.into()), true),
        ("by", Kind::Map(Kind::Boolean.into()), true),
        ("next", Kind::Json, true),
    ];
    assert_eq!(fields, expected);
    let value = br#"{"z":1e19,"price":7.8e4,"rate":0.1,"at":"1970-01-01T01:00:01+01:00",
        "days":["1969-12-31"],"next":{"z":1}}"#;
    let row = vec![
        Datum::Unfit("1e19".into()),
        Datum::Decimal(7_800_000),
        Datum::Double(0.1),
        Datum::Timestamp(1_000_000_000),
        Datum::List(vec![Datum::Date(-1)]),
        Datum::Null,
        Datum::Text(r#"{"z":1}"#.into()),
    ];
    assert_eq!(schema.row_and_rest(value).unwrap(), (row, false));
    assert!(schema.row_and_rest(br#"{"z":1,"other":2}"#).unwrap().1);
    let text = json(r#"{"type":"string"}"#);
    assert_eq!(text.fields()[0].name, "value");
    assert_eq!(text.row(br#""a\n""#).unwrap(), [Datum::Text("a\n".into())]);
}

#[test]
fn embedded_in_draft_7_it_takes_the_same_values() {
    let text = r##"{"$id":"urn:x","type":"array","items":{"$ref":"#"},
        "prefixItems":[{"$ref":"#n","maximum":5},{"dependentRequired":{"a":["b"]}}],
        "$defs":{"n":{"$anchor":"n","type":"integer"}}}"##;
    let mut embedded = json(text).embedded(text, "#");
    embedded["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    for schema in [text, &embedded.to_string()] {
        check(
            schema,
            &[
                ("[1,{},[2]]", ""),
                ("[6]", "above"),
                ("[0.5]", "integer"),
                (r#"[1,{"a":1}]"#, "missing"),
                ("[1,2,3]", "array"),
            ],
        );
    }
}
