//! An executor that polls its tasks in a seeded order, and a clock that only a test moves.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::host::{Priority, Runtime};
use strandlog_engine::signal::Signal;
use strandlog_model::Timestamp;

/// The wall clock when a test starts.
const START: Timestamp = Timestamp(1_700_000_000_000_000_000);
/// More polls than any wait takes, unless a task spins.
const POLLS: usize = 2_000_000;
/// The task that [`Thread::finish`] runs.
const CALLER: u64 = 0;

type Woken = Arc<Mutex<BTreeSet<u64>>>;

struct Alarm(u64, Woken);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().insert(self.0);
    }
}

#[derive(Default)]
struct Clock {
    uptime: Cell<Duration>,
    moved: Signal,
}

pub struct Thread {
    random: RefCell<fastrand::Rng>,
    clock: Rc<Clock>,
    tasks: RefCell<BTreeMap<u64, (LocalBoxFuture<'static, ()>, Waker)>>,
    spawned: Cell<u64>,
    woken: Woken,
}

impl Thread {
    pub fn new(seed: u64) -> Rc<Self> {
        let (clock, tasks, spawned, woken) = Default::default();
        let random = RefCell::new(fastrand::Rng::with_seed(seed));
        Rc::new(Self { random, clock, tasks, spawned, woken })
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    /// Ends after a few polls, and now and then after many, so that operations overtake each other.
    pub fn delay(&self) -> impl Future<Output = ()> + use<> {
        let mut polls = self.below(if self.below(16) == 0 { 40 } else { 3 });
        poll_fn(move |context| {
            let Some(left) = polls.checked_sub(1) else { return Poll::Ready(()) };
            polls = left;
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    fn waker(&self, task: u64) -> Waker {
        let waker = Waker::from(Arc::new(Alarm(task, self.woken.clone())));
        waker.wake_by_ref();
        waker
    }

    fn pick(&self) -> Option<u64> {
        let mut woken = self.woken.lock().unwrap();
        let task = *woken.iter().nth(self.below(woken.len().max(1)))?;
        woken.take(&task)
    }

    fn poll(&self, task: u64) {
        let Some((mut future, waker)) = self.tasks.borrow_mut().remove(&task) else { return };
        if future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.borrow_mut().insert(task, (future, waker));
        }
    }

    /// Polls tasks at most so often. Says whether they came to rest.
    pub fn run(&self, polls: usize) -> bool {
        (0..polls).any(|_| self.pick().map(|task| self.poll(task)).is_none())
    }

    /// Runs until every task waits for the clock or for the test.
    pub fn settle(&self) {
        assert!(self.run(POLLS), "a task never comes to rest");
    }

    /// Runs `future` among the tasks. Gives `None` if it still waits when all have come to rest.
    pub fn attempt<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, waker) = (pin!(future), self.waker(CALLER));
        for _ in 0..POLLS {
            match self.pick()? {
                CALLER => match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(value) => return Some(value),
                    Poll::Pending => {}
                },
                task => self.poll(task),
            }
        }
        panic!("a task never comes to rest");
    }

    /// Runs `future` to its end, which must not depend on the clock.
    #[track_caller]
    pub fn finish<T>(&self, future: impl Future<Output = T>) -> T {
        self.attempt(future).expect("the call waits for something that will not happen")
    }

    /// Moves both clocks in one leap. No task runs.
    pub fn advance(&self, span: Duration) {
        self.clock.uptime.set(self.uptime() + span);
        self.clock.moved.notify();
    }

    /// Ends every task where it stands.
    pub fn kill(&self) {
        drop(self.tasks.take());
    }
}

impl Runtime for Thread {
    fn now(&self) -> Timestamp {
        START.after(self.uptime())
    }

    fn uptime(&self) -> Duration {
        self.clock.uptime.get()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn sleep(&self, span: Duration) -> LocalBoxFuture<'static, ()> {
        let (clock, due) = (self.clock.clone(), self.uptime() + span);
        Box::pin(async move { clock.moved.until(|| clock.uptime.get() >= due).await })
    }

    fn pause(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.delay())
    }

    fn spawn(&self, _: Priority, task: LocalBoxFuture<'static, ()>) {
        self.spawned.set(self.spawned.get() + 1);
        self.tasks.borrow_mut().insert(self.spawned.get(), (task, self.waker(self.spawned.get())));
    }
}
