//! The handle that users hold, and how it is set up.

use std::{fmt, sync::Arc, time::Duration};

use strandlog_model::cluster::LOBBY;
use strandlog_model::{Error, Result, Role, ShardId, TenantId, Token, limits};
use strandlog_wire::call::Request;

use crate::hub::Hub;
use crate::link::{Dialer, Lobby};

/// Where a server listens unless it is told otherwise.
pub const DEFAULT_SERVER: &str = "127.0.0.1:7420";

/// A connection to a Strandlog server or cluster. Clones are cheap and share everything.
///
/// Its sockets are served by tasks on the runtime that it was connected in.
/// They close once the last clone, producer, reader and consumer are gone and
/// every queued append is answered.
#[derive(Clone)]
pub struct Client(Arc<Owner>);

/// Counts the user's handles apart from the background tasks' own.
struct Owner(Arc<Hub>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Client {
    /// Connects to the first of `addresses` (`host:port[,host:port…]`) that answers.
    ///
    /// This tries each address once, unless a cluster answers and says that its first shard
    /// has no server just now. Any one node's address leads to all others.
    pub async fn connect(addresses: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(addresses).await
    }

    /// Starts a client with a token, with TLS, or with other timeouts or limits than the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// How many shards the server has.
    pub fn shards(&self) -> u16 {
        self.hub().welcome.shards
    }

    /// The server's release, as of the first connection.
    pub fn server_version(&self) -> &str {
        &self.hub().welcome.server
    }

    /// The name of the server's data directory, which no other directory has.
    pub fn identity(&self) -> &str {
        &self.hub().welcome.identity
    }

    /// The id of the tenant that it acts for, unless the server is too old to say.
    pub fn tenant_id(&self) -> Option<TenantId> {
        self.hub().welcome.tenant
    }

    /// What its token may do, unless the server is too old to say.
    pub fn role(&self) -> Option<&Role> {
        self.hub().welcome.role.as_ref()
    }

    /// Makes one round trip to the server.
    pub async fn ping(&self) -> Result<()> {
        self.hub().ask_catalog(Request::Ping {}).await
    }

    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.0.0
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("identity", &self.identity())
            .field("shards", &self.shards())
            .finish_non_exhaustive()
    }
}

/// The credentials, timeouts and limits of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    pub(crate) connect_timeout: Duration,
    pub(crate) retry_for: Option<Duration>,
    pub(crate) silence_timeout: Duration,
    pub(crate) append_buffer: usize,
    pub(crate) token: Option<Token>,
    pub(crate) peer: Option<(Token, Option<TenantId>)>,
    pub(crate) tls_ca: Option<Vec<u8>>,
    pub(crate) on_trouble: Option<OnTrouble>,
    near: Option<Near>,
}

type Tell = dyn Fn(&Error, Duration) + Send + Sync;

#[derive(Clone)]
pub(crate) struct OnTrouble(pub Arc<Tell>);

impl fmt::Debug for OnTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnTrouble")
    }
}

#[derive(Clone)]
struct Near(Arc<dyn Fn() -> ShardId + Send + Sync>);

impl fmt::Debug for Near {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Near")
    }
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(5),
            retry_for: None,
            silence_timeout: Duration::from_secs(15),
            append_buffer: 8 << 20,
            token: None,
            peer: None,
            tls_ca: None,
            on_trouble: None,
            near: None,
        }
    }
}

impl ClientBuilder {
    /// The token that says which tenant it acts for, and what it may do.
    pub fn token(mut self, token: impl AsRef<str>) -> Self {
        self.token = Some(Token::new(token.as_ref()));
        self
    }

    /// Has it act as a node of the cluster that has this `secret`: in a lobby as itself, and on
    /// other nodes' shards for `tenant`. Without a tenant, the shards go by its token.
    pub fn peer(mut self, secret: Token, tenant: Option<TenantId>) -> Self {
        self.peer = Some((secret, tenant));
        self
    }

    /// Uses TLS, with a server that one of the certificates in `pem` vouches for.
    ///
    /// The server's certificate must name the host or the IP address that it is reached by.
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls_ca = Some(pem.into());
        self
    }

    /// How long one address may take to accept and greet. The default is 5 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout.min(limits::DURATION);
        self
    }

    /// How long appends, calls and plain reads wait for a lost server. The default is 30 s,
    /// or 20 s more than a cluster's lease if that is longer.
    ///
    /// After that, an append that was sent fails with `OutcomeUnknown`, and the
    /// rest with `Unavailable`. Followers and consumers wait for ever.
    pub fn retry_for(mut self, span: Duration) -> Self {
        self.retry_for = Some(span.min(limits::DURATION));
        self
    }

    /// Has `tell` hear why a shard of a cluster is out of reach, and how long it has been looked
    /// for. That happens several times a second for each such shard, so it must be quick.
    pub fn on_trouble(mut self, tell: impl Fn(&Error, Duration) + Send + Sync + 'static) -> Self {
        self.on_trouble = Some(OnTrouble(Arc::new(tell)));
        self
    }

    /// How long a server may be silent, though pinged, before its connection
    /// counts as lost. The default is 15 s, and the least 100 ms.
    pub fn silence_timeout(mut self, timeout: Duration) -> Self {
        self.silence_timeout = timeout.clamp(Duration::from_millis(100), limits::DURATION);
        self
    }

    /// The bytes of unanswered appends at which further ones wait. The default is 8 MiB.
    pub fn append_buffer(mut self, bytes: usize) -> Self {
        self.append_buffer = bytes.max(1);
        self
    }

    /// Has `shard` say where the first connection, pings, and lookups of topics, groups and schemas
    /// go, in place of shard 0. A gateway names one of its own node, and so depends on no other.
    pub fn near(mut self, shard: impl Fn() -> ShardId + Send + Sync + 'static) -> Self {
        self.near = Some(Near(Arc::new(shard)));
        self
    }

    pub(crate) fn near_shard(&self) -> ShardId {
        self.near.as_ref().map_or(ShardId(0), |Near(shard)| shard())
    }

    /// Connects as [`Client::connect`] does.
    pub async fn connect(self, addresses: impl AsRef<str>) -> Result<Client> {
        let dialer = Dialer::new(addresses.as_ref(), &self)?;
        self.start(dialer).await
    }

    /// Connects to the first node of `addresses` that answers, and to none of its shards.
    ///
    /// This tries each address once.
    pub async fn lobby(self, addresses: impl AsRef<str>) -> Result<Lobby> {
        let dialer = Dialer::new(addresses.as_ref(), &self)?;
        let connection = dialer.search(LOBBY, None).next().await?;
        Ok(Lobby::start(connection, self.silence_timeout))
    }

    /// Connects to a server in this process, with no TLS. `door` gives a socket to a shard
    /// whenever one is needed, as `strandlog_server::Handle::connect` does.
    ///
    /// Where it redirects, other nodes are dialled as usual.
    #[cfg(unix)]
    pub async fn connect_through(
        self,
        door: impl Fn(ShardId) -> Result<std::os::unix::net::UnixStream> + Send + Sync + 'static,
    ) -> Result<Client> {
        // Streams of both families are read and written alike, so one type serves for both.
        let door = move |shard| Ok(std::os::fd::OwnedFd::from(door(shard)?).into());
        let dialer = Dialer::through(Box::new(door), &self)?;
        self.start(dialer).await
    }

    async fn start(self, dialer: Dialer) -> Result<Client> {
        let first = dialer.first(self.near_shard()).await?;
        Ok(Client(Arc::new(Owner(Hub::start(self, dialer, first)?))))
    }
}
