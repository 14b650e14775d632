//! What handlers know: of the gateway, and of a connection that has said who it is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use strandlog_gateway::{Clients, Lease};
use strandlog_model::{Error, ErrorKind, Result, TenantId, Token};

use crate::Settings;
use crate::broker::Broker;
use crate::cluster::Roster;
use crate::fetch::{Shelf, Times};
use crate::groups::Groups;
use crate::produce::{Producing, Schemas};
use crate::room::{Pools, Room};
use crate::topics::Epochs;

/// What all connections share. It is made inside the gateway's runtime.
pub(crate) struct Shared {
    pub clients: Clients,
    pub settings: Settings,
    pub schemas: Schemas,
    pub times: Times,
    pub epochs: Epochs,
    pub groups: Groups,
    pools: Pools,
}

impl Shared {
    pub fn new(clients: Clients, settings: Settings) -> Self {
        let (schemas, times, epochs, pools) = Default::default();
        let groups = Groups::new(settings.cluster.clone());
        Self { clients, settings, schemas, times, epochs, groups, pools }
    }
}

/// What a connection keeps through all its sessions.
pub(crate) struct Line {
    peer: SocketAddr,
    broker: Broker,
    is_librdkafka: AtomicBool,
}

impl Line {
    pub fn new(peer: SocketAddr, broker: Broker) -> Arc<Self> {
        Arc::new(Self { peer, broker, is_librdkafka: AtomicBool::new(false) })
    }

    /// Notes what the client calls itself. Libraries that wrap librdkafka give their own name.
    pub fn introduce(&self, name: &str, version: &str) {
        let wraps = name.starts_with("confluent-kafka") || version.contains("rdkafka");
        self.is_librdkafka.store(wraps || name.contains("rdkafka"), Relaxed);
    }

    pub fn is_librdkafka(&self) -> bool {
        self.is_librdkafka.load(Relaxed)
    }
}

/// A connection under one token. It gets a new session if it signs in again.
pub(crate) struct Session {
    /// Acts with that token's rights.
    pub client: Lease,
    pub tenant: TenantId,
    pub peer: SocketAddr,
    pub shared: Arc<Shared>,
    pub room: Room,
    pub line: Arc<Line>,
    pub producing: Producing,
    pub shelf: Shelf,
    has_token: bool,
}

impl Session {
    pub async fn open(
        shared: Arc<Shared>,
        line: Arc<Line>,
        token: Option<Token>,
    ) -> Result<Arc<Self>> {
        let has_token = token.is_some();
        let client = shared.clients.for_token(token).await?;
        let tenant = client.tenant_id().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "the server is too old to name a token's tenant")
        })?;
        let room = shared.pools.room_of(tenant);
        let (peer, (producing, shelf)) = (line.peer, Default::default());
        Ok(Arc::new(Self { client, tenant, peer, shared, room, line, producing, shelf, has_token }))
    }

    /// The brokers, as this connection is to be told of them.
    pub fn roster(&self) -> Result<Roster> {
        match &self.shared.settings.cluster {
            Some(cluster) => Roster::of(cluster.status()?),
            None => Ok(Roster::alone(self.line.broker.clone())),
        }
    }

    pub fn is_in_cluster(&self) -> bool {
        self.shared.settings.cluster.is_some()
    }

    /// Whether the client has said that it is librdkafka.
    pub fn is_librdkafka(&self) -> bool {
        self.line.is_librdkafka()
    }

    /// Whether it rests on a token or a lease, and so may have to end.
    pub fn may_lapse(&self) -> bool {
        self.has_token || self.is_in_cluster()
    }

    /// Fails once its token is revoked, or its node has lost its lease. Clients know what to do
    /// about a broker that hangs up, and would keep asking one whose answers are out of date.
    pub async fn confirm(&self) -> Result<()> {
        if let Some(cluster) = &self.shared.settings.cluster {
            cluster.status()?;
        }
        if self.has_token { self.client.confirm().await } else { Ok(()) }
    }
}
