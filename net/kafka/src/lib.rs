//! Strandlog's Kafka gateway: a port that stock Kafka clients take for a broker.
//!
//! It reaches data only through the client of its caller's token. A partition is a shard.

mod api;
mod broker;
mod call;
mod cluster;
mod codec;
mod codes;
mod connection;
mod fetch;
#[doc(hidden)]
pub mod fuzzing;
mod groups;
mod listener;
mod produce;
mod records;
mod room;
mod session;
mod topics;
mod unsupported;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use strandlog_gateway::{Clients, Threads};
use strandlog_model::Result;
use tokio::sync::watch;

pub use self::broker::Advertised;
pub use self::cluster::Cluster;
pub use self::produce::SchemaLoader;
use self::session::Shared;

const CONNECTIONS: usize = 4096;
/// The port, a socket that is being turned away, and what the threads have open.
const OTHER_FILES: usize = 8;
/// How long a stop waits for the answers that are under way.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// How to run the gateway.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Whether a connection has to show a token.
    pub auth: bool,
    /// With this, the port takes only TLS.
    pub tls: Option<Arc<ServerConfig>>,
    /// Where clients are told to connect; by default, where each has reached the port.
    pub advertised: Option<Advertised>,
    /// With this, a batch is held to its topic's schema before any of it is sent.
    pub schemas: Option<SchemaLoader>,
    /// With this, it is one of the brokers that this lists, at the address that it has there.
    pub cluster: Option<Arc<dyn Cluster>>,
    connections: usize,
}

impl Settings {
    /// The settings of an open gateway, in a process that may have `open_files` files open.
    pub fn within(open_files: usize) -> Self {
        let connections = (open_files / 4).clamp(4, CONNECTIONS);
        Self { auth: false, tls: None, advertised: None, schemas: None, cluster: None, connections }
    }

    /// The files and sockets that it may have open, apart from those of its clients.
    pub fn open_files(&self) -> usize {
        self.connections + OTHER_FILES
    }
}

/// A running gateway. Dropping it closes the port, and answers what is under way.
pub struct Kafka {
    /// The listener and each connection hold a receiver until they have ended.
    stopping: watch::Sender<bool>,
    threads: Threads,
}

impl Kafka {
    /// Serves `listener` through `clients`, which no other gateway may share.
    pub fn start(listener: TcpListener, clients: Clients, settings: Settings) -> Result<Self> {
        let threads = Threads::start("kafka")?;
        let (listener, (stopping, stop)) = (threads.adopt(listener)?, watch::channel(false));
        threads.handle().spawn(async move {
            listener::serve(listener, Arc::new(Shared::new(clients, settings)), stop).await;
        });
        Ok(Self { stopping, threads })
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let stopping = self.stopping.clone();
        stopping.send_replace(true);
        self.threads.wait_for(async move {
            tokio::time::timeout(LAST_ANSWERS, stopping.closed()).await.ok();
        });
    }
}
