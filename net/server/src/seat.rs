//! A shard as its connections share it: their list, and the memory that they draw on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_lite::future::or;
use strandlog_engine::Shard;
use strandlog_engine::signal::{Gate, Signal};
use strandlog_model::Result;
use strandlog_model::report::Stats;
use strandlog_wire::MAX_BODY;

use crate::connection::{Connection, LINGER, Unfinished};
use crate::mail::Post;
use crate::{machine, stopping};

pub(crate) struct Seat {
    pub shard: Rc<Shard>,
    pub post: Arc<Post>,
    pub connections: RefCell<BTreeMap<u64, Weak<Connection>>>,
    pub accepted: Cell<u64>,
    /// The append credit that no connection has.
    pub free_credit: Cell<usize>,
    /// Connections that wait for credit, who get it in the order they asked.
    pub wanting: Cell<usize>,
    pub credit_queue: Gate,
    /// The bytes that wait for a socket.
    pub outgoing: Cell<usize>,
    pub unfinished: Unfinished,
    /// Fires when credit comes back or a connection goes.
    pub changed: Signal,
}

impl Seat {
    pub fn new(shard: Rc<Shard>, post: Arc<Post>) -> Self {
        Self {
            // The largest frame must fit, however small the budget.
            free_credit: Cell::new((shard.options().budget.connections / 2).max(MAX_BODY + 4096)),
            shard,
            post,
            connections: RefCell::default(),
            accepted: Cell::default(),
            wanting: Cell::default(),
            credit_queue: Gate::new(1),
            outgoing: Cell::default(),
            unfinished: Unfinished::default(),
            changed: Signal::default(),
        }
    }

    pub fn connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow().values().filter_map(Weak::upgrade).collect()
    }

    /// Whether so much waits for sockets that each connection should keep little.
    pub fn is_congested(&self) -> bool {
        self.outgoing.get() > self.shard.options().budget.connections / 2
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.shard.stats();
        let connections = self.connections.borrow().len() as u64;
        stats.shard.extend([("shards".to_owned(), 1), ("connections".to_owned(), connections)]);
        stats.process = machine::process_figures();
        stats.process.insert("messages_between_cores".to_owned(), self.post.sent());
        let requests = self.post.settings.remote.iter().flat_map(|remote| remote.figures());
        stats.process.extend(requests.map(|(name, figure)| (name.to_owned(), figure)));
        stats
    }

    /// Lets each connection send its last answers, and stops the shard.
    pub async fn stop(&self) -> Result<()> {
        self.connections().iter().for_each(|connection| connection.close(Some(stopping())));
        let stopped = self.shard.stop().await;
        let gone = self.changed.until(|| self.connections.borrow().is_empty());
        or(gone, self.shard.runtime().sleep(LINGER)).await;
        stopped
    }
}
