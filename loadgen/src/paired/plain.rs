//! A plain server, which takes turns with a workload's.

use strandlog_client::Client;
use strandlog_model::Result;

use super::Run;
use crate::data::random_keys;
use crate::feed::Feed;
use crate::report::{Cost, Side};
use crate::server::Server;
use crate::spent::Spent;
use crate::turns::{FLOODS_TURN, take_turns};

/// A server with no store, and a feed of plain appends to it.
pub struct Plain {
    pub server: Server,
    pub client: Client,
    pub feed: Feed,
}

impl Plain {
    pub async fn beside(run: &Run<'_>) -> Result<Self> {
        Self::on(run.server.twin()?, run).await
    }

    pub async fn on(server: Server, run: &Run<'_>) -> Result<Self> {
        let client = server.connect().await?;
        let feed = Feed::new(&client, run.ledger(run.keys), run.progress);
        Ok(Self { server, client, feed })
    }

    /// Floods the run's server through `feed`, and this one. Gives the two sides their `names`.
    pub async fn race(
        &mut self,
        run: &Run<'_>,
        feed: &mut Feed,
        names: [&str; 2],
    ) -> Result<[Side; 2]> {
        run.progress.begin("appending, in turns with the baseline", 2 * run.records);
        let keys = random_keys(run.keys).take(run.records as usize);
        let costs = async |ours: &Client, usual: &Client| -> Result<[Cost; 2]> {
            Ok([Cost::of(&ours.stats().await?)?, Cost::of(&usual.stats().await?)?])
        };
        let before = costs(&run.client, &self.client).await?;
        let ours = (&run.server, feed.flood(keys.clone()));
        let usual = (&self.server, self.feed.flood(keys));
        let spent = take_turns(FLOODS_TURN, ours, usual).await?;
        let after = costs(&run.client, &self.client).await?;
        let latencies = [feed, &mut self.feed].map(|feed| feed.take_latencies().percentiles());
        Ok([0, 1].map(|side| {
            let spent = Spent { server: after[side].since(before[side]), ..spent[side] };
            Side { latency: Some(latencies[side]), ..Side::new(names[side], run.records, spent) }
        }))
    }
}
