//! The workloads that measure speed.

mod append;
mod consume;
mod cores;
mod http;
mod import;
mod key_read;
mod replay;
mod tail;

use strandlog_client::{Client, TopicChange};
use strandlog_model::Result;

use crate::data::KEYS;
use crate::feed::Feed;
use crate::ledger::Ledger;
use crate::machine::Cores;
use crate::report::{Latencies, Speed};
use crate::server::{Fittings, Server};
use crate::spent::Spent;
use crate::{Options, Progress, Timed};
pub use append::warm_up_appends;

/// The length of a paced run, unless its records are given.
const PACED_SECS: u64 = 10;

pub async fn run(workload: Timed, options: &Options, progress: &Progress) -> Result<Speed> {
    let rate = options.rate.or(workload.rate());
    let records = options.records.or(rate.map(|rate| rate * PACED_SECS));
    let run = Run {
        workload,
        options,
        progress,
        records: records.unwrap_or(workload.full_size()),
        keys: options.keys.unwrap_or(KEYS),
        rate,
    };
    match workload {
        Timed::Append => run.on_any_server(append::pipelined).await,
        Timed::Latency => run.on_any_server(append::latency).await,
        Timed::Consume => run.on_any_server(consume::run).await,
        Timed::Tail => run.on_any_server(tail::run).await,
        Timed::Replay => run.on_own_server(replay::run).await,
        Timed::KeyRead => run.on_own_server(key_read::run).await,
        Timed::Import => run.on_own_server(import::run).await,
        Timed::AppendHttp => run.on_own_server(http::run).await,
        Timed::Cores => progress.watch(cores::run(&run)).await,
    }
}

/// A workload with its defaults filled in.
struct Run<'a> {
    workload: Timed,
    options: &'a Options,
    progress: &'a Progress,
    records: u64,
    keys: u32,
    rate: Option<u64>,
}

impl Run<'_> {
    /// Gives `work` the address of the server that was named, or else of a fresh one.
    async fn on_any_server(
        &self,
        work: impl AsyncFnOnce(&Self, &str) -> Result<Speed>,
    ) -> Result<Speed> {
        match &self.options.server {
            Some(address) => self.progress.watch(work(self, address)).await,
            None => self.on_own_server(async |run, server| work(run, server.address()).await).await,
        }
    }

    async fn on_own_server(
        &self,
        work: impl AsyncFnOnce(&Self, &mut Server) -> Result<Speed>,
    ) -> Result<Speed> {
        let cores = Cores::pick()?;
        let gateway = (self.workload == Timed::AppendHttp).then_some("http");
        let fittings = Fittings { gateway, ..Fittings::default() };
        let mut server = Server::start_with(&self.options.launch, fittings, cores)?;
        cores.pin_load()?;
        let speed = self.progress.watch(work(self, &mut server)).await;
        speed.map_err(|error| server.explain(error))
    }

    /// A client of the server at `address`. One that it has started itself takes no token.
    async fn connect(&self, address: &str) -> Result<Client> {
        let client = self.options.server.as_ref().map(|_| self.options.client.clone());
        client.unwrap_or_default().connect(address).await
    }

    /// A ledger of keys with no record yet.
    fn ledger(&self) -> Ledger {
        Ledger::new(&self.options.topic, self.keys, self.options.size)
    }

    /// A feed that knows where the keys stand, since a running server may have some of them.
    async fn feed(&self, client: &Client) -> Result<Feed> {
        let (topic, mut ledger) = (&self.options.topic, self.ledger());
        if let Some(durability) = self.options.durability {
            client.create_topic(topic, TopicChange::new().durability(durability)).await?;
        }
        self.progress.begin("listing keys", u64::MAX);
        let mut keys = client.keys(format!("{topic}/*")).await?;
        while let Some(found) = keys.next().await? {
            ledger.start_at(&found.key, found.version)?;
            self.progress.advance(1);
        }
        Ok(Feed::new(client, ledger, self.progress))
    }

    /// The report on `records` records.
    fn report(&self, records: u64, spent: Spent, latencies: &Latencies) -> Speed {
        let records_per_second = records as f64 / spent.elapsed.as_secs_f64();
        Speed {
            workload: self.workload.name().into(),
            records,
            size: self.options.size,
            keys: self.keys,
            rate: self.rate,
            seconds: spent.elapsed.as_secs_f64(),
            records_per_second,
            value_bytes_per_second: records_per_second * self.options.size as f64,
            latency: latencies.percentiles(),
            server: spent.server,
            load_cpu_nanos: spent.load_cpu.as_nanos() as u64,
            also: Vec::new(),
        }
    }
}
