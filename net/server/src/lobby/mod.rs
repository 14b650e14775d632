//! The node itself, apart from its shards. It answers with no shard open, and without etcd.

mod calls;
mod guest;
mod services;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use strandlog_engine::catalog::Change;
use strandlog_engine::signal::Gate;
use strandlog_model::Error;
use strandlog_model::cluster::ClusterStatus;

use self::guest::Guest;
use self::services::Loads;
pub(crate) use self::services::Services;
use crate::accept::Admitted;
use crate::access::Denials;
use crate::core::Core;

/// The clients that it takes, and the most sockets that may have yet to say hello. Peers are extra.
const GUESTS: usize = 1024;

pub(crate) struct Lobby {
    guests: RefCell<BTreeMap<u64, Weak<Guest>>>,
    /// Those of them that have not said hello.
    strangers: RefCell<BTreeSet<u64>>,
    arrivals: Cell<u64>,
    denials: Denials,
    loads: Loads,
    /// One look at etcd serves all who wait. The last is kept, with the time at which it began.
    looking: Gate,
    seen: RefCell<Option<(Instant, Arc<ClusterStatus>)>>,
}

impl Default for Lobby {
    fn default() -> Self {
        let (guests, strangers, arrivals, denials, loads, seen) = Default::default();
        Self { guests, strangers, arrivals, denials, loads, looking: Gate::new(1), seen }
    }
}

/// Serves a socket that has asked for the lobby, or only tells one of its `refusal`.
pub(crate) fn receive(core: &Rc<Core>, socket: Admitted, refusal: Option<Error>) {
    let lobby = &core.lobby;
    let number = lobby.arrivals.replace(lobby.arrivals.get() + 1);
    let guest = Rc::new(Guest::new(core.clone(), number, socket));
    match refusal {
        Some(_) => guest.close(refusal),
        None => {
            lobby.guests.borrow_mut().insert(number, Rc::downgrade(&guest));
            lobby.strangers.borrow_mut().insert(number);
            lobby.make_way(core.post.descriptors.strangers.min(GUESTS));
        }
    }
    core.tasks.spawn(guest.run());
}

impl Lobby {
    fn guests(&self) -> Vec<Rc<Guest>> {
        self.guests.borrow().values().filter_map(Weak::upgrade).collect()
    }

    /// Where there are more strangers than `most`, the oldest makes way.
    fn make_way(&self, most: usize) {
        let oldest = self.strangers.borrow().first().copied();
        let oldest = oldest.filter(|_| self.strangers.borrow().len() > most);
        let oldest = oldest.and_then(|number| self.guests.borrow().get(&number)?.upgrade());
        let message = "the client was slow to say hello while others waited";
        oldest.inspect(|it| it.close(Some(Error::unavailable(message))));
    }

    fn unlist(&self, number: u64) {
        self.guests.borrow_mut().remove(&number);
        self.strangers.borrow_mut().remove(&number);
    }

    /// Follows changes that the process's catalog already has.
    pub fn follow(&self, changes: &[Change]) {
        if changes.iter().any(|change| matches!(change, Change::DeleteToken { .. })) {
            self.guests().iter().for_each(|guest| guest.close_if_revoked());
        }
    }
}
