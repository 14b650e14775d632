//! The two halves of a socket, with or without TLS.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use strandlog_model::sync::lock;
use strandlog_wire::tls::{Attempt, Tunnel, attempt};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

pub(crate) struct Input {
    pub half: OwnedReadHalf,
    tunnel: Option<Arc<Mutex<Tunnel>>>,
}

/// Its writes never wait, so any thread can make them.
pub(crate) struct Output {
    half: OwnedWriteHalf,
    tunnel: Option<Arc<Mutex<Tunnel>>>,
}

pub(super) fn split(socket: TcpStream, tunnel: Option<Tunnel>) -> (Input, Output) {
    let ((input, output), tunnel) =
        (socket.into_split(), tunnel.map(|it| Arc::new(Mutex::new(it))));
    (Input { half: input, tunnel: tunnel.clone() }, Output { half: output, tunnel })
}

impl Input {
    /// Dropping the future loses nothing.
    pub async fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        poll_fn(|context| self.poll_read(context, space)).await
    }

    pub(super) fn poll_read(&mut self, context: &mut Context<'_>, space: &mut [u8]) -> Attempt {
        let mut read = |raw: &mut [u8]| {
            let mut raw = ReadBuf::new(raw);
            Pin::new(&mut self.half).poll_read(context, &mut raw).map_ok(|()| raw.filled().len())
        };
        match &self.tunnel {
            Some(tunnel) => lock(tunnel).poll_read(space, read),
            None => read(space),
        }
    }
}

impl Output {
    /// Takes some of `bytes`. Only [`Output::try_flush`] makes sure that they have gone.
    #[inline]
    pub fn try_write(&self, bytes: &[u8]) -> Attempt {
        let write = |raw: &[u8]| attempt(self.half.try_write(raw));
        match &self.tunnel {
            Some(tunnel) => lock(tunnel).poll_write(bytes, write),
            None => write(bytes),
        }
    }

    #[inline]
    pub fn try_flush(&self) -> Poll<io::Result<()>> {
        let Some(tunnel) = &self.tunnel else { return Poll::Ready(Ok(())) };
        lock(tunnel).poll_flush(|raw| attempt(self.half.try_write(raw)))
    }

    pub async fn writable(&self) -> io::Result<()> {
        self.half.writable().await
    }

    /// Writes a short message. Before the handshake of TLS has ended, that only queues it.
    pub async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.try_write(bytes)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(len) => bytes = &bytes[len..],
                Poll::Pending => self.writable().await?,
            }
        }
        while self.try_flush()?.is_pending() {
            self.writable().await?;
        }
        Ok(())
    }

    /// Reads from `input`, and meanwhile writes what the handshake of TLS has to say.
    pub async fn converse(&self, input: &mut Input, space: &mut [u8]) -> io::Result<usize> {
        poll_fn(|context| {
            let read = input.poll_read(context, space);
            while read.is_pending()
                && self.try_flush()?.is_pending()
                && self.half.as_ref().poll_write_ready(context)?.is_ready()
            {}
            read
        })
        .await
    }
}
