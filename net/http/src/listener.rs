//! Accepts connections, and gives each little memory and little time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// With more, the oldest is closed, so that silent peers cannot keep a probe out.
pub(crate) const CONNECTIONS: usize = 64;
/// How long a peer has for its handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 16 << 10;

pub(crate) async fn serve(listener: TcpListener, tls: Option<Arc<ServerConfig>>, routes: Router) {
    let (tls, mut open) = (tls.map(TlsAcceptor::from), VecDeque::<JoinHandle<()>>::new());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() == CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            oldest.await.ok();
        }
        let (tls, routes) = (tls.clone(), routes.clone());
        open.push_back(tokio::spawn(async move {
            let Some(tls) = tls else { return converse(socket, routes).await };
            match timeout(PATIENCE, tls.accept(socket)).await {
                Ok(Ok(socket)) => converse(socket, routes).await,
                Ok(Err(error)) => tracing::debug!("a handshake on the HTTP port failed: {error}"),
                Err(_) => {}
            }
        }));
    }
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEAD_BYTES);
    http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)).await.ok();
}
