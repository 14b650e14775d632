//! Numbered records, written and read with the native client.

use std::ops::Range;

use strandlog_client::{Client, NewRecord, Result};

use crate::scene::Scene;

/// Runs `work` with a client of the native protocol.
pub fn natively<T>(scene: &Scene, work: impl AsyncFnOnce(Client) -> Result<T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { work(Client::connect(scene.address()).await?).await }).unwrap()
}

/// Appends a record for each of `numbers`, with that as its value, to keys on every shard.
pub fn append(scene: &Scene, topic: &str, numbers: Range<u32>) {
    natively(scene, async |client| {
        let mut producer = client.producer();
        for number in numbers {
            let record = NewRecord::new(format!("{topic}/{}", number % 20));
            producer.push(record.value(number.to_string())).await?;
        }
        producer.flush().await
    });
}

/// The numbers that `topic` holds, sorted.
pub fn stored(scene: &Scene, topic: &str) -> Vec<u32> {
    let records =
        natively(scene, async |client| client.read(format!("{topic}/**")).await?.collect().await);
    let mut numbers: Vec<_> =
        records.iter().map(|it| it.text().unwrap().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}
