//! Strandlog's HTTP port, on a thread beside the cores.
//!
//! It listens from before the shards recover until after they stop, so that a probe can tell a
//! server that is not ready from one that is dead.

mod listener;
mod metrics;
mod problem;
mod routes;

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustls::ServerConfig;
use strandlog_model::{Error, Result};
use strandlog_server::Handle;
use tokio::sync::{oneshot, watch};

/// The files and sockets that it may have open.
pub const OPEN_FILES: usize = listener::CONNECTIONS + 8;

/// Where the server is in its life.
#[derive(Clone)]
pub enum Phase {
    /// Its shards are recovering.
    Starting,
    /// It takes clients.
    Serving(Handle),
    /// It is making all durable.
    Stopping,
}

/// The port. Dropping it closes it.
pub struct Http {
    phase: watch::Sender<Phase>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Http {
    /// Serves `listener`, over `tls` if there is that.
    pub fn start(listener: TcpListener, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        let failed = |error| Error::io("serve HTTP", &error);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(failed)?;
        let listener = listener.set_nonblocking(true).and_then(|()| {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)
        });
        let (listener, phase) = match listener {
            Ok(listener) => (listener, watch::Sender::new(Phase::Starting)),
            Err(error) => {
                // The caller may be inside a runtime, where another must not be dropped.
                runtime.shutdown_background();
                return Err(failed(error));
            }
        };
        let (routes, (stop, stopped)) = (routes::all(phase.subscribe()), oneshot::channel());
        let run = move || {
            runtime.spawn(listener::serve(listener, tls, routes));
            runtime.block_on(stopped).ok();
        };
        let thread = std::thread::Builder::new().name("http".to_owned()).spawn(run);
        Ok(Self { phase, running: Some((stop, thread.map_err(failed)?)) })
    }

    /// Has it answer as a server in `phase` does.
    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
