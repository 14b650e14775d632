//! All that crosses between threads.
//!
//! The queues have no limit of their own, because their senders do: a socket
//! per file descriptor, a bounded number of calls per connection and of dead
//! letters per group, and one change of the catalog at a time.

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_util::future::try_join_all;
use strandlog_engine::catalog::{Change, Wish};
use strandlog_model::{Result, ShardId, TenantId, TenantUsage, TopicId};
use strandlog_wire::call::Request;

use crate::accept::{Admitted, Descriptors};
use crate::access::Pass;
use crate::catalog::Unsaved;
use crate::library::Library;
use crate::seat::Seat;
use crate::tenant::Allowances;
use crate::{Settings, stopping};

/// What a core is told.
pub(crate) enum Mail {
    Listen(TcpListener),
    /// A socket whose preamble asked for this shard.
    Socket(ShardId, Admitted),
    /// Changes of the catalog. Dropping the sender says that they have been applied.
    Changes(Arc<[Change]>, mpsc::Sender<()>),
    /// A question for a shard.
    Visit(ShardId, Box<dyn FnOnce(Rc<Seat>) + Send>),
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
pub(crate) enum Job {
    Grant(Box<Wished>, oneshot::Sender<Result<()>>),
    /// The usage of those of `tenants` that exist. With `save`, it is made durable first.
    Tally {
        tenants: Vec<TenantId>,
        save: bool,
        done: oneshot::Sender<Result<Vec<TenantUsage>>>,
    },
    Stop,
}

pub(crate) struct Wished {
    pub tenant: TenantId,
    pub name: String,
    pub wish: Wish,
    /// Who asks, and in what words, unless it is the server itself. The catalog may have changed
    /// since that was checked.
    pub asker: Option<(Arc<Pass>, Request)>,
}

/// The way to every other thread.
pub(crate) struct Post {
    pub settings: Settings,
    pub descriptors: Descriptors,
    pub allowances: Allowances,
    pub unsaved: Unsaved,
    pub library: Library,
    cores: Vec<UnboundedSender<Mail>>,
    catalog: mpsc::Sender<Job>,
    sent: AtomicU64,
}

impl Post {
    pub fn new(
        settings: Settings,
        library: Library,
    ) -> (Arc<Self>, Vec<UnboundedReceiver<Mail>>, mpsc::Receiver<Job>) {
        let (cores, mailboxes) = settings.cores.iter().map(|_| unbounded()).unzip();
        let (catalog, requests) = mpsc::channel();
        let descriptors = Descriptors::divide(&settings);
        let (allowances, unsaved, sent) = Default::default();
        let post =
            Self { settings, descriptors, allowances, unsaved, library, cores, catalog, sent };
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

    /// Has `shard` answer `question` on its own core.
    pub async fn visit<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        shard: ShardId,
        question: impl FnOnce(Rc<Seat>) -> F + Send + 'static,
    ) -> Result<T> {
        let (done, answer) = oneshot::channel();
        let visit = move |seat| {
            glommio::spawn_local(async move { done.send(question(seat).await).ok() }).detach();
        };
        self.send(self.core_of(shard), Mail::Visit(shard, Box::new(visit)));
        answer.await.map_err(|_| stopping())
    }

    /// The same for every shard, in their order.
    pub async fn visit_all<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        question: impl FnOnce(Rc<Seat>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let visits = (0..self.shards()).map(|shard| self.visit(ShardId(shard), question.clone()));
        try_join_all(visits.collect::<Vec<_>>()).await
    }

    /// Returns once the wish is durable in the catalog, and every shard has it.
    pub async fn wish(&self, wished: Wished) -> Result<()> {
        self.ask_writer(|done| Job::Grant(Box::new(wished), done)).await
    }

    pub async fn tally(&self, tenants: Vec<TenantId>, save: bool) -> Result<Vec<TenantUsage>> {
        self.ask_writer(|done| Job::Tally { tenants, save, done }).await
    }

    async fn ask_writer<T>(
        &self,
        job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.sent.fetch_add(1, Relaxed);
        self.catalog.send(job(done)).ok();
        outcome.await.map_err(|_| stopping())?
    }

    /// How many messages it has carried.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn close_catalog(&self) {
        self.catalog.send(Job::Stop).ok();
    }
}
