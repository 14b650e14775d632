//! Half an hour of an exchange's orders, checked against figures that were counted elsewhere.

use std::collections::HashMap;
use std::fs::File;

use serde_json::{Value, json};

use crate::harness::{Server, wait_until};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/bitstamp-orders.csv.gz");
const RECORDS: usize = 314_057;

fn import(server: &Server) {
    let result = server.json(&["import", FILE, "--key", "orders/{direction}/{id}"]);
    assert_eq!(result, [json!({"records": RECORDS, "rejected": 0})]);
}

fn key_and_version(record: &Value) -> (String, u64) {
    (record["key"].as_str().unwrap().to_owned(), record["version"].as_u64().unwrap())
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_order_survives_a_kill_in_file_order() {
    let mut server = Server::start();
    import(&server);
    server.kill();
    server.restart();

    let count = |pattern| server.run(&["read", pattern, "--raw"]).ok().lines().count();
    let patterns = ["orders/bid/*", "orders/ask/*", "orders/bid/2002347659919360"];
    assert_eq!(patterns.map(count), [204_449, 109_608, 19]);
    assert_eq!(server.json(&["keys", "orders/**", "--count"]), [json!({"keys": 156_902})]);

    let (mut stored, mut actions) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, u32>::new());
    for line in server.run(&["read", "orders/**", "--json"]).ok().lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let row: HashMap<String, String> =
            serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
        *actions.entry(row["action"].clone()).or_default() += 1;
        let (key, version) = key_and_version(&record);
        let rows = stored.entry(key).or_default();
        rows.push(row);
        assert_eq!(version, rows.len() as u64);
    }
    assert_eq!(["created", "changed", "deleted"].map(|it| actions[it]), [156_889, 266, 156_902]);

    let mut in_file = HashMap::<_, Vec<_>>::new();
    let text = flate2::read::GzDecoder::new(File::open(FILE).unwrap());
    for row in csv::Reader::from_reader(text).deserialize() {
        let row: HashMap<String, String> = row.unwrap();
        in_file.entry(format!("orders/{}/{}", row["direction"], row["id"])).or_default().push(row);
    }
    assert!(stored == in_file, "each key has the file's rows, in the file's order");
}

#[test]
#[ignore = "needs ../shared/data"]
fn three_consumers_share_the_orders_and_none_comes_again() {
    let mut server = Server::start();
    import(&server);
    // The group starts at the end until all three have joined, so that none has a head start.
    server.run(&["group", "create", "g", "orders/**", "--from", "now"]).ok();
    let show = |server: &Server| server.json(&["group", "show", "g"]).remove(0);

    // All append to one file, which so shows the order in which they wrote.
    let path = server.scratch().join("all");
    let file = File::options().create(true).append(true).open(&path).unwrap();
    let consumers = [(); 3].map(|()| {
        let command = server.command(&["consume", "g", "--json"]);
        crate::harness::Running::start_into(command, file.try_clone().unwrap())
    });
    wait_until("all have joined", || show(&server)["consumers"] == 3);
    server.run(&["group", "reset", "g", "--from", "earliest"]).ok();
    wait_until("nothing is owed", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let group = show(&server);
        group["unacked"] == 0 && group["unread"] == 0
    });

    let total = file.metadata().unwrap().len();
    for consumer in consumers {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", consumer.pid())).unwrap();
        let written = counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
        assert!(
            written.parse::<u64>().unwrap() > total / 10,
            "a consumer wrote {written} of {total}"
        );
        consumer.signal(rustix::process::Signal::TERM);
        consumer.finish().ok();
    }
    let mut versions = HashMap::new();
    for line in std::fs::read_to_string(&path).unwrap().lines() {
        let (key, version) = key_and_version(&serde_json::from_str(line).unwrap());
        assert_eq!(versions.insert(key, version).unwrap_or(0) + 1, version, "{line}");
    }
    assert_eq!(versions.values().sum::<u64>(), RECORDS as u64);

    server.kill();
    server.restart();
    assert_eq!(server.run(&["consume", "g", "--idle-exit", "2s"]).ok(), "");
    let group = show(&server);
    assert_eq!([&group["unacked"], &group["unread"]], [0, 0]);
}
