//! Half an hour of an exchange's orders, whose small volumes are written with exponents.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use flate2::read::GzDecoder;
use serde_json::json;
use serde_json::value::RawValue;

use crate::harness::Server;
use crate::{file, topic};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/bitstamp-orders.csv.gz");
const JSON: &str = r#"{"type":"object","additionalProperties":false,"properties":{
    "id":{"type":"integer"},"timestamp":{"type":"string","format":"date-time"},
    "exchange_timestamp":{"type":"integer"},"price":{"type":"number","multipleOf":0.01},
    "volume":{"type":"number","multipleOf":1e-8},"action":{"enum":["created","changed","deleted"]},
    "direction":{"enum":["bid","ask"]}}}"#;
const AVRO: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},
    {"name":"timestamp","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"exchange_timestamp","type":"long"},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":12,"scale":2}},
    {"name":"volume","type":{"type":"bytes","logicalType":"decimal","precision":18,"scale":8}},
    {"name":"action","type":"string"},{"name":"direction","type":"string"}]}"#;

/// No cell has so many digits that two would be the same double.
fn digest(id: &str, millis: i64, price: &str, volume: &str) -> (u64, i64, [u64; 2]) {
    (id.parse().unwrap(), millis, [price, volume].map(|it| it.parse::<f64>().unwrap().to_bits()))
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_id_time_price_and_volume_comes_back() {
    let table = io::read_to_string(GzDecoder::new(File::open(FILE).unwrap())).unwrap();
    let lines: Vec<_> = table.split_inclusive('\n').collect();
    let rows = csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap);
    let mut expected: Vec<_> =
        rows.map(|it| digest(&it[0], it[1].parse().unwrap(), &it[3], &it[4])).collect();
    expected.sort_unstable();
    assert_eq!(expected.len(), 314_057);
    for (extension, text) in [("json", JSON), ("avsc", AVRO)] {
        let server = Server::start();
        topic(&server, "orders", extension, text);
        // In parts, since a debug build on a busy machine would outlast the harness's patience.
        for part in lines[1..].chunks(50_000) {
            let path = file(&server, "part.csv", [lines[0], &part.concat()].concat());
            let result = server.json(&["import", &path, "--key", "orders/{direction}/{id}"]);
            assert_eq!(result, [json!({"records": part.len(), "rejected": 0})]);
        }
        let each = |line: &str| {
            let record: HashMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
            let value: String = serde_json::from_str(record["value"].get()).unwrap();
            let fields: HashMap<&str, &RawValue> = serde_json::from_str(&value).unwrap();
            let time: jiff::Timestamp =
                fields["timestamp"].get().trim_matches('"').parse().unwrap();
            digest(
                fields["id"].get(),
                time.as_millisecond(),
                fields["price"].get(),
                fields["volume"].get(),
            )
        };
        let mut found: Vec<_> =
            server.run(&["read", "orders/**", "--json"]).ok().lines().map(each).collect();
        found.sort_unstable();
        assert!(found == expected, "under {extension}");
    }
}
