//! The task behind a link: it connects whenever that is needed, and has each socket served.

use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, ShardId};
use tokio::time::{Instant, sleep};

use super::dial::jitter;
use super::session::{Ended, Session};
use super::{Connection, LinkRef, runtime_gone};
use crate::hub::Hub;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LAST_BACKOFF: Duration = Duration::from_secs(1);
/// In a cluster another node may be ready, whatever this one has done.
const CLUSTER_BACKOFF: Duration = Duration::from_millis(200);

pub(super) fn spawn(hub: &Arc<Hub>, shard: ShardId, first: Option<Connection>) {
    hub.runtime.spawn(Driver { hub: hub.clone(), shard }.run(first));
}

struct Driver {
    hub: Arc<Hub>,
    shard: ShardId,
}

impl Drop for Driver {
    /// A runtime that shuts down drops its tasks, and nobody may wait on for this one.
    fn drop(&mut self) {
        let link = self.link();
        link.link.stopped.store(true, Ordering::SeqCst);
        lock(&link.link.state).disconnect(&runtime_gone());
        link.give_up(&runtime_gone());
    }
}

impl Driver {
    fn link(&self) -> LinkRef<'_> {
        self.hub.link(self.shard)
    }

    async fn run(self, mut ready: Option<Connection>) {
        let (mut backoff, mut is_refused) = (Duration::ZERO, false);
        loop {
            let found = match ready.take() {
                Some(connection) => Ok(Some(connection)),
                None if self.wait_for_work(is_refused).await => {
                    self.connect(&mut backoff, is_refused).await
                }
                None => return,
            };
            let connection = match found {
                Ok(Some(connection)) => connection,
                Ok(None) => continue,
                Err(error) => {
                    self.link().give_up(&error);
                    is_refused = true;
                    continue;
                }
            };
            is_refused = false;
            let (began, mut session) = (Instant::now(), Session::new(self.link()));
            let error = match session.serve(connection).await {
                Ok(Ended::Finished) => return,
                Ok(Ended::Moved(error, connection)) => {
                    lock(&self.link().link.state).disconnect(&error);
                    ready = Some(*connection);
                    continue;
                }
                Err(error) => error,
            };
            lock(&self.link().link.state).disconnect(&error);
            if began.elapsed() > LAST_BACKOFF {
                backoff = Duration::ZERO;
            } else if session.has_answered && error.kind() == ErrorKind::Unavailable {
                backoff = backoff.min(FIRST_BACKOFF);
            }
            self.note_absence(&error);
            self.back_off(&mut backoff).await;
        }
    }

    /// Dials for as long as a connection is needed. An error will not go away by waiting.
    async fn connect(
        &self,
        backoff: &mut Duration,
        is_refused: bool,
    ) -> Result<Option<Connection>, Error> {
        let mut search = self.hub.dialer.search(self.shard, Some(&self.hub.welcome));
        while !self.hub.is_finished() && self.has_work(is_refused) {
            let error = match search.next().await {
                Ok(connection) => return Ok(Some(connection)),
                Err(error) => error,
            };
            // Another data directory, another protocol or a bad token.
            if let ErrorKind::Failed | ErrorKind::Unsupported | ErrorKind::Denied = error.kind() {
                return Err(error);
            }
            let now = Instant::now();
            let due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
            lock(&self.link().link.state).fail_unsent(&error, due);
            self.note_absence(&error);
            // A search in a cluster keeps its own pace.
            if !self.hub.dialer.is_cluster() {
                self.back_off(backoff).await;
            }
        }
        Ok(None)
    }

    fn note_absence(&self, error: &Error) {
        let patience = self.hub.dialer.retry_for();
        self.hub.change_pipeline(|pipeline| pipeline.unreachable(self.shard, patience, error));
    }

    async fn back_off(&self, backoff: &mut Duration) {
        let longest = if self.hub.dialer.is_cluster() { CLUSTER_BACKOFF } else { LAST_BACKOFF };
        sleep(jitter(longest.min(*backoff))).await;
        *backoff = (*backoff * 2).clamp(FIRST_BACKOFF, longest);
    }

    fn has_work(&self, is_refused: bool) -> bool {
        // A client that had no connection would not hear of the nodes that replace those it knows.
        let keeps_in_touch =
            self.shard == self.hub.welcome.shard && !is_refused && self.hub.dialer.is_cluster();
        let has_unsent = lock(&self.link().link.state).has_unsent();
        keeps_in_touch || has_unsent || lock(&self.hub.pipeline).has_work(self.shard)
    }

    /// Waits until somebody needs a connection, or gives `false` once nobody ever will.
    async fn wait_for_work(&self, is_refused: bool) -> bool {
        loop {
            let changed = self.hub.pipeline_changed.notified();
            if self.hub.is_finished() {
                return false;
            }
            if self.has_work(is_refused) {
                return true;
            }
            tokio::select! {
                () = self.link().link.wake.notified() => {}
                () = changed, if self.hub.is_closed() => {}
            }
        }
    }
}
