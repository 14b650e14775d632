//! Opens a socket to a shard and goes through the handshake.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, time::Duration};

use strandlog_model::{Error, ErrorKind, Result, ShardId, limits};
use strandlog_wire::call::{Request, Welcome, parse_reply, put_call};
use strandlog_wire::message::{Failed, Reply};
use strandlog_wire::{Inbox, Kind, Preamble};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::hub::broken;

const DEFAULT_PORT: u16 = 7420;

/// A socket that has been greeted.
pub(crate) struct Connection {
    pub address: String,
    pub socket: TcpStream,
    pub inbox: Inbox,
    pub welcome: Welcome,
}

pub(crate) struct Dialer {
    addresses: Vec<String>,
    /// The address that worked last, which is tried first.
    preferred: AtomicUsize,
    timeout: Duration,
}

impl Dialer {
    pub fn new(list: &str, timeout: Duration) -> Result<Self> {
        let addresses = list.split(',').map(str::trim).map(with_port).collect::<Result<_>>()?;
        Ok(Self { addresses, preferred: AtomicUsize::new(0), timeout })
    }

    /// Tries each address once. The server must be the one that sent `known`.
    pub async fn dial(&self, shard: ShardId, known: Option<&Welcome>) -> Result<Connection> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut errors = Vec::new();
        for index in (first..self.addresses.len()).chain(0..first) {
            let address = &self.addresses[index];
            let attempt = tokio::time::timeout(self.timeout, greet(address, shard, known));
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
        let kind = down.or(errors.first()).map_or(ErrorKind::Unavailable, Error::kind);
        Err(Error::new(kind, errors.iter().map(Error::message).collect::<Vec<_>>().join("; ")))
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

async fn greet(address: &str, shard: ShardId, known: Option<&Welcome>) -> Result<Connection> {
    let unreachable = |error: io::Error| {
        let message = format!(
            "cannot reach a server at {address}: {error}; check the address, or start one \
             with `strandlog serve`"
        );
        Error::new(ErrorKind::Unavailable, message)
    };
    let mut socket = TcpStream::connect(address).await.map_err(unreachable)?;
    // Dialling a free local port over and over can end with the socket meeting itself.
    if socket.local_addr().ok() == socket.peer_addr().ok() {
        return Err(unreachable(io::ErrorKind::ConnectionRefused.into()));
    }
    socket.set_nodelay(true).map_err(unreachable)?;

    let mut out = Preamble::new(shard).encode().to_vec();
    let client = concat!("strandlog-client/", env!("CARGO_PKG_VERSION")).to_owned();
    put_call(&mut out, 1, &Request::Hello { client });
    socket.write_all(&out).await.map_err(unreachable)?;

    let mut inbox = Inbox::new();
    let welcome = async {
        read_preamble(&mut socket).await?.check_version()?;
        let welcome = read_welcome(&mut socket, &mut inbox).await?;
        check_welcome(&welcome, shard, known).map(|()| welcome)
    };
    let welcome = welcome.await.map_err(|error| error.at(address))?;
    Ok(Connection { address: address.to_owned(), socket, inbox, welcome })
}

async fn read_preamble(socket: &mut TcpStream) -> Result<Preamble> {
    let (mut bytes, mut len) = ([0; Preamble::BYTES], 0);
    loop {
        len += read_some(socket, &mut bytes[len..]).await?;
        if let Some(preamble) = Preamble::decode(&bytes[..len])? {
            return Ok(preamble);
        }
    }
}

async fn read_welcome(socket: &mut TcpStream, inbox: &mut Inbox) -> Result<Welcome> {
    loop {
        if let Some(frame) = inbox.next_frame()? {
            return match frame.kind {
                Kind::Reply => parse_reply(&frame.open::<Reply>()?.json),
                Kind::Failed => Err(frame.open::<Failed>()?.error()),
                kind => Err(broken(format!("the server answered hello with {kind:?}"))),
            };
        }
        let len = read_some(socket, inbox.space(1024)).await?;
        inbox.filled(len);
    }
}

async fn read_some(socket: &mut TcpStream, buffer: &mut [u8]) -> Result<usize> {
    let cause = match socket.read(buffer).await {
        Ok(0) => "the peer closed it".to_owned(),
        Ok(len) => return Ok(len),
        Err(error) => error.to_string(),
    };
    let message = format!(
        "the connection ended during the handshake ({cause}); is a Strandlog server there?"
    );
    Err(Error::new(ErrorKind::Unavailable, message))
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
