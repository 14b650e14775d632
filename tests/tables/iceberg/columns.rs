//! The fields of schemas as columns.

use serde_json::{Map, Value, json};
use strandlog_model::{SchemaFormat, SchemaInfo, SchemaSource, SchemaVersion, Timestamp};

use super::reader::{self, check, hex};
use super::writers::{Lake, write};
use super::{create, rows, set_schema, sync};
use crate::harness::Server;

fn object(properties: Value) -> String {
    json!({"type": "object", "properties": properties}).to_string()
}

fn avro(fields: Value) -> String {
    json!({"type": "record", "name": "R", "fields": fields}).to_string()
}

fn version(id: u32, format: SchemaFormat, text: String) -> SchemaVersion {
    let info = SchemaInfo { id, name: "s".into(), version: id, format, created: Timestamp(0) };
    SchemaVersion { info, source: SchemaSource::new(format, text) }
}

#[test]
fn fields_keep_their_names_and_what_no_column_holds_is_kept_raw() {
    let server = Server::start();
    create(&server, "t/**", &[]);
    server.run(&["append", "t/a", "before"]).ok();
    sync(&server);
    let (text, whole) = (json!({"type": "string"}), json!({"type": "integer"}));
    let at = json!({"type": "string", "format": "date-time"});
    let fields = json!({"key": text, "Version": whole, "time": at, "n": whole, "N": text});
    set_schema(&server, "json", &object(fields));
    let values = [
        r#"{"key":"k","Version":7,"time":"2026-05-02T02:36:23.201Z","n":1,"N":"one"}"#,
        r#"{"key":"k","n":123456789012345678901234567890}"#,
        r#"{"key":"k","time":"2026-05-02T02:36:23.201000007Z"}"#,
        r#"{"key":"k","other":true}"#,
        "{}",
    ];
    values.iter().for_each(|value| _ = server.run(&["append", "t/a", value]).ok());

    let rows = rows(&server);
    check(
        &rows[0],
        &[("_key", "t/a"), ("key", ""), ("value", &hex("before")), ("schema_name", "")],
    );
    check(&rows[1], &[("_version", "2"), ("key", "k"), ("Version", "7"), ("n", "1"), ("N", "one")]);
    check(&rows[1], &[("time", "2026-05-02T02:36:23.201Z"), ("value", ""), ("schema_name", "s")]);
    for at in 2..=4 {
        check(&rows[at], &[("key", "k"), ("n", ""), ("value", &hex(values[at - 1]))]);
    }
    check(&rows[5], &[("key", ""), ("value", ""), ("schema_version", "1")]);
}

#[test]
fn a_table_follows_new_versions_and_outlasts_another_schema() {
    let server = Server::start();
    create(&server, "t/**", &[]);
    let import =
        |line: &str| _ = server.pipe(&["import", "-", "--key", "t/a"], line.as_bytes()).ok();
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    let first = [json!({"name": "n", "type": "int"}), json!({"name": "price", "type": price})];
    set_schema(&server, "avsc", &avro(json!(first)));
    import("n,price\n1,-78318.05\n");
    sync(&server);
    let note = json!({"name": "note", "type": ["null", "string"], "default": null});
    set_schema(&server, "avsc", &avro(json!([first[0], first[1], note])));
    import("n,price,note\n2,0.10,hello\n");
    std::fs::write(server.scratch().join("o.json"), object(json!({"n": {"type": "string"}})))
        .unwrap();
    server.run(&["schema", "add", "other", "o.json"]).ok();
    server.run(&["topic", "set", "t", "--schema", "other"]).ok();
    import("n\nthree\n");

    let rows = rows(&server);
    check(&rows[0], &[("n", "1"), ("price", "-78318.05"), ("note", ""), ("schema_version", "1")]);
    check(&rows[1], &[("n", "2"), ("price", "0.10"), ("note", "hello"), ("schema_version", "2")]);
    check(&rows[2], &[("n", ""), ("n_string", "three"), ("schema_name", "other"), ("value", "")]);
    let columns = reader::columns(sync(&server)["metadata_location"].as_str().unwrap());
    assert_eq!(["n", "price", "note"].map(|it| &columns[it]), ["int", "decimal(9, 2)", "string"]);
}

#[test]
fn a_narrow_column_is_widened_and_takes_narrow_values_still() {
    let lake = Lake::new();
    let mut writer = lake.open();
    let of = |id, kind| version(id, SchemaFormat::Avro, avro(json!([{"name": "n", "type": kind}])));
    for (at, schema) in (1..).zip([of(1, "int"), of(2, "long"), of(1, "int")]) {
        write(&mut *writer, at, 0, "\x06", Some(&schema));
        writer.commit(&at.to_string()).unwrap();
    }
    assert_eq!(reader::columns(&lake.location())["n"], "long");
    reader::read(&lake.location()).iter().for_each(|row| check(row, &[("n", "3"), ("value", "")]));
}

#[test]
fn fields_beyond_the_limit_leave_their_values_raw() {
    let lake = Lake::new();
    let fields: Map<_, _> =
        (0..1200).map(|it| (format!("f{it:04}"), json!({"type": "integer"}))).collect();
    let (schema, mut writer) = (version(1, SchemaFormat::Json, object(fields.into())), lake.open());
    let values = [r#"{"f0000":1}"#, r#"{"f0000":1,"f1199":2}"#];
    (1..).zip(values).for_each(|(at, value)| write(&mut *writer, at, 0, value, Some(&schema)));
    writer.commit("m").unwrap();
    assert_eq!(reader::metadata(&lake.location())["last-column-id"], 1000);
    let rows = reader::read(&lake.location());
    check(&rows[0], &[("f0000", "1"), ("value", "")]);
    check(&rows[1], &[("f0000", "1"), ("value", &hex(values[1]))]);
}

#[test]
fn a_long_name_or_many_empty_lists_of_wide_records_leave_a_value_raw() {
    let (lake, long, whole) = (Lake::new(), "n".repeat(1025), json!({"type": "integer"}));
    let wide: Map<_, _> = (0..200).map(|it| (format!("f{it}"), whole.clone())).collect();
    let list = |items: Value| json!({"type": "array", "items": items});
    let lists = list(list(json!({"type": "object", "properties": wide})));
    let schema = version(1, SchemaFormat::Json, object(json!({&long: whole, "lists": lists})));
    let values = [3, 6000].map(|count| json!({"lists": vec![json!([]); count]}).to_string());
    let values = [&values[0], &values[1], &json!({&long: 1}).to_string()];
    let mut writer = lake.open();
    (1..).zip(values).for_each(|(at, value)| write(&mut *writer, at, 0, value, Some(&schema)));
    writer.commit("m").unwrap();
    let rows = reader::read(&lake.location());
    check(&rows[0], &[("lists", "[[], [], []]"), ("value", "")]);
    check(&rows[1], &[("lists", ""), ("value", &hex(values[1]))]);
    check(&rows[2], &[(&long, ""), ("value", &hex(values[2]))]);
}

/// A random schema of awkward names, and a value of it. Each leaf is a number from `leaves`.
fn random_shape(random: &mut fastrand::Rng, depth: u32, leaves: &mut Vec<u32>) -> (Value, Value) {
    const NAMES: [&str; 12] = [
        "a",
        "A",
        "a.a",
        "a.element",
        "a_long",
        "value",
        "_value",
        "headers.element",
        "",
        "strandlog_day",
        "Time",
        "é ?",
    ];
    match if depth == 0 { 0 } else { random.u32(depth.saturating_sub(2) * 3..5) } {
        0 => {
            let (mut fields, mut members) = (Map::new(), Map::new());
            for name in random.choose_multiple(NAMES, 4) {
                let (field, member) = random_shape(random, depth + 1, leaves);
                fields.insert(name.into(), field);
                members.insert(name.into(), member);
            }
            (json!({"type": "object", "properties": fields}), members.into())
        }
        1 => {
            let (items, item) = random_shape(random, depth + 1, leaves);
            (json!({"type": "array", "items": items}), json!([item]))
        }
        2 => {
            let (values, value) = random_shape(random, depth + 1, leaves);
            (json!({"type": "object", "additionalProperties": values}), json!({"k": value}))
        }
        leaf => {
            let number = random.u32(100_000_000..1_000_000_000);
            leaves.push(number);
            match leaf {
                3 => (json!({"type": "integer"}), number.into()),
                _ => (json!({"type": "string"}), number.to_string().into()),
            }
        }
    }
}

#[test]
fn no_mix_of_schemas_wedges_a_table_or_needs_a_raw_value() {
    for seed in 0..12 {
        let (lake, mut random, mut all) = (Lake::new(), fastrand::Rng::with_seed(seed), Vec::new());
        let mut writer = lake.open();
        for id in 1..=5 {
            let mut leaves = Vec::new();
            let (schema, value) = random_shape(&mut random, 0, &mut leaves);
            all.push((
                version(id, SchemaFormat::Json, schema.to_string()),
                value.to_string(),
                leaves,
            ));
        }
        // Each comes twice: as the columns grow, and once they are all there.
        for (at, (schema, value, _)) in (1..).zip(all.iter().chain(&all)) {
            write(&mut *writer, at, 0, value, Some(schema));
            if at == 5 || at == 10 || (at > 5 && random.bool()) {
                writer.commit(&at.to_string()).unwrap();
            }
        }
        let rows = reader::read(&lake.location());
        for (row, (_, value, leaves)) in rows.iter().zip(all.iter().chain(&all)) {
            let cells = format!("{row:?}");
            assert!(!cells.contains(&hex(value)), "seed {seed}: {cells}");
            assert!(
                leaves.iter().all(|it| cells.contains(&it.to_string())),
                "seed {seed}: {cells}"
            );
        }
        assert_eq!(rows.len(), 10);
    }
}
