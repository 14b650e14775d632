//! Waiting between the tasks of one thread, with no atomics.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

/// Tells waiting tasks that some state has changed.
#[derive(Debug, Default)]
pub struct Signal(RefCell<Slab<Option<Waker>>>);

impl Signal {
    /// Has every waiting task check its condition again.
    pub fn notify(&self) {
        let mut waiters = self.0.borrow_mut();
        if !waiters.is_empty() {
            waiters.iter_mut().filter_map(|(_, waker)| waker.take()).for_each(Waker::wake);
        }
    }

    /// Waits until `check` gives a value.
    pub async fn wait<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let mut place = Place { signal: self, index: None };
        poll_fn(|context| {
            if let Some(value) = check() {
                return Poll::Ready(value);
            }
            let mut waiters = self.0.borrow_mut();
            let index = *place.index.get_or_insert_with(|| waiters.insert(None));
            waiters[index] = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Waits until `check` holds.
    pub async fn until(&self, mut check: impl FnMut() -> bool) {
        self.wait(|| check().then_some(())).await;
    }
}

struct Place<'a> {
    signal: &'a Signal,
    index: Option<usize>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(index) = self.index {
            let mut waiters = self.signal.0.borrow_mut();
            waiters.remove(index);
            if waiters.is_empty() {
                // Or a past crowd would slow every later notification.
                waiters.clear();
            }
        }
    }
}

/// Lets a fixed number of tasks through at a time, in the order they came.
#[derive(Debug)]
pub struct Gate {
    free: Cell<usize>,
    /// Those who wait, by their number. Only the first is ever woken.
    queue: RefCell<BTreeMap<u64, Waker>>,
    arrivals: Cell<u64>,
}

/// A task's place in, or in front of, a [`Gate`].
#[derive(Debug)]
pub struct Turn<'a> {
    gate: &'a Gate,
    waiting: Option<u64>,
}

impl Gate {
    /// A gate for `width` tasks.
    pub fn new(width: usize) -> Self {
        Self { free: Cell::new(width), queue: RefCell::default(), arrivals: Cell::new(0) }
    }

    /// Whether a task would be let through at once.
    #[inline]
    pub fn is_free(&self) -> bool {
        self.free.get() > 0 && self.queue.borrow().is_empty()
    }

    /// Waits for a turn, which lasts until it is dropped.
    pub async fn enter(&self) -> Turn<'_> {
        let number = self.arrivals.replace(self.arrivals.get() + 1);
        let mut turn = Turn { gate: self, waiting: Some(number) };
        poll_fn(|context| {
            let mut queue = self.queue.borrow_mut();
            if self.free.get() > 0 && queue.keys().next().is_none_or(|&first| first == number) {
                queue.remove(&number);
                return Poll::Ready(());
            }
            queue.insert(number, context.waker().clone());
            Poll::Pending
        })
        .await;
        self.free.set(self.free.get() - 1);
        turn.waiting = None;
        self.wake_first();
        turn
    }

    fn wake_first(&self) {
        if let Some(first) = self.queue.borrow().values().next().filter(|_| self.free.get() > 0) {
            first.wake_by_ref();
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        match self.waiting {
            Some(number) => _ = self.gate.queue.borrow_mut().remove(&number),
            None => self.gate.free.set(self.gate.free.get() + 1),
        }
        self.gate.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_gate_serves_in_order_and_forgets_those_who_leave() {
        let gate = Gate::new(1);
        let first = gate.enter().now_or_never().unwrap();
        let [mut second, mut third, mut fourth] = [(); 3].map(|()| Box::pin(gate.enter()));
        for waiter in [&mut second, &mut third, &mut fourth] {
            assert!(waiter.now_or_never().is_none());
        }
        drop((first, second));
        assert!((&mut fourth).now_or_never().is_none());
        drop(third.now_or_never().unwrap());
        assert!(fourth.now_or_never().is_some());
    }
}
