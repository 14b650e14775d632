//! Groups: per-record acknowledgement in key order. `docs/groups.md` explains the algorithm.
//!
//! The [`ledger`] and its [`marks`] and [`holders`] decide everything and do no
//! I/O. The [`driver`] feeds them records and time, and [`store`] logs what changed.

mod admin;
mod ahead;
mod consumer;
mod doubt;
mod driver;
mod endings;
mod exclusive;
mod filtering;
mod gaps;
mod holders;
mod ledger;
mod marks;
mod mend;
mod progress;
mod ready;
mod removal;
mod reset;
mod retry;
mod sheet;
mod store;
mod tails;
mod thinning;
mod timers;
mod waits;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use strandlog_model::{Error, ErrorKind, GroupId, GroupInfo, Offset, Result, TenantId};

pub use self::consumer::{Consumer, Leaving};
pub use self::holders::{Handout, Parcel};
pub(crate) use self::thinning::{Thinned, thin_delta};
pub use self::waits::Wait;
use self::{ahead::Ahead, ledger::Ledger, progress::Progress, retry::Timer, sheet::Window};
pub(crate) use self::{mend::Mending, store::holds_back};
use crate::Ticket;
use crate::shard::Parts;
use crate::signal::{Gate, Signal};
use crate::stages::Filters;
use crate::topic::Topic;

/// How many on a shard share the memory for groups.
#[derive(Debug, Default)]
pub(crate) struct Shares {
    pub consumers: Cell<usize>,
    /// Groups that have a consumer.
    pub groups: Cell<usize>,
    pub waits: waits::Waits,
}

/// One shard's part of a group.
pub struct Group {
    parts: Rc<Parts>,
    tenant: TenantId,
    info: RefCell<Arc<GroupInfo>>,
    /// Its topic, once that exists.
    topic: RefCell<Option<Rc<Topic>>>,
    pub(crate) filters: RefCell<Option<Rc<Filters>>>,
    ledger: RefCell<Ledger>,
    window: RefCell<Window>,
    ahead: RefCell<Ahead>,
    /// The changed retries that the next delta will carry, encoded.
    unlogged: RefCell<Vec<u8>>,
    /// The ticket of the last delta.
    logged: Cell<Ticket>,
    /// No timer that is still to fire sorts before this.
    next_timer: Cell<Option<Timer>>,
    /// The timers whose records are on their way to the dead-letter topic, and their bytes.
    /// A record that is retried and fails again meanwhile has a new timer, which must fire too.
    letters: RefCell<(BTreeSet<Timer>, usize)>,
    /// How many matching records lie between the cursor and some offset.
    counted: Cell<(Offset, u64)>,
    /// While it follows what the topic has hidden: how far it has come, and whether to start again then.
    expiry: Cell<Option<(Offset, bool)>>,
    /// The handles of consumers that are open.
    handles: Cell<usize>,
    /// Why it takes no more consumers.
    ended: RefCell<Option<Error>>,
    /// Held by whoever reads records on the ledger's behalf, so that the cursor,
    /// the window and the heads that are not out stay as they are meanwhile.
    turn: Gate,
    /// Tells the driver to look again.
    stirred: Cell<bool>,
    changed: Signal,
}

impl Group {
    pub(crate) fn new(parts: Rc<Parts>, tenant: TenantId, info: Arc<GroupInfo>) -> Self {
        Self {
            parts,
            tenant,
            ledger: RefCell::new(Ledger::new(info.settings.clone(), Progress::at_start_of(&info))),
            info: RefCell::new(info),
            topic: RefCell::default(),
            filters: RefCell::default(),
            window: RefCell::default(),
            ahead: RefCell::default(),
            unlogged: RefCell::default(),
            logged: Cell::default(),
            next_timer: Cell::default(),
            letters: RefCell::default(),
            counted: Cell::default(),
            expiry: Cell::default(),
            handles: Cell::default(),
            ended: RefCell::default(),
            turn: Gate::new(1),
            stirred: Cell::default(),
            changed: Signal::default(),
        }
    }

    pub(crate) fn id(&self) -> GroupId {
        self.info.borrow().id
    }

    pub(crate) fn tenant(&self) -> TenantId {
        self.tenant
    }

    /// Its name, pattern and settings.
    pub fn info(&self) -> Arc<GroupInfo> {
        self.info.borrow().clone()
    }

    fn topic(&self) -> Option<Rc<Topic>> {
        self.topic.borrow().clone()
    }

    /// Takes `topic` as its own if its pattern names it, and says whether it did.
    pub(crate) fn bind(self: &Rc<Self>, topic: &Rc<Topic>) -> bool {
        let own = topic.tenant == self.tenant && topic.info().name == self.info().pattern.topic();
        if own {
            self.topic.replace(Some(topic.clone()));
            topic.add_group(self);
            self.stir();
        }
        own
    }

    /// Has its topic keep nothing more for it.
    pub(crate) fn unbind(&self) {
        self.topic().into_iter().for_each(|topic| topic.remove_group(self));
    }

    pub(crate) fn set_info(&self, info: Arc<GroupInfo>) {
        self.change(|ledger| {
            if ledger.settings.exclusive != info.settings.exclusive {
                let message = format!("the group {:?} changed whether it is exclusive", info.name);
                ledger.dismiss_all(&Error::new(ErrorKind::Moved, message));
            }
            ledger.settings = info.settings.clone();
        });
        self.info.replace(info);
    }

    /// Dismisses its consumers with `reason`, and stops its driver.
    pub(crate) fn end(&self, reason: Error) {
        self.change(|ledger| ledger.dismiss_all(&reason));
        self.end_waits(&reason);
        self.ended.replace(Some(reason));
    }

    fn check_open(&self) -> Result<()> {
        self.ended.borrow().clone().map_or(Ok(()), Err)
    }

    /// Changes the ledger. What that does to retries reaches the index in the same
    /// step, so that no checkpoint can fall between the two.
    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.borrow_mut();
        let result = change(&mut ledger);
        self.tell_waiters(&mut ledger);
        for (offset, retry) in ledger.retries.drain(..) {
            self.store_retry(offset, retry.as_ref());
        }
        let counters = &self.parts.files.counters;
        let tally = std::mem::take(&mut ledger.tally);
        counters.records_delivered.add(tally.delivered);
        counters.records_acked.add(tally.acked);
        counters.attempts_failed.add(tally.failed);
        self.stir();
        result
    }

    fn stir(&self) {
        if !self.stirred.replace(true) {
            self.changed.notify();
        }
    }
}
