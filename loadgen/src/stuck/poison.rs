//! `poison`: 10M records of 100,000 keys, of which one in a hundred always fails.

use strandlog_model::Result;

use super::Trial;
use crate::data::random_keys;
use crate::group::{Group, flush};
use crate::ledger::Ledger;
use crate::report::{Bound, Verdict};
use crate::turns::{CONSUMERS_TURN, alternate};

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let keys = trial.records / 100;
    let backlog = random_keys(keys).take(trial.records as usize);
    let poisoned = |key| key % 100 == 0;
    let mut feed = trial.feed(keys);
    trial.fill(&mut feed, backlog.clone()).await?;

    let mut pass = Pass::new(trial, keys, &feed.sent, poisoned).await?;
    trial.begin("with poison", pass.healthy);
    pass.consume(trial).await?;
    pass.finish(trial).await?;
    trial.stop_meter().await?;
    if trial.is_largest {
        let twin = trial.twin_with(keys, backlog).await?;
        let mut with = Pass::new(trial, keys, &feed.sent, poisoned).await?;
        let mut usual = Pass::new(&twin, keys, &feed.sent, |_| false).await?;
        trial.begin("with poison and without, in turns", with.healthy + usual.healthy);
        let ours = (&trial.server, with.consume(trial));
        let times = alternate(CONSUMERS_TURN, ours, (&twin.server, usual.consume(&twin))).await?;
        let speeds = (
            with.healthy as f64 / times[0].as_secs_f64(),
            usual.healthy as f64 / times[1].as_secs_f64(),
        );
        with.finish(trial).await?;
        usual.finish(&twin).await?;
        let figure = "healthy keys' speed over their usual";
        trial.also.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.9)));
    }
    Ok(())
}

/// A new group's way through the backlog. The keys that fail are retried after its backoff.
struct Pass<'a> {
    group: Group,
    sent: &'a Ledger,
    fails: fn(u32) -> bool,
    /// The records of the other keys.
    healthy: u64,
}

impl<'a> Pass<'a> {
    async fn new(
        trial: &Trial<'_>,
        keys: u32,
        sent: &'a Ledger,
        fails: fn(u32) -> bool,
    ) -> Result<Self> {
        let healthy =
            (0..keys).filter(|&key| !fails(key)).map(|key| u64::from(sent.last(key))).sum();
        Ok(Self { group: trial.group(keys).await?, sent, fails, healthy })
    }

    async fn consume(&mut self, trial: &Trial<'_>) -> Result<()> {
        let Self { group, fails, healthy, .. } = self;
        let mut consumer = group.join(&trial.client).await?;
        while group.acked.records() < *healthy {
            let delivery = consumer.next().await?;
            if fails(group.acked.number(delivery.key())?) {
                group.expect(&delivery)?;
                delivery.nack("poison", None);
            } else {
                group.ack(delivery)?;
            }
        }
        flush(&consumer).await
    }

    async fn finish(self, trial: &Trial<'_>) -> Result<()> {
        self.group.check(&trial.client, self.sent, self.fails).await?;
        // Its retries would otherwise go on beside the next pass.
        trial.client.delete_group(&self.group.name).await
    }
}
