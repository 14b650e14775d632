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
use strandlog_model::Timestamp;

use super::Trace;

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
    /// The nanoseconds by which the wall clock has jumped, in all.
    skew: Cell<i64>,
    /// The latest time that it has jumped from.
    peak: Cell<Timestamp>,
    /// Who sleeps until when, in the order they lay down.
    sleepers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    sleeps: Cell<u64>,
}

/// A place among the clock's sleepers.
struct Bed(Rc<Clock>, (Duration, u64));

impl Bed {
    fn poll(&self, context: &Context<'_>) -> Poll<()> {
        let Self(clock, place) = self;
        if clock.uptime.get() >= place.0 {
            return Poll::Ready(());
        }
        clock.sleepers.borrow_mut().insert(*place, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        self.0.sleepers.borrow_mut().remove(&self.1);
    }
}

/// The executor, the clocks and the dice of one run.
pub struct Thread {
    /// What has happened on it.
    pub trace: Trace,
    random: RefCell<fastrand::Rng>,
    clock: Rc<Clock>,
    tasks: RefCell<BTreeMap<u64, (LocalBoxFuture<'static, ()>, Waker)>>,
    spawned: Cell<u64>,
    woken: Woken,
}

impl Thread {
    /// A thread with no tasks, all of whose choices follow from `seed`.
    pub fn new(seed: u64) -> Rc<Self> {
        let (trace, clock, tasks, spawned, woken) = Default::default();
        let random = RefCell::new(fastrand::Rng::with_seed(seed));
        Rc::new(Self { trace, random, clock, tasks, spawned, woken })
    }

    /// Prints an event with its time. Call it through [`crate::say`].
    pub fn say(&self, words: std::fmt::Arguments<'_>) {
        println!("{:12.6} {words}", self.uptime().as_secs_f64());
    }

    /// Any number below `limit`.
    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    /// True once in so many calls, and never for 0.
    pub fn one_in(&self, odds: usize) -> bool {
        odds > 0 && self.below(odds) == 0
    }

    /// Any one of `choices`.
    pub fn choose<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// A number up to `most`, with each order of magnitude as likely as the next.
    pub fn up_to(&self, most: usize) -> usize {
        let halvings = self.below(most.max(1).ilog2() as usize + 1);
        self.below((most >> halvings) + 1)
    }

    /// As [`Thread::up_to`], in whole microseconds.
    pub fn span(&self, most: Duration) -> Duration {
        Duration::from_micros(self.up_to(most.as_micros() as usize) as u64)
    }

    /// A place in `bytes`, mostly one that is not padding.
    pub fn telling_byte(&self, bytes: &[u8]) -> usize {
        let any = || self.below(bytes.len());
        (0..400)
            .map(|_| any())
            .find(|&at| bytes[at] != 0)
            .filter(|_| !self.one_in(8))
            .unwrap_or_else(any)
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

    /// Runs `future` to its end, and moves the clock whenever all tasks wait for it.
    #[track_caller]
    pub fn finish_in_time<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, deadline) = (pin!(future), self.uptime() + Duration::from_secs(3600));
        loop {
            if let Some(value) = self.attempt(future.as_mut()) {
                return value;
            }
            let wait = self.until_alarm().filter(|_| self.uptime() < deadline);
            self.advance(wait.expect("the call waits for something that will not happen"));
        }
    }

    /// Moves both clocks in one leap. No task runs.
    pub fn advance(&self, span: Duration) {
        self.clock.uptime.set(self.uptime() + span);
        let mut sleepers = self.clock.sleepers.borrow_mut();
        while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= self.uptime())
        {
            due.remove().wake();
        }
    }

    /// How long it is until a sleep ends, if any task sleeps.
    pub fn until_alarm(&self) -> Option<Duration> {
        self.clock.sleepers.borrow().keys().next().map(|&(due, _)| due - self.uptime())
    }

    /// Moves the wall clock alone, forwards or back.
    pub fn jump(&self, nanos: i64) {
        self.clock.peak.set(self.latest());
        self.clock.skew.update(|skew| skew + nanos);
    }

    /// The latest time that the wall clock has ever shown.
    pub fn latest(&self) -> Timestamp {
        self.now().max(self.clock.peak.get())
    }

    /// Ends every task where it stands.
    pub fn kill(&self) {
        drop(self.tasks.take());
    }
}

impl Runtime for Thread {
    fn now(&self) -> Timestamp {
        Timestamp(START.0 + self.clock.skew.get()).after(self.uptime())
    }

    fn uptime(&self) -> Duration {
        self.clock.uptime.get()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn sleep(&self, span: Duration) -> LocalBoxFuture<'static, ()> {
        self.clock.sleeps.update(|sleeps| sleeps + 1);
        let bed = Bed(self.clock.clone(), (self.uptime() + span, self.clock.sleeps.get()));
        Box::pin(poll_fn(move |context| bed.poll(context)))
    }

    fn pause(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.delay())
    }

    fn spawn(&self, _: Priority, task: LocalBoxFuture<'static, ()>) {
        self.spawned.set(self.spawned.get() + 1);
        self.tasks.borrow_mut().insert(self.spawned.get(), (task, self.waker(self.spawned.get())));
    }
}
