//! Adding, listing, showing and deleting.

use crate::harness::Server;
use crate::{ORDERS, add, file, order, topic, values};

#[test]
fn versions_outlive_a_kill_and_one_that_breaks_readers_is_refused() {
    let mut server = Server::start();
    for (name, _) in ORDERS {
        topic(&server, name, name, &order(name, 1));
        assert_eq!(add(&server, name, name, order(name, 2)).json()[0]["version"], 2);
    }
    server.kill();
    server.restart();
    for (name, _) in ORDERS {
        let broken = order(name, 2)
            .replace("integer", "string")
            .replace("long", "int")
            .replace("int64", "bool");
        add(&server, name, name, broken).fails(2, r#"the field "id" changes its type"#);
        assert_eq!(
            server.run(&["schema", "show", name, "--version", "1"]).ok().trim(),
            order(name, 1)
        );
        server
            .run(&["append", &format!("{name}/k"), r#"{"id":0.5,"price":1}"#])
            .fails(2, r#""id" is 0.5"#);
    }
    let list = server.json(&["schema", "list"]);
    let list: Vec<_> = list
        .iter()
        .map(|it| format!("{} {} {}", it["name"], it["format"], it["version"]))
        .collect();
    assert_eq!(list, [r#""avsc" "avro" 2"#, r#""json" "json" 2"#, r#""proto" "protobuf" 2"#]);
}

#[test]
fn a_file_is_the_same_version_however_it_was_saved() {
    let (server, text) = (Server::start(), "// Größe\nmessage A {\n  optional int32 a = 1;\n}\n");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for bytes in [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        utf16(text),
        utf16(&format!("\u{feff}{text}")),
        text.chars().map(|it| it as u8).collect(),
    ] {
        assert_eq!(add(&server, "s", "PROTO", bytes).json()[0]["version"], 1);
    }
}

#[test]
fn a_file_that_is_no_schema_is_refused_with_the_fix() {
    let server = Server::start();
    add(&server, "s", "txt", "{}").fails(2, "give --format");
    add(&server, "s", "json", order("avsc", 1)).fails(2, "give --format avro");
    add(&server, "s", "json", "").fails(2, "is empty");
    add(&server, "s", "avsc", b"Obj\x01\0\x04\x14avro").fails(2, "is not text");
    add(&server, "s", "json", r#"{"$ref":"other.json"}"#).fails(2, "no file or URL is fetched");
    server.run(&["schema", "add", "s", "none.json"]).fails(2, "cannot read none.json");
    let two = file(&server, "two.proto", "package p; message A {} message B {}");
    server.run(&["schema", "add", "s", &two]).fails(2, "--message");
    assert!(server.json(&["schema", "list"]).is_empty());
    server.run(&["schema", "add", "s", &two, "--message", "p.B"]).ok();
    server.pipe(&["schema", "add", "t", "-", "--format", "avro"], b"\"long\"").ok();
    assert_eq!(server.json(&["schema", "show", "s"])[0]["message"], "p.B");
}

#[test]
fn the_records_of_a_deleted_schema_stay_as_bytes() {
    let server = Server::start();
    topic(&server, "t", "avsc", r#""string""#);
    server.run(&["append", "t/k", r#""hi""#]).ok();
    server.run(&["schema", "delete", "t"]).fails(2, "--yes");
    server.run(&["schema", "delete", "t", "--yes"]).fails(2, "topic");
    assert_eq!(values(&server, "t/k"), [r#""hi""#]);
    server.run(&["topic", "set", "t", "--schema", "none"]).ok();
    server.run(&["schema", "delete", "t", "--yes"]).ok();
    assert_eq!(values(&server, "t/k"), ["\u{4}hi"]);
}
