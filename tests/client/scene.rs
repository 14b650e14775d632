//! The steps that the tests share, in a short notation: `t/a:2` is version 2 of `t/a`.

use std::collections::HashMap;
use std::time::Duration;

use strandlog_client::{
    Client, Consumer, Delivery, ErrorKind, Event, GroupChange, NewRecord, Order, ReadBuilder,
    Reader, Record, Result, TopicChange,
};

use crate::harness::{PATIENCE, Server};

pub const MS: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub async fn start() -> (Server, Client) {
    let server = Server::start();
    let client = connect(server.address()).await;
    (server, client)
}

/// A client that outwaits any restart, however loaded the machine.
pub async fn connect(address: &str) -> Client {
    let builder = Client::builder().connect_timeout(PATIENCE).silence_timeout(PATIENCE);
    builder.retry_for(PATIENCE).connect(address).await.unwrap()
}

/// Turns a hang into a failure.
pub async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting")
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(10 * MS).await;
        }
    })
    .await;
}

#[track_caller]
pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it succeeded").kind()
}

/// Appends to each of `keys` in turn, with the key as the value.
pub async fn append(client: &Client, keys: &str) {
    for key in keys.split(' ') {
        soon(client.append(key, key)).await.unwrap();
    }
}

/// Appends `records` records to `t/0`, `t/1`… in turn, each with its number as the value.
pub async fn fill(client: &Client, keys: u64, records: u64) {
    let mut producer = client.producer();
    for n in 0..records {
        let record = NewRecord::new(format!("t/{}", n % keys)).value(n.to_string());
        producer.push(record).await.unwrap();
    }
    soon(producer.flush()).await.unwrap();
}

pub async fn total_topic(client: &Client, name: &str) {
    client.create_topic(name, TopicChange::new().order(Order::Total)).await.unwrap();
}

/// Creates the group `g` on `t/**`, with an ack wait that no test reaches unless it says so.
pub async fn group(client: &Client, settings: GroupChange) {
    let ack_wait = settings.ack_wait.unwrap_or(HOUR);
    client.create_group("g", "t/**", settings.ack_wait(ack_wait)).await.unwrap();
}

pub async fn join(client: &Client) -> Consumer {
    soon(client.consumer("g")).await.unwrap()
}

pub async fn pull(consumer: &mut Consumer) -> Delivery {
    soon(consumer.next()).await.unwrap()
}

/// Checks that nothing is delivered for a while. A slow machine can only make this pass.
pub async fn assert_idle(consumer: &mut Consumer) {
    let delivery = tokio::time::timeout(300 * MS, consumer.next()).await;
    assert!(delivery.is_err(), "{delivery:?}");
}

/// Acknowledges deliveries until they make `count` records.
pub async fn drain(consumer: &mut Consumer, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    while records.len() < count {
        let delivery = pull(consumer).await;
        records.extend_from_slice(delivery.records());
        delivery.ack();
    }
    assert!(soon(consumer.flush()).await.unwrap().is_clean());
    records
}

pub async fn collect(read: ReadBuilder) -> Vec<Record> {
    soon(soon(read).await.unwrap().collect()).await.unwrap()
}

pub async fn take(reader: &mut Reader, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    for _ in 0..count {
        records.push(soon(reader.next()).await.unwrap().expect("the read ended"));
    }
    records
}

/// The records before the reader catches up.
pub async fn history(reader: &mut Reader) -> Vec<Record> {
    let mut records = Vec::new();
    while let Event::Record(record) = soon(reader.next_event()).await.unwrap().unwrap() {
        records.push(record);
    }
    records
}

pub fn show(records: &[Record]) -> String {
    let each = records.iter().map(|record| format!("{}:{}", record.key(), record.version()));
    each.collect::<Vec<_>>().join(" ")
}

/// Like [`show`], sorted by key alone, so that each key's order still shows.
pub fn show_by_key(records: &[Record]) -> String {
    let mut records = records.to_vec();
    records.sort_by(|a, b| a.key().cmp(b.key()));
    show(&records)
}

pub fn number(record: &Record) -> u64 {
    record.text().unwrap().trim().parse().unwrap()
}

/// Checks that these are `count` records, and each key's are its versions 1, 2, 3…
#[track_caller]
pub fn assert_complete(records: &[Record], count: usize) {
    let mut last = HashMap::new();
    for record in records {
        let before = last.insert(record.key(), record.version().0).unwrap_or(0);
        assert_eq!(record.version().0, before + 1, "{record:?}");
    }
    assert_eq!(records.len(), count);
}
