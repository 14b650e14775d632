//! Half an hour of an exchange's orders, from one protocol to the other.

use std::collections::HashMap;
use std::fs::File;

use strandlog_client::NewRecord;

use super::kcat::kcat;
use crate::harness::run;
use crate::numbers::natively;
use crate::scene::Scene;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/bitstamp-orders.csv.gz");

/// Each row behind its key, as `DIRECTION/ID|ROW`.
fn orders() -> String {
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(File::open(FILE).unwrap()));
    let line = |row: &str| {
        let (id, direction) = (row.split(',').next().unwrap(), row.rsplit(',').next().unwrap());
        format!("{direction}/{id}|{row}\n")
    };
    text.unwrap().lines().skip(1).map(line).collect()
}

#[track_caller]
fn check_same_by_key(sent: &str, received: &str) {
    let [sent, received] = [sent, received].map(|lines| {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (key, row) in lines.lines().map(|line| line.split_once('|').unwrap()) {
            rows.entry(key).or_default().push(row);
        }
        rows
    });
    assert_eq!((received.values().map(Vec::len).sum(), received.len()), (314_057_usize, 156_902));
    assert!(sent == received, "each key has the file's rows, in the file's order");
}

#[test]
#[ignore = "needs Kafka clients and ../shared/data"]
fn they_go_in_through_kafka_and_come_out_natively() {
    let (scene, orders) = (Scene::start(&[]), orders());
    run(kcat(&scene.kafka, "-P -t orders -K|"), orders.as_bytes()).ok();
    let received = natively(&scene, async |client| {
        let (mut reader, mut lines) = (client.read("orders/**").await?, String::new());
        while let Some(record) = reader.next().await? {
            lines.extend([&record.key()["orders/".len()..], "|", record.text().unwrap(), "\n"]);
        }
        Ok(lines)
    });
    check_same_by_key(&orders, &received);
}

#[test]
#[ignore = "needs Kafka clients and ../shared/data"]
fn they_go_in_natively_and_come_out_through_a_kafka_group() {
    let (scene, orders) = (Scene::start(&[]), orders());
    natively(&scene, async |client| {
        let mut producer = client.producer();
        for (key, row) in orders.lines().map(|line| line.split_once('|').unwrap()) {
            producer.push(NewRecord::new(format!("orders/{key}")).value(row)).await?;
        }
        producer.flush().await
    });
    let consume = kcat(&scene.kafka, "-e -K| -X auto.offset.reset=earliest -G g orders");
    check_same_by_key(&orders, &run(consume, b"").ok());
}
