//! What a node knows of its cluster, and its answers to the server's questions about that.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use strandlog_model::cluster::{ClusterStatus, Peering};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::Cluster;
use strandlog_wire::call::Request;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::etcd::{Gateway, Write, stopping};
use crate::lease::Lease;
use crate::peers::Peers;
use crate::plan::{plan, room};
use crate::view::{Blank, View, drain_key, encode, node_key};
use crate::{Charter, Settings};

/// The wait before a request to etcd that has failed is made again.
pub(crate) const RETRY: Duration = Duration::from_millis(100);
/// How long a watch is trusted. One may go deaf without a word.
const WATCH: Duration = Duration::from_secs(60);

pub(crate) struct Presence {
    pub settings: Settings,
    pub charter: Charter,
    pub gateway: Arc<Gateway>,
    pub lease: Lease,
    pub view: watch::Sender<Arc<View>>,
    pub peers: Peers,
    status: Mutex<Arc<ClusterStatus>>,
    /// Held during a look at etcd, so that an older view never replaces a newer one.
    looking: tokio::sync::Mutex<()>,
}

impl Presence {
    pub fn new(gateway: Arc<Gateway>, charter: Charter, settings: Settings) -> Self {
        let (node, lease) = (settings.address.clone(), Some(settings.lease));
        let status = ClusterStatus { node, shards: charter.shards, lease, ..Default::default() };
        let (view, peers, looking) = Default::default();
        let (status, lease) = (Mutex::new(Arc::new(status)), Lease::new(settings.lease));
        Self { settings, charter, gateway, lease, view, peers, status, looking }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn status(&self) -> Arc<ClusterStatus> {
        let mut status = lock(&self.status).clone();
        if status.trouble.is_none()
            && let Err(error) = self.check_lease()
        {
            Arc::make_mut(&mut status).trouble = Some(error.to_string());
        }
        status
    }

    pub fn check_lease(&self) -> Result<()> {
        if self.lease.is_held() {
            return Ok(());
        }
        let cause = self.lease.trouble().or_else(|| lock(&self.status).trouble.clone());
        let cause =
            cause.unwrap_or_else(|| format!("{} has not renewed it", self.gateway.describe()));
        let message = format!("the node {} has no lease: {cause}", self.settings.address);
        Err(Error::unavailable(message))
    }

    /// Reads etcd, and tells all who watch.
    pub async fn look(&self) -> Result<Arc<View>> {
        let _turn = self.looking.lock().await;
        let view = self.gateway.entries().await.and_then(|it| View::of(&it)).map(Arc::new);
        let mut shared = lock(&self.status);
        let status = Arc::make_mut(&mut shared);
        match (&view, status.trouble.take()) {
            (Ok(_), Some(_)) => tracing::info!("can reach etcd again"),
            (Err(error), None) => tracing::warn!("{error}"),
            _ => {}
        }
        let view = view.inspect_err(|error| status.trouble = Some(error.to_string()))?;
        status.nodes = view.nodes();
        drop(shared);
        self.peers.keep_to(&view);
        self.view.send_if_modified(|old| std::mem::replace(old, view.clone()) != view);
        Ok(view)
    }

    /// Looks again after each change, and now and then in any case.
    pub async fn follow(self: Arc<Self>) {
        loop {
            let (mut watch, began) = (self.gateway.watch().await.ok(), Instant::now());
            while self.look().await.is_ok()
                && let Some(watch) = &mut watch
                && began.elapsed() < WATCH
                && timeout(self.settings.lease / 3, watch.changed()).await != Ok(false)
            {
            }
            sleep(RETRY).await;
        }
    }

    async fn drain(&self, node: &str, drain: bool) -> Result<()> {
        let (mut changes, view) = (self.view.subscribe(), self.look().await?);
        let Some(record) = view.nodes.get(node) else {
            let all = view.nodes.keys().cloned().collect::<Vec<_>>().join(", ");
            let message = format!("there is no node {node:?}; the cluster has {all}");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let others = view.nodes().into_iter().filter(|it| it.address != node);
        let (room, shards) =
            (others.map(|it| u32::from(room(&it))).sum::<u32>(), self.charter.shards);
        if drain && room < shards.into() {
            let message = format!(
                "the other nodes have room for {room} of the {shards} shards; start or resume another first"
            );
            return Err(Error::new(ErrorKind::Failed, message));
        }
        let key = drain_key(node);
        let write = if drain {
            Write::Put(&key, encode(&Blank {}), record.lease)
        } else {
            Write::Delete(&key)
        };
        if !self.gateway.write(&[(&node_key(node), record.revision)], &[write]).await? {
            return Err(Error::unavailable(format!("{node} has changed; try again")));
        }
        let mut view = self.look().await?;
        while drain && !is_drained(&view, node, shards)? {
            timeout(self.settings.lease / 3, changes.changed()).await.ok();
            view = self.look().await?;
        }
        Ok(())
    }
}

/// Whether others have all shards. It fails if they never will.
fn is_drained(view: &View, node: &str, shards: u16) -> Result<bool> {
    let nodes = view.nodes();
    let is_elsewhere = |place: &Option<usize>| place.is_some_and(|it| nodes[it].address != node);
    if let Some(shard) = plan(&nodes, shards).iter().position(|it| !is_elsewhere(it)) {
        let why = nodes.iter().find_map(|it| it.failures.get(&(shard as u16)));
        let why = why.map_or("see `strandlog cluster status`", String::as_str);
        let message = format!("no node other than {node} takes shard {shard}: {why}");
        return Err(Error::new(ErrorKind::Failed, message));
    }
    Ok(view.shards.values().filter(|it| it.value.node != node).count() >= shards.into())
}

/// A [`Presence`] for threads that are not its own.
pub(crate) struct Window(pub Arc<Presence>, pub Handle);

impl Window {
    /// Has the cluster's thread do `work`, until the future is dropped.
    fn ask<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Presence>) -> F,
    ) -> BoxFuture<'static, Result<T>> {
        let mut task = JoinSet::new();
        task.spawn_on(work(self.0.clone()), &self.1);
        Box::pin(async move { task.join_next().await.and_then(Result::ok).ok_or_else(stopping)? })
    }
}

impl Cluster for Window {
    fn status(&self) -> Arc<ClusterStatus> {
        self.0.status()
    }

    fn fresh_status(&self) -> BoxFuture<'static, Result<Arc<ClusterStatus>>> {
        self.ask(|it| async move { it.look().await.map(|_| it.status()) })
    }

    fn check_lease(&self) -> Result<()> {
        self.0.check_lease()
    }

    fn drain(&self, node: &str, drain: bool) -> BoxFuture<'static, Result<()>> {
        let node = node.to_owned();
        self.ask(|it| async move { it.drain(&node, drain).await })
    }

    fn peering(&self) -> &Peering {
        &self.0.settings.peering
    }

    fn call(
        &self,
        node: &str,
        service: &str,
        question: Value,
        file: Arc<[u8]>,
    ) -> BoxFuture<'static, Result<Value>> {
        let (node, service) = (node.to_owned(), service.to_owned());
        let request = Request::Peer { service, question, file };
        self.ask(|it| async move { it.call(&node, request).await })
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.0.charter).finish()
    }
}
