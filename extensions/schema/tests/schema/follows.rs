//! Each case is the earlier version, the new one, and why it is refused, if it is.

use strandlog_model::SchemaFormat::Protobuf;

use crate::{avro, compile, expect, json, proto};

#[test]
fn json_schemas_may_gain_optional_fields_and_loosen_limits() {
    let old = r#"{"type":"object","required":["id"],"additionalProperties":false,
        "properties":{"id":{"type":"integer"},"note":{"type":"string"}}}"#;
    for (from, to, cause) in [
        (r#""note""#, r#""more":{"type":"number"},"note""#, ""),
        (r#"["id"]"#, r#"["id","note"]"#, r#""note" becomes required"#),
        (r#"["id"]"#, "[]", r#""id" becomes optional"#),
        (r#""id":{"type":"integer"},"#, "", r#""id" is removed"#),
        (r#","note":{"type":"string"}"#, "", r#""note" is removed and no longer allowed"#),
        ("false", "true", ""),
        ("integer", "string", r#""id" changes its type from integer to string"#),
    ] {
        expect(json(&old.replace(from, to)).check_follows(&json(old)), cause);
    }
    let field = |rule| {
        json(&format!(
            r#"{{"type":"object","properties":{{"a":{{{rule}}}}},"$defs":{{"s":{{"type":"string"}}}}}}"#
        ))
    };
    for (old, new, cause) in [
        (r#""type":"string""#, r##""$ref":"#/$defs/s","title":"t""##, ""),
        (r#""type":["string","null"]"#, r#""anyOf":[{"type":"null"},{"type":"string"}]"#, ""),
        (r#""type":"string""#, r#""type":["string","null"]"#, "to string or null"),
        (r#""type":"integer""#, r#""type":"number""#, "from integer to number"),
        (r#""maximum":5,"exclusiveMinimum":0"#, r#""maximum":6,"minimum":0"#, ""),
        (r#""maximum":5"#, r#""maximum":4.99"#, r#""a" gets a stricter maximum"#),
        ("", r#""minLength":1"#, "stricter minLength"),
        ("", r#""pattern":"a""#, "stricter pattern"),
        (r#""enum":["x"]"#, r#""enum":["x","y"]"#, r#"gains the value "y""#),
        (r#""enum":["x","y"]"#, r#""const":"x""#, r#"loses the value "y""#),
        (r#""type":"number","multipleOf":0.05"#, r#""type":"number","multipleOf":0.01"#, ""),
        (
            r#""type":"number","multipleOf":0.1"#,
            r#""type":"number","multipleOf":0.01"#,
            "to decimal(38,2)",
        ),
        (r#""type":"string","format":"date""#, r#""type":"string""#, "from date to text"),
        (
            r#""items":{"properties":{"b":{}}}"#,
            r#""items":{"required":["b"]}"#,
            r#""a[].b" becomes required"#,
        ),
        (r#""not":{"maximum":1}"#, r#""not":{"maximum":2}"#, "within a condition"),
        ("", r#""additionalProperties":false"#, "no longer allows other fields"),
        (r##""items":{"$ref":"#"}"##, r##""items":{"$ref":"#"},"description":"""##, ""),
    ] {
        expect(field(new).check_follows(&field(old)), cause);
    }
}

#[test]
fn alternatives_of_one_of_may_be_loosened_only_if_they_stay_apart() {
    for (first, second, cause) in [
        (r#""maximum":5"#, r#""minimum":10"#, "within a condition"),
        (r#""type":"integer","maximum":5"#, r#""type":"string""#, ""),
        (
            r#""required":["t"],"properties":{"t":{"const":"a"},"n":{"maximum":5}}"#,
            r#""properties":{"t":{"const":"b"}}"#,
            "",
        ),
        (
            r#""required":["n"],"properties":{"n":{"maximum":5}}"#,
            r#""properties":{"m":{}},"additionalProperties":false"#,
            "",
        ),
        (
            r#""required":["n"],"properties":{"n":{"maximum":5}}"#,
            r#""properties":{"n":{"minimum":10}}"#,
            r#""n" changes within a condition"#,
        ),
    ] {
        let old = format!(r#"{{"oneOf":[{{{first}}},{{{second}}}]}}"#);
        expect(json(&old.replace('5', "50")).check_follows(&json(&old)), cause);
        expect(json(&old).check_follows(&json(&old)), "");
    }
}

#[test]
fn a_new_field_keeps_to_the_pattern_that_its_name_matched() {
    let old = r#"{"properties":{"a":{}},"patternProperties":{"^x":{"type":"string"}},
        "additionalProperties":false}"#;
    for (field, cause) in [
        (r#""x1":{"type":"integer"}"#, r#""x1" changes its type from string"#),
        (r#""x1":{"maxLength":3}"#, "stricter maxLength"),
        (r#""x1":{"title":"t"}"#, ""),
        (r#""y":{"type":"integer"}"#, ""),
    ] {
        let new = old.replace(r#""a""#, &format!(r#"{field},"a""#));
        expect(json(&new).check_follows(&json(old)), cause);
    }
}

#[test]
fn avro_schemas_must_resolve_both_ways_and_keep_the_meaning_of_bytes() {
    let (a, b) =
        (r#"{"name":"a","type":"int"}"#, r#"{"name":"b","type":["null","int"],"default":null}"#);
    let side =
        |rest| format!(r#"{{"name":"s","type":{{"type":"enum","name":"S","symbols":{rest}}}}}"#);
    for (old, new, cause) in [
        (a.into(), format!("{a},{b}"), ""),
        (a.into(), format!("{b},{a}"), ""),
        (format!("{a},{b}"), a.into(), ""),
        (b.into(), format!("{b},{a}"), r#""a" is new and has no default"#),
        (format!("{a},{b}"), b.into(), r#""a" is removed"#),
        (format!("{a},{b}"), format!("{b},{a}"), r#""b" is moved"#),
        (b.into(), b.replace("\"b\"", "\"c\""), r#""b" is replaced by "c""#),
        (a.into(), a.replace("int", "long"), r#""a" changes its type from int to long"#),
        (side(r#"["x"]"#), side(r#"["x","y"]"#), "gains the symbol y"),
        (side(r#"["x"],"default":"x""#), side(r#"["x","y"]"#), ""),
        (side(r#"["x","y"]"#), side(r#"["y","x"]"#), "misread"),
    ] {
        expect(avro(&new).check_follows(&avro(&old)), cause);
    }
    expect(avro(a).check_follows(&json("{}")), "from json to avro");
}

#[test]
fn protobuf_fields_keep_their_numbers_names_and_types() {
    let old = "int32 a = 1; repeated M m = 2; E e = 3; enum E { X = 0; Y = 1; }";
    for (from, to, cause) in [
        ("E e", "string b = 9; E e", ""),
        ("int32 a = 1;", "reserved 1;", ""),
        ("int32", "optional int32", ""),
        ("Y = 1;", "Y = 1; Z = 2;", ""),
        ("Y = 1;", "", r#""e" loses the value Y = 1"#),
        ("int32", "int64", r#""a" changes its type from int32 to int64"#),
        ("repeated ", "", "from repeated message to message"),
        ("a = 1", "a = 7", r#""a" changes its number from 1 to 7"#),
        ("a = 1", "z = 1", r#""a" gives its number 1 to "z""#),
        ("int32 a = 1;", "oneof o { int32 a = 1; }", "oneof"),
    ] {
        expect(proto(&old.replace(from, to)).check_follows(&proto(old)), cause);
    }
    let [none, one] = ["", "required int32 r = 1;"]
        .map(|it| compile(Protobuf, &format!("message M {{ {it} }}")).unwrap());
    expect(one.check_follows(&none), r#""r" is new and required"#);
    expect(none.check_follows(&one), r#""r" is removed"#);
}
