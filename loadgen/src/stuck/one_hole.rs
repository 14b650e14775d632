//! `one-hole`: one record is held while 10M others are acknowledged.

use std::iter::once;

use strandlog_model::Result;

use super::Trial;
use crate::data::random_keys;
use crate::report::{Bound, Verdict};

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (records, others) = (trial.records, trial.records / 100);
    let hole = others;
    let (mut feed, mut group) = (trial.feed(others + 1), trial.group(others + 1).await?);
    trial.fill(&mut feed, once(hole).chain(random_keys(others).take(records as usize))).await?;

    trial.begin("acknowledging", records);
    let mut consumer = group.join(&trial.client).await?;
    let held = group.next_of(&mut consumer, hole).await?;
    group.ack_until(&mut consumer, records.into()).await?;
    let state = group.check(&trial.client, &feed.sent, |key| key == hole).await?.state_bytes;
    let limit = Bound::Under(f64::from(64 << 10));
    trial.also.push(Verdict::new("the group's stored state", state as f64, " bytes", limit));

    group.ack(held)?;
    group.ack_until(&mut consumer, feed.sent.records()).await?;
    group.check(&trial.client, &feed.sent, |_| false).await.map(drop)
}
