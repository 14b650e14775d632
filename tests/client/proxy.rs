//! A loopback proxy in front of a test's server, which cuts or freezes connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::harness::Server;

/// It runs until the test's runtime ends.
pub struct Proxy {
    pub address: String,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    connections: AtomicU64,
    /// Connections numbered below these pass nothing on, up and down.
    deaf_below: AtomicU64,
    mute_below: AtomicU64,
    cut: Notify,
}

impl Proxy {
    pub async fn start(server: &Server) -> Self {
        Self::cutting(server, || [u64::MAX; 2]).await
    }

    /// Cuts each connection once it has passed as many bytes, up or down, as `allowance` gives it.
    pub async fn cutting(
        server: &Server,
        mut allowance: impl FnMut() -> [u64; 2] + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxy = Self { address, faults: Arc::default() };
        let (target, faults) = (server.address().to_owned(), proxy.faults.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if let Ok(server) = TcpStream::connect(&target).await {
                    tokio::spawn(relay(client, server, allowance(), faults.clone()));
                }
            }
        });
        proxy
    }

    pub fn connections(&self) -> u64 {
        self.faults.connections.load(SeqCst)
    }

    /// Closes the connections that are open.
    pub fn cut(&self) {
        self.faults.cut.notify_waiters();
    }

    /// Has the open connections drop what the server sends.
    pub fn lose_answers(&self) {
        self.faults.mute_below.store(self.connections(), SeqCst);
    }

    /// Has the open connections drop everything, and stay open.
    pub fn freeze(&self) {
        self.lose_answers();
        self.faults.deaf_below.store(self.connections(), SeqCst);
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, bytes: [u64; 2], faults: Arc<Faults>) {
    let number = faults.connections.fetch_add(1, SeqCst);
    _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let up = async {
        pass(from_client, to_server, bytes[0], || number < faults.deaf_below.load(SeqCst)).await;
        // The answers so far still pass, or a client that sends quickly would never get one.
        std::future::pending().await
    };
    tokio::select! {
        () = up => {}
        () = pass(from_server, to_client, bytes[1], || number < faults.mute_below.load(SeqCst)) => {}
        () = faults.cut.notified() => {}
    }
}

async fn pass(from: ReadHalf<'_>, mut to: WriteHalf<'_>, bytes: u64, drops: impl Fn() -> bool) {
    let (mut from, mut buffer) = (from.take(bytes), vec![0; 64 << 10]);
    while let Ok(len @ 1..) = from.read(&mut buffer).await {
        if !drops() && to.write_all(&buffer[..len]).await.is_err() {
            return;
        }
    }
    _ = to.shutdown().await;
}
