//! The clients that were refused for their token.

use std::cell::Cell;
use std::time::{Duration, Instant};

use strandlog_model::{Error, ErrorKind};

use crate::connection::Socket;

/// A flood of bad tokens must not flood the log.
const WARN_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Denials {
    pub count: Cell<u64>,
    /// When one was last logged.
    warned: Cell<Option<Instant>>,
}

impl Denials {
    /// Notes `error`, which has refused a hello, if it is such a refusal.
    pub fn note(&self, socket: &Socket, error: &Error) {
        if error.kind() != ErrorKind::Denied {
            return;
        }
        self.count.set(self.count.get() + 1);
        if self.warned.get().is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
            self.warned.set(Some(Instant::now()));
            tracing::warn!(peer = socket.peer(), reason = error.message(), "refused a client");
        }
    }
}
