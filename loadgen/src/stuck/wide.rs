//! `wide`: 10M keys are opened under 10,000 live subscriptions with different patterns.
//!
//! A subscription matches one key or ten. So the figure is what matching costs every append,
//! and not what sending each record on would.

use std::cell::RefCell;
use std::ops::Range;

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use strandlog_client::{Client, Reader, TopicChange};
use strandlog_model::Result;

use super::Trial;
use crate::data::{Keys, shuffled_keys};
use crate::feed::Feed;
use crate::ledger::{Ledger, broken};
use crate::report::{Bound, Verdict};
use crate::turns::{FLOODS_TURN, alternate};

const KEYS_A_SUBSCRIPTION: u32 = 1000;
/// Under the server's limit on the streams of one connection.
const SUBSCRIPTIONS_A_CLIENT: u32 = 10_000;
const OPENING_AT_ONCE: usize = 32;

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let keys = trial.records;
    let order = shuffled_keys(keys);
    let mut subscriptions = subscribe(trial, keys / KEYS_A_SUBSCRIPTION).await?;
    let (mut feed, received) = (trial.feed(keys), RefCell::new(trial.ledger(keys)));

    let following: FuturesUnordered<_> =
        subscriptions.iter_mut().map(|subscription| subscription.follow(&received)).collect();
    tokio::try_join!(fill(trial, &mut feed, &order), following.try_collect::<()>())?;
    trial.stop_meter().await?;
    for Subscription { reader, pattern, .. } in &mut subscriptions {
        if let Some(record) = reader.try_next()? {
            return Err(broken(format!("{pattern} got {} beyond its records", record.key())));
        }
    }
    trial
        .held
        .push(format!("each of {} subscriptions got exactly its records", subscriptions.len()));
    Ok(())
}

/// Opens the keys. The largest run takes turns with a server that has no subscription.
async fn fill(trial: &mut Trial<'_>, feed: &mut Feed, order: &[u32]) -> Result<()> {
    let (keys, order) = (trial.records, order.iter().copied());
    if !trial.is_largest {
        return trial.fill(feed, order).await;
    }
    let twin = trial.twin().await?;
    twin.client.create_topic(&trial.options.topic, TopicChange::new()).await?;
    let (before, mut usual) = (trial.counters().await?, twin.feed(keys));
    trial.begin("filling, in turns with no subscription", 2 * keys);
    let ours = (&trial.server, feed.flood(order.clone()));
    let times = alternate(FLOODS_TURN, ours, (&twin.server, usual.flood(order))).await?;
    drop(twin);
    let speeds = times.map(|time| f64::from(keys) / time.as_secs_f64()).into();
    let figure = "appends' speed over that with no subscription";
    trial.also.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.8)));
    trial.count_filling(before).await
}

async fn subscribe(trial: &Trial<'_>, count: u32) -> Result<Vec<Subscription>> {
    trial.begin("subscribing", count);
    let topic = &trial.options.topic;
    trial.client.create_topic(topic, TopicChange::new()).await?;
    let mut all = Vec::new();
    for first in (0..count).step_by(SUBSCRIPTIONS_A_CLIENT as usize) {
        let client = trial.server.connect().await?;
        let mut opening = stream::iter(first..count.min(first + SUBSCRIPTIONS_A_CLIENT))
            .map(|number| Subscription::open(&client, topic, number))
            .buffered(OPENING_AT_ONCE);
        while let Some(subscription) = opening.try_next().await? {
            all.push(subscription);
            trial.progress.advance(1);
        }
    }
    Ok(all)
}

struct Subscription {
    pattern: String,
    /// The keys that the pattern matches.
    keys: Range<u32>,
    reader: Reader,
}

impl Subscription {
    async fn open(client: &Client, topic: &str, number: u32) -> Result<Self> {
        let first = number * KEYS_A_SUBSCRIPTION;
        let key = Keys::of(topic).name(first).to_owned();
        let stem = &key[..key.len() - 1];
        let (pattern, matches) = match number % 4 {
            0 => (format!("{stem}*"), 10),
            1 => (format!("{stem}*/**"), 10),
            2 => (format!("{key}/**"), 1),
            _ => (key, 1),
        };
        let reader = client.read(&pattern).follow().await?;
        Ok(Self { pattern, keys: first..first + matches, reader })
    }

    /// Receives one record of each of its keys.
    async fn follow(&mut self, received: &RefCell<Ledger>) -> Result<()> {
        let Self { pattern, keys, reader } = self;
        for _ in keys.clone() {
            let record = reader.next().await?.ok_or_else(|| broken(format!("{pattern} ended")))?;
            if !keys.contains(&received.borrow_mut().receive(&record)?) {
                return Err(broken(format!("{pattern} got {}", record.key())));
            }
        }
        Ok(())
    }
}
