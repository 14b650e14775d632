//! The latency of a live key beside stuck ones, from its append to a consumer's hands.

use std::time::Instant;

use strandlog_client::Consumer;
use strandlog_model::Result;

use super::Trial;
use crate::feed::Feed;
use crate::group::{Group, flush};
use crate::report::{Bound, Latencies, Verdict};

/// The two servers take turns, so that a slow spell of the disk falls on both.
const TURNS: u32 = 20;

/// A key that is not stuck, and both ends of its path.
pub struct Live<'a> {
    pub key: u32,
    pub feed: &'a mut Feed,
    pub group: &'a mut Group,
    pub consumer: &'a mut Consumer,
}

impl Live<'_> {
    /// Holds its p99 against that on a fresh server, where nothing is stuck.
    pub async fn judge(&mut self, trial: &Trial<'_>) -> Result<Verdict> {
        let twin = trial.twin().await?;
        let (feed, group) = (&mut twin.feed(1), &mut twin.group(1).await?);
        let consumer = &mut group.join(&twin.client).await?;
        let mut usual = Live { key: 0, feed, group, consumer };

        let each_turn = (trial.records / 20_000).clamp(5, 500);
        // A record counts once as it is appended, and once as it is acknowledged.
        trial.begin("live records", 4 * (TURNS + 1) * each_turn);
        self.probe(each_turn, &mut Latencies::default()).await?;
        usual.probe(each_turn, &mut Latencies::default()).await?;
        let (mut beside_stuck, mut alone) = (Latencies::default(), Latencies::default());
        for _ in 0..TURNS {
            self.probe(each_turn, &mut beside_stuck).await?;
            usual.probe(each_turn, &mut alone).await?;
        }
        let p99s = (beside_stuck.percentiles().p99_micros, alone.percentiles().p99_micros);
        Ok(Verdict::ratio("live records' p99 over their usual", p99s, "µs", Bound::AtMost(1.2)))
    }

    async fn probe(&mut self, records: u32, latencies: &mut Latencies) -> Result<()> {
        for _ in 0..records {
            let start = Instant::now();
            let receive = async {
                let delivery = self.group.next_of(self.consumer, self.key).await?;
                latencies.record(start.elapsed());
                self.group.ack(delivery)
            };
            tokio::try_join!(self.feed.append(self.key), receive)?;
            // Otherwise the next append would race this ack for the disk.
            flush(self.consumer).await?;
        }
        Ok(())
    }
}
