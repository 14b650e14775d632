//! `churn`: consumers join and leave 1,000 times while 100,000 keys are out.
//!
//! The consumer that stays holds those keys, each with a record behind it that must go to
//! nobody. It also works through other keys, of which each visitor takes some.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use strandlog_client::{Consumer, Delivery, limits};
use strandlog_model::{Error, Result};

use super::Trial;
use crate::group::Group;
use crate::ledger::broken;
use crate::report::{Bound, Verdict};

/// The records of each key that is not held.
const FLOWING: u32 = 8;
/// What the consumer that stays acknowledges during one visit. All visits take half the backlog,
/// so that a visitor always finds work.
const SHARE: u32 = 400;
/// Well under a share, so that the consumer that stays needs the server during every visit.
const PREFETCH: usize = 16;
const PAUSE_MILLIS: f64 = 100.0;

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (out, visits) = (trial.records / (2 + FLOWING), trial.records / 1000);
    if out as usize + PREFETCH > limits::CONSUMER_DELIVERIES {
        return Err(Error::bad_input("no consumer may hold that many keys; lower --records"));
    }
    let (mut feed, group) = (trial.feed(2 * out), trial.group(2 * out).await?);
    let name = group.name.clone();
    let keys = RefCell::new(KeysOut { group, is_out: vec![false; 2 * out as usize] });

    trial.fill(&mut feed, 0..out).await?;
    trial.begin("taking keys", out);
    let mut stays = trial.client.consumer(&name).prefetch(PREFETCH).await?;
    let mut held = Vec::new();
    for _ in 0..out {
        let delivery = stays.next().await?;
        held.push(keys.borrow_mut().take(delivery)?);
        trial.progress.advance(1);
    }
    trial.fill(&mut feed, (0..out).chain((0..FLOWING).flat_map(|_| out..2 * out))).await?;

    trial.begin("joining and leaving", visits * SHARE);
    let mut longest = Duration::ZERO;
    for visit in 1..=visits {
        let work = work(&mut stays, &keys, (visit * SHARE).into());
        let (wait, ()) = tokio::try_join!(work, pay_visit(trial, &name, &keys, visit % 2 == 0))?;
        longest = longest.max(wait);
    }

    let KeysOut { mut group, .. } = keys.into_inner();
    trial.begin("finishing", feed.sent.records() - group.acked.records());
    held.into_iter().try_for_each(|(_, delivery)| group.ack(delivery))?;
    group.ack_until(&mut stays, feed.sent.records()).await?;
    group.check(&trial.client, &feed.sent, |_| false).await?;
    trial
        .held
        .push(format!("no key was out twice in {visits} joins and leaves with {out} keys out"));
    let (figure, millis) =
        ("the longest wait of the consumer that stays", longest.as_secs_f64() * 1e3);
    trial.also.push(Verdict::new(figure, millis, " ms", Bound::Under(PAUSE_MILLIS)));
    Ok(())
}

/// Which keys are in some consumer's hands.
struct KeysOut {
    group: Group,
    is_out: Vec<bool>,
}

impl KeysOut {
    fn take(&mut self, delivery: Delivery) -> Result<(u32, Delivery)> {
        let key = self.group.acked.number(delivery.key())?;
        if std::mem::replace(&mut self.is_out[key as usize], true) {
            return Err(broken(format!("{} is out to two consumers", delivery.key())));
        }
        self.group.expect(&delivery)?;
        Ok((key, delivery))
    }

    fn settle(&mut self, (key, delivery): (u32, Delivery), ack: bool) -> Result<()> {
        self.is_out[key as usize] = false;
        if ack {
            return self.group.ack(delivery);
        }
        delivery.release();
        Ok(())
    }
}

/// Acknowledges until the group has `records` in all. Gives the longest wait for a delivery.
async fn work(consumer: &mut Consumer, keys: &RefCell<KeysOut>, records: u64) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    while keys.borrow().group.acked.records() < records {
        let start = Instant::now();
        let delivery = consumer.next().await?;
        longest = longest.max(start.elapsed());
        let mut keys = keys.borrow_mut();
        let taken = keys.take(delivery)?;
        keys.settle(taken, true)?;
    }
    Ok(longest)
}

/// Connects, joins, holds a key for a round trip, and leaves with all that it has prefetched.
async fn pay_visit(
    trial: &Trial<'_>,
    group: &str,
    keys: &RefCell<KeysOut>,
    ack: bool,
) -> Result<()> {
    let client = trial.server.connect().await?;
    let mut visitor = client.consumer(group).prefetch(PREFETCH).await?;
    let delivery = visitor.next().await?;
    let taken = keys.borrow_mut().take(delivery)?;
    client.ping().await?;
    keys.borrow_mut().settle(taken, ack)?;
    visitor.close().await.map(drop)
}
