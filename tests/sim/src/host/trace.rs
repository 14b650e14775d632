//! What happened in a run: counts always, and a line for each event on request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

/// How often each thing happened.
pub type Counts = BTreeMap<String, u64>;

/// The record of one run.
#[derive(Default)]
pub struct Trace {
    counts: RefCell<Counts>,
    is_printing: Cell<bool>,
}

impl Trace {
    /// Counts one event.
    pub fn count(&self, name: &str) {
        self.add(name, 1);
    }

    /// Counts so many events.
    pub fn add(&self, name: &str, events: u64) {
        let mut counts = self.counts.borrow_mut();
        match counts.get_mut(name) {
            Some(count) => *count += events,
            None => _ = counts.insert(name.to_owned(), events),
        }
    }

    /// The counts so far.
    pub fn counts(&self) -> Counts {
        self.counts.borrow().clone()
    }

    /// Has every event from now on printed.
    pub fn print(&self) {
        self.is_printing.set(true);
    }

    /// Whether events are printed.
    pub fn is_printing(&self) -> bool {
        self.is_printing.get()
    }
}

/// Prints an event with its time, if the thread's trace is printed. Otherwise it evaluates nothing.
#[macro_export]
macro_rules! say {
    ($thread:expr, $($words:tt)*) => {
        if $thread.trace.is_printing() {
            $thread.say(format_args!($($words)*));
        }
    };
}
