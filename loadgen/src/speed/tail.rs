//! `tail`: from when an append is due until a follower or a consumer has its record.
//!
//! The receiver has a connection of its own, as it would in another process.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use strandlog_client::{Client, Consumer, Event, Reader};
use strandlog_model::Result;

use super::{Run, Spent, warm_up_appends};
use crate::data::random_keys;
use crate::feed::{Feed, Schedule};
use crate::group::{Group, flush};
use crate::ledger::{Ledger, broken};
use crate::report::{Latencies, Speed};
use crate::{Progress, Via};

pub async fn run(run: &Run<'_>, address: &str) -> Result<Speed> {
    let (client, listener) = (run.connect(address).await?, run.connect(address).await?);
    let mut feed = run.feed(&client).await?;
    let (topic, mut received) = (&run.options.topic, feed.sent.clone());
    match run.options.via.unwrap_or(Via::Follower) {
        Via::Follower => {
            // A running server may have history, of which this leaves the least to pass over.
            let mut reader = listener.read(format!("{topic}/**")).last().follow().await?;
            while let Some(Event::Record(_)) = reader.next_event().await? {
                run.progress.advance(1);
            }
            let mut follower = Receiver::Follower(&mut reader, &mut received, run.progress);
            let speed = measure(run, &client, &mut feed, &mut follower).await?;
            received.check_complete(&feed.sent, |_| false).map(|()| speed)
        }
        Via::Consumer => {
            let work = async |group: &mut Group| {
                let mut consumer = group.join(&listener).await?;
                let mut receiver = Receiver::Consumer(&mut consumer, group);
                let speed = measure(run, &client, &mut feed, &mut receiver).await?;
                flush(&consumer).await?;
                group.check(&client, &feed.sent, |_| false).await.map(|_| speed)
            };
            Group::from_now_during(&client, topic, received, run.progress, work).await
        }
    }
}

async fn measure(
    run: &Run<'_>,
    client: &Client,
    feed: &mut Feed,
    receiver: &mut Receiver<'_>,
) -> Result<Speed> {
    let (rate, mut draw) = (run.rate.expect("tail has a rate of its own"), random_keys(run.keys));
    let warm_up = warm_up_appends(run.records);
    // A record counts once as it is answered, and once as it is received.
    run.progress.begin("appending and receiving", 2 * (warm_up + run.records));
    relay(feed, receiver, draw.by_ref(), warm_up, rate).await?;
    let (spent, latencies) =
        Spent::on(client, relay(feed, receiver, draw, run.records, rate)).await?;
    Ok(run.report(run.records, spent, &latencies))
}

/// Appends to the first `records` of `keys` at `rate`, and gives the time until each came.
async fn relay(
    feed: &mut Feed,
    receiver: &mut Receiver<'_>,
    keys: impl Iterator<Item = u32>,
    records: u64,
    rate: u64,
) -> Result<Latencies> {
    let (under_way, schedule) = (RefCell::new(UnderWay::default()), Schedule::from_now(rate));
    let keys = (0..records).zip(keys).map(|(place, key)| {
        under_way.borrow_mut().0.entry(key).or_default().push_back(schedule.due(place));
        key
    });
    let receive = async {
        let (mut latencies, mut left) = (Latencies::default(), records);
        while left > 0 {
            let (came, key, count) = receiver.next().await?;
            for _ in 0..count {
                latencies.record(came - under_way.borrow_mut().take(key)?);
                left -= 1;
            }
        }
        Ok(latencies)
    };
    Ok(tokio::try_join!(biased; receive, feed.pace(keys, schedule))?.0)
}

/// When each key's records that have not come yet were due, oldest first.
#[derive(Default)]
struct UnderWay(HashMap<u32, VecDeque<Instant>>);

impl UnderWay {
    fn take(&mut self, key: u32) -> Result<Instant> {
        let Entry::Occupied(mut dues) = self.0.entry(key) else {
            return Err(broken(format!("a record of key {key} came before it was sent")));
        };
        let due = dues.get_mut().pop_front().expect("a key leaves with its last record");
        if dues.get().is_empty() {
            dues.remove();
        }
        Ok(due)
    }
}

enum Receiver<'a> {
    Follower(&'a mut Reader, &'a mut Ledger, &'a Progress),
    Consumer(&'a mut Consumer, &'a mut Group),
}

impl Receiver<'_> {
    /// Waits for the next records of some key, and checks them. Gives when they came,
    /// their key, and how many they are.
    async fn next(&mut self) -> Result<(Instant, u32, usize)> {
        match self {
            Self::Follower(reader, received, progress) => {
                let record = reader.next().await?;
                let came = Instant::now();
                let record = record.ok_or_else(|| broken("the follower's read ended".into()))?;
                progress.advance(1);
                Ok((came, received.receive(&record)?, 1))
            }
            Self::Consumer(consumer, group) => {
                let delivery = consumer.next().await?;
                let came = Instant::now();
                let (key, count) = (group.acked.number(delivery.key())?, delivery.records().len());
                group.ack(delivery).map(|()| (came, key, count))
            }
        }
    }
}
