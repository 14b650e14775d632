//! `failover`: how long the keys of a node that has failed take no append, with little history and
//! with much.
//!
//! The node that fails has shard 0, so the catalog moves too. It fails right after a flood, when
//! its successors have the most to replay. Three nodes and the load share the machine's cores.

use std::time::{Duration, Instant};

use strandlog_client::{Client, ShardId};
use strandlog_model::{Error, ErrorKind, Result};

use crate::data::{KEYS, random_keys};
use crate::feed::Feed;
use crate::ledger::Ledger;
use crate::machine::Cores;
use crate::report::{Bound, Contrast, Side, Verdict};
use crate::server::{Fittings, Joining, Server};
use crate::spent::Spent;
use crate::store::Store;
use crate::{Options, Progress, Workload};

/// The keys that are appended to after a failure: enough for every shard to have some.
pub const PROBES: u32 = 256;
/// The fewest records that leave the small history any.
pub const LEAST: u64 = 1000;
/// A longer wait would look like a stall.
pub const LONGEST_LEASE: Duration = Duration::from_secs(20);

const FULL_SIZE: u64 = 10_000_000;
const NODES: usize = 3;
const SHARDS: u16 = 6;
/// A server's default.
const LEASE: Duration = Duration::from_secs(10);
/// What a failover may take beyond the lease.
const ALLOWANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Failure {
    Kill,
    Freeze,
}

/// Each failure, and the part of the records that is there by then.
const STAGES: [(Failure, u64); 4] =
    [(Failure::Kill, 200), (Failure::Freeze, 100), (Failure::Kill, 2), (Failure::Freeze, 1)];

pub async fn run(options: &Options, progress: &Progress) -> Result<Contrast> {
    let (start, cores) = (Instant::now(), Cores::pick()?);
    let store = match &options.store {
        Some(url) => Store::within(url, cores)?,
        None => Store::own(Some(&options.launch.dir), cores)?,
    };
    let lease = options.lease.unwrap_or(LEASE);
    let etcd = with_new_prefix(options.etcd.as_deref().unwrap_or_default());
    let cluster = Some(Joining { etcd, lease, shards: SHARDS });
    let fittings = Fittings { store: Some(store.site.clone()), cluster, ..Fittings::default() };
    let start_node = |_| Server::start_with(&options.launch, fittings.clone(), cores);
    let mut nodes = (0..NODES).map(start_node).collect::<Result<Vec<_>>>()?;

    let mut report = Contrast {
        workload: Workload::Failover.name().into(),
        records: options.records.unwrap_or(FULL_SIZE),
        size: options.size,
        seconds: 0.0,
        sides: Vec::new(),
        verdicts: Vec::new(),
        held: Vec::new(),
    };
    let outcome = progress.watch(attempt(&mut nodes, lease, options, progress, &mut report)).await;
    outcome.map_err(|error| nodes.iter_mut().fold(error, |error, node| node.explain(error)))?;
    Ok(Contrast { seconds: start.elapsed().as_secs_f64(), ..report })
}

async fn attempt(
    nodes: &mut [Server],
    lease: Duration,
    options: &Options,
    progress: &Progress,
    report: &mut Contrast,
) -> Result<()> {
    let (client, keys) = (nodes[0].connect().await?, options.keys.unwrap_or(KEYS));
    let ledger = Ledger::new(&options.topic, keys, options.size);
    let (mut feed, mut received) = (Feed::new(&client, ledger.clone(), progress), ledger);
    let mut drawn = random_keys(keys);
    for (failure, part) in STAGES {
        progress.begin("waiting until the shards are spread", 1);
        let lead = spread(nodes, &client).await?;
        let lacking = (report.records / part).saturating_sub(feed.sent.records());
        progress.begin("filling", lacking);
        feed.flood(drawn.by_ref().take(lacking as usize)).await?;

        let history = feed.sent.records();
        progress.begin("waiting for the failover", PROBES.into());
        let (what, (spent, ())) = match failure {
            Failure::Kill => {
                let probe = async {
                    nodes[lead].kill();
                    feed.flood(0..PROBES).await
                };
                let timed = Spent::alone(probe).await?;
                nodes[lead].lose_disk_and_restart(&[])?;
                ("kill", timed)
            }
            Failure::Freeze => {
                let _frozen = nodes[lead].suspend()?;
                ("freeze", Spent::alone(feed.flood(0..PROBES)).await?)
            }
        };
        let name = format!("appends after a {what} at {history} records");
        let target = Bound::AtMost((lease + ALLOWANCE).as_secs_f64());
        let figure = format!("time until all {name} are answered");
        let basis = Some(format!("the lease is {} s", lease.as_secs()));
        let verdict = Verdict::new(&figure, spent.elapsed.as_secs_f64(), " s", target);
        report.verdicts.push(Verdict { basis, ..verdict });
        report.sides.push(Side::new(&name, PROBES.into(), spent));
    }
    progress.begin("reading", feed.sent.records());
    spread(nodes, &client).await?;
    received.receive_all(client.read(format!("{}/**", options.topic)).await?, progress).await?;
    received.check_complete(&feed.sent, |_| false)?;
    report.held.push("after four failovers, every answered append was there, once".into());
    Ok(())
}

/// Waits until each node says that all serve their share. Gives the index of the one with shard 0.
async fn spread(nodes: &[Server], client: &Client) -> Result<usize> {
    loop {
        let mut leads = Vec::new();
        for node in nodes {
            let status = Client::builder().lobby(node.address()).await?.cluster_status().await?;
            let is_even =
                status.nodes.iter().all(|it| it.shards.len() * NODES == usize::from(SHARDS));
            if is_even && status.nodes.len() == NODES && status.trouble.is_none() {
                leads.extend(status.owner(ShardId(0)).map(|lead| lead.address.clone()));
            }
        }
        if leads.len() == NODES && leads.iter().all(|lead| *lead == leads[0]) {
            // A node has a shard before it has opened it.
            client.shard_stats().await?;
            let lead = nodes.iter().position(|node| node.address() == leads[0]);
            return lead.ok_or_else(|| Error::new(ErrorKind::Failed, "a stranger has shard 0"));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// So that the run meets no other cluster in that etcd.
fn with_new_prefix(urls: &str) -> String {
    let name = format!("strandlog-bench-{:016x}", fastrand::u64(..));
    let urls = urls.split(',').map(|url| format!("{}/{name}", url.trim().trim_end_matches('/')));
    urls.collect::<Vec<_>>().join(",")
}
