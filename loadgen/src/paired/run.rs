//! One run of a workload: its server, its store, and what it finds.

use std::time::Duration;

use strandlog_client::{Client, ClientBuilder, Role, TenantChange};
use strandlog_model::Result;

use crate::data::KEYS;
use crate::feed::Feed;
use crate::ledger::Ledger;
use crate::machine::Cores;
use crate::report::{Side, Verdict, figure};
use crate::server::{Fittings, Server};
use crate::store::Store;
use crate::{Launch, Options, Paired, Progress};

/// The memory under which ids are remembered.
const ID_MEMORY_BYTES: u64 = 256 << 20;
/// The least size of a segment, and a server's usual one.
const LEAST_SEGMENT_BYTES: u64 = 1 << 20;
const SEGMENT_BYTES: u64 = 64 << 20;
/// A server that has asked nothing of its store for this long has no request left to make.
const QUIET: Duration = Duration::from_millis(300);

pub struct Run<'a> {
    // Before `store`, so that nothing more is put once that is emptied.
    pub server: Server,
    pub client: Client,
    pub store: Option<Store>,
    /// The workload's size.
    pub records: u64,
    /// The bytes of each value, or their mean.
    pub size: usize,
    /// The keys that records are drawn from.
    pub keys: u32,
    /// The size of the server's segments.
    pub segment_bytes: u64,
    pub options: &'a Options,
    pub progress: &'a Progress,
    /// What it has timed.
    pub sides: Vec<Side>,
    /// Its figures.
    pub verdicts: Vec<Verdict>,
    /// What it has checked besides.
    pub held: Vec<String>,
}

impl<'a> Run<'a> {
    pub async fn start(
        workload: Paired,
        options: &'a Options,
        progress: &'a Progress,
    ) -> Result<Self> {
        let (records, cores) = (options.records.unwrap_or(workload.full_size()), Cores::pick()?);
        cores.pin_load()?;
        // Files would take the disk from the server, so they are only for what memory cannot hold.
        let dir = (workload == Paired::PinnedStore).then_some(&*options.launch.dir);
        let store = match &options.store {
            Some(url) => Some(Store::within(url, cores)?),
            None => workload.has_store().then(|| Store::own(dir, cores)).transpose()?,
        };
        let segment_bytes = segment_bytes(workload, records * options.size as u64);
        let site = store.as_ref().map(|store| store.site.clone());
        let tls = workload == Paired::AppendTls;
        let auth = tls || matches!(workload, Paired::Tenants | Paired::Neighbour);
        let gateway =
            matches!(workload, Paired::KafkaProduce | Paired::KafkaConsume).then_some("kafka");
        let fittings = Fittings {
            store: site,
            segment_bytes: Some(segment_bytes),
            auth,
            tls,
            gateway,
            cluster: None,
        };
        let memory = (workload == Paired::AppendId).then_some(ID_MEMORY_BYTES);
        let launch = Launch { memory: options.launch.memory.or(memory), ..options.launch.clone() };
        let server = Server::start_with(&launch, fittings, cores)?;
        Ok(Self {
            client: server.connect().await?,
            server,
            store,
            records,
            size: options.size,
            keys: options.keys.unwrap_or(KEYS),
            segment_bytes,
            options,
            progress,
            sides: Vec::new(),
            verdicts: Vec::new(),
            held: Vec::new(),
        })
    }

    /// The store of a workload that has one.
    pub fn store(&self) -> &Store {
        self.store.as_ref().expect("this workload has a store")
    }

    /// A ledger of `keys` keys with no record yet.
    pub fn ledger(&self, keys: u32) -> Ledger {
        Ledger::new(&self.options.topic, keys, self.options.size)
    }

    /// A feed for `keys` keys.
    pub fn feed(&self, keys: u32) -> Feed {
        Feed::new(&self.client, self.ledger(keys), self.progress)
    }

    /// The pattern of all its keys.
    pub fn pattern(&self) -> String {
        format!("{}/**", self.options.topic)
    }

    /// Makes the tenant `name`, and what a client of it needs to act as `role`.
    pub async fn tenant(&self, name: &str, role: Role) -> Result<ClientBuilder> {
        self.client.create_tenant(name, TenantChange::new()).await?;
        self.server.client(Some(&self.client.create_token(name, role).await?.token))
    }

    /// One of the server's figures.
    pub async fn figure(&self, name: &str) -> Result<u64> {
        figure(&self.client.stats().await?, name)
    }

    /// Waits until the server asks its store no more. Gives its gets and lists so far.
    pub async fn settled_requests(&self) -> Result<u64> {
        let mut last = None;
        loop {
            let now = self.figure("store_gets").await? + self.figure("store_lists").await?;
            if last.replace(now) == Some(now) {
                return Ok(now);
            }
            tokio::time::sleep(QUIET).await;
        }
    }

    /// Puts a server with an empty disk in the place of this one, and lets it fetch what it wants.
    pub async fn restore(&mut self) -> Result<()> {
        self.client = self.server.lose_disk_and_restore().await?;
        self.settled_requests().await.map(drop)
    }
}

/// The usual size, unless a small run would then have too few segments for its shape.
fn segment_bytes(workload: Paired, value_bytes: u64) -> u64 {
    let segments = match workload {
        Paired::ColdScan => 16,
        Paired::ColdKey => 4,
        Paired::Pinned | Paired::PinnedStore => 128,
        _ => return SEGMENT_BYTES,
    };
    (value_bytes / segments).clamp(LEAST_SEGMENT_BYTES, SEGMENT_BYTES)
}
