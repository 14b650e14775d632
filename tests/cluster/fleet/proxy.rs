//! A loopback TCP proxy that counts what passes, and that can be cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::runtime;
use crate::harness::Port;

/// How a line is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Connections are closed, and new ones refused.
    Refuse,
    /// Nothing passes, and nobody is told. What was sent meanwhile arrives late, after the mending.
    BlackHole,
    /// Requests take effect, but their replies are held back.
    Replies,
    /// A connection is closed when it carries a PUT, and all else passes.
    Puts,
}

/// What has passed through a proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// HTTP/1.1 requests.
    pub requests: u64,
    /// Bytes to the service.
    pub sent: u64,
    /// Bytes from it.
    pub received: u64,
}

impl std::ops::Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            sent: self.sent - earlier.sent,
            received: self.received - earlier.received,
        }
    }
}

#[derive(Default)]
struct Counters {
    requests: AtomicU64,
    sent: AtomicU64,
    received: AtomicU64,
}

type State = watch::Receiver<Option<Cut>>;

/// One node's line to one service.
pub struct Proxy {
    port: Port,
    cut: watch::Sender<Option<Cut>>,
    is_listening: watch::Receiver<bool>,
    counters: Arc<Counters>,
}

impl Proxy {
    /// Starts one in front of the loopback address `target`.
    pub fn to(target: &str) -> Self {
        let (port, counters) = (Port::reserve(), Arc::<Counters>::default());
        let ((cut, state), (listening, is_listening)) =
            (watch::channel(None), watch::channel(false));
        let ends = (port.address().to_owned(), target.to_owned());
        runtime().spawn(listen(ends, state, listening, Arc::clone(&counters)));
        let proxy = Self { port, cut, is_listening, counters };
        proxy.mend();
        proxy
    }

    /// Where it listens, as `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        self.port.address()
    }

    /// Breaks the line.
    pub fn cut(&self, how: Cut) {
        self.set(Some(how));
    }

    /// Lets all pass again.
    pub fn mend(&self) {
        self.set(None);
    }

    /// Whether the line is broken.
    pub fn is_cut(&self) -> bool {
        self.cut.borrow().is_some()
    }

    /// What has passed so far.
    pub fn traffic(&self) -> Traffic {
        let Counters { requests, sent, received } = &*self.counters;
        let [requests, sent, received] = [requests, sent, received].map(|it| it.load(Relaxed));
        Traffic { requests, sent, received }
    }

    fn set(&self, cut: Option<Cut>) {
        self.cut.send_replace(cut);
        crate::harness::wait_until("the proxy has switched", || {
            *self.is_listening.borrow() == (cut != Some(Cut::Refuse))
        });
    }
}

/// Runs until the proxy is dropped.
async fn listen(
    (address, target): (String, String),
    mut state: State,
    listening: watch::Sender<bool>,
    counters: Arc<Counters>,
) {
    // A wait for what already holds succeeds also when the proxy is gone.
    while state.has_changed().is_ok()
        && state.wait_for(|&cut| cut != Some(Cut::Refuse)).await.is_ok()
    {
        let listener = TcpListener::bind(&address).await.unwrap();
        listening.send_replace(true);
        let (mut lines, shared) = (JoinSet::new(), state.clone());
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = async { _ = state.wait_for(|&cut| cut == Some(Cut::Refuse)).await } => break,
            };
            while lines.try_join_next().is_some() {}
            if let Ok((near, _)) = accepted {
                lines.spawn(carry(near, target.clone(), shared.clone(), Arc::clone(&counters)));
            }
        }
        drop(listener);
        lines.shutdown().await;
        listening.send_replace(false);
    }
}

async fn carry(mut near: TcpStream, target: String, state: State, counters: Arc<Counters>) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    _ = (near.set_nodelay(true), far.set_nodelay(true));
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let now = state.clone();
    let count_sent = |bytes: &[u8]| {
        let requests = memchr::memmem::find_iter(bytes, b" HTTP/1.1\r\n").count();
        counters.requests.fetch_add(requests as u64, Relaxed);
        counters.sent.fetch_add(bytes.len() as u64, Relaxed);
        !(*now.borrow() == Some(Cut::Puts) && bytes.starts_with(b"PUT "))
    };
    let count_received = |bytes: &[u8]| {
        counters.received.fetch_add(bytes.len() as u64, Relaxed);
        true
    };
    tokio::join!(
        pump(from_near, to_far, state.clone(), |&cut| cut != Some(Cut::BlackHole), count_sent),
        pump(from_far, to_near, state, |cut| matches!(cut, None | Some(Cut::Puts)), count_received),
    );
}

/// Copies bytes while the line `passes` them, until `count` refuses some.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: State,
    passes: fn(&Option<Cut>) -> bool,
    count: impl Fn(&[u8]) -> bool,
) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = from.read(&mut buffer).await.unwrap_or(0);
        // The end of a stream is held back like its bytes.
        if state.wait_for(passes).await.is_err() || len == 0 {
            break;
        }
        if !count(&buffer[..len]) || to.write_all(&buffer[..len]).await.is_err() {
            break;
        }
    }
    _ = to.shutdown().await;
}
