//! What a client's handles and tasks share: a link for each shard, and the appends.
//!
//! Locks are taken in one order: a consumer's streams, a link, and last the
//! pipeline, a mailbox, a wait, a consumer's state, the dialer's map or a tunnel.
//! None is held across an `await`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result, ShardId};
use strandlog_wire::call::{Request, Welcome};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::ClientBuilder;
use crate::append::{Pipeline, reroute};
use crate::link::{Connection, Dialer, Link, LinkRef};

pub(crate) struct Hub {
    pub config: ClientBuilder,
    pub dialer: Dialer,
    /// The first connection's greeting, which every later one must agree with.
    pub welcome: Welcome,
    pub runtime: Handle,
    pub pipeline: Mutex<Pipeline>,
    /// Rung when appends were answered or a topic's route changed.
    pub pipeline_changed: Notify,
    /// Keeps `send`s that have to wait in the order in which they began.
    pub turnstile: tokio::sync::Mutex<()>,
    links: Box<[Link]>,
    closed: AtomicBool,
}

impl Hub {
    pub fn start(config: ClientBuilder, dialer: Dialer, first: Connection) -> Result<Arc<Self>> {
        let mut producer = [0; 16];
        getrandom::fill(&mut producer).map_err(|error| {
            Error::new(ErrorKind::Failed, format!("cannot draw a producer id: {error}"))
        })?;
        let shards = first.welcome.shards;
        let hub = Arc::new(Self {
            pipeline: Mutex::new(Pipeline::new(producer, shards, config.append_buffer)),
            config,
            dialer,
            welcome: first.welcome.clone(),
            runtime: Handle::current(),
            pipeline_changed: Notify::new(),
            turnstile: tokio::sync::Mutex::new(()),
            links: (0..shards).map(|_| Link::default()).collect(),
            closed: AtomicBool::new(false),
        });
        hub.link(hub.check_shard(hub.welcome.shard)?).start(Some(first));
        Ok(hub)
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.welcome.shards).map(ShardId)
    }

    /// Checks a shard that the server named, before it is used as an index.
    pub fn check_shard(&self, shard: ShardId) -> Result<ShardId> {
        if shard.0 < self.welcome.shards {
            return Ok(shard);
        }
        let shards = self.welcome.shards;
        Err(broken(format!("the server named shard {shard}, but has only {shards}")))
    }

    pub fn link<'a>(self: &'a Arc<Self>, shard: ShardId) -> LinkRef<'a> {
        LinkRef { hub: self, shard, link: &self.links[usize::from(shard.0)] }
    }

    pub async fn call<T: DeserializeOwned>(
        self: &Arc<Self>,
        shard: ShardId,
        request: Request,
    ) -> Result<T> {
        self.link(shard).call(request).await
    }

    /// Makes a call that concerns no shard. Any can look the catalog up, and the first changes it.
    pub async fn ask_catalog<T: DeserializeOwned>(self: &Arc<Self>, request: Request) -> Result<T> {
        let near = match request {
            Request::Ping {}
            | Request::GetTopic { .. }
            | Request::ListTopics { .. }
            | Request::GetGroup { .. }
            | Request::ListGroups { .. }
            | Request::GetSchema { .. }
            | Request::GetSchemaById { .. }
            | Request::ListSchemas { .. } => self.check_shard(self.config.near_shard()).ok(),
            _ => None,
        };
        self.call(near.unwrap_or(ShardId(0)), request).await
    }

    pub async fn call_each<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: Request,
    ) -> Result<Vec<T>> {
        try_join_all(self.shards().map(|shard| self.call(shard, request.clone()))).await
    }

    /// Changes the pipeline, and then wakes or starts whatever that concerns.
    pub fn change_pipeline<T>(self: &Arc<Self>, change: impl FnOnce(&mut Pipeline) -> T) -> T {
        let mut pipeline = lock(&self.pipeline);
        let result = change(&mut pipeline);
        let moved = pipeline.take_moved();
        drop(pipeline);
        for topic in moved {
            self.runtime.spawn(reroute(self.clone(), topic));
        }
        self.pipeline_changed.notify_waiters();
        result
    }

    /// Notes that the user's last handle is gone.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Release);
        self.links.iter().for_each(Link::wake);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    /// Whether nobody can ask for anything more, and no append is unanswered.
    pub fn is_finished(&self) -> bool {
        self.is_closed() && lock(&self.pipeline).is_empty()
    }
}

/// The error for a server that broke the protocol.
pub(crate) fn broken(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message)
}
