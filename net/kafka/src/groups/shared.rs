//! What all connections share: the coordinator with its clock, and the order of commits.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use strandlog_model::TenantId;
use tokio::sync::{Notify, OwnedMutexGuard, oneshot};
use tokio::time::timeout_at;

use super::LIMITS;
use super::coordinator::{Answer, Coordinator, Ticket};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(1);

/// A gateway's groups. It has to be made inside the runtime.
pub(crate) struct Groups {
    desk: Arc<Mutex<Desk>>,
    /// Rung when the first timer has become an earlier one, and at the end.
    bell: Arc<Notify>,
    turns: Mutex<HashMap<TenantId, Weak<tokio::sync::Mutex<()>>>>,
    quiet_until: Mutex<Instant>,
}

struct Desk {
    coordinator: Coordinator,
    waiters: HashMap<Ticket, oneshot::Sender<Answer>>,
    tickets: u64,
}

impl Default for Groups {
    fn default() -> Self {
        let desk =
            Desk { coordinator: Coordinator::new(LIMITS), waiters: HashMap::new(), tickets: 0 };
        let (desk, bell) = (Arc::new(Mutex::new(desk)), Arc::new(Notify::new()));
        tokio::spawn(keep_time(Arc::downgrade(&desk), bell.clone()));
        Self { desk, bell, turns: Mutex::default(), quiet_until: Instant::now().into() }
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.bell.notify_one();
    }
}

impl Groups {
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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
