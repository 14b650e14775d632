//! What PyIceberg and DuckDB make of tables. `TABLE_READERS` names a Python that has both.

use std::process::Command;

use serde_json::{Value, json};

use super::services::{Seaweed, server_of};
use super::{append, create, folder, set_schema, show, sync};
use crate::harness::{Minio, Server, run, wait_until};

const ORDERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/bitstamp-orders.csv.gz");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/iceberg/query.py");

/// Runs `query.py`, with the S3 server on `s3` if any, and gives the rows of each query.
#[track_caller]
fn ask(s3: Option<&str>, source: &[&str], queries: &[&str]) -> Value {
    let mut python = Command::new(std::env::var("TABLE_READERS").expect("TABLE_READERS is set"));
    python.arg(SCRIPT).args(source).env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    python.envs(s3.into_iter().flat_map(Minio::environment));
    run(python, queries.join("\n").as_bytes()).json().into()
}

fn location(synced: &Value) -> &str {
    synced["metadata_location"].as_str().unwrap()
}

#[test]
#[ignore = "needs PyIceberg, DuckDB and ../shared/data"]
fn the_real_orders_are_read_by_others_after_a_kill_in_the_middle() {
    let mut server = Server::start();
    let decimal =
        |scale| json!({"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": scale});
    let instant = json!({"type": "long", "logicalType": "timestamp-millis"});
    let fields = [
        ("id", json!("long")),
        ("timestamp", instant.clone()),
        ("exchange_timestamp", instant),
        ("price", decimal(2)),
        ("volume", decimal(8)),
        (
            "action",
            json!({"type": "enum", "name": "A", "symbols": ["created", "changed", "deleted"]}),
        ),
        ("direction", json!("string")),
    ];
    let fields = fields.map(|(name, kind)| json!({"name": name, "type": kind}));
    let schema = json!({"type": "record", "name": "Order", "fields": fields});
    std::fs::write(server.scratch().join("order.avsc"), schema.to_string()).unwrap();
    server.run(&["schema", "add", "order", "order.avsc"]).ok();
    server.run(&["topic", "create", "orders", "--schema", "order"]).ok();
    // In parts, so that no command tries the harness's patience on a busy machine.
    let file = flate2::read::GzDecoder::new(std::fs::File::open(ORDERS).unwrap());
    let text = std::io::read_to_string(file).unwrap();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    for part in lines[1..].chunks(40_000) {
        let input = [&lines[..1], part].concat().concat();
        server.pipe(&["import", "-", "--key", "orders/{direction}/{id}"], input.as_bytes()).ok();
    }

    create(&server, "orders/**", &["--commit-after", "50ms"]);
    let syncing = server.spawn(&["table", "sync", "t"]);
    wait_until("some are committed", || show(&server)["records"].as_u64() > Some(0));
    server.kill();
    drop(syncing);
    let table = format!("file://{}", folder(&server).display());
    let before = ask(None, &["static", &table], &["select count(*) from t"])[0][0][0].as_u64();
    assert!((1..314_057).contains(&before.unwrap()), "the kill came after {before:?} records");
    server.restart();
    let synced = sync(&server);

    let in_file = format!(
        "select 'orders/' || direction || '/' || id as k, row_number() over (partition by k order by line), \
         id::bigint, \"timestamp\"::bigint, price::decimal(18, 2), volume::decimal(18, 8), action \
         from (select *, row_number() over () as line from read_csv('{ORDERS}', all_varchar = true))"
    );
    let in_table = "select key, version, id, epoch_ms(\"timestamp\"), price, volume, action from t";
    let queries = [
        "select count(*), count(distinct key), count(distinct (key, version)), count(value) from t",
        "select split_part(key, '/', 2), count(*) from t group by all order by all",
        "select action, count(*) from t group by all order by all",
        "select key, count(*), max(version) from t group by all order by 2 desc limit 1",
        "select distinct typeof(price), typeof(volume), typeof(id), typeof(\"timestamp\") from t",
        &format!("select count(*) from ({in_file} except all {in_table})"),
    ];
    let figures = json!([
        [[314_057, 156_902, 314_057, 0]],
        [["ask", 109_608], ["bid", 204_449]],
        [["changed", 266], ["created", 156_889], ["deleted", 156_902]],
        [["orders/bid/2002347659919360", 19, 19]],
        [["DECIMAL(18,2)", "DECIMAL(18,8)", "BIGINT", "TIMESTAMP WITH TIME ZONE"]],
        [[0]],
    ]);
    assert_eq!(ask(None, &["static", location(&synced)], &queries), figures);
    let files = format!("{}/**/*.parquet", folder(&server).display());
    assert_eq!(ask(None, &["files", &files], &queries), figures);
}

#[test]
#[ignore = "needs PyIceberg and DuckDB"]
fn nested_fields_grow_and_a_filter_skips_no_file_that_it_needs() {
    let server = Server::start();
    create(&server, "t/**", &[]);
    let schema = |inner: Value| {
        let price = |digits| json!({"type": "bytes", "logicalType": "decimal", "precision": digits, "scale": 2});
        let item = json!({"type": "record", "name": "Item", "fields": inner});
        let fields = [
            ("small", price(5)),
            ("large", price(30)),
            ("day", json!({"type": "int", "logicalType": "date"})),
            ("items", json!({"type": "array", "items": item})),
            ("tags", json!({"type": "map", "values": "double"})),
        ];
        let fields = fields.map(|(name, kind)| json!({"name": name, "type": kind}));
        json!({"type": "record", "name": "R", "fields": fields}).to_string()
    };
    let import = |line: Value| {
        server.pipe(&["import", "-", "--key", "t/a"], line.to_string().as_bytes()).ok();
        sync(&server)
    };
    let n = json!({"name": "n", "type": "int"});
    set_schema(&server, "avsc", &schema(json!([n])));
    import(
        json!({"small": -2.5, "large": -7, "day": "2026-05-02", "items": [{"n": 1}], "tags": {}}),
    );
    set_schema(
        &server,
        "avsc",
        &schema(json!([n, {"name": "m", "type": "string", "default": ""}])),
    );
    let items = json!([{"n": 2, "m": "x"}]);
    let synced = import(
        json!({"small": 300, "large": 9, "day": "1969-01-01", "items": items, "tags": {"a": 0.5}}),
    );

    let all = "select small, day, items, tags from t order by version";
    let first = json!(["-2.50", "2026-05-02", [{"n": 1, "m": null}], {}]);
    let second = json!(["300.00", "1969-01-01", items, {"a": 0.5}]);
    assert_eq!(ask(None, &["static", location(&synced)], &[all]), json!([[first, second]]));
    for (filter, found) in [
        ("small < -2.49 and large == -7.00 and key == 't/a'", first),
        ("small >= 300.00 and large > 8.00 and time > '2020-01-01T00:00:00+00:00'", second),
    ] {
        assert_eq!(ask(None, &["static", location(&synced), filter], &[all]), json!([[found]]));
    }
}

/// Has the table `t` go through a change of its columns, merges of manifests and kills.
fn live_a_little(server: &mut Server) -> Value {
    set_schema(server, "json", r#"{"type":"object","properties":{"time":{"type":"integer"}}}"#);
    for round in 1..=24 {
        server.run(&["append", "t/a", &format!(r#"{{"time":{round}}}"#)]).ok();
        if round % 8 == 0 {
            server.kill();
            server.restart();
        }
        sync(server);
    }
    sync(server)
}

const SUMS: [&str; 1] = ["select count(*), count(distinct version), sum(time) from t"];

#[test]
#[ignore = "needs MinIO, PyIceberg and DuckDB"]
fn a_table_in_a_bucket_needs_no_catalog() {
    let minio = Minio::start();
    let mut server = server_of(minio.address());
    let create = |warehouse| ["table", "create", "t", "t/**", "--warehouse", warehouse];
    server.run(&create("s3://absent")).fails(1, "the bucket does not exist");
    server.run(&create("s3://me:secret@warehouse")).fails(2, "takes no credentials");
    server.run(&create("s3://strandlog/some/lake/")).ok();
    live_a_little(&mut server);
    assert_eq!(
        ask(Some(minio.address()), &["static", "s3://strandlog/some/lake/t"], &SUMS),
        json!([[[24, 24, 300]]])
    );

    server.set_variable("AWS_SECRET_ACCESS_KEY", "wrongsecret");
    server.restart();
    server.run(&["table", "sync", "t"]).fails(1, "access is denied");
}

#[test]
#[ignore = "needs SeaweedFS, PyIceberg and DuckDB"]
fn a_table_in_a_rest_catalog_outlasts_a_compaction_and_an_expiry() {
    let seaweed = Seaweed::start();
    let (mut server, catalog) = (server_of(&seaweed.s3), seaweed.catalog.as_str());
    let create = |it| ["table", "create", "t", "t/**", "--catalog", catalog, "--warehouse", it];
    server.run(&create("lake")).fails(1, "does not make the table");
    server.run(&create("s3://warehouse")).ok();
    live_a_little(&mut server);
    assert_eq!(ask(Some(&seaweed.s3), &["compact", catalog], &SUMS), json!([[[24, 24, 300]]]));
    server.run(&["topic", "set", "t", "--schema", "none"]).ok();
    for _ in 0..15 {
        append(&server, &["t/a"]);
        sync(&server);
    }
    server.restart();
    assert_eq!(sync(&server)["records"], 39);
    assert_eq!(ask(Some(&seaweed.s3), &["catalog", catalog], &SUMS), json!([[[39, 39, 300]]]));
}
