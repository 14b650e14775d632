//! Appending under a schema, and getting values back.

use serde_json::{Value, json};

use crate::harness::Server;
use crate::{ORDERS, add, order, topic, values};

const FIRST: &str = r#"{"id":2002347637329922123,"price":78318.25}"#;
const SECOND: &str = r#"{"id":2,"price":0.07,"note":"é"}"#;

/// Makes a topic for each language, whose key `k` has a record under each of two versions.
fn filled() -> Server {
    let server = Server::start();
    for (name, _) in ORDERS {
        topic(&server, name, name, &order(name, 1));
        server.run(&["append", &format!("{name}/k"), FIRST]).ok();
        add(&server, name, name, order(name, 2)).ok();
        server.pipe(&["append", &format!("{name}/k")], SECOND.as_bytes()).ok();
    }
    server
}

fn seen(records: &[Value]) -> Vec<Value> {
    records.iter().map(|it| json!([it["schema"], it["schema_version"], it["value"]])).collect()
}

#[test]
fn each_record_is_shown_as_json_under_its_own_version() {
    let server = filled();
    for (name, _) in ORDERS {
        let (key, expected) =
            (format!("{name}/k"), [json!([name, 1, FIRST]), json!([name, 2, SECOND])]);
        assert_eq!(seen(&server.json(&["read", &key])), expected);
        assert!(server.run(&["read", &key]).ok().contains(FIRST));
        let sheet = server.run(&["read", &key, "--csv"]).ok();
        assert!(sheet.contains(",id,price,note\n") && sheet.ends_with(",2,0.07,é\n"), "{sheet}");

        let [print, exec, manual] = ["print", "exec", "manual"].map(|how| format!("{how}-{name}"));
        for group in [&print, &exec, &manual] {
            server.run(&["group", "create", group, &key]).ok();
        }
        assert_eq!(seen(&server.json(&["consume", &print, "--limit", "2"])), expected);
        let ran = server.run(&["consume", &exec, "--limit", "2", "--exec", "cat"]);
        assert_eq!(ran.ok(), [FIRST, SECOND].concat());
        let mut consumer = server.spawn(&["consume", &manual, "--manual"]);
        assert_eq!(seen(&[consumer.json()]), expected[..1]);
        consumer.finish().ok();
    }
}

#[test]
fn a_follower_learns_a_version_that_is_added_while_it_waits() {
    let server = Server::start();
    topic(&server, "t", "avsc", &order("avsc", 1));
    let mut follower = server.spawn(&["read", "t/**", "--follow", "--mark-caught-up", "--json"]);
    follower.line();
    add(&server, "t", "avsc", order("avsc", 2)).ok();
    server.run(&["append", "t/k", SECOND]).ok();
    assert_eq!(seen(&[follower.json()]), [json!(["t", 2, SECOND])]);
}

#[test]
fn bytes_go_in_and_come_out_as_they_are() {
    let server = filled();
    // From a producer that is still on the first version.
    server.pipe(&["append", "avsc/old"], b"\x0e\x02\x64").ok();
    assert_eq!(
        seen(&server.json(&["read", "avsc/old"])),
        [json!(["avsc", 1, r#"{"id":7,"price":1.00}"#])]
    );
    assert_eq!(server.run(&["read", "avsc/old", "--raw"]).ok(), "\x0e\x02\x64\n");
    server.run(&["group", "create", "g", "avsc/old"]).ok();
    assert_eq!(
        server.run(&["consume", "g", "--limit", "1", "--raw", "--exec", "cat"]).ok(),
        "\x0e\x02\x64"
    );

    server.pipe(&["append", "avsc/bad"], b"\x0e\x04\x64").fails(2, r#""price" is cut short"#);
    server.run(&["append", "avsc/bad", r#"{"id":1,}"#]).fails(2, "not valid JSON");
    server.run(&["append", "proto/bad", FIRST, "--raw"]).fails(2, "field number 15");
    server
        .run(&["append", "json/bad", r#"{"id":1,"price":0.001}"#])
        .fails(2, r#""price" is 0.001"#);
    assert!(ORDERS.iter().all(|(name, _)| values(&server, &format!("{name}/bad")).is_empty()));
}

#[test]
fn read_and_import_copy_a_topic_with_its_bytes_and_versions() {
    let server = filled();
    for (name, _) in ORDERS {
        let (key, copy) = (format!("{name}/k"), format!("copy-{name}"));
        server.run(&["topic", "create", &copy, "--schema", name]).ok();
        server.pipe(&["import", "-"], format!(r#"{{"key":"{key}","value":null}}"#).as_bytes()).ok();
        let lines = server.run(&["read", &key, "--json"]).ok().replace(&key, &format!("{copy}/k"));
        server.pipe(&["import", "-"], lines.as_bytes()).ok();
        let [original, copied] = [key, format!("{copy}/k")]
            .map(|key| (server.run(&["read", &key, "--raw"]).stdout, values(&server, &key)));
        assert_eq!(copied, original);
        assert_eq!(copied.1, [FIRST, SECOND, "none"]);
    }
}

#[test]
fn json_whose_avro_would_read_in_two_ways_gets_the_header() {
    let (server, text) = (Server::start(), r#"{"name":"s","type":"string"}"#);
    let record = |fields: &str| format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#);
    topic(&server, "t", "avsc", &record(text));
    add(
        &server,
        "t",
        "avsc",
        record(&format!(r#"{{"name":"n","type":"int","default":0}},{text}"#)),
    )
    .ok();
    server.pipe(&["append", "t/k"], b"\x04\x02x").fails(2, "in the header schema-version");
    server.run(&["append", "t/k", r#"{"n":2,"s":"x"}"#]).ok();
    server.pipe(&["import", "-", "--key", "t/k"], b"n,s\n2,x\n").ok();
    server.pipe(&["append", "t/k", "--header", "schema-version=1"], b"\x04\x02x").ok();
    assert_eq!(
        values(&server, "t/k"),
        [r#"{"n":2,"s":"x"}"#, r#"{"n":2,"s":"x"}"#, r#"{"s":"\u0002x"}"#]
    );
}
