//! What `top` asks the server, and what two answers say about the time between them.

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use strandlog_client::{Client, GroupInfo, Stats};
use strandlog_model::{ErrorKind, Result};

/// The groups that are asked for their status, and how many of them at once.
const GROUPS: usize = 1000;
const AT_ONCE: usize = 16;
/// The counters that are shown as rates, and the gauges. A tenant is told only some.
const RATES: [&str; 9] = [
    "records_appended",
    "records_read",
    "records_delivered",
    "records_acked",
    "attempts_failed",
    "bytes_appended",
    "bytes_written",
    "device_bytes_read",
    "cpu_nanos",
];
const GAUGES: [&str; 8] = [
    "shards",
    "connections",
    "consumers",
    "records",
    "bytes_stored",
    "resident_bytes",
    "upload_lag_bytes",
    "failed_shards",
];

pub struct Sample {
    taken: Instant,
    stats: Stats,
}

/// One view.
#[derive(Serialize)]
pub struct View {
    pub seconds: f64,
    pub per_second: BTreeMap<&'static str, f64>,
    pub now: BTreeMap<&'static str, u64>,
    pub latency: BTreeMap<String, Latency>,
    /// Those with blocked keys first, and then by their lag.
    pub groups: Vec<Group>,
}

/// The bounds that half, and 99 in 100, of the requests were answered within.
#[derive(Serialize)]
pub struct Latency {
    pub p50_micros: u64,
    pub p99_micros: u64,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    pub lag: u64,
    pub in_flight: u64,
    pub waiting_keys: u64,
    pub blocked_keys: u64,
    pub consumers: u64,
}

impl Sample {
    pub async fn take(client: &Client) -> Result<Self> {
        Ok(Self { stats: client.stats().await?, taken: Instant::now() })
    }

    pub fn since(&self, before: &Self, groups: Vec<Group>) -> View {
        let seconds = (self.taken - before.taken).as_secs_f64();
        // After a restart a counter is lower than it was.
        let rise = |name| Some(self.stats.get(name)?.saturating_sub(before.stats.get(name)?));
        let per_second =
            RATES.iter().filter_map(|&name| Some((name, rise(name)? as f64 / seconds)));
        let now = GAUGES.iter().filter_map(|&name| Some((name, self.stats.get(name)?)));
        let latency = self.stats.latencies.iter().filter_map(|(name, histogram)| {
            let histogram = histogram.since(before.stats.latencies.get(name)?);
            let micros = |share| Some(histogram.quantile(share)?.as_micros() as u64);
            Some((name.clone(), Latency { p50_micros: micros(0.5)?, p99_micros: micros(0.99)? }))
        });
        let (per_second, now, latency) = (per_second.collect(), now.collect(), latency.collect());
        View { seconds, per_second, now, latency, groups }
    }
}

/// The groups of the client's tenant, if its token may see them.
pub async fn groups(client: &Client) -> Result<Vec<Group>> {
    let listed = match client.groups().await {
        Err(error) if error.kind() == ErrorKind::Denied => Vec::new(),
        listed => listed?,
    };
    let asked = stream::iter(listed).take(GROUPS).map(|group| status(client, group));
    let found: Vec<_> = asked.buffered(AT_ONCE).try_collect().await?;
    let mut groups: Vec<Group> = found.into_iter().flatten().collect();
    groups.sort_by_key(|group| std::cmp::Reverse((group.blocked_keys > 0, group.lag)));
    Ok(groups)
}

async fn status(client: &Client, GroupInfo { name, .. }: GroupInfo) -> Result<Option<Group>> {
    match client.group_status(&name).await {
        Ok(it) => Ok(Some(Group {
            name,
            lag: it.unacked + it.unread,
            in_flight: it.in_flight,
            waiting_keys: it.waiting_keys,
            blocked_keys: it.blocked_keys,
            consumers: it.consumers,
        })),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Moved) => Ok(None),
        Err(error) => Err(error),
    }
}
