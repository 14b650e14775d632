//! Opens a socket to one address and goes through the handshake.

use std::{io, time::Duration};

use strandlog_model::cluster::LOBBY;
use strandlog_model::{Error, ErrorKind, Result, ShardId, TenantId, Token, limits};
use strandlog_wire::call::{Request, Welcome, parse_reply, put_call};
use strandlog_wire::message::{Failed, Reply};
use strandlog_wire::{Inbox, Kind, Preamble, tls};
use tokio::net::TcpStream;

use super::map::HERE;
use super::socket::{Input, Output, split};
use super::trust::{self, Trust};
use crate::ClientBuilder;
use crate::hub::broken;

/// Far more than a token has, and less than a hello may.
const TOKEN_BYTES: usize = 256;

/// A socket that has been greeted.
pub(crate) struct Connection {
    pub address: String,
    pub input: Input,
    pub output: Output,
    pub inbox: Inbox,
    pub welcome: Welcome,
}

/// Gives a stream socket to a shard of a server in this process, which starts at the hello.
pub(crate) type Door = Box<dyn Fn(ShardId) -> Result<std::net::TcpStream> + Send + Sync>;

/// What a client shows a server, and asks of it.
pub(super) struct Greeter {
    door: Option<Door>,
    timeout: Duration,
    token: Option<Token>,
    peer: Option<(Token, Option<TenantId>)>,
    trust: Option<Trust>,
}

/// What a connection is wanted for.
#[derive(Clone, Copy)]
pub(super) struct Errand<'a> {
    pub shard: ShardId,
    /// The server must have the data of the one that sent this.
    pub known: Option<&'a Welcome>,
}

impl Greeter {
    pub fn new(door: Option<Door>, config: &ClientBuilder) -> Result<Self> {
        let trust = config.tls_ca.as_deref().map(Trust::in_certificates).transpose();
        let trust = trust.map_err(|error| error.at("--tls-ca"))?;
        let (token, peer) = (config.token.clone(), config.peer.clone());
        if token.as_ref().is_some_and(|token| token.reveal().len() > TOKEN_BYTES) {
            return Err(Error::bad_input("the token is far too long; give only the token itself"));
        }
        Ok(Self { door, timeout: config.connect_timeout, token, peer, trust })
    }

    /// Tries `address` once. If it `is_node` of a cluster, it is not for the user to correct.
    pub async fn greet(
        &self,
        address: &str,
        is_node: bool,
        errand: Errand<'_>,
    ) -> Result<Connection> {
        let doubt = if is_node { "" } else { "; is a Strandlog server there?" };
        let attempt = async {
            let (socket, trust) = match self.door.as_ref().filter(|_| address == HERE) {
                Some(door) => (enter(door, errand.shard)?, None),
                None => (reach(address, is_node).await?, self.trust.as_ref()),
            };
            let tunnel = trust.map(|trust| trust.tunnel(address)).transpose()?;
            let ((input, output), mut inbox) = (split(socket, tunnel), Inbox::new());
            let mut peer = Greeting { input, output, doubt };
            let welcome = self.shake_hands(&mut peer, &mut inbox, address == HERE, errand).await;
            let welcome = welcome.map_err(|error| error.at(address))?;
            let Greeting { input, output, .. } = peer;
            Ok(Connection { address: address.to_owned(), input, output, inbox, welcome })
        };
        tokio::time::timeout(self.timeout, attempt).await.unwrap_or_else(|_| {
            let message = format!("{address} did not answer within {:?}{doubt}", self.timeout);
            Err(Error::unavailable(message))
        })
    }

    async fn shake_hands(
        &self,
        peer: &mut Greeting,
        inbox: &mut Inbox,
        is_door: bool,
        errand: Errand<'_>,
    ) -> Result<Welcome> {
        let (request, mut hello) = (self.hello(errand.shard, is_door), Vec::new());
        put_call(&mut hello, 1, &request);
        if is_door {
            peer.send(&hello).await?;
        } else {
            // No secret may go in the clear to a server that takes only TLS.
            let is_exposed =
                self.trust.is_none() && !matches!(request, Request::Hello { token: None, .. });
            let (early, late) = hello.split_at(if is_exposed { 0 } else { hello.len() });
            peer.send(&[&Preamble::new(errand.shard).encode(), early].concat()).await?;
            let preamble = peer.read_preamble().await?;
            preamble.check_version()?;
            if preamble.needs_tls {
                return Err(Error::new(ErrorKind::Denied, tls::NEEDED));
            }
            peer.send(late).await?;
        }
        let welcome = peer.read_welcome(inbox).await?;
        check_welcome(&welcome, errand).map(|()| welcome)
    }

    fn hello(&self, shard: ShardId, is_door: bool) -> Request {
        match self.peer.clone() {
            // Without a tenant to vouch for, a node has no more right to a shard than its token.
            Some((secret, tenant)) if !is_door && (tenant.is_some() || shard == LOBBY) => {
                Request::PeerHello { secret, tenant }
            }
            _ => {
                let client = concat!("strandlog-client/", env!("CARGO_PKG_VERSION")).to_owned();
                Request::Hello { client, token: self.token.clone() }
            }
        }
    }
}

async fn reach(address: &str, is_node: bool) -> Result<TcpStream> {
    let unreachable = |error: io::Error| {
        let message = match is_node {
            true => format!("cannot reach {address}: {error}"),
            false => format!(
                "cannot reach a server at {address}: {error}; check the address, or start one \
                 with `strandlog serve`"
            ),
        };
        Error::unavailable(message)
    };
    let socket = TcpStream::connect(address).await.map_err(unreachable)?;
    // Dialling a free local port over and over can end with the socket meeting itself.
    if socket.local_addr().ok() == socket.peer_addr().ok() {
        return Err(unreachable(io::ErrorKind::ConnectionRefused.into()));
    }
    socket.set_nodelay(true).map_err(unreachable)?;
    Ok(socket)
}

fn enter(door: &Door, shard: ShardId) -> Result<TcpStream> {
    let socket = door(shard)?;
    let socket = socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket));
    socket.map_err(|error| ended(&error, ""))
}

struct Greeting {
    input: Input,
    output: Output,
    /// What follows the news that the connection has ended.
    doubt: &'static str,
}

impl Greeting {
    async fn send(&self, bytes: &[u8]) -> Result<()> {
        self.output.send(bytes).await.map_err(|error| ended(&error, self.doubt))
    }

    async fn read_preamble(&mut self) -> Result<Preamble> {
        let (mut bytes, mut len) = ([0; Preamble::BYTES], 0);
        loop {
            len += self.read_some(&mut bytes[len..]).await?;
            if let Some(preamble) = Preamble::decode(&bytes[..len])? {
                return Ok(preamble);
            }
        }
    }

    async fn read_welcome(&mut self, inbox: &mut Inbox) -> Result<Welcome> {
        loop {
            if let Some(frame) = inbox.next_frame()? {
                return match frame.kind {
                    Kind::Reply => parse_reply(&frame.open::<Reply>()?.json),
                    Kind::Failed => Err(frame.open::<Failed>()?.error()),
                    kind => Err(broken(format!("the server answered hello with {kind:?}"))),
                };
            }
            let len = self.read_some(inbox.space(1024)).await?;
            inbox.filled(len);
        }
    }

    async fn read_some(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self.output.converse(&mut self.input, buffer).await {
            Ok(0) => Err(ended(&"the peer closed it", self.doubt)),
            Ok(len) => Ok(len),
            Err(error) => Err(trust::refusal(&error).unwrap_or_else(|| ended(&error, self.doubt))),
        }
    }
}

fn ended(cause: &dyn std::fmt::Display, doubt: &str) -> Error {
    let message = format!("the connection ended during the handshake ({cause}){doubt}");
    Error::unavailable(message)
}

fn check_welcome(welcome: &Welcome, Errand { shard, known }: Errand<'_>) -> Result<()> {
    if let Some(known) = known
        && (&known.identity, known.shards) != (&welcome.identity, welcome.shards)
    {
        let message = format!(
            "the server now has another data directory (identity {:?}, not {:?}); \
             connect afresh if that is intended",
            welcome.identity, known.identity
        );
        // A lone server may have taken a dead node's address, while the cluster lives on.
        let is_intruder = known.cluster.is_some() && welcome.cluster.is_none();
        let kind = if is_intruder { ErrorKind::Unavailable } else { ErrorKind::Failed };
        return Err(Error::new(kind, message));
    }
    if welcome.shard != shard || !(1..=limits::SHARDS).contains(&welcome.shards.into()) {
        let Welcome { shard: got, shards, .. } = welcome;
        return Err(broken(format!("asked for shard {shard}, but got {got} of {shards}")));
    }
    Ok(())
}
