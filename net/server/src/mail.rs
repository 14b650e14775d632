//! All that crosses between threads.
//!
//! The queues have no limit of their own, because their senders do: a socket
//! per file descriptor, a bounded number of calls per connection and of dead
//! letters per group, and one change of the catalog at a time.

use std::net::TcpListener;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_util::future::join_all;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::{Error, Result, ShardId};

use crate::accept::{Admitted, Descriptors};
use crate::berth::Sweep;
use crate::catalog::{Current, Meters, Writer};
use crate::core::{Core, FIRST};
use crate::library::Library;
use crate::lobby::Services;
use crate::places::Places;
use crate::seat::Seat;
use crate::tenant::Allowances;
use crate::{Cluster, Settings, stopping};

type Errand = Box<dyn FnOnce(&Rc<Core>) + Send>;

/// What a core is told.
pub(crate) enum Mail {
    Listen(TcpListener),
    /// A socket whose preamble asked for this shard, or for the lobby.
    Socket(ShardId, Admitted),
    /// What has made an edition of the catalog. Dropping the sender says that it has been applied.
    Changes {
        changes: Arc<[Change]>,
        edition: u64,
        applied: mpsc::Sender<()>,
    },
    Errand(Errand),
    Stop,
}

/// Work for the catalog's writer; `None` ends it.
pub(crate) type Job = Option<Box<dyn FnOnce(&mut Writer) + Send>>;

/// The way to every other thread.
pub(crate) struct Post {
    pub settings: Settings,
    /// Where it listens.
    pub address: String,
    pub cluster: Option<Arc<dyn Cluster>>,
    pub catalog: Current,
    pub places: Places,
    pub descriptors: Descriptors,
    pub allowances: Allowances,
    /// The traffic that shards have reported, and that the catalog lacks.
    pub unsaved: Meters,
    /// In a cluster, all traffic of this process.
    pub served: Meters,
    pub library: Library,
    pub services: Services,
    /// In a cluster, each shard that is still in memory has a clone.
    pub shards_in_memory: Arc<()>,
    cores: Vec<UnboundedSender<Mail>>,
    writer: mpsc::Sender<Job>,
    sweeper: mpsc::Sender<Sweep>,
    sent: AtomicU64,
}

/// The other ends of a [`Post`].
pub(crate) struct Mailboxes {
    pub cores: Vec<UnboundedReceiver<Mail>>,
    pub writer: mpsc::Receiver<Job>,
    pub sweeper: mpsc::Receiver<Sweep>,
}

impl Post {
    /// `cluster` comes with the most shards that this node takes.
    pub fn new(
        (settings, address): (Settings, String),
        catalog: Catalog,
        library: Library,
        cluster: Option<(Arc<dyn Cluster>, u16)>,
    ) -> (Arc<Self>, Mailboxes) {
        let (cores, mailboxes) = settings.cores.iter().map(|_| unbounded()).unzip();
        let ((writer, jobs), (sweeper, sweeps)) = (mpsc::channel(), mpsc::channel());
        let (cluster, max_shards) = cluster.unzip();
        let post = Self {
            catalog: Current::new(catalog, cluster.is_some()),
            places: match max_shards {
                Some(most) => Places::empty(settings.cores.len(), most),
                None => Places::fixed(settings.cores.len(), settings.shards.len() as u16),
            },
            descriptors: Descriptors::divide(&settings, max_shards),
            settings,
            address,
            cluster,
            allowances: Allowances::default(),
            unsaved: Meters::default(),
            served: Meters::default(),
            library,
            services: Services::default(),
            shards_in_memory: Arc::default(),
            cores,
            writer,
            sweeper,
            sent: AtomicU64::default(),
        };
        (Arc::new(post), Mailboxes { cores: mailboxes, writer: jobs, sweeper: sweeps })
    }

    pub fn shards(&self) -> u16 {
        self.settings.shards.len() as u16
    }

    pub fn check_shard(&self, shard: ShardId) -> Result<()> {
        let shards = self.shards();
        (shard.0 < shards).then_some(()).ok_or_else(|| {
            Error::bad_input(format!("there is no shard {shard}; this server has {shards}"))
        })
    }

    pub fn directory(&self, shard: ShardId) -> &Path {
        &self.settings.shards[usize::from(shard.0)]
    }

    /// Mail for a core that has stopped is dropped, which is how its sender finds out.
    pub fn send(&self, core: usize, mail: Mail) {
        self.sent.fetch_add(1, Relaxed);
        self.cores[core].unbounded_send(mail).ok();
    }

    pub fn broadcast(&self, mut mail: impl FnMut() -> Mail) {
        (0..self.cores.len()).for_each(|core| self.send(core, mail()));
    }

    pub fn tell(&self, core: usize, errand: impl FnOnce(&Rc<Core>) + Send + 'static) {
        self.send(core, Mail::Errand(Box::new(errand)));
    }

    /// Has the first core do `work`. It goes on if this future is dropped.
    pub fn errand<T, F, W>(&self, work: W) -> impl Future<Output = Result<T>> + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        W: FnOnce(Rc<Core>) -> F + Send + 'static,
    {
        let (done, outcome) = oneshot::channel();
        self.tell(FIRST, move |core| {
            let work = Box::pin(work(core.clone()));
            core.tasks.spawn(async move { _ = done.send(work.await) });
        });
        async move { outcome.await.map_err(|_| stopping())? }
    }

    /// Has `shard` answer `question` on its own core.
    pub async fn visit<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        shard: ShardId,
        question: impl FnOnce(Rc<Seat>) -> F + Send + 'static,
    ) -> Result<T> {
        let absent = || match self.cluster {
            Some(_) => Error::unavailable(format!("shard {shard} is moving")),
            None => stopping(),
        };
        let (done, answer) = oneshot::channel();
        self.tell(self.places.find(shard).ok_or_else(absent)?.core, move |core| {
            let Some(seat) = core.seat(shard) else { return };
            seat.clone().spawn(async move { _ = done.send(question(seat).await) });
        });
        answer.await.map_err(|_| absent())
    }

    /// The same for each of `shards`, in their order. In a cluster it passes over any that is not open.
    pub async fn visit_each<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        shards: Vec<ShardId>,
        question: impl FnOnce(Rc<Seat>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<(ShardId, T)>> {
        let mut visits = Vec::with_capacity(shards.len());
        for &shard in &shards {
            visits.push(self.visit(shard, question.clone()));
        }
        let mut answers = Vec::with_capacity(shards.len());
        for (shard, answer) in shards.into_iter().zip(join_all(visits).await) {
            if answer.is_ok() || self.cluster.is_none() {
                answers.push((shard, answer?));
            }
        }
        Ok(answers)
    }

    /// The same for every shard of this process.
    pub async fn visit_all<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        question: impl FnOnce(Rc<Seat>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<(ShardId, T)>> {
        self.visit_each(self.places.shards(), question).await
    }

    /// Has the catalog's writer do `work`, unless nobody waits for it by the time of its turn.
    pub async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.tell_writer(move |writer| {
            if !done.is_canceled() {
                done.send(work(writer)).ok();
            }
        });
        outcome.await.map_err(|_| stopping())?
    }

    pub fn tell_writer(&self, work: impl FnOnce(&mut Writer) + Send + 'static) {
        self.sent.fetch_add(1, Relaxed);
        self.writer.send(Some(Box::new(work))).ok();
    }

    pub fn close_catalog(&self) {
        self.writer.send(None).ok();
    }

    pub fn sweep(&self, sweep: Sweep) {
        self.sweeper.send(sweep).ok();
    }

    /// How many messages it has carried.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }
}
