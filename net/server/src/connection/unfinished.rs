//! Frames that have begun to arrive and that no append credit pays for.
//!
//! Each is small, but thousands of connections could each leave one unfinished.
//! When they hold too much, the connection with the oldest is closed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use strandlog_model::{Error, ErrorKind};

use super::Connection;

/// What a shard's unfinished frames may hold however small its budget: more than the largest module.
const LEAST: usize = 3 << 20;

#[derive(Default)]
pub(crate) struct Unfinished {
    /// Each one's connection and size, oldest first.
    frames: RefCell<BTreeMap<u64, (Weak<Connection>, usize)>>,
    bytes: Cell<usize>,
    serial: Cell<u64>,
}

/// Counts a frame until it is dropped.
pub(super) struct Charge<'a>(&'a Unfinished, u64);

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

impl Unfinished {
    fn remove(&self, serial: u64) -> Option<Rc<Connection>> {
        let (connection, size) = self.frames.borrow_mut().remove(&serial)?;
        self.bytes.set(self.bytes.get() - size);
        connection.upgrade()
    }

    fn oldest(&self) -> Option<u64> {
        self.frames.borrow().keys().next().copied()
    }
}

impl Connection {
    /// Notes that it waits for the rest of a frame of `size`.
    pub(super) fn charge(self: &Rc<Self>, size: usize) -> Charge<'_> {
        let all = &self.seat.unfinished;
        let serial = all.serial.replace(all.serial.get() + 1);
        all.frames.borrow_mut().insert(serial, (Rc::downgrade(self), size));
        all.bytes.set(all.bytes.get() + size);
        let most = (self.shard().options().budget.connections / 2).max(LEAST);
        while let Some(oldest) = all.oldest().filter(|_| all.bytes.get() > most) {
            let message = "the client left a frame unfinished while others needed the memory";
            all.remove(oldest)
                .inspect(|slow| slow.close(Some(Error::new(ErrorKind::TimedOut, message))));
        }
        Charge(all, serial)
    }
}
