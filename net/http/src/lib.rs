//! Strandlog's HTTP port, on threads beside the cores.
//!
//! It listens from before the shards recover until after they stop, so that a probe can tell a
//! server that is not ready from one that is dead. With the feature `api` it is also a gateway,
//! which acts through the client of each caller's token.
//!
//! A request passes the `listener` and the `guard`, and `routes` gives it to the handler of its
//! `route` as a `call`. The same declarations make the document in `openapi`.

#![cfg_attr(
    not(feature = "api"),
    expect(dead_code, reason = "metrics and probes use only a part of what routes can have")
)]

#[cfg(feature = "api")]
mod admin;
#[cfg(feature = "api")]
mod api;
mod call;
#[cfg(feature = "api")]
mod console;
mod guard;
mod listener;
mod metrics;
mod openapi;
mod probes;
mod problem;
mod query;
mod route;
mod routes;
mod shape;

use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::ServerConfig;
use strandlog_gateway::Threads;
use strandlog_model::translation::Translator;
use strandlog_model::{Error, Result};
use strandlog_server::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use self::call::Shared;
use self::guard::Guard;
pub use self::guard::Hosts;
use self::listener::Crowd;

/// The files and sockets that it may have open under the lowest limit; see [`Http::open_files`].
pub const OPEN_FILES: usize = *listener::CONNECTIONS.start() + OWN_FILES;
const OWN_FILES: usize = 8;
/// How long the last answers have to reach their peers.
const FAREWELL: Duration = Duration::from_millis(500);

/// Where the server is in its life.
#[derive(Clone)]
pub enum Phase {
    /// Its shards are recovering.
    Starting,
    /// It takes clients.
    Serving(Handle),
    /// It is making all durable.
    Stopping,
}

/// How the port is set up.
#[derive(Default)]
#[non_exhaustive]
pub struct Settings {
    /// With this, it takes only TLS.
    pub tls: Option<Arc<ServerConfig>>,
    /// The names that it may also be reached by.
    pub hosts: Hosts,
    /// Whether the server asks every client for a token.
    pub auth: bool,
    /// What turns values under a schema into JSON and back. Without it, they stay as they are.
    pub translator: Option<Arc<dyn Translator>>,
}

/// The port. Dropping it closes it.
pub struct Http {
    shared: Arc<Shared>,
    crowd: Arc<Crowd>,
    threads: Threads,
}

impl Http {
    /// Serves `listener`, over `tls` if there is that.
    pub fn start(listener: TcpListener, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        Self::start_with(listener, Settings { tls, ..Settings::default() })
    }

    /// Serves `listener` as `settings` say.
    pub fn start_with(listener: TcpListener, settings: Settings) -> Result<Self> {
        let address = listener.local_addr().map_err(|error| Error::io("serve HTTP", &error))?;
        let (threads, crowd) = (Threads::start("http")?, Arc::new(Crowd::new()));
        let shared = Arc::new(Shared {
            phase: watch::Sender::new(Phase::Starting),
            cluster: OnceLock::new(),
            surveying: tokio::sync::Mutex::default(),
            #[cfg(feature = "api")]
            gateway: api::Gateway::new(crowd.size, settings.translator.clone()),
        });
        let guard = Guard::new(address.ip(), &settings);
        let (listener, site) = (threads.adopt(listener)?, routes::Site::new(&shared, guard));
        threads.handle().spawn(listener::serve(listener, settings.tls, site, crowd.clone()));
        Ok(Self { shared, crowd, threads })
    }

    /// The files and sockets that it may have open, under this process's limit.
    pub fn open_files(&self) -> usize {
        self.crowd.size + OWN_FILES
    }

    /// Has it answer as a server in `phase` does.
    pub fn enter(&self, phase: Phase) {
        if let Phase::Serving(server) = &phase
            && let Some(cluster) = server.cluster()
        {
            self.shared.cluster.get_or_init(|| cluster.clone());
        }
        #[cfg(feature = "api")]
        if let Phase::Serving(server) = &phase {
            api::attach(&self.shared, server, self.threads.handle());
        }
        self.shared.phase.send_replace(phase);
    }

    /// Enters [`Phase::Stopping`], ends its streams and its consumers, and waits a few seconds at
    /// most for the requests that are under way. The server has to run until this returns.
    pub fn drain(&self) {
        self.enter(Phase::Stopping);
        #[cfg(feature = "api")]
        {
            let shared = self.shared.clone();
            self.threads.wait_for(async move { shared.gateway.drain().await });
        }
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        self.enter(Phase::Stopping);
        let crowd = self.crowd.clone();
        self.threads.wait_for(async move { timeout(FAREWELL, crowd.dismiss()).await });
    }
}
