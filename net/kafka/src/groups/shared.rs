//! What all connections share: the coordinator with its clock, and the order of commits.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use strandlog_model::TenantId;
use strandlog_model::sync::lock;
use tokio::sync::{Notify, OwnedMutexGuard, oneshot};
use tokio::time::{sleep, timeout_at};

use super::LIMITS;
use super::coordinator::{Answer, Coordinator, Name, Ticket};
use super::mandate::{self, Mandate};
use crate::cluster::Cluster;

const BETWEEN_WARNINGS: Duration = Duration::from_secs(1);
/// How often a cluster's gateway looks for groups that it has lost.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// A gateway's groups. It has to be made inside the runtime.
pub(crate) struct Groups {
    desk: Arc<Mutex<Desk>>,
    /// Rung when the first timer has become an earlier one, and at the end.
    bell: Arc<Notify>,
    turns: Mutex<HashMap<TenantId, Weak<tokio::sync::Mutex<()>>>>,
    quiet_until: Mutex<Instant>,
    /// In a cluster.
    mandate: Option<Arc<Mandate>>,
}

struct Desk {
    coordinator: Coordinator,
    waiters: HashMap<Ticket, oneshot::Sender<Answer>>,
    tickets: u64,
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.bell.notify_one();
    }
}

impl Groups {
    pub fn new(cluster: Option<Arc<dyn Cluster>>) -> Self {
        let desk =
            Desk { coordinator: Coordinator::new(LIMITS), waiters: HashMap::new(), tickets: 0 };
        let (desk, bell) = (Arc::new(Mutex::new(desk)), Arc::new(Notify::new()));
        tokio::spawn(keep_time(Arc::downgrade(&desk), bell.clone()));
        let mandate = cluster.map(|cluster| Arc::new(Mandate::new(cluster)));
        if let Some(mandate) = mandate.clone() {
            tokio::spawn(follow(Arc::downgrade(&desk), mandate));
        }
        Self { desk, bell, turns: Mutex::default(), quiet_until: Instant::now().into(), mandate }
    }

    pub(super) fn mandate(&self) -> Option<&Mandate> {
        self.mandate.as_deref()
    }

    /// Checks that this gateway coordinates the group `name`. If not, it keeps nothing of it.
    pub(super) fn check_mandate(&self, name: &Name) -> Result<(), ResponseError> {
        let checked = self.mandate().map_or(Ok(()), |mandate| mandate.check(name));
        checked.inspect_err(|_| self.with(|coordinator, now| coordinator.give_up(name, now)))
    }

    /// Lets `act` use the coordinator, at the time that it is given.
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Coordinator, Instant) -> T) -> T {
        self.at_desk(|desk| act(&mut desk.coordinator, Instant::now()))
    }

    /// Has `ask` hand the coordinator a request, and waits for the answer to that.
    pub(super) async fn ask(&self, ask: impl FnOnce(&mut Coordinator, Ticket, Instant)) -> Answer {
        let (sender, answer) = oneshot::channel();
        self.at_desk(|desk| {
            desk.tickets += 1;
            desk.waiters.insert(Ticket(desk.tickets), sender);
            ask(&mut desk.coordinator, Ticket(desk.tickets), Instant::now());
        });
        answer.await.unwrap_or(Answer::Refused(ResponseError::CoordinatorNotAvailable))
    }

    /// The right to change `tenant`'s commits. It is held from a commit's fencing until that has
    /// its place in the client's queue, or a member could be overtaken by its own successor:
    ///
    /// ```text
    /// old member   passes the fence . . . . . . . . . . . . . . . . . . . . . . writes 10
    /// new member                      joins, syncs, passes the fence, writes 20
    /// ```
    pub(super) async fn turn(&self, tenant: TenantId) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            if turns.len() == turns.capacity() {
                turns.retain(|_, turn| turn.strong_count() > 0);
            }
            let known = turns.entry(tenant).or_default();
            let turn = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&turn);
            turn
        };
        turn.lock_owned().await
    }

    /// Logs the cause of a refusal whose answer has only a code, unless one was logged just now.
    pub(super) fn warn(&self, tenant: TenantId, cause: impl Display) {
        let (now, mut quiet_until) = (Instant::now(), lock(&self.quiet_until));
        if now >= *quiet_until {
            *quiet_until = now + BETWEEN_WARNINGS;
            tracing::warn!(tenant = tenant.0, %cause, "a request of a Kafka group failed");
        }
    }

    fn at_desk<T>(&self, act: impl FnOnce(&mut Desk) -> T) -> T {
        let mut desk = lock(&self.desk);
        let before = desk.coordinator.next_timer();
        let outcome = act(&mut desk);
        desk.hand_out();
        if desk.coordinator.next_timer().is_some_and(|it| before.is_none_or(|before| it < before)) {
            self.bell.notify_one();
        }
        outcome
    }
}

impl Desk {
    fn hand_out(&mut self) {
        for (ticket, answer) in self.coordinator.take_answers() {
            // A member that has hung up stays one until its session ends.
            if let Some(waiter) = self.waiters.remove(&ticket) {
                _ = waiter.send(answer);
            }
        }
    }
}

async fn keep_time(desk: Weak<Mutex<Desk>>, bell: Arc<Notify>) {
    while let Some(next) = desk.upgrade().map(|desk| {
        let mut desk = lock(&desk);
        desk.coordinator.tick(Instant::now());
        desk.hand_out();
        desk.coordinator.next_timer()
    }) {
        match next {
            Some(next) => _ = timeout_at(next.into(), bell.notified()).await,
            None => bell.notified().await,
        }
    }
}

/// Drops the groups that have gone to another gateway, and all of them with the lease. Their
/// members' places are then another coordinator's to give, also if the group comes back.
async fn follow(desk: Weak<Mutex<Desk>>, mandate: Arc<Mandate>) {
    let mut known = None;
    loop {
        sleep(BETWEEN_LOOKS).await;
        let (Some(desk), status) = (desk.upgrade(), mandate.cluster.status().ok()) else { return };
        let present = status.as_deref().map(mandate::lineup);
        if present == known {
            continue;
        }
        mandate.note_change(present.as_ref());
        known = present;
        let mut desk = lock(&desk);
        let is_lost = |name: &&Name| status.as_ref().is_none_or(|it| !mandate::is_own(it, name));
        for name in desk.coordinator.names().filter(is_lost).cloned().collect::<Vec<_>>() {
            desk.coordinator.give_up(&name, Instant::now());
        }
        desk.hand_out();
    }
}
