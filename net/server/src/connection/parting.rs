//! How connections end when their shard leaves a node of a cluster, or can no longer be trusted there.
//!
//! A refusal would be final, and an unknown outcome would stay unknown. So a client is told neither:
//! its connection ends, and it resends to the next owner, which knows its producer's numbers.

use std::rc::Rc;

use strandlog_engine::Group;
use strandlog_model::cluster::NodeState;
use strandlog_model::{Error, ErrorKind, Result};

use super::{Connection, Stream};
use crate::seat::Seat;

impl Connection {
    /// Ends it at once. What it has not yet sent stays unsaid, and the client is told `why`.
    pub(super) fn cut(&self, why: Error) {
        if !self.is_cut.replace(true) {
            self.close(Some(why.clone()));
            self.outbox.end_with(Some(why));
        }
    }

    /// Cuts it if its shard may be another node's by now.
    #[inline]
    pub(super) fn cut_if_stale(&self) {
        if self.seat.post.cluster.is_some()
            && !self.is_cut.get()
            && let Err(why) = self.seat.check_serving()
        {
            self.cut(why);
        }
    }

    /// Cuts it, and says so, if `error` comes of trouble with the store that the next owner may not have.
    pub(super) fn leaves_to_next_owner(&self, error: &Error) -> bool {
        use ErrorKind::{DiskFull, Failed, OutcomeUnknown};
        let leaves =
            matches!(error.kind(), OutcomeUnknown | Failed | DiskFull) && self.seat.may_move();
        if leaves {
            self.cut(self.seat.post.given_up(self.seat.id(), error));
        }
        leaves
    }

    /// Whether a call or a batch is under way that has not got as far as the outbox.
    pub(super) fn is_working(&self) -> bool {
        self.calls.get() > 0 || self.appends.is_busy()
    }

    pub async fn until_finished(&self) {
        self.changed.until(|| !self.is_working()).await;
    }

    /// Tells whoever waits for the end of its work.
    pub(super) fn note_finished(&self) {
        self.changed.notify();
        if self.closed.get() {
            self.outbox.stir();
        }
    }
}

impl Seat {
    /// Fails if another node may have the shard, or if it can store nothing more here.
    pub fn check_serving(&self) -> Result<()> {
        self.post.check_lease()?;
        let failure = self.post.cluster.as_ref().and_then(|_| self.shard.failure());
        failure.map_or(Ok(()), |failure| Err(self.post.given_up(self.id(), &failure)))
    }

    /// Whether it is leaving, or will because only this node has lost the store.
    fn may_move(&self) -> bool {
        let Some(status) = self.post.cluster.as_ref().map(|cluster| cluster.status()) else {
            return false;
        };
        let mut others = status.nodes.iter().filter(|node| node.address != status.node);
        self.is_leaving.get()
            || (self.shard.is_upload_stalled() && others.any(|it| it.state == NodeState::Serving))
    }

    /// Gives its consumers nothing more, so that they can settle what they hold. Gives their groups.
    pub fn stop_deliveries(&self) -> Vec<Rc<Group>> {
        self.is_leaving.set(true);
        let mut groups = Vec::new();
        for connection in self.connections() {
            for stream in connection.streams.borrow().values() {
                if let Stream::Consumer(consumer) = stream {
                    consumer.throttle(0);
                    groups.push(consumer.group().clone());
                }
            }
        }
        groups
    }

    /// Cuts the connections whose work a handover could not wait for.
    pub fn cut_unfinished(&self) {
        let late = Error::unavailable("it was handed over before a call had ended");
        let why = self.post.given_up(self.id(), &late);
        self.connections().iter().filter(|it| it.is_working()).for_each(|it| it.cut(why.clone()));
    }

    /// Cuts all connections, and has the shard store nothing more.
    pub fn abandon(&self, cause: &Error) {
        let why = self.post.given_up(self.id(), cause);
        self.is_leaving.set(true);
        self.connections().iter().for_each(|connection| connection.cut(why.clone()));
        self.close(why.clone());
        self.shard.abandon(why);
    }
}
