//! Keeps the server's tables up to date, through its sinks.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use futures_channel::oneshot;
use futures_lite::future::block_on;
use futures_util::future::{BoxFuture, LocalBoxFuture, join_all};
use strandlog_model::cluster::Peering;
use strandlog_model::sink::Sink;
use strandlog_model::{
    Error, ErrorKind, Position, Result, ShardId, TableInfo, TableSettings, TableStatus, TenantId,
};
use strandlog_server::{Handle, Tables};
use strandlog_sinks::{Host, Server};

/// The new tables that may be checked at once. Each check has a thread.
const CHECKS: usize = 64;

/// The sinks that this build comes with.
pub(crate) fn sinks() -> BTreeMap<String, Arc<dyn Sink>> {
    #[cfg(feature = "tables")]
    use strandlog_iceberg::Iceberg;
    let sinks: [(String, Arc<dyn Sink>); _] = [
        #[cfg(feature = "tables")]
        (Iceberg::NAME.to_owned(), Arc::new(Iceberg::default())),
    ];
    sinks.into()
}

pub(crate) struct Keeper {
    sinks: BTreeMap<String, Arc<dyn Sink>>,
    /// There before the server takes calls. Each check under way has a clone.
    host: OnceLock<Arc<Host>>,
}

/// The server holds its tables, so they must not hold it.
struct Owner<F> {
    identity: String,
    handle: F,
}

impl Keeper {
    pub fn new(sinks: BTreeMap<String, Arc<dyn Sink>>) -> Self {
        Self { sinks, host: OnceLock::new() }
    }

    /// Ends the writing of tables. The server still answers.
    pub fn stop(&self) {
        self.host.get().inspect(|host| host.stop());
    }
}

impl Tables for Keeper {
    fn check(
        &self,
        name: &str,
        tenant: TenantId,
        settings: &TableSettings,
    ) -> BoxFuture<'static, Result<()>> {
        let (host, name, settings) = (self.host.get().cloned(), name.to_owned(), settings.clone());
        Box::pin(async move {
            let (host, (done, outcome)) = (host.ok_or_else(not_serving)?, oneshot::channel());
            if Arc::strong_count(&host) > 1 + CHECKS {
                let message = format!("{CHECKS} tables are being made; try again after those");
                return Err(Error::passing_limit(message));
            }
            let check = move || done.send(host.check(&name, tenant, &settings));
            let thread = std::thread::Builder::new().name("table-check".to_owned());
            thread.spawn(check).map_err(|error| Error::io("start a thread", &error))?;
            outcome.await.map_err(|_| Error::new(ErrorKind::Failed, "the sink has panicked"))?
        })
    }

    fn follow(&self, server: &Handle, tables: Vec<Arc<TableInfo>>) {
        let host = self.host.get_or_init(|| {
            let owner = Owner { identity: server.identity().to_owned(), handle: server.weak() };
            Arc::new(Host::new(Arc::new(owner), self.sinks.clone()))
        });
        host.set(&tables);
    }

    fn status(&self, id: u32) -> TableStatus {
        self.host.get().map(|host| host.status(id)).unwrap_or_default()
    }

    fn sync(&self, id: u32) -> BoxFuture<'static, Result<TableStatus>> {
        let sync = self.host.get().map(|host| host.sync(id));
        Box::pin(async { sync.ok_or_else(not_serving)?.await })
    }
}

impl<F: Fn() -> Option<Handle> + Send + Sync> Server for Owner<F> {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn is_running(&self) -> bool {
        (self.handle)().is_some_and(|server| block_on(server.is_running()))
    }

    fn connect(&self, shard: ShardId, tenant: TenantId) -> Result<UnixStream> {
        // A follower would wait for ever for a server that merely hangs up.
        let server = (self.handle)().filter(|_| self.is_running());
        server.ok_or_else(not_serving)?.connect(shard, Some(tenant))
    }

    fn note_copied(&self, id: u32, shard: ShardId, position: Position) {
        block_on(self.note_all_copied(id, vec![(shard, position)]));
    }

    fn note_all_copied(
        &self,
        id: u32,
        positions: Vec<(ShardId, Position)>,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            let Some(server) = (self.handle)() else { return };
            // One fails only if its shard is stopping or moving, and is told again.
            let each = positions.into_iter().map(|(shard, at)| server.note_copied(id, shard, at));
            join_all(each).await;
        })
    }

    fn peering(&self) -> Option<Peering> {
        Some((self.handle)()?.cluster()?.peering().clone())
    }

    fn check_lease(&self) -> Result<()> {
        let server = (self.handle)().ok_or_else(not_serving)?;
        server.cluster().map_or(Ok(()), |cluster| cluster.check_lease())
    }
}

impl fmt::Debug for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sinks.keys()).finish()
    }
}

fn not_serving() -> Error {
    Error::new(ErrorKind::Failed, "the server is not running")
}
