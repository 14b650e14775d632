//! The signals that ask a command to finish cleanly.

use std::time::Duration;

use strandlog_model::{Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

/// How long a blocked write may go on after a signal.
pub const GRACE: Duration = Duration::from_secs(5);

/// SIGTERM and Ctrl-C. Once this exists, neither ends the process by itself.
pub struct Interrupts {
    terminate: Signal,
    interrupt: Signal,
}

impl Interrupts {
    /// Starts to catch them. It must be called within a runtime.
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).map_err(|error| Error::io("catch signals", &error));
        Ok(Self {
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
        })
    }

    /// Waits for the next one. Dropping the wait loses none.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// A request to finish, for a command that blocks on its output and so may never see it.
pub struct Quit(watch::Receiver<bool>);

impl Quit {
    /// Is asked by the first signal. If the process outlives that by much, it is ended.
    pub fn on_signal() -> Result<Self> {
        let (mut interrupts, (sender, receiver)) = (Interrupts::catch()?, watch::channel(false));
        tokio::spawn(async move {
            interrupts.next().await;
            sender.send_replace(true);
            _ = tokio::time::timeout(GRACE, interrupts.next()).await;
            // Stderr may well be the same blocked pipe, so nothing is said.
            std::process::exit(1);
        });
        Ok(Self(receiver))
    }

    /// Is never asked, and leaves signals to end the process.
    pub fn never() -> Self {
        Self(watch::channel(false).1)
    }

    /// Whether it has been asked. It is cheap enough for every record.
    #[inline]
    pub fn is_asked(&self) -> bool {
        self.0.has_changed().unwrap_or(false)
    }

    /// Waits until it is asked.
    pub async fn asked(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
