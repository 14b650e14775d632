//! A cluster on loopback: etcd, a store, and nodes that a test may treat badly.

mod node;
mod plan;
mod proxy;

pub use node::Node;
pub use plan::Plan;
pub use proxy::{Cut, Proxy, Traffic};

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use strandlog_client::{Client, ClientBuilder, Result, ShardId};
use strandlog_model::cluster::{ClusterStatus, NodeState};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::harness::{Etcd, Minio, PATIENCE};

/// The runtime of all proxies and clients. Its threads go on while a test blocks.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
    });
    &RUNTIME
}

/// Runs `future` on the test's thread, where it may also block. It fails the test if that hangs.
#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime().block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("it hangs")
}

/// Like [`block_on`], but also works within it.
fn wait_for<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, result) = std::sync::mpsc::channel();
    runtime().spawn(async move { _ = sender.send(future.await) });
    result.recv_timeout(PATIENCE).expect("the cluster answers")
}

/// Dropping it ends all its processes. If the test has failed, it prints each node's log.
pub struct Fleet {
    /// Its nodes, running or not.
    pub nodes: Vec<Node>,
    /// Its etcd.
    pub etcd: Etcd,
    /// Its S3 server, if the plan has one.
    pub minio: Option<Minio>,
    plan: Plan,
    store: String,
    scratch: TempDir,
}

impl Fleet {
    /// Starts the default [`Plan`].
    #[track_caller]
    pub fn start() -> Self {
        Self::plan().start()
    }

    /// A plan to change and start.
    pub fn plan() -> Plan {
        Plan::default()
    }

    /// Adds a node that has not been started, and gives its index.
    pub fn prepare_node(&mut self) -> usize {
        let flags: Vec<_> = self.plan.flags.iter().map(String::as_str).collect();
        let s3 = self.minio.as_ref().map(Minio::address);
        let mut node = Node::prepare(&flags, self.etcd.address(), s3);
        if self.plan.http {
            node.serve_http();
        }
        if self.plan.kafka {
            node.serve_kafka();
        }
        if let Some(pem) = self.tls_ca() {
            std::fs::write(node.scratch().join("ca.pem"), pem).unwrap();
        }
        self.nodes.push(node);
        self.share_token();
        self.nodes.len() - 1
    }

    /// Adds a node, waits until it is ready, and gives its index.
    #[track_caller]
    pub fn add_node(&mut self) -> usize {
        let index = self.prepare_node();
        self.nodes[index].restart();
        index
    }

    /// The addresses of all nodes, as `--server` takes them.
    pub fn addresses(&self) -> String {
        self.nodes.iter().map(|node| node.address()).collect::<Vec<_>>().join(",")
    }

    /// The URL of its store.
    pub fn store_url(&self) -> &str {
        &self.store
    }

    /// A directory for the test's own files. A store that is a directory is `store` in it.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// With `--auth`, the first admin token.
    pub fn admin_token(&self) -> Option<String> {
        self.nodes.iter().find_map(|node| node.admin_token())
    }

    /// With TLS, the authority's certificate.
    pub fn tls_ca(&self) -> Option<Vec<u8>> {
        std::fs::read(self.scratch().join("ca.pem")).ok()
    }

    /// A client's settings with the admin token and the authority, where there are any.
    pub fn builder(&self) -> ClientBuilder {
        let builder = self.admin_token().into_iter().fold(Client::builder(), ClientBuilder::token);
        self.tls_ca().into_iter().fold(builder, ClientBuilder::tls_ca)
    }

    /// An admin's client that was given the address of one sound node.
    #[track_caller]
    pub fn client(&self) -> Client {
        let address = self.nodes[self.sound()[0]].address().to_owned();
        wait_for(self.builder().connect(address)).unwrap()
    }

    /// The indexes of the nodes that run, are not frozen, and have both their lines.
    pub fn sound(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&index| self.nodes[index].is_sound()).collect()
    }

    /// The cluster as node `index` knows it.
    pub fn status_at(&self, index: usize) -> Result<ClusterStatus> {
        let (builder, address) = (self.builder(), self.nodes[index].address().to_owned());
        wait_for(async move { builder.lobby(address).await?.cluster_status().await })
    }

    /// The cluster as the first sound node knows it.
    #[track_caller]
    pub fn status(&self) -> ClusterStatus {
        self.status_at(self.sound()[0]).unwrap()
    }

    /// The index of the node that has `shard`.
    #[track_caller]
    pub fn owner(&self, shard: u16) -> usize {
        let status = self.status();
        let owner = status.owner(ShardId(shard)).expect("the shard has an owner");
        self.nodes.iter().position(|node| node.address() == owner.address).unwrap()
    }

    /// The shards of node `index`.
    #[track_caller]
    pub fn shards_of(&self, index: usize) -> Vec<ShardId> {
        let mut nodes = self.status().nodes.into_iter();
        let node = nodes.find(|node| node.address == self.nodes[index].address());
        node.map(|node| node.shards).unwrap_or_default()
    }

    /// Waits until the sound nodes agree that they have all shards, evenly but for those that are
    /// drained or full, and until each shard answers.
    #[track_caller]
    pub fn settle(&self) -> ClusterStatus {
        self.share_token();
        let start = Instant::now();
        loop {
            assert!(!self.nodes.iter().any(Node::has_died), "a node has ended by itself");
            match self.settled() {
                Ok(status) => return status,
                Err(why) => assert!(start.elapsed() < PATIENCE, "it does not settle: {why}"),
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn settled(&self) -> Result<ClusterStatus, Box<dyn std::error::Error>> {
        let sound = self.sound();
        let addresses: Vec<_> = sound.iter().map(|&index| self.nodes[index].address()).collect();
        let status = self.status_at(sound[0])?;
        if !is_spread(&status, &addresses) {
            return Err(format!("{status:?}").into());
        }
        let (builder, address) = (self.builder().retry_for(Duration::from_secs(1)), addresses[0]);
        let connecting = builder.connect(address.to_owned());
        wait_for(async move { connecting.await?.shard_stats().await })?;
        for &index in &sound {
            let other = self.status_at(index)?;
            if other.nodes != status.nodes || other.trouble.is_some() {
                return Err(format!("{other:?} differs from {status:?}").into());
            }
        }
        Ok(status)
    }

    /// Only the founder writes the token, and its disk may be wiped.
    fn share_token(&self) {
        let Some(token) = self.admin_token() else { return };
        let files = self.nodes.iter().map(|node| node.scratch().join("cluster.token"));
        files.filter(|file| !file.exists()).for_each(|file| std::fs::write(file, &token).unwrap());
    }
}

fn is_spread(status: &ClusterStatus, addresses: &[&str]) -> bool {
    let listed = || status.nodes.iter().filter(|node| addresses.contains(&node.address.as_str()));
    let serving = || listed().filter(|node| node.state == NodeState::Serving);
    let most = serving().map(|node| node.shards.len()).max().unwrap_or(0);
    listed().count() == addresses.len()
        && listed().all(|node| node.state != NodeState::NoStore)
        && serving().map(|node| node.shards.len()).sum::<usize>() == usize::from(status.shards)
        && serving()
            .all(|node| node.shards.len() >= most.saturating_sub(1).min(node.max_shards.into()))
}
