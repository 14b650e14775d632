//! Strandlog's cores and connections.
//!
//! Each core runs one pinned executor with its shards and their sockets. Cores
//! exchange mail only to hand over a new socket, a change of the catalog, a dead
//! letter or a question about figures: never for an append, a read or an ack.
//! On a node of a cluster, shards also come and go while it runs.

mod accept;
mod access;
mod alone;
mod berth;
mod catalog;
mod cluster;
mod connection;
mod core;
mod courier;
mod figures;
mod handle;
mod library;
mod lobby;
mod machine;
mod mail;
mod peers;
mod places;
mod remote;
mod seat;
mod survey;
mod tables;
mod tasks;
mod tenant;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use strandlog_engine::Budget;
use strandlog_engine::catalog::Catalog;
use strandlog_model::codec::Coding;
use strandlog_model::{Error, ErrorKind, Result};

pub use self::alone::Alone;
use self::berth::Sweep;
pub use self::catalog::CatalogStore;
use self::catalog::{Keeping, Shared, Writer};
pub use self::cluster::{Cluster, Health, Parting, SharedCatalog};
pub use self::handle::Handle;
use self::library::Library;
pub use self::library::Loader;
pub use self::machine::{allowed_cores, check_io_uring};
use self::mail::{Mail, Post};
pub use self::remote::Remote;
pub use self::survey::{GroupSurvey, Survey};
pub use self::tables::Tables;

/// How to run a server. The caller has checked all of it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Names the data directory to clients.
    pub identity: String,
    /// Each shard's directory. It exists, unless the server is a node of a cluster.
    pub shards: Vec<PathBuf>,
    /// The cores to run on: at least one, and no more than there are shards.
    pub cores: Vec<usize>,
    /// How long an idle core polls before it sleeps.
    pub spin: Option<Duration>,
    /// Each shard's memory.
    pub budget: Budget,
    /// The size at which a segment ends.
    pub segment_bytes: u32,
    /// What the blocks of every file pass through.
    pub coding: Coding,
    /// The object store, if there is one.
    pub remote: Option<Arc<dyn Remote>>,
    /// Its extensions.
    pub loader: Arc<dyn Loader>,
    /// What writes its tables.
    pub tables: Arc<dyn Tables>,
    /// Every client needs a token.
    pub auth: bool,
    /// If it is there, every connection has to use it.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// The files and sockets that the rest of the process may have open.
    pub other_files: usize,
}

/// A running server. Dropping it stops it.
pub struct Server {
    post: Arc<Post>,
    cores: Vec<JoinHandle<Result<()>>>,
    writer: Option<JoinHandle<()>>,
    sweeper: Option<JoinHandle<()>>,
}

impl Server {
    /// Recovers every shard, and then serves `listener`.
    pub fn start(
        settings: Settings,
        listener: TcpListener,
        catalog: Catalog,
        store: Box<dyn CatalogStore>,
    ) -> Result<Self> {
        Self::launch(settings, listener, catalog, Keeping::Own { store, has_noted: false }, None)
    }

    /// Serves `listener` as a node of `cluster`, with no shard yet. See [`Handle::open_shard`].
    pub fn start_in_cluster(
        settings: Settings,
        listener: TcpListener,
        catalog: Catalog,
        store: Box<dyn SharedCatalog>,
        cluster: Arc<dyn Cluster>,
        max_shards: u16,
    ) -> Result<Self> {
        if settings.remote.is_none() {
            return Err(Error::bad_input("a node of a cluster needs a store"));
        }
        let keeping = Keeping::Shared(Shared::new(store));
        Self::launch(settings, listener, catalog, keeping, Some((cluster, max_shards)))
    }

    fn launch(
        settings: Settings,
        listener: TcpListener,
        catalog: Catalog,
        keeping: Keeping,
        cluster: Option<(Arc<dyn Cluster>, u16)>,
    ) -> Result<Self> {
        let address = listener.local_addr().map_err(|error| Error::io("listen", &error))?;
        let (library, chores) = Library::new(settings.loader.clone());
        let (post, mail) = Post::new((settings, address.to_string()), catalog, library, cluster);
        let mut server =
            Self { post: post.clone(), cores: Vec::new(), writer: None, sweeper: None };
        let (compiler, own) = (thread("compiler").stack_size(library::STACK_BYTES), post.clone());
        // Nobody joins it, since a stop need not wait for what it compiles.
        spawn(compiler, move || own.library.run(chores))?;
        let (opened, outcomes) = mpsc::channel();
        for (index, mailbox) in mail.cores.into_iter().enumerate() {
            let (post, opened) = (post.clone(), opened.clone());
            let run = move || core::run(index, post, mailbox, opened);
            server.cores.push(spawn(thread(&format!("core-{index}")), run)?);
        }
        drop(opened);
        for _ in &server.cores {
            outcomes.recv().map_err(|_| lost_thread())??;
        }
        if post.cluster.is_some() {
            let (post, sweeps) = (post.clone(), mail.sweeper);
            let run = move || berth::keep_sweeping(&post, &sweeps);
            server.sweeper = Some(spawn(thread("sweeper"), run)?);
        }
        let jobs = mail.writer;
        let run = move || Writer::new(keeping, post).run(&jobs);
        server.writer = Some(spawn(thread("catalog"), run)?);
        server.post.send(core::FIRST, Mail::Listen(listener));
        Ok(server)
    }

    /// A way for other threads to ask it about itself.
    pub fn handle(&self) -> Handle {
        Handle(self.post.clone())
    }

    /// Answers what it has accepted, checkpoints, and ends its threads.
    pub fn stop(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        self.post.close_catalog();
        self.post.library.close();
        let written =
            self.writer.take().map_or(Ok(()), JoinHandle::join).map_err(|_| lost_thread());
        self.post.broadcast(|| Mail::Stop);
        let stopped = self.cores.drain(..).map(|core| core.join().map_err(|_| lost_thread())?);
        let stopped = stopped.fold(written, Result::and);
        self.post.services.withdraw_all();
        self.post.sweep(Sweep::Last);
        stopped.and(self.sweeper.take().map_or(Ok(()), JoinHandle::join).map_err(|_| lost_thread()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Whoever wants to know how it went calls `stop`.
        self.join().ok();
    }
}

fn thread(name: &str) -> Builder {
    Builder::new().name(name.to_owned())
}

fn spawn<T: Send + 'static>(
    thread: Builder,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread.spawn(run).map_err(|error| Error::io("start a thread", &error))
}

fn lost_thread() -> Error {
    Error::new(ErrorKind::Failed, "a thread of the server ended unexpectedly")
}

fn json(reply: impl Serialize) -> Result<Value> {
    serde_json::to_value(reply).map_err(|error| Error::new(ErrorKind::Failed, error.to_string()))
}

fn alone() -> Error {
    Error::bad_input("this server is in no cluster; a node of one is started with --etcd")
}

fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}
