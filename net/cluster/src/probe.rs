//! Whether this node can use the store. If it cannot and others can, they should have its shards.

use std::sync::Arc;
use std::time::Duration;

use strandlog_model::Result;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// Probes that may hang at once. Each has a thread.
const PROBES: usize = 64;
/// How long uploads may fail while probes do not. After an outage, a put may hang this long.
const STALL: Duration = Duration::from_secs(45);

pub(crate) struct Probe {
    request: Arc<dyn Fn() -> Result<()> + Send + Sync>,
    /// How long the store may be silent.
    patience: Duration,
    running: JoinSet<Result<()>>,
    next: Instant,
    unanswered_since: Option<Instant>,
    stalled_since: Option<Instant>,
    cause: Option<String>,
}

impl Probe {
    pub fn new(request: Arc<dyn Fn() -> Result<()> + Send + Sync>, patience: Duration) -> Self {
        let (running, unanswered_since, stalled_since, cause) = Default::default();
        let next = Instant::now();
        Self { request, patience, running, next, unanswered_since, stalled_since, cause }
    }

    /// Starts a probe if one is due, and says why the store is of no use, if it is not.
    pub fn trouble(&mut self, is_stalled: bool) -> Option<&str> {
        let now = Instant::now();
        while let Some(Ok(outcome)) = self.running.try_join_next() {
            self.unanswered_since = self.unanswered_since.filter(|_| outcome.is_err());
            self.cause = outcome.err().map(|error| error.to_string());
        }
        if now >= self.next && self.running.len() < PROBES {
            let request = self.request.clone();
            self.running.spawn_blocking(move || request());
            self.next = now + self.patience / 2;
            self.unanswered_since.get_or_insert(now);
        }
        let is_silent = self.unanswered_since.is_some_and(|since| now - since > self.patience);
        self.stalled_since = self.stalled_since.or(Some(now)).filter(|_| is_stalled && !is_silent);
        match self.stalled_since {
            _ if is_silent => Some(self.cause.as_deref().unwrap_or("it does not answer")),
            Some(since) if now - since > STALL => Some("it takes no uploads"),
            _ => None,
        }
    }
}
