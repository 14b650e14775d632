//! Gets a client its connections. All its links share what one of them learns.

use std::sync::Mutex;
use std::time::Duration;

use strandlog_model::cluster::{Membership, Redirect};
use strandlog_model::sync::lock;
use strandlog_model::{ErrorKind, Result, ShardId};
use strandlog_wire::call::Welcome;
use tokio::sync::watch;
use tokio::time::Instant;

use super::greet::{Connection, Door, Errand, Greeter};
use super::map::Map;
use super::search::Search;
use crate::ClientBuilder;
use crate::client::OnTrouble;

/// The default patience, and what a failover may take of it beyond the lease.
const RETRY_FOR: Duration = Duration::from_secs(30);
const FAILOVER: Duration = Duration::from_secs(20);

pub(crate) struct Dialer {
    pub(super) greeter: Greeter,
    pub(super) map: Mutex<Map>,
    /// Changes when a node that was out of reach answers, or loses a shard.
    pub(super) news: watch::Sender<()>,
    pub(super) on_trouble: Option<OnTrouble>,
    retry_for: Option<Duration>,
}

impl Dialer {
    pub fn new(list: &str, config: &ClientBuilder) -> Result<Self> {
        Ok(Self::with(Map::from_list(list)?, Greeter::new(None, config)?, config))
    }

    pub fn through(door: Door, config: &ClientBuilder) -> Result<Self> {
        Ok(Self::with(Map::from_door(), Greeter::new(Some(door), config)?, config))
    }

    fn with(map: Map, greeter: Greeter, config: &ClientBuilder) -> Self {
        let (on_trouble, retry_for) = (config.on_trouble.clone(), config.retry_for);
        Self { greeter, map: Mutex::new(map), news: watch::Sender::new(()), on_trouble, retry_for }
    }

    /// How long a request waits for a shard that is out of reach.
    pub fn retry_for(&self) -> Duration {
        self.retry_for
            .unwrap_or_else(|| RETRY_FOR.max(lock(&self.map).lease.unwrap_or_default() + FAILOVER))
    }

    pub fn is_cluster(&self) -> bool {
        lock(&self.map).is_cluster
    }

    pub fn nodes(&self) -> Vec<String> {
        lock(&self.map).nodes().iter().map(|node| node.to_string()).collect()
    }

    /// Begins to look for `shard`. Its server must have the data of the one that sent `known`.
    pub fn search<'a>(&'a self, shard: ShardId, known: Option<&'a Welcome>) -> Search<'a> {
        Search::new(self, Errand { shard, known })
    }

    /// A client's first connection. It is worth waiting for only where a cluster has answered.
    pub async fn first(&self, shard: ShardId) -> Result<Connection> {
        let (began, mut search) = (Instant::now(), self.search(shard, None));
        loop {
            match search.next().await {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        && self.is_cluster()
                        && began.elapsed() < self.retry_for() => {}
                outcome => return outcome,
            }
        }
    }

    /// Takes in the nodes as one of them has listed them.
    pub(super) fn list(&self, cluster: &Membership) {
        lock(&self.map).list(Some(cluster));
    }

    /// Takes in that `from` does not serve `shard`.
    pub(super) fn redirected(&self, shard: ShardId, from: &str, redirect: &Redirect) {
        self.learn(|map| map.redirected(shard, &from.into(), redirect));
    }

    /// Changes the map, and wakes those who wait for a suspect if that gives `true`.
    pub(super) fn learn(&self, change: impl FnOnce(&mut Map) -> bool) {
        let is_news = change(&mut lock(&self.map));
        if is_news {
            self.news.send_replace(());
        }
    }
}

/// Between half of `span` and all of it, which keeps a server's clients from all coming at once.
pub(super) fn jitter(span: Duration) -> Duration {
    span.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_patience_outlasts_a_failover_for_any_lease() {
        let patience = |config: ClientBuilder, lease| {
            let (dialer, lease) = (Dialer::new("a", &config).unwrap(), Duration::from_secs(lease));
            dialer.redirected(
                ShardId(0),
                "a",
                &Redirect { lease: Some(lease), ..Redirect::default() },
            );
            dialer.retry_for().as_secs()
        };
        assert_eq!(
            [2, 10, 600].map(|lease| patience(ClientBuilder::default(), lease)),
            [30, 30, 620]
        );
        assert_eq!(patience(ClientBuilder::default().retry_for(Duration::from_secs(1)), 600), 1);
    }
}
