//! Small inputs that ask for endless time, memory or stack. Without a limit, these would not end.

use strandlog_model::SchemaFormat::{Avro, Json, Protobuf};

use crate::{avro, avro_text, compile, expect, json, proto};

/// A schema of `count` definitions, each made of `link` with `NEXT` for a reference to the next.
fn chain(count: usize, link: &str) -> String {
    let each = |it: usize| {
        format!(
            r#""d{it}":{},"#,
            link.replace("NEXT", &format!(r##"{{"$ref":"#/$defs/d{}"}}"##, it + 1))
        )
    };
    let links: String = (0..count).map(each).collect();
    format!(r##"{{"$ref":"#/$defs/d0","$defs":{{{links}"d{count}":{{"type":"null"}}}}}}"##)
}

fn nested(depth: usize, inner: &str) -> Vec<u8> {
    ["[".repeat(depth), inner.into(), "]".repeat(depth)].concat().into_bytes()
}

#[test]
fn a_json_schema_cannot_loop_or_blow_up() {
    expect(compile(Json, r##"{"not":{"$ref":"#"}}"##), "go round in a circle");
    expect(compile(Json, &chain(3000, "NEXT")), "32 deep");
    expect(compile(Json, &chain(14, r#"{"anyOf":[NEXT,NEXT]}"#)), "apply to one part");
    expect(compile(Json, &r#"{"not":"#.repeat(5000)), "nested more than 100");
    expect(compile(Json, r#"{"pattern":"((a{1000}){1000}){1000}"}"#), "linear time");
    expect(compile(Json, &chain(300, r#"{"pattern":"a","items":NEXT}"#)), "256 regular");
    expect(compile(Json, &" ".repeat(1 << 20)), "the limit is");
    let long = json(&chain(4000, r#"{"type":"array","items":NEXT}"#));
    expect(long.check_follows(&long), "too intricate");
    let tree =
        json(&chain(60, r#"{"type":"object","properties":{"a":NEXT,"b":NEXT,"c":NEXT,"d":NEXT}}"#));
    expect(tree.check_follows(&tree), "");
    assert_eq!(tree.fields().len(), 4);
}

#[test]
fn a_json_value_costs_no_more_than_its_size() {
    expect(json("{}").check(&nested(100, "")), "");
    expect(json("{}").check(&nested(1 << 20, "")), "nested more than 100");
    expect(json(r#"{"multipleOf":7}"#).check(b"1e999999999"), "not a multiple");
    expect(json("{}").check(b"1e9999999999"), "exponent");
    expect(
        json(r#"{"pattern":"^(a+)+$"}"#).check(format!("\"{}!\"", "a".repeat(9999)).as_bytes()),
        "match",
    );
    let twice = r##"{"type":"array","anyOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"},"minItems":0}]}"##;
    expect(json(twice).check(&nested(99, "1")), "the ");
    let unevaluated = r##"{"anyOf":[{"items":{"$ref":"#"}},{"contains":{"$ref":"#"}}],"unevaluatedItems":false,"type":"array"}"##;
    expect(json(unevaluated).check(&nested(99, "1")), "the ");
    let many = format!("[{}\"\"]", "0,".repeat(200_000));
    expect(json(r#"{"items":{"type":"integer"}}"#).check(many.as_bytes()), r#""[200000]" is """#);
    expect(
        json(r#"{"anyOf":[{"items":false},{"items":{"type":"null"}}]}"#).check(many.as_bytes()),
        "the value",
    );
    let tests: Vec<_> = (0..1000).map(|it| format!(r#"{{"minimum":-{it}}}"#)).collect();
    let wide = json(&format!(r#"{{"items":{{"allOf":[{}]}}}}"#, tests.join(",")));
    expect(wide.check(many.as_bytes()), "more steps");
}

#[test]
fn deep_references_in_a_deep_value_stay_within_a_thread_s_stack() {
    let text = chain(14, r#"{"allOf":[NEXT],"minItems":0}"#);
    let schema =
        json(&text.replace(r#"{"type":"null"}"#, r##"{"type":"array","items":{"$ref":"#"}}"##));
    assert!(schema.check(&nested(99, "1")).is_err());
    expect(schema.check(&nested(5, "")), "");
}

#[test]
fn avro_counts_and_depths_are_not_trusted() {
    let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    expect(compile(Avro, r#"{"type":"array","items":"null"}"#).unwrap().check(huge), "more steps");
    expect(compile(Avro, r#""bytes""#).unwrap().check(huge), "cut short");
    expect(
        avro(r#"{"name":"a","type":["null","R"]}"#).check(&[2; 1 << 20]),
        "nested more than 100",
    );
    expect(avro(r#"{"name":"a","type":"R"}"#).check(b""), "nested more than 100");
    let mut doubling = r#""null""#.to_owned();
    for level in 0..30 {
        let again = if level == 0 { "null".into() } else { format!("T{}", level - 1) };
        doubling = format!(
            r#"{{"type":"record","name":"T{level}","fields":[{{"name":"a","type":{doubling}}},{{"name":"b","type":"{again}"}}]}}"#
        );
    }
    let schema =
        compile(Avro, &avro_text(&format!(r#"{{"name":"a","type":{doubling}}}"#))).unwrap();
    expect(schema.check(b""), "more steps");
    expect(schema.check_follows(&schema), "");
}

#[test]
fn protobuf_depths_are_not_trusted() {
    let mut value = Vec::new();
    for _ in 0..200 {
        let len = value.len();
        value.splice(..0, [0x0a, len as u8 | 0x80, (len >> 7) as u8]);
    }
    expect(proto("M m = 1;").check(&value), "nested more than 100");
    for text in [
        "message A {".repeat(20_000),
        format!("option (a) = {}", "{/*}*/a:".repeat(20_000)),
        format!("option (a){} = 1;", ".a".repeat(50_000)),
    ] {
        expect(compile(Protobuf, &text), "nested more than 100");
    }
}
