//! Opens a socket to a shard and goes through the handshake.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, time::Duration};

use strandlog_model::{Error, ErrorKind, Result, ShardId, Token, limits};
use strandlog_wire::call::{Request, Welcome, parse_reply, put_call};
use strandlog_wire::message::{Failed, Reply};
use strandlog_wire::{Inbox, Kind, Preamble, tls};
use tokio::net::TcpStream;

use super::socket::{Input, Output, split};
use super::trust::{self, Trust};
use crate::ClientBuilder;
use crate::hub::broken;

const DEFAULT_PORT: u16 = 7420;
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

pub(crate) struct Dialer {
    addresses: Vec<String>,
    /// If it is there, the one address is only a name for messages.
    door: Option<Door>,
    /// The address that worked last, which is tried first.
    preferred: AtomicUsize,
    timeout: Duration,
    token: Option<Token>,
    trust: Option<Trust>,
}

impl Dialer {
    pub fn new(list: &str, config: &ClientBuilder) -> Result<Self> {
        let addresses = list.split(',').map(str::trim).map(with_port).collect::<Result<_>>()?;
        let trust = config.tls_ca.as_deref().map(Trust::in_certificates).transpose();
        let trust = trust.map_err(|error| error.at("--tls-ca"))?;
        Ok(Self { addresses, trust, ..Self::through(None, config)? })
    }

    pub fn through(door: Option<Door>, config: &ClientBuilder) -> Result<Self> {
        let (timeout, token) = (config.connect_timeout, config.token.clone());
        if token.as_ref().is_some_and(|token| token.reveal().len() > TOKEN_BYTES) {
            return Err(Error::bad_input("the token is far too long; give only the token itself"));
        }
        let (addresses, preferred) = (vec!["this server".to_owned()], AtomicUsize::new(0));
        Ok(Self { addresses, door, preferred, timeout, token, trust: None })
    }

    /// Tries each address once. The server must be the one that sent `known`.
    pub async fn dial(&self, shard: ShardId, known: Option<&Welcome>) -> Result<Connection> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut errors = Vec::new();
        for index in (first..self.addresses.len()).chain(0..first) {
            let address = &self.addresses[index];
            let attempt = tokio::time::timeout(self.timeout, greet(self, address, shard, known));
            match attempt.await {
                Ok(Ok(connection)) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Ok(Err(error)) => errors.push(error),
                Err(_) => errors.push(Error::new(
                    ErrorKind::Unavailable,
                    format!(
                        "{address} did not answer within {:?}; is a Strandlog server there?",
                        self.timeout
                    ),
                )),
            }
        }
        // While one address is merely down, the right server may yet come back on it.
        let down = errors.iter().find(|error| error.kind() == ErrorKind::Unavailable);
        let message = errors.iter().map(Error::message).collect::<Vec<_>>().join("; ");
        Err(match down.or(errors.first()) {
            Some(error) => error.clone().with_message(message),
            None => Error::new(ErrorKind::Unavailable, message),
        })
    }
}

fn with_port(address: &str) -> Result<String> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok()),
        _ => (address, Some(DEFAULT_PORT)),
    };
    let odd = |c: char| c == '/' || c.is_whitespace() || c.is_control();
    match port {
        Some(port) if !host.is_empty() && !host.contains(odd) => Ok(format!("{host}:{port}")),
        _ => Err(Error::bad_input(format!(
            "{address:?} is not a server's address; write one like 127.0.0.1:{DEFAULT_PORT}"
        ))),
    }
}

async fn reach(address: &str) -> Result<TcpStream> {
    let unreachable = |error: io::Error| {
        let message = format!(
            "cannot reach a server at {address}: {error}; check the address, or start one \
             with `strandlog serve`"
        );
        Error::new(ErrorKind::Unavailable, message)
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
    socket.map_err(|error| ended(&error))
}

async fn greet(
    dialer: &Dialer,
    address: &str,
    shard: ShardId,
    known: Option<&Welcome>,
) -> Result<Connection> {
    let socket = match &dialer.door {
        Some(door) => enter(door, shard)?,
        None => reach(address).await?,
    };
    let tunnel = dialer.trust.as_ref().map(|trust| trust.tunnel(address)).transpose()?;
    let ((input, output), mut inbox) = (split(socket, tunnel), Inbox::new());
    let (mut peer, mut hello) = (Greeting { input, output }, Vec::new());
    let client = concat!("strandlog-client/", env!("CARGO_PKG_VERSION")).to_owned();
    put_call(&mut hello, 1, &Request::Hello { client, token: dialer.token.clone() });
    // A token must not go in the clear to a server that takes only TLS.
    let is_exposed = dialer.token.is_some() && dialer.trust.is_none();
    let (early, late) = hello.split_at(if is_exposed { 0 } else { hello.len() });
    let welcome = async {
        if dialer.door.is_some() {
            peer.send(&hello).await?;
        } else {
            peer.send(&[&Preamble::new(shard).encode(), early].concat()).await?;
            let preamble = peer.read_preamble().await?;
            preamble.check_version()?;
            if preamble.needs_tls {
                return Err(Error::new(ErrorKind::Denied, tls::NEEDED));
            }
            peer.send(late).await?;
        }
        let welcome = peer.read_welcome(&mut inbox).await?;
        check_welcome(&welcome, shard, known).map(|()| welcome)
    };
    let welcome = welcome.await.map_err(|error| error.at(address))?;
    let Greeting { input, output } = peer;
    Ok(Connection { address: address.to_owned(), input, output, inbox, welcome })
}

struct Greeting {
    input: Input,
    output: Output,
}

impl Greeting {
    async fn send(&self, bytes: &[u8]) -> Result<()> {
        self.output.send(bytes).await.map_err(|error| ended(&error))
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
            Ok(0) => Err(ended(&"the peer closed it")),
            Ok(len) => Ok(len),
            Err(error) => Err(trust::refusal(&error).unwrap_or_else(|| ended(&error))),
        }
    }
}

fn ended(cause: &dyn std::fmt::Display) -> Error {
    let message = format!(
        "the connection ended during the handshake ({cause}); is a Strandlog server there?"
    );
    Error::new(ErrorKind::Unavailable, message)
}

fn check_welcome(welcome: &Welcome, shard: ShardId, known: Option<&Welcome>) -> Result<()> {
    if let Some(known) = known
        && (&known.identity, known.shards) != (&welcome.identity, welcome.shards)
    {
        let message = format!(
            "the server now has another data directory (identity {:?}, not {:?}); \
             connect afresh if that is intended",
            welcome.identity, known.identity
        );
        return Err(Error::new(ErrorKind::Failed, message));
    }
    if welcome.shard != shard || !(1..=limits::SHARDS).contains(&welcome.shards.into()) {
        let Welcome { shard: got, shards, .. } = welcome;
        return Err(broken(format!("asked for shard {shard}, but got {got} of {shards}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port_or_is_refused() {
        for (text, address) in [
            ("db:1", Some("db:1")),
            ("db", Some("db:7420")),
            ("[::1]", Some("[::1]:7420")),
            ("[::1]:9", Some("[::1]:9")),
            ("", None),
            (":1", None),
            ("db:70000", None),
            ("http://db:1", None),
        ] {
            assert_eq!(with_port(text).ok().as_deref(), address, "{text}");
        }
    }
}
