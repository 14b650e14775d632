//! A new socket until its shard is known: the handshake of TLS, and the preambles.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::or;
use glommio::io::PollableFd;
use glommio::timer::sleep;
use rustix::net::sockopt;
use rustls::ServerConnection;
use strandlog_engine::host::Runtime;
use strandlog_model::cluster::LOBBY;
use strandlog_model::{Error, ErrorKind};
use strandlog_wire::tls::{self, Tunnel};
use strandlog_wire::{Preamble, call};

use super::{Admitted, Origin};
use crate::connection::LINGER;
use crate::mail::{Mail, Post};

const STRANGER: &str = "This is a Strandlog server. It speaks its own binary protocol: use the strandlog command or its client library.\r\n";
/// What a client may send up to its preamble, which bounds the memory of its handshake.
const HANDSHAKE_BYTES: usize = 16 << 10;

pub(super) async fn when_readable<S: AsRawFd, T>(
    socket: &PollableFd<S>,
    mut attempt: impl FnMut(&S) -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match attempt(socket.get_ref()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => socket.readable().await?,
            result => return result,
        }
    }
}

struct Newcomer {
    socket: PollableFd<TcpStream>,
    tunnel: Option<Box<Tunnel>>,
    received: usize,
}

pub(super) async fn greet(
    socket: TcpStream,
    post: Arc<Post>,
    runtime: Rc<dyn Runtime>,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    probe_when_idle(&socket)?;
    let mut peer = Newcomer { socket: PollableFd::new(socket)?, tunnel: None, received: 0 };
    if let Some(config) = &post.settings.tls {
        let mut first = [0];
        when_readable(&peer.socket, |socket| socket.peek(&mut first)).await?;
        if first == [tls::HANDSHAKE] {
            let server = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
            peer.tunnel = Some(Box::new(Tunnel::new(server)));
        }
    }
    let (mut bytes, mut len) = ([0; Preamble::BYTES], 0);
    let preamble = loop {
        match peer.read(&mut bytes[len..]).await? {
            0 => return Ok(()),
            more => len += more,
        }
        match Preamble::decode(&bytes[..len]) {
            Ok(None) => {}
            Ok(Some(preamble)) => break preamble,
            Err(_) => return peer.refuse(&*runtime, to_stranger(&bytes[..len]).as_bytes()).await,
        }
    };
    let shard = preamble.shard;
    let needs_tls = post.settings.tls.is_some() && peer.tunnel.is_none();
    let mut answer = Preamble { needs_tls, ..Preamble::new(shard) }.encode().to_vec();
    let admit = async {
        preamble.check_version()?;
        if needs_tls {
            return Err(Error::new(ErrorKind::Denied, tls::NEEDED));
        }
        let (core, descriptors) = (post.route_patiently(shard).await?, &post.descriptors);
        let permit =
            if shard == LOBBY { descriptors.permit_for_lobby() } else { descriptors.permit(1) };
        Ok((core, permit?))
    };
    let (core, permit) = match admit.await {
        Ok(admitted) => admitted,
        Err(error) => {
            call::put_failed(&mut answer, 0, 0, &error);
            return peer.refuse(&*runtime, &answer).await;
        }
    };
    peer.write(&answer).await?;
    let admitted = Admitted(peer.socket.into_inner().into(), Origin::Port(peer.tunnel), permit);
    post.send(core, Mail::Socket(shard, admitted));
    Ok(())
}

/// Ends a connection within two minutes of its client's machine vanishing, or it would count
/// against its tenant for ever.
fn probe_when_idle(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(10))?;
    sockopt::set_tcp_keepcnt(socket, 6)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

fn to_stranger(start: &[u8]) -> String {
    let methods = ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH "];
    if !methods.iter().any(|method| start.starts_with(method.as_bytes())) {
        return STRANGER.to_owned();
    }
    format!(
        "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{STRANGER}",
        STRANGER.len()
    )
}

impl Newcomer {
    async fn read(&mut self, plain: &mut [u8]) -> io::Result<usize> {
        loop {
            let (mut socket, received) = (self.socket.get_ref(), &mut self.received);
            let mut read = |space: &mut [u8]| match *received {
                HANDSHAKE_BYTES.. => Poll::Ready(Err(io::ErrorKind::InvalidData.into())),
                _ => tls::attempt(socket.read(space).inspect(|len| *received += len)),
            };
            let attempt = match &mut self.tunnel {
                Some(tunnel) => tunnel.poll_read(plain, read),
                None => read(plain),
            };
            // The handshake's answer, or the alert that says why it has failed.
            self.flush().await?;
            match attempt {
                Poll::Ready(result) => return result,
                Poll::Pending => self.socket.readable().await?,
            }
        }
    }

    /// A new socket's buffer takes a short answer without waiting.
    async fn write(&mut self, answer: &[u8]) -> io::Result<()> {
        let mut socket = self.socket.get_ref();
        let Some(tunnel) = &mut self.tunnel else { return socket.write_all(answer) };
        match tunnel.poll_write(answer, |bytes| tls::attempt(socket.write(bytes)))? {
            Poll::Ready(len) if len == answer.len() => self.flush().await,
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    async fn flush(&mut self) -> io::Result<()> {
        let mut socket = self.socket.get_ref();
        while let Some(tunnel) = &mut self.tunnel
            && tunnel.poll_flush(|bytes| tls::attempt(socket.write(bytes)))?.is_pending()
        {
            self.socket.writable().await?;
        }
        Ok(())
    }

    async fn refuse(&mut self, runtime: &dyn Runtime, answer: &[u8]) -> io::Result<()> {
        self.write(answer).await?;
        let socket = &self.socket;
        socket.get_ref().shutdown(Shutdown::Write)?;
        // Closing with bytes unread would reset the connection, and the peer might lose the answer.
        let drain = async {
            while when_readable(socket, |mut socket| socket.read(&mut [0; 4096])).await? > 0 {
                runtime.pause().await;
            }
            Ok(())
        };
        let patience = async {
            sleep(LINGER).await;
            Ok(())
        };
        or(patience, drain).await
    }
}
