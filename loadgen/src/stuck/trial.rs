//! One run of a workload at one size: its server, the meter on it, and what it finds.

use strandlog_client::{Client, Start};
use strandlog_model::Result;

use crate::feed::Feed;
use crate::group::Group;
use crate::ledger::Ledger;
use crate::report::{Cost, Verdict};
use crate::server::{Server, rest};
use crate::{Options, Progress};

pub struct Trial<'a> {
    pub server: Server,
    pub client: Client,
    /// The size of the backlog.
    pub records: u32,
    /// Whether this is the run whose own figures are judged.
    pub is_largest: bool,
    pub options: &'a Options,
    pub progress: &'a Progress,
    /// The cost of appending the backlog.
    pub filling: Cost,
    /// The workload's own figures.
    pub also: Vec<Verdict>,
    /// What it has checked besides.
    pub held: Vec<String>,
    /// The cost of the server's lives before a restart.
    earlier_lives: Cost,
    /// The cost when the meter was stopped.
    stopped_at: Option<Cost>,
}

impl<'a> Trial<'a> {
    pub async fn new(
        server: Server,
        records: u32,
        is_largest: bool,
        options: &'a Options,
        progress: &'a Progress,
    ) -> Result<Self> {
        Ok(Self {
            client: server.connect().await?,
            server,
            records,
            is_largest,
            options,
            progress,
            filling: Cost::default(),
            also: Vec::new(),
            held: Vec::new(),
            earlier_lives: Cost::default(),
            stopped_at: None,
        })
    }

    /// A run like this one, on a fresh server, to take a baseline on.
    pub async fn twin(&self) -> Result<Self> {
        Self::new(self.server.twin()?, self.records, false, self.options, self.progress).await
    }

    /// A twin that has a record for each of `backlog`, which is drawn from `keys` keys.
    pub async fn twin_with(&self, keys: u32, backlog: impl Iterator<Item = u32>) -> Result<Self> {
        let mut twin = self.twin().await?;
        twin.fill(&mut twin.feed(keys), backlog).await?;
        Ok(twin)
    }

    /// A ledger of `keys` keys with no record yet.
    pub fn ledger(&self, keys: u32) -> Ledger {
        Ledger::new(&self.options.topic, keys, self.options.size)
    }

    /// A feed for `keys` keys.
    pub fn feed(&self, keys: u32) -> Feed {
        Feed::new(&self.client, self.ledger(keys), self.progress)
    }

    /// A new group that is owed every record of `keys` keys.
    pub async fn group(&self, keys: u32) -> Result<Group> {
        let start = (Start::Earliest, self.ledger(keys));
        Group::create(&self.client, &self.options.topic, start, self.progress).await
    }

    /// Names the stage that begins, and its number of steps.
    pub fn begin(&self, stage: &str, steps: impl Into<u64>) {
        self.progress.begin(&format!("backlog of {}: {stage}", self.records), steps.into());
    }

    /// Appends a record to each of `keys`, and lets the server come to rest.
    pub async fn fill(&mut self, feed: &mut Feed, keys: impl Iterator<Item = u32>) -> Result<()> {
        self.begin("filling", self.records);
        let before = self.counters().await?;
        feed.flood(keys).await?;
        self.count_filling(before).await
    }

    /// Lets the server come to rest, and counts all that it did since `before` as filling.
    pub async fn count_filling(&mut self, before: Cost) -> Result<()> {
        self.filling = self.filling.plus(self.rest().await?.since(before));
        Ok(())
    }

    /// Kills the server, and starts it again.
    pub async fn crash_and_restart(&mut self) -> Result<()> {
        self.earlier_lives = self.counters().await?;
        self.server.crash_and_restart()?;
        self.client = self.server.connect().await?;
        Ok(())
    }

    /// All that the server has done so far.
    pub async fn counters(&self) -> Result<Cost> {
        Ok(self.earlier_lives.plus(Cost::of(&self.client.stats().await?)?))
    }

    /// Lets the server come to rest, and leaves what it does after that out of the cost.
    pub async fn stop_meter(&mut self) -> Result<()> {
        if self.stopped_at.is_none() {
            self.stopped_at = Some(self.rest().await?);
        }
        Ok(())
    }

    /// The workload's cost. Its peak memory is the server's, also after the meter was stopped.
    pub async fn cost(&mut self) -> Result<Cost> {
        self.stop_meter().await?;
        let peak_resident_bytes = self.counters().await?.peak_resident_bytes;
        Ok(Cost { peak_resident_bytes, ..self.stopped_at.expect("the meter was just stopped") })
    }

    /// Waits until the server has done the work that it put off, so that the work is counted
    /// at every size, and falls on no later measurement.
    async fn rest(&self) -> Result<Cost> {
        Ok(self.earlier_lives.plus(rest(&self.client).await?))
    }
}
