//! Keeps tables up to date: it reads each one's pattern through the client, and feeds its
//! [`Sink`]. `docs/tables.md` explains it.
//!
//! Each table has a thread. Where it stands is kept in the table itself, and nowhere else.

mod copy;
mod mark;
mod worker;

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use strandlog_model::cluster::Peering;
use strandlog_model::sink::Sink;
use strandlog_model::sync::lock;
use strandlog_model::{
    Error, ErrorKind, Position, Result, ShardId, TableInfo, TableSettings, TableStatus, TenantId,
};

use self::mark::Mark;
use self::worker::Worker;

/// How long a stop waits for commits that are under way. One that is cut off does no harm.
const LAST_WAIT: Duration = Duration::from_secs(2);
const COMMIT_AFTER: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(24 * 60 * 60);

/// The server whose tables these are. It is called on their threads.
pub trait Server: Send + Sync {
    /// The name of its data directory.
    fn identity(&self) -> &str;

    /// Once it is not, its tables end by themselves.
    fn is_running(&self) -> bool;

    /// A connection to `shard` that may read all of `tenant`'s records.
    fn connect(&self, shard: ShardId, tenant: TenantId) -> Result<UnixStream>;

    /// Hears that the table with `id` has committed a shard's records before `position`.
    fn note_copied(&self, id: u32, shard: ShardId, position: Position);

    /// The same for several shards. In a cluster, the future is dropped if it takes long.
    fn note_all_copied(
        &self,
        id: u32,
        positions: Vec<(ShardId, Position)>,
    ) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        positions.into_iter().for_each(|(shard, position)| self.note_copied(id, shard, position));
        Box::pin(async {})
    }

    /// In a cluster, what this node shows those to which [`Server::connect`] redirects.
    fn peering(&self) -> Option<Peering> {
        None
    }

    /// In a cluster, fails once another node may have been given the tables.
    fn check_lease(&self) -> Result<()> {
        Ok(())
    }
}

/// The tables of one server. It has no thread while there are none.
pub struct Host {
    server: Arc<dyn Server>,
    sinks: BTreeMap<String, Arc<dyn Sink>>,
    /// By the ids of their tables. `None` once it has stopped.
    workers: Mutex<Option<BTreeMap<u32, Worker>>>,
}

impl Host {
    /// A host with no tables yet.
    pub fn new(server: Arc<dyn Server>, sinks: BTreeMap<String, Arc<dyn Sink>>) -> Self {
        Self { server, sinks, workers: Mutex::new(Some(BTreeMap::new())) }
    }

    /// Refuses a new table that could not be written. It blocks.
    pub fn check(&self, name: &str, tenant: TenantId, settings: &TableSettings) -> Result<()> {
        if settings.commit_after.is_some_and(|span| !COMMIT_AFTER.contains(&span)) {
            return Err(Error::bad_input("--commit-after must be from 10ms to 1d"));
        }
        let earlier = self.sink(settings)?.check(name, settings)?;
        Mark::resume(earlier.as_deref(), self.server.identity(), tenant, &settings.pattern)
            .map(drop)
    }

    /// Starts those of `tables` that are new, and stops all others.
    pub fn set(&self, tables: &[Arc<TableInfo>]) {
        let Some(workers) = &mut *lock(&self.workers) else { return };
        let mut old = std::mem::take(workers);
        for table in tables {
            let start = || Worker::start(table, self.sink(&table.settings), self.server.clone());
            workers.insert(table.id, old.remove(&table.id).unwrap_or_else(start));
        }
    }

    /// How far the table with `id` has got.
    pub fn status(&self, id: u32) -> TableStatus {
        let status = self.with_worker(id, Worker::status);
        status.unwrap_or_else(|| TableStatus { is_opening: true, ..TableStatus::default() })
    }

    /// Commits all that was acknowledged before this call to the table with `id`.
    pub fn sync(&self, id: u32) -> impl Future<Output = Result<TableStatus>> + Send + use<> {
        let answer = self.with_worker(id, Worker::sync);
        async move {
            // A client asks again, and so finds the table's next writer, or that it has none.
            let message = "the table was deleted or is moving, or the server is stopping";
            let gone = || Error::unavailable(message);
            answer.ok_or_else(gone)?.await.ok_or_else(gone)?
        }
    }

    /// Stops every table, for good. What they have not committed is read again at the next start.
    pub fn stop(&self) {
        let workers = lock(&self.workers).take().unwrap_or_default();
        let ends: Vec<_> = workers.into_values().map(Worker::stop).collect();
        let deadline = Instant::now() + LAST_WAIT;
        for end in ends {
            end.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        }
    }

    fn with_worker<T>(&self, id: u32, ask: impl FnOnce(&Worker) -> T) -> Option<T> {
        lock(&self.workers).as_ref()?.get(&id).map(ask)
    }

    fn sink(&self, settings: &TableSettings) -> Result<Arc<dyn Sink>> {
        self.sinks.get(&settings.sink).cloned().ok_or_else(|| {
            let name = &settings.sink;
            let fix = if name == "iceberg" { "; use a build with the feature tables" } else { "" };
            Error::new(ErrorKind::Unsupported, format!("this server has no sink {name:?}{fix}"))
        })
    }
}
