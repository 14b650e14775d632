use std::sync::Arc;

use strandlog_model::Result;
use strandlog_model::extension::Extension;
use strandlog_model::record::{Body, put_header};
use strandlog_schema::{Schema, VERSION_HEADER, Versions};

use crate::{avro, expect, json, proto};

/// The id that the hook gives a value and its header. The ids are 11, 12 and so on.
fn stamper(versions: [Schema; 2]) -> impl FnMut(Option<&[u8]>, Option<&str>) -> Result<u32> {
    versions[1].check_follows(&versions[0]).unwrap();
    let mut hook = Versions::new((11..).zip(versions.map(Arc::new)).collect()).hook().unwrap();
    move |value, version| {
        let mut headers = Vec::new();
        version.inspect(|it| put_header(&mut headers, VERSION_HEADER, Some(it.as_bytes())));
        hook.check(&Body { key: b"t/k", headers: &headers, value, ..Body::default() })
            .map(|it| it.schema)
    }
}

#[test]
fn json_is_held_to_the_newest_version_and_null_to_none() {
    let mut stamp = stamper(
        [r#"{"a":{}}"#, r#"{"a":{},"b":{"type":"null"}}"#]
            .map(|it| json(&format!(r#"{{"properties":{it}}}"#))),
    );
    assert_eq!([stamp(Some(b"{}"), None), stamp(None, None)], [Ok(12), Ok(0)]);
    expect(
        stamp(Some(br#"{"b":1}"#), Some("1")),
        r#""b" is 1, not of type null (schema version 2)"#,
    );
}

#[test]
fn a_binary_value_is_of_the_newest_version_that_reads_all_of_it() {
    let a = r#"{"name":"a","type":"int"}"#;
    let mut stamp =
        stamper([avro(a), avro(&format!(r#"{a},{{"name":"b","type":"int","default":0}}"#))]);
    assert_eq!([stamp(Some(b"\x02"), None), stamp(Some(b"\x02\x02"), None)], [Ok(11), Ok(12)]);
    expect(stamp(Some(b"\x02"), Some("2")), r#""b" is cut short"#);
    expect(stamp(Some(b"\x02"), Some("3")), "the versions 1 to 2");

    let mut stamp = stamper([proto("int32 a = 1; int32 b = 2;"), proto("int32 a = 1;")]);
    assert_eq!([stamp(Some(b"\x10\x01"), None), stamp(Some(b"\x08\x01"), None)], [Ok(11), Ok(12)]);
}

#[test]
fn avro_that_reads_in_two_ways_needs_the_header() {
    let (text, added) =
        (r#"{"name":"s","type":"string"}"#, r#"{"name":"n","type":"int","default":0}"#);
    let mut stamp = stamper([avro(text), avro(&format!("{added},{text}"))]);
    // Under the first it is "\x02x", and under the second 2 and "x".
    let both = Some(&b"\x04\x02x"[..]);
    expect(stamp(both, None), "reads differently under versions 1 and 2");
    assert_eq!([stamp(both, Some("1")), stamp(both, Some("2"))], [Ok(11), Ok(12)]);
    assert_eq!([stamp(Some(b"\x04hi"), None), stamp(Some(b"\x00\x04hi"), None)], [Ok(11), Ok(12)]);
}
