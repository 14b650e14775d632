use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::json;
use strandlog_model::SchemaFormat::Avro;
use strandlog_schema::shape::Datum;

use crate::{avro, avro_text, compile, damage, encode, expect, show};

const FIELDS: &str = r#"
    {"name":"id","type":"long"},{"name":"rate","type":"double"},{"name":"ok","type":"boolean"},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":12,"scale":2}},
    {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"side","type":{"type":"enum","name":"Side","symbols":["bid","ask"]}},
    {"name":"note","type":["null","string"],"default":null},
    {"name":"either","type":["int","long"]},
    {"name":"by","type":{"type":"map","values":"int"}},
    {"name":"more","type":{"type":"array","items":"R"},"default":[]}"#;

/// A value for the other library, and its JSON.
fn order(random: &mut fastrand::Rng, depth: usize) -> (Value, String) {
    let (id, rate, ok) = (random.i64(..) >> random.u32(..64), random.f64(), random.bool());
    let (cents, millis, side) = (
        random.i32(..) >> random.u32(..32),
        random.i64(..4_000_000_000_000).rem_euclid(1 << 42),
        random.u32(..2),
    );
    let note = random.bool().then(|| format!("é\"{}", random.char(..)));
    let (more, texts): (Vec<_>, Vec<_>) =
        (0..random.usize(..=depth)).map(|_| order(random, depth - 1)).unzip();
    let symbol = ["bid", "ask"][side as usize];
    let fields = [
        ("id", Value::Long(id)),
        ("rate", Value::Double(rate)),
        ("ok", Value::Boolean(ok)),
        ("price", Value::Decimal(apache_avro::Decimal::new(cents.to_be_bytes()).unwrap())),
        ("at", Value::TimestampMillis(millis)),
        ("side", Value::Enum(side, symbol.into())),
        (
            "note",
            Value::Union(
                note.is_some().into(),
                note.clone().map_or(Value::Null, Value::String).into(),
            ),
        ),
        ("either", Value::Union(1, Value::Long(7).into())),
        ("by", Value::Map([("k".to_owned(), Value::Int(cents))].into())),
        ("more", Value::Array(more)),
    ];
    let price = format!(
        "{}{}.{:02}",
        if cents < 0 { "-" } else { "" },
        cents.unsigned_abs() / 100,
        cents.unsigned_abs() % 100
    );
    let (at, rate, note) =
        (jiff::Timestamp::from_millisecond(millis).unwrap(), json!(rate), json!(note));
    let text = format!(
        r#"{{"id":{id},"rate":{rate},"ok":{ok},"price":{price},"at":"{at}","side":"{symbol}","note":{note},"either":{{"long":7}},"by":{{"k":{cents}}},"more":[{}]}}"#,
        texts.join(",")
    );
    (Value::Record(fields.map(|(name, value)| (name.to_owned(), value)).into()), text)
}

#[test]
fn it_reads_and_writes_what_the_apache_library_does() {
    let (ours, theirs) =
        (avro(FIELDS), apache_avro::Schema::parse_str(&avro_text(FIELDS)).unwrap());
    let writer = GenericDatumWriter::builder(&theirs).build().unwrap();
    let reader = GenericDatumReader::builder(&theirs).build().unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..300 {
        let (value, text) = order(&mut random, 2);
        let bytes = writer.write_value_to_vec(value.clone()).unwrap();
        assert_eq!(show(&ours, &bytes), text);
        assert_eq!(reader.read_value(&mut &encode(&ours, &text)[..]).unwrap(), value);
        (0..20).for_each(|_| damage(&ours, &bytes, &mut random));
    }
}

#[test]
fn json_is_refused_where_it_would_be_rounded_or_lost() {
    let schema = avro(FIELDS);
    let good =
        r#"{"id":"1","rate":0.1,"ok":true,"price":1.5,"at":1000,"side":"bid","either":1,"by":{}}"#;
    let row = schema.row(&encode(&schema, good)).unwrap();
    assert_eq!(
        row[3..7],
        [
            Datum::Decimal(150),
            Datum::Timestamp(1_000_000_000),
            Datum::Text("bid".into()),
            Datum::Null
        ]
    );
    for (from, to, cause) in [
        (
            "1.5",
            "1.505",
            r#""price" is 1.505, not a number with at most 10 digits before the point and 2"#,
        ),
        ("0.1", "9007199254740993", "would round"),
        (r#""1""#, "1e19", r#""id" is 1e19, not a whole number with 64 bits"#),
        ("1000", r#""1970-01-01T00:00:00.0001Z""#, r#""at" is"#),
        ("bid", "up", "not one of bid, ask"),
        (r#""ok":true,"#, "", r#""ok" is missing"#),
        (r#""ok""#, r#""no""#, r#""no" is not in the schema"#),
        ("{}", r#"{"a":true}"#, r#""by.a" is true"#),
        ("{}", r#"{},"note":{"string":"x"}"#, ""),
    ] {
        expect(schema.encode(good.replace(from, to).as_bytes(), &mut Vec::new()), cause);
    }
}

#[test]
fn bytes_that_do_not_fit_are_refused_by_their_field() {
    let schema =
        avro(r#"{"name":"a","type":"int"},{"name":"b","type":{"type":"array","items":"string"}}"#);
    for (value, cause) in [
        (&b"\x02\x01\x04\x02x\x00"[..], ""),
        (b"\x02\x01\x06\x02x\x00", "misstates its size"),
        (b"\x02\x02\x02\xff\x00", r#""b[0]" is not UTF-8"#),
        (b"\x02\x02\x7e", r#""b[0]" is cut short"#),
        (b"\x02\x00\x00", "after its end"),
        (b"\xff\xff\xff\xff\x7f\x00", r#""a" is -17179869184"#),
    ] {
        expect(schema.check(value), cause);
    }
}

#[test]
fn a_default_may_have_more_digits_than_its_float() {
    let schema = crate::avro(
        r#"{"name":"f","type":"float","default":3.14159265},
           {"name":"d","type":"double","default":3.14159265358979323846}"#,
    );
    let json = crate::show(&schema, &crate::encode(&schema, "{}"));
    assert_eq!(json, r#"{"f":3.1415927,"d":3.141592653589793}"#);
}

#[test]
fn a_bad_schema_is_refused_by_its_field() {
    for (fields, cause) in [
        (r#"{"name":"a","type":"Other"}"#, r#""a" has the type "Other", which is not defined"#),
        (r#"{"name":"a","type":"int","default":"x"}"#, r#""a" has a bad default"#),
        (r#"{"name":"a","type":"R","default":{}}"#, "bad default"),
        (r#"{"name":"a","type":["int","int"]}"#, "another int"),
        (r#"{"name":"a b","type":"int"}"#, r#"the name "a b""#),
        (r#"{"name":"a","type":"int"},{"name":"a","type":"int"}"#, "defined twice"),
        (r#"{"name":"a","type":{"type":"bytes","logicalType":"decimal"}}"#, "precision"),
        (
            r#"{"name":"a","type":{"type":"fixed","name":"F","size":2},"default":"\u00ff\u0000"}"#,
            "",
        ),
    ] {
        expect(compile(Avro, &avro_text(fields)), cause);
    }
}
