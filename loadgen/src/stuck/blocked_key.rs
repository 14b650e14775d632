//! `blocked-key`: 10M records of one held key, and then 100,000 healthy keys.

use std::iter::repeat_n;

use strandlog_model::Result;

use super::Trial;
use super::live::Live;

const HELD: u32 = 0;

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let healthy = trial.records / 100;
    let (mut feed, mut group) = (trial.feed(1 + healthy), trial.group(1 + healthy).await?);
    trial.fill(&mut feed, repeat_n(HELD, trial.records as usize).chain(1..=healthy)).await?;

    trial.begin("healthy keys", healthy);
    let mut consumer = group.join(&trial.client).await?;
    let _held = group.next_of(&mut consumer, HELD).await?;
    group.ack_until(&mut consumer, healthy.into()).await?;
    group.check(&trial.client, &feed.sent, |key| key == HELD).await?;
    trial.held.push(format!("the {healthy} healthy keys finished"));

    trial.stop_meter().await?;
    if trial.is_largest {
        let mut live = Live { key: 1, feed: &mut feed, group: &mut group, consumer: &mut consumer };
        let verdict = live.judge(trial).await?;
        trial.also.push(verdict);
    }
    Ok(())
}
