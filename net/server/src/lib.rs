//! Strandlog's cores and connections.
//!
//! Each core runs one pinned executor with its shards and their sockets. Cores
//! exchange mail only to hand over a new socket, a change of the catalog, a dead
//! letter or a question about figures: never for an append, a read or an ack.

mod accept;
mod access;
mod alone;
mod catalog;
mod cluster;
mod connection;
mod core;
mod courier;
mod figures;
mod handle;
mod library;
mod machine;
mod mail;
mod remote;
mod seat;
mod tables;
mod tenant;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use strandlog_engine::Budget;
use strandlog_engine::catalog::Catalog;
use strandlog_model::codec::Coding;
use strandlog_model::{Error, ErrorKind, Result};

pub use self::alone::Alone;
pub use self::catalog::CatalogStore;
pub use self::cluster::{Cluster, Health, Parting, SharedCatalog};
pub use self::handle::{GroupSurvey, Handle, Survey};
use self::library::Library;
pub use self::library::Loader;
pub use self::machine::{allowed_cores, check_io_uring};
use self::mail::{Mail, Post};
pub use self::remote::Remote;
pub use self::tables::Tables;

/// How to run a server. The caller has checked all of it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Names the data directory to clients.
    pub identity: String,
    /// Each shard's directory, which exists.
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
}

impl Server {
    /// Recovers every shard, and then serves `listener`.
    pub fn start(
        settings: Settings,
        listener: TcpListener,
        catalog: Catalog,
        store: Box<dyn CatalogStore>,
    ) -> Result<Self> {
        let (library, chores) = Library::new(settings.loader.clone());
        let (post, mailboxes, wishes) = Post::new(settings, library);
        let mut server = Self { post: post.clone(), cores: Vec::new(), writer: None };
        let (compiler, own) = (thread("compiler").stack_size(library::STACK_BYTES), post.clone());
        // Nobody joins it, since a stop need not wait for what it compiles.
        spawn(compiler, move || own.library.run(chores))?;
        let (opened, outcomes) = mpsc::channel();
        for (index, mailbox) in mailboxes.into_iter().enumerate() {
            let (post, catalog, opened) = (post.clone(), catalog.clone(), opened.clone());
            let run = move || core::run(index, post, catalog, mailbox, opened);
            server.cores.push(spawn(thread(&format!("core-{index}")), run)?);
        }
        drop(opened);
        for _ in &server.cores {
            outcomes.recv().map_err(|_| lost_thread())??;
        }
        let run = move || catalog::Writer::new(catalog, store, post).run(&wishes);
        server.writer = Some(spawn(thread("catalog"), run)?);
        server.post.send(0, Mail::Listen(listener));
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
        stopped.fold(written, Result::and)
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

fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the server is stopping")
}
