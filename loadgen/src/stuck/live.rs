//! The latency of a live key beside stuck ones, from its append to a consumer's hands.

use std::time::{Duration, Instant};

use strandlog_client::Consumer;
use strandlog_model::Result;

use super::Trial;
use crate::feed::Feed;
use crate::group::{Group, flush};
use crate::report::{Bound, Latencies, Verdict};
use crate::server::Server;

/// The records that are timed in a turn. A turn is shorter than a slow spell of the disk,
/// and than the time after which a server or a consumer counts as idle.
const EACH_TURN: u32 = 50;
/// The records that are timed on each server at full size. A hundred lie beyond their p99.
const SAMPLES: u32 = 10_000;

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

        let turns = (trial.records / 1000).clamp(2 * EACH_TURN, SAMPLES) / EACH_TURN;
        // A record counts once as it is appended, and once as it is acknowledged.
        trial.begin("live records", 4 * turns * (1 + EACH_TURN));
        let (mut beside_stuck, mut alone) = (Latencies::default(), Latencies::default());
        for _ in 0..turns {
            self.take_turn(&twin.server, &mut beside_stuck).await?;
            usual.take_turn(&trial.server, &mut alone).await?;
        }
        let p99s = (beside_stuck.percentiles().p99_micros, alone.percentiles().p99_micros);
        let unit = format!("µs, of {} records each", turns * EACH_TURN);
        Ok(Verdict::ratio("live records' p99 over their usual", p99s, &unit, Bound::AtMost(1.2)))
    }

    /// The `other` server shares the core, so what it has put off must not run meanwhile.
    async fn take_turn(&mut self, other: &Server, latencies: &mut Latencies) -> Result<()> {
        let _suspended = other.suspend()?;
        // The first record pays for the change of turn, and those would fill the last percent.
        self.probe(1, |_| ()).await?;
        self.probe(EACH_TURN, |latency| latencies.record(latency)).await
    }

    async fn probe(&mut self, records: u32, mut note: impl FnMut(Duration)) -> Result<()> {
        for _ in 0..records {
            let start = Instant::now();
            let receive = async {
                let delivery = self.group.next_of(self.consumer, self.key).await?;
                note(start.elapsed());
                self.group.ack(delivery)
            };
            tokio::try_join!(self.feed.append(self.key), receive)?;
            // Otherwise the next append would race this ack for the disk.
            flush(self.consumer).await?;
        }
        Ok(())
    }
}
