//! One connection: TLS, signing in, and then requests until it ends.

mod frames;
mod pipeline;
mod sasl;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use strandlog_model::{Error, ErrorKind, Result, Token};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::frames::{Reader, Writer, gone};
use self::pipeline::Pipeline;
use self::socket::Socket;
use crate::broker::Broker;
use crate::codec::broken;
use crate::session::{Line, Session, Shared};

/// How long a peer has for the handshake of TLS, and again to sign in.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a connection that is silent or parked has its token and its node's lease checked.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
/// How long what a peer had sent is worked on after it has gone.
const AFTERLIFE: Duration = Duration::from_secs(30);

/// A connection holds this until it has signed in or, where it need not, has sent a request.
pub(crate) struct Stranger;

struct Connection {
    reader: Reader,
    writer: Writer,
    socket: Socket,
    line: Arc<Line>,
    shared: Arc<Shared>,
    stop: watch::Receiver<bool>,
}

/// Completes once the gateway is stopping.
pub(crate) async fn stopped(mut stop: watch::Receiver<bool>) {
    stop.wait_for(|&is_stopping| is_stopping).await.ok();
}

/// Serves `stream`, and gives the reason for its end.
pub(crate) async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    shared: Arc<Shared>,
    stranger: Arc<Stranger>,
    stop: watch::Receiver<bool>,
) -> Result<()> {
    let reached = stream.set_nodelay(true).and_then(|()| stream.local_addr()).map_err(gone)?;
    let (socket, settings) = (Socket::new(stream), &shared.settings);
    let local = |name: Option<&str>| Broker::local(settings.advertised.as_ref(), reached, name);
    let (broker, (reader, writer)) = match settings.tls.clone() {
        None => (local(None), frames::split(socket.clone())),
        Some(tls) => {
            let handshake = TlsAcceptor::from(tls).accept(socket.clone());
            let stream = briefly("the handshake of TLS", &stop, async {
                handshake.await.map_err(|error| match error.kind() {
                    std::io::ErrorKind::InvalidData => broken(format!(
                        "the port takes only TLS, and its handshake failed: {error}"
                    )),
                    _ => gone(error),
                })
            });
            let stream = Box::pin(stream).await?;
            (local(stream.get_ref().1.server_name()), frames::split(stream))
        }
    };
    let line = Line::new(peer, broker);
    let mut connection = Connection { reader, writer, socket, line, shared, stop };
    let ended = connection.run(stranger).await;
    connection.writer.close(connection.reader).await;
    ended
}

impl Connection {
    async fn run(&mut self, stranger: Arc<Stranger>) -> Result<()> {
        let stop = self.stop.clone();
        let (mut session, mut stranger) = match self.shared.settings.auth {
            true => {
                let session = briefly("signing in", &stop, self.greet()).await?;
                drop(stranger);
                (session, None)
            }
            false => (self.opening(None).await?, Some(stranger)),
        };
        loop {
            let Self { reader, writer, socket, .. } = self;
            let pipeline = Pipeline { session: &session, socket, stop: &stop };
            let handshake = tokio::select! {
                biased;
                handshake = pipeline.run(reader, writer, stranger.take()) => handshake?,
                error = lapsed(&session) => return Err(error),
                error = abandoned(socket) => return Err(error),
            };
            session = briefly("signing in", &stop, self.sign_in(handshake)).await?;
        }
    }

    fn opening(&self, token: Option<Token>) -> impl Future<Output = Result<Arc<Session>>> + use<> {
        Session::open(self.shared.clone(), self.line.clone(), token)
    }
}

/// Gives `step` little time, and none once the gateway is stopping.
async fn briefly<T>(
    what: &str,
    stop: &watch::Receiver<bool>,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = || Error::new(ErrorKind::TimedOut, format!("{what} took over {PATIENCE:?}"));
    tokio::select! {
        done = timeout(PATIENCE, step) => done.unwrap_or_else(|_| Err(late())),
        () = stopped(stop.clone()) => Err(gone("the server is stopping")),
    }
}

async fn lapsed(session: &Session) -> Error {
    while session.may_lapse() {
        sleep(CONFIRM_EVERY).await;
        if let Err(error) = session.confirm().await {
            return error;
        }
    }
    std::future::pending().await
}

/// A producer that wants no answers may close as soon as it has written, so that is not the end yet.
async fn abandoned(socket: &Socket) -> Error {
    socket.hung_up().await;
    sleep(AFTERLIFE).await;
    gone("the peer has gone")
}
