//! Accepts connections, and keeps silent ones from crowding out the rest.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use strandlog_model::{Error, ErrorKind, Result};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, sleep};

use crate::connection::{self, Stranger};
use crate::session::Shared;

/// A flood of bad connections must not flood the log.
const WARN_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Connections {
    tasks: JoinSet<(SocketAddr, Result<()>)>,
    /// Those that may not have said who they are yet, oldest first.
    strangers: VecDeque<(Weak<Stranger>, AbortHandle)>,
    warned: Option<Instant>,
}

/// Serves until `stop` turns true, and then until its connections have ended.
pub(crate) async fn serve(listener: TcpListener, shared: Arc<Shared>, stop: watch::Receiver<bool>) {
    let (mut open, most) = (Connections::default(), shared.settings.connections);
    loop {
        let accepted = tokio::select! {
            biased;
            () = connection::stopped(stop.clone()) => break,
            Some(ended) = open.tasks.join_next() => {
                open.note_end(ended);
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        let Ok((socket, peer)) = accepted else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        if let Err(error) = open.make_room(most).await {
            open.complain(peer, &error);
            continue;
        }
        let stranger = Arc::new(Stranger);
        let is_strange = Arc::downgrade(&stranger);
        let served = connection::serve(socket, peer, shared.clone(), stranger, stop.clone());
        let task = open.tasks.spawn(async move { (peer, served.await) });
        open.strangers.push_back((is_strange, task));
    }
    drop(listener);
    while open.tasks.join_next().await.is_some() {}
}

impl Connections {
    /// Where one more would be too many, the oldest stranger makes way.
    async fn make_room(&mut self, most: usize) -> Result<()> {
        self.strangers.retain(|(stranger, _)| stranger.strong_count() > 0);
        if self.tasks.len() < most && self.strangers.len() < most / 4 {
            return Ok(());
        }
        let Some((_, oldest)) = self.strangers.pop_front() else {
            let message = format!("the gateway has {most} connections, all that it may");
            return Err(Error::new(ErrorKind::Limit, message));
        };
        oldest.abort();
        // Its socket counts until its task has gone.
        if let Some(ended) = self.tasks.join_next().await {
            self.note_end(ended);
        }
        Ok(())
    }

    fn note_end(&mut self, ended: Result<(SocketAddr, Result<()>), JoinError>) {
        if let Ok((peer, Err(error))) = ended {
            self.complain(peer, &error);
        }
    }

    /// Kafka's protocol cannot say why a connection is closed, so the log does.
    fn complain(&mut self, peer: SocketAddr, error: &Error) {
        let is_routine = error.kind() == ErrorKind::Unavailable;
        if is_routine || self.warned.is_some_and(|warned| warned.elapsed() < WARN_EVERY) {
            tracing::debug!(%peer, reason = error.message(), "closed a Kafka connection");
        } else {
            self.warned = Some(Instant::now());
            tracing::warn!(%peer, reason = error.message(), "closed a Kafka connection");
        }
    }
}
