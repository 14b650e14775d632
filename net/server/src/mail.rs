//! All that crosses between threads.
//!
//! The queues have no limit of their own, because their senders do: a socket
//! per file descriptor, a bounded number of calls per connection and of dead
//! letters per group, and one change of the catalog at a time.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use strandlog_engine::catalog::{Change, Wish};
use strandlog_model::{Result, ShardId, TenantId, TopicId};

use crate::accept::{Admitted, Descriptors};
use crate::{Settings, stopping};

/// What a core is told.
pub(crate) enum Mail {
    Listen(TcpListener),
    /// A socket whose preamble asked for this shard.
    Socket(ShardId, Admitted),
    /// Changes of the catalog. Dropping the sender says that they have been applied.
    Changes(Arc<[Change]>, mpsc::Sender<u64>),
    /// Holds or releases a topic. Each shard sends back how many records it has of it.
    Hold(TopicId, bool, mpsc::Sender<u64>),
    Append {
        shard: ShardId,
        tenant: TenantId,
        topic: TopicId,
        batch: Vec<u8>,
        /// It must be in the object store, whatever its topic asks.
        needs_store: bool,
        done: oneshot::Sender<Result<()>>,
    },
    Stop,
}

/// What the catalog's writer is asked.
pub(crate) struct Request {
    pub tenant: TenantId,
    pub name: String,
    pub wish: Wish,
    pub done: oneshot::Sender<Result<()>>,
}

/// The way to every other thread.
pub(crate) struct Post {
    pub settings: Settings,
    pub descriptors: Descriptors,
    cores: Vec<UnboundedSender<Mail>>,
    /// `None` ends the writer.
    catalog: mpsc::Sender<Option<Request>>,
    sent: AtomicU64,
}

impl Post {
    pub fn new(
        settings: Settings,
    ) -> (Arc<Self>, Vec<UnboundedReceiver<Mail>>, mpsc::Receiver<Option<Request>>) {
        let (cores, mailboxes) = settings.cores.iter().map(|_| unbounded()).unzip();
        let (catalog, requests) = mpsc::channel();
        let descriptors = Descriptors::divide(&settings);
        let post = Self { settings, descriptors, cores, catalog, sent: AtomicU64::new(0) };
        (Arc::new(post), mailboxes, requests)
    }

    pub fn shards(&self) -> u16 {
        self.settings.shards.len() as u16
    }

    pub fn core_of(&self, shard: ShardId) -> usize {
        usize::from(shard.0) % self.cores.len()
    }

    /// Mail for a core that has stopped is dropped, which is how its sender finds out.
    pub fn send(&self, core: usize, mail: Mail) {
        self.sent.fetch_add(1, Relaxed);
        self.cores[core].unbounded_send(mail).ok();
    }

    pub fn broadcast(&self, mut mail: impl FnMut() -> Mail) {
        (0..self.cores.len()).for_each(|core| self.send(core, mail()));
    }

    /// Returns once the wish is durable in the catalog, and every shard has it.
    pub async fn wish(&self, tenant: TenantId, name: &str, wish: Wish) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.sent.fetch_add(1, Relaxed);
        self.catalog.send(Some(Request { tenant, name: name.to_owned(), wish, done })).ok();
        outcome.await.map_err(|_| stopping())?
    }

    /// How many messages it has carried.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn close_catalog(&self) {
        self.catalog.send(None).ok();
    }
}
