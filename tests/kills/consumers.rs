//! The consumers: none is given a record ahead of its turn, or one whose ack was confirmed.

use fastrand::Rng;
use strandlog_client::{Client, Delivery};

use crate::model::Model;
use crate::soon;

/// Consumes `group` for ever.
pub async fn run(client: &Client, model: &Model, group: &str, mut random: Rng) {
    let mut consumer = client.consumer(group).prefetch(16).await.unwrap();
    loop {
        let mut acks = Vec::new();
        let mut next = Some(consumer.next().await.unwrap());
        while let Some(delivery) = next {
            acks.extend(answer(model, delivery, &mut random));
            next = consumer.try_next().unwrap();
        }
        if soon(consumer.flush()).await.unwrap().is_clean() {
            for (key, version) in acks {
                model.key(&key, |key| key.confirmed = key.confirmed.max(version));
            }
        }
    }
}

/// Acknowledges a delivery, or some of it and fails the rest. Gives the last record acknowledged.
fn answer(model: &Model, delivery: Delivery, random: &mut Rng) -> Option<(String, u64)> {
    let (key, records) = (delivery.key().to_owned(), delivery.records());
    let (first, known) = (records[0].version().0, model.key(&key, |versions| *versions));
    assert!(first > known.confirmed, "{key} is delivered again from {first}: {known:?}");
    assert!(first <= known.consumed + 1, "{key} skips to {first}: {known:?}");
    for (version, record) in (first..).zip(records) {
        assert_eq!((record.key(), record.version().0), (&*key, version));
        model.check(record);
    }
    let count = if random.u8(..8) == 0 { random.usize(..records.len()) } else { records.len() };
    let last = first + count as u64 - 1;
    model.key(&key, |versions| versions.consumed = versions.consumed.max(last));
    if count == records.len() {
        delivery.ack();
    } else {
        delivery.ack_first(count);
        delivery.nack("not yet", None);
    }
    (count > 0).then_some((key, last))
}
