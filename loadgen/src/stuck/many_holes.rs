//! `many-holes`: of 4M keys every second one is acknowledged, and then the server is killed.

use strandlog_model::Result;

use super::Trial;
use crate::group::{HOUR, flush};
use crate::ledger::broken;

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let keys = trial.records;
    let is_hole = |key| key % 2 == 1;
    let (mut feed, mut group) = (trial.feed(keys), trial.group(keys).await?);
    trial.fill(&mut feed, 0..keys).await?;

    trial.begin("making holes", keys);
    let mut consumer = group.join(&trial.client).await?;
    let mut put_off = vec![false; keys as usize];
    for _ in 0..keys {
        let delivery = consumer.next().await?;
        let key = group.expect(&delivery)?;
        if !is_hole(key) {
            group.ack(delivery)?;
        } else if std::mem::replace(&mut put_off[key as usize], true) {
            return Err(broken(format!("{} came again before its hour", delivery.key())));
        } else {
            // A consumer may not hold millions of deliveries, and one that is handed back
            // would come again at once.
            delivery.nack("left as a hole", Some(HOUR));
            trial.progress.advance(1);
        }
    }
    flush(&consumer).await?;
    drop(consumer);

    trial.begin("after the restart", keys / 2);
    trial.crash_and_restart().await?;
    group.check(&trial.client, &feed.sent, is_hole).await?;
    trial.client.retry(&group.name, format!("{}/**", trial.options.topic)).await?;
    let mut consumer = group.join(&trial.client).await?;
    group.ack_until(&mut consumer, keys.into()).await?;
    group.check(&trial.client, &feed.sent, |_| false).await?;
    trial.held.push(format!("after a kill, exactly the {} unacknowledged came again", keys / 2));
    Ok(())
}
