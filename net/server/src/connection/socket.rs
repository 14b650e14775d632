//! A connection's socket, with or without TLS.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::time::Duration;

use futures_lite::future::or;
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use strandlog_engine::host::Runtime;
use strandlog_model::TenantId;
use strandlog_wire::tls::Tunnel;

use super::LINGER;
use crate::accept::Origin;
use crate::tasks::within;

/// How long a client may accept no bytes.
const STALL: Duration = Duration::from_secs(30);

/// One task may read it while another writes.
pub(crate) struct Socket {
    /// Or one end of a pair within this process, which is read and written in the same way.
    tcp: RefCell<TcpStream>,
    tunnel: Option<RefCell<Box<Tunnel>>>,
    /// The tenant that the server's own process has opened it for.
    pub vouched_for: Option<TenantId>,
}

impl Socket {
    pub fn new(socket: OwnedFd, origin: Origin) -> Self {
        let (tunnel, vouched_for) = match origin {
            Origin::Port(tunnel) => (tunnel.map(RefCell::new), None),
            Origin::Process(tenant) => (None, tenant),
        };
        Self { tcp: RefCell::new(socket2::Socket::from(socket).into()), tunnel, vouched_for }
    }

    pub fn peer(&self) -> String {
        self.tcp.borrow().peer_addr().map_or_else(|_| "unknown".to_owned(), |it| it.to_string())
    }

    pub async fn read(&self, space: &mut [u8]) -> io::Result<usize> {
        let Some(tunnel) = &self.tunnel else { return self.read_raw(space).await };
        poll_fn(|context| {
            let read =
                |raw: &mut [u8]| Pin::new(&mut *self.tcp.borrow_mut()).poll_read(context, raw);
            tunnel.borrow_mut().poll_read(space, read)
        })
        .await
    }

    /// Takes bytes as they come, to throw them away.
    async fn read_raw(&self, space: &mut [u8]) -> io::Result<usize> {
        poll_fn(|context| Pin::new(&mut *self.tcp.borrow_mut()).poll_read(context, space)).await
    }

    /// Writes some of `bytes`, and says how many.
    async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let write = |context: &mut std::task::Context<'_>, raw: &[u8]| {
            Pin::new(&mut *self.tcp.borrow_mut()).poll_write(context, raw)
        };
        let Some(tunnel) = &self.tunnel else { return poll_fn(|it| write(it, bytes)).await };
        let len = poll_fn(|it| tunnel.borrow_mut().poll_write(bytes, |raw| write(it, raw))).await?;
        poll_fn(|it| tunnel.borrow_mut().poll_flush(|raw| write(it, raw))).await.map(|()| len)
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match within(STALL, self.write(bytes)).await.ok_or(io::ErrorKind::TimedOut)?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                len => bytes = &bytes[len..],
            }
        }
        Ok(())
    }

    /// Ends it. If all `is_written`, the client has a moment to take that.
    pub async fn finish(&self, is_written: bool, runtime: &dyn Runtime) {
        let how = if is_written { Shutdown::Write } else { Shutdown::Both };
        poll_fn(|context| self.tcp.borrow().poll_shutdown(context, how)).await.ok();
        // Closing with bytes unread would reset the connection, and the client might lose its answers.
        let drain = async {
            let mut sink = vec![0; 4096];
            while self.read_raw(&mut sink).await.is_ok_and(|len| len > 0) {
                runtime.pause().await;
            }
        };
        or(runtime.sleep(LINGER), drain).await;
    }
}
