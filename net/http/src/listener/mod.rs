//! Accepts connections, and gives each little memory and little time.

mod crowd;

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::crowd::{Crowd, Link};
use crate::routes::Site;

/// The port gets an eighth of the process's open files, within these bounds.
pub(crate) const CONNECTIONS: RangeInclusive<usize> = 64..=4096;
/// How long a peer has for its handshake, and for its first request's head.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same for each later head. It outlasts the minute for which proxies keep a connection.
const IDLE: Duration = Duration::from_secs(75);
/// How long a peer may take none of what it is sent, or answer no probe of TCP's.
const STALL: Duration = Duration::from_secs(120);
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);
/// The most that a head may have, and that is read at once.
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    site: Site,
    crowd: Arc<Crowd>,
) {
    let (tls, site) = (tls.map(TlsAcceptor::from), Arc::new(site));
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (link, tls, site) = (crowd.admit().await, tls.clone(), site.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = link.evicted() => {}
                () = greet(socket, tls, &site, &link) => {}
            }
        });
    }
}

async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>, site: &Site, link: &Arc<Link>) {
    // These fail only on a socket that has closed.
    _ = socket.set_nodelay(true);
    _ = sockopt::set_socket_keepalive(&socket, true);
    _ = sockopt::set_tcp_keepidle(&socket, STALL / 2);
    _ = sockopt::set_tcp_keepintvl(&socket, STALL / 8);
    _ = sockopt::set_tcp_user_timeout(&socket, STALL.as_millis() as u32);
    let Some(tls) = tls else { return converse(socket, site, link).await };
    match timeout(PATIENCE, tls.accept(socket)).await {
        Ok(Ok(socket)) => converse(socket, site, link).await,
        Ok(Err(error)) => tracing::debug!("a handshake on the HTTP port failed: {error}"),
        Err(_) => {}
    }
}

async fn converse(mut socket: impl AsyncRead + AsyncWrite + Unpin, site: &Site, link: &Arc<Link>) {
    let service = service_fn(|request| async move {
        link.note_request();
        Ok::<_, Infallible>(site.answer(request, link.clone()).await)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(BUFFER_BYTES);
    let silent = async {
        sleep(PATIENCE).await;
        if link.has_asked() {
            std::future::pending::<()>().await;
        }
    };
    {
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut socket), service));
        tokio::select! {
            _ = &mut connection => {}
            () = silent => return,
            () = link.dismissed() => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    }
    // To close on unread bytes would reset the connection, and with it the answer that says why.
    let linger = async {
        socket.shutdown().await?;
        copy(&mut socket, &mut sink()).await
    };
    tokio::select! {
        _ = timeout(LINGER, linger) => {}
        () = link.dismissed() => {}
    }
}
