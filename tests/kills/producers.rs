//! The clients that append. Each key has one of them, so every record's version is known in advance.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use strandlog_client::{Client, ErrorKind, NewRecord};
use tokio::time::sleep;

use crate::model::Model;
use crate::soon;

const REST: Duration = Duration::from_millis(5);

pub async fn run(client: &Client, address: &str, model: &Model, mut random: Rng) {
    tokio::join!(
        runs(client, model, random.fork(), "keyed"),
        runs(client, model, random.fork(), "total"),
        bulk(client, model, random.fork()),
        without_resends(address, model, random.fork()),
        doomed_topics(client, model, random.fork()),
    );
}

/// The keys of an atomic append: all the same, unless the topic's order is total.
fn run_of(topic: &str, random: &mut Rng, mut name: impl FnMut(&mut Rng) -> String) -> Vec<String> {
    let len = [1, 1, 1, 2, 5, 30][random.usize(..6)];
    let mut key = || format!("{topic}/{}", name(random));
    if topic.ends_with("total") { (0..len).map(|_| key()).collect() } else { vec![key(); len] }
}

async fn append(client: &Client, model: &Model, keys: &[String]) -> strandlog_client::Result<()> {
    let (mut records, versions): (Vec<_>, Vec<_>) = keys.iter().map(|key| model.next(key)).unzip();
    if versions[0].is_multiple_of(2) {
        // A resend must get its first answer, and not a conflict with itself.
        records[0] = records[0].clone().expect_version(versions[0] - 1);
    }
    let answers = soon(client.append_all(records)).await?;
    assert!(
        answers.iter().map(|answer| answer.version.0).eq(versions.clone()),
        "{keys:?}: {answers:?}"
    );
    keys.iter().zip(versions).for_each(|(key, version)| model.acknowledge(key, version));
    Ok(())
}

/// Lone records and atomic runs, one at a time.
async fn runs(client: &Client, model: &Model, mut random: Rng, topic: &str) {
    while !model.is_over() {
        let keys = run_of(topic, &mut random, |random| random.u32(..60).to_string());
        append(client, model, &keys).await.unwrap();
    }
}

/// Many batches in flight. Their long keys and ids fill the memtables.
async fn bulk(client: &Client, model: &Model, mut random: Rng) {
    let mut producer = client.producer();
    while !model.is_over() {
        if !model.pace.bulk.load(Relaxed) {
            sleep(REST).await;
            continue;
        }
        let mut sent = Vec::new();
        for _ in 0..random.usize(1..400) {
            let key = format!("wide/{:-<200}", random.u32(..30_000));
            let (record, version) = model.next(&key);
            let record = record.id(format!("{version:-<100}"));
            sent.push((key, version, soon(producer.push(record)).await.unwrap()));
        }
        for (key, version, ticket) in sent {
            let answer = soon(ticket).await.unwrap();
            assert_eq!((answer.version.0, answer.duplicate), (version, false), "{key}");
            model.acknowledge(&key, version);
        }
    }
}

/// A resend would complete a run that a kill had cut, so these runs get none.
async fn without_resends(address: &str, model: &Model, mut random: Rng) {
    let mut serial = 0..;
    while !model.is_over() {
        sleep(REST).await;
        let Ok(client) = Client::builder().retry_for(Duration::ZERO).connect(address).await else {
            continue;
        };
        while !model.is_over() {
            let topic = ["once", "once-total"][random.usize(..2)];
            let keys = run_of(topic, &mut random, |_| serial.next().unwrap().to_string());
            match append(&client, model, &keys).await.map_err(|error| (error.kind(), error)) {
                Ok(()) => continue,
                Err((ErrorKind::OutcomeUnknown, _)) => model.in_doubt.borrow_mut().push(keys),
                Err((ErrorKind::Unavailable, _)) => {}
                Err((_, error)) => panic!("{error}"),
            }
            break;
        }
    }
}

/// Fills a topic and deletes it, so that kills hit the catalog, and segments being cleaned.
async fn doomed_topics(client: &Client, model: &Model, mut random: Rng) {
    while !model.is_over() {
        for version in 1..random.u64(2..30) {
            let record = NewRecord::new("doomed/k").value(vec![b'x'; random.usize(..100_000)]);
            assert_eq!(soon(client.send(record)).await.unwrap().version.0, version);
            sleep(10 * REST).await;
        }
        while let Err(error) = soon(client.delete_topic("doomed")).await {
            match error.kind() {
                ErrorKind::OutcomeUnknown => {}
                ErrorKind::NotFound => break,
                _ => panic!("{error}"),
            }
        }
    }
}
