use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use strandlog_model::SchemaFormat::Protobuf;
use strandlog_model::SchemaSource;
use strandlog_schema::Schema;
use strandlog_schema::shape::Datum;

use crate::{compile, damage, encode, expect, proto, show};

const ORDER: &str = r#"syntax = "proto3"; package shop;
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    enum Side { BID = 0; ASK = 1; }
    message Fill { sint32 lots = 1; repeated Fill parts = 2; }
    message Order {
        uint64 order_id = 9; int32 a = 1; sfixed64 b = 2; float rate = 3; Side side = 4;
        optional string note = 5; repeated sint64 ticks = 6; map<int32, Fill> fills = 7;
        google.protobuf.Timestamp at = 8; google.protobuf.BoolValue ok = 10;
        oneof by { bytes key = 11; fixed32 code = 12; }
    }"#;

struct Only;

impl FileResolver for Only {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == "o" {
            File::from_source(name, ORDER)
        } else {
            Err(protox::Error::file_not_found(name))
        }
    }
}

fn descriptor() -> MessageDescriptor {
    let mut files = ChainFileResolver::new();
    files.add(Only);
    files.add(GoogleFileResolver::new());
    let pool =
        protox::Compiler::with_file_resolver(files).open_file("o").unwrap().descriptor_pool();
    pool.get_message_by_name("shop.Order").unwrap()
}

#[test]
fn it_reads_and_writes_what_prost_does() {
    let (ours, theirs) = (compile(Protobuf, ORDER).unwrap(), descriptor());
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let [a, lots] = [(); 2].map(|()| random.i32(..) >> random.u32(..32));
        let (id, b, code, ok) = (random.u64(..), random.i64(..), random.u32(..2), random.bool());
        let (side, at) =
            (random.choice(["BID", "ASK"]).unwrap(), jiff::Timestamp::new(a.into(), 0).unwrap());
        let text = format!(
            "order_id: {id} a: {a} b: {b} rate: 0.1 side: {side} ticks: [{b}, 0] at {{ seconds: {a} }} \
             fills {{ key: {a} value {{ lots: {lots} parts {{}} }} }} ok {{ value: {ok} }} code: {code}"
        );
        let json = format!(
            r#"{{"order_id":{id},"a":{a},"b":{b},"rate":0.1,"side":"{side}","ticks":[{b},0],"fills":{{"{a}":{{"lots":{lots},"parts":[{{"lots":0,"parts":[]}}]}}}},"at":"{at}","ok":{ok},"code":{code}}}"#
        );
        let bytes =
            DynamicMessage::parse_text_format(theirs.clone(), &text).unwrap().encode_to_vec();
        assert_eq!(show(&ours, &bytes), json);
        let ours_read = DynamicMessage::decode(theirs.clone(), &encode(&ours, &json)[..]).unwrap();
        assert_eq!(ours_read.encode_to_vec(), bytes);
        assert_eq!(ours.row(&bytes).unwrap()[..2], [Datum::Decimal(id.into()), Datum::Int(a)]);
        (0..20).for_each(|_| damage(&ours, &bytes, &mut random));
    }
}

#[test]
fn bytes_that_do_not_fit_are_refused_by_their_field() {
    let schema = proto(
        "int32 a = 1; repeated M b = 2; repeated bool c = 3; oneof o { string d = 4; bool e = 5; }",
    );
    for (value, cause) in [
        (&b""[..], ""),
        (b"\x18\x01\x08\x01\x1a\x02\x00\x01", ""),
        (b"\x30\x01", "has a field number 6, which M has not"),
        (b"\x0a\x00", r#""a" has the wire type 2, not 0"#),
        (b"\x08\x01\x08\x02", r#""a" is given twice"#),
        (b"\x12\x00\x12\x03\x22\x01\xff", r#""b[1].d" is not UTF-8"#),
        (b"\x22\x00\x28\x01", "second field of the oneof o"),
        (b"\x12\x7f", r#""b" is cut short"#),
    ] {
        expect(schema.check(value), cause);
    }
    let old = compile(Protobuf, "message M { required E e = 1; enum E { A = 1; } }").unwrap();
    expect(old.check(b""), r#""e" is missing"#);
    expect(old.check(b"\x08\x02"), "which its enum has not");
    expect(old.encode(b"{}", &mut Vec::new()), r#""e" is missing"#);
}

#[test]
fn json_may_be_in_the_form_that_other_tools_print() {
    let schema = compile(Protobuf, ORDER).unwrap();
    let value = encode(&schema, r#"{"orderId":"18446744073709551615","side":1,"note":null}"#);
    assert!(show(&schema, &value).starts_with(
        r#"{"order_id":18446744073709551615,"a":0,"b":0,"rate":0.0,"side":"ASK","ticks""#
    ));
    expect(schema.encode(br#"{"orderId":1,"order_id":1}"#, &mut Vec::new()), "given twice");
    expect(schema.encode(br#"{"rate":78318.123}"#, &mut Vec::new()), "would round");
}

#[test]
fn the_message_is_the_one_that_no_other_uses_or_is_named() {
    let two = "package p; message A { optional int32 a = 1; } message B { optional int32 b = 1; }";
    expect(compile(Protobuf, two), "the messages p.A, p.B; say with --message");
    for (name, field) in [("B", Some("b")), ("p.A", Some("a")), ("C", None)] {
        let mut source = SchemaSource::new(Protobuf, two);
        source.message = Some(name.into());
        assert_eq!(
            Schema::compile(&source).ok().map(|it| it.fields()[0].name.clone()).as_deref(),
            field
        );
    }
    expect(compile(Protobuf, r#"import "Cargo.toml"; message A {}"#), "only google/protobuf");
    expect(compile(Protobuf, "message A {\n  optional int32 a = 1\n}"), "at 3:1");
}
