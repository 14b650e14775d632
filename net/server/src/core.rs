//! One core: its executor, its shards and its mailbox.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_channel::mpsc::UnboundedReceiver;
use futures_channel::oneshot;
use futures_util::StreamExt;
use futures_util::future::join_all;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use strandlog_engine::host::Runtime;
use strandlog_engine::uring::{UringDisk, UringRuntime};
use strandlog_model::cluster::LOBBY;
use strandlog_model::{Error, ErrorKind, Result, ShardId};

use crate::berth::Berth;
use crate::lobby::{self, Lobby};
use crate::mail::{Mail, Post};
use crate::peers::{self, Envoy};
use crate::seat::Seat;
use crate::tasks::Tasks;
use crate::{Parting, accept, connection, stopping};

/// Registered buffers. They count three times against the memlock limit, and running without works too.
const IO_MEMORY: usize = 256 << 10;
/// The log that a shard's recovery may have to replay.
pub(crate) const REPLAY_BYTES: u64 = 128 << 20;
/// The core that also does what belongs to no shard.
pub(crate) const FIRST: usize = 0;

pub(crate) struct Core {
    pub post: Arc<Post>,
    pub runtime: Rc<UringRuntime>,
    pub berths: RefCell<BTreeMap<ShardId, Rc<Berth>>>,
    /// Those that belong to no shard.
    pub tasks: Rc<Tasks>,
    pub lobby: Lobby,
    /// Only the first core's is used.
    pub envoy: Envoy,
}

/// Runs core `index` until it is told to stop. It tells `opened` whether its shards opened.
pub(crate) fn run(
    index: usize,
    post: Arc<Post>,
    mailbox: UnboundedReceiver<Mail>,
    opened: mpsc::Sender<Result<()>>,
) -> Result<()> {
    let number = post.settings.cores[index];
    let report = opened.clone();
    let unable = move |error: &Error| _ = report.send(Err(error.clone()));
    executor(number, post.settings.spin).inspect_err(&unable)?.run(async move {
        let runtime =
            UringRuntime::on_this_executor().map_err(|error| cannot_start(number, &error));
        let runtime = Rc::new(runtime.inspect_err(&unable)?);
        let (berths, tasks, lobby, envoy) = Default::default();
        let core = Rc::new(Core { post, runtime, berths, tasks, lobby, envoy });
        opened.send(core.open_own(index).await).ok();
        drop((opened, unable));
        if index == FIRST {
            peers::start_chores(&core);
        }
        core.serve(mailbox).await;
        let berths: Vec<_> = core.berths.borrow().values().cloned().collect();
        let stopped = join_all(berths.iter().map(|berth| core.stop(berth))).await;
        core.tasks.clear().await;
        stopped.into_iter().collect()
    })
}

/// Pins this thread to `core`, and gives it an executor.
pub(crate) fn executor(core: usize, spin: Option<Duration>) -> Result<LocalExecutor> {
    let builder = LocalExecutorBuilder::new(Placement::Fixed(core))
        .io_memory(IO_MEMORY)
        .ring_depth(256)
        .preempt_timer(UringRuntime::PREEMPT_TIMER);
    let builder = match spin {
        Some(spin) => builder.spin_before_park(spin),
        None => builder,
    };
    builder.make().map_err(|error| cannot_start(core, &error))
}

pub(crate) fn cannot_start(core: usize, error: &dyn Display) -> Error {
    Error::new(ErrorKind::Failed, format!("cannot start an executor on core {core}: {error}"))
}

pub(crate) async fn open_disk(path: &Path) -> Result<Rc<UringDisk>> {
    let disk = UringDisk::open(path.to_owned()).await;
    disk.map(Rc::new).map_err(|error| Error::io(format_args!("open {}", path.display()), &error))
}

impl Core {
    pub fn berth(&self, shard: ShardId) -> Option<Rc<Berth>> {
        self.berths.borrow().get(&shard).cloned()
    }

    pub fn seat(&self, shard: ShardId) -> Option<Rc<Seat>> {
        self.berth(shard)?.seat()
    }

    /// Opens a single server's shards on core `index`. A node of a cluster starts with none.
    async fn open_own(&self, index: usize) -> Result<()> {
        if self.post.cluster.is_some() {
            return Ok(());
        }
        let (places, (catalog, _)) = (&self.post.places, self.post.catalog.snapshot());
        let is_own = |shard: &ShardId| places.find(*shard).is_some_and(|it| it.core == index);
        let open = async |shard| {
            let berth = Berth::for_good(self, shard, &catalog).await?;
            self.berths.borrow_mut().insert(shard, Rc::new(berth));
            Ok(())
        };
        join_all(places.shards().into_iter().filter(is_own).map(&open)).await.into_iter().collect()
    }

    async fn serve(self: &Rc<Self>, mut mailbox: UnboundedReceiver<Mail>) {
        let mut _acceptor = None;
        while let Some(mail) = mailbox.next().await {
            match mail {
                Mail::Listen(listener) => {
                    let accept = accept::run(listener, self.post.clone(), self.runtime.clone());
                    _acceptor = Some(glommio::spawn_local(accept));
                }
                Mail::Socket(LOBBY, socket) => lobby::receive(self, socket, None),
                Mail::Socket(shard, socket) => match self.seat(shard) {
                    Some(seat) => connection::start(seat, socket),
                    None => lobby::receive(self, socket, Some(self.post.elsewhere(shard))),
                },
                Mail::Changes { changes, edition, applied: _applied } => {
                    let berths: Vec<_> = self.berths.borrow().values().cloned().collect();
                    berths.iter().for_each(|berth| berth.apply(&changes, edition));
                    self.lobby.follow(&changes);
                }
                Mail::Errand(errand) => errand(self),
                Mail::Stop => return,
            }
            self.runtime.pause().await;
        }
    }

    async fn stop(&self, berth: &Berth) -> Result<()> {
        let parting = match (berth.seat(), &self.post.cluster) {
            (Some(seat), None) => return seat.stop().await,
            // It is still opening.
            (None, _) if !berth.is_parting() => Parting::Abandon(stopping()),
            _ => Parting::Handover,
        };
        let (done, outcome) = oneshot::channel();
        berth.part(parting, done);
        outcome.await.unwrap_or(Ok(()))
    }
}
