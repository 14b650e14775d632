//! A cluster's nodes. They are asked through a lobby, which needs no shard to have an owner.

use std::time::Duration;

use strandlog_model::cluster::{ClusterStatus, LOBBY};
use strandlog_model::{ErrorKind, Result};
use tokio::time::{Instant, sleep};

use crate::{Client, Lobby};

/// The wait before another lobby is tried.
const PAUSE: Duration = Duration::from_millis(200);

impl Client {
    /// The addresses of the cluster's nodes, as it has last heard them. A lone server has none.
    pub fn nodes(&self) -> Vec<String> {
        self.hub().dialer.nodes()
    }

    /// The nodes and their shards, as the first node that answers knows them.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        self.in_lobby(|lobby| async move { lobby.cluster_status().await }).await
    }

    /// Returns once other nodes have all shards of `node`, which takes none until it is resumed.
    pub async fn drain(&self, node: &str) -> Result<()> {
        self.in_lobby(|lobby| async move { lobby.drain(node).await }).await
    }

    /// Lets a drained `node` take shards again.
    pub async fn resume(&self, node: &str) -> Result<()> {
        self.in_lobby(|lobby| async move { lobby.resume(node).await }).await
    }

    /// Makes `call` in one lobby after another, until one has answered it.
    async fn in_lobby<T, F>(&self, call: impl Fn(Lobby) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let hub = self.hub();
        let deadline = Instant::now() + hub.dialer.retry_for();
        loop {
            let error = match hub.dialer.search(LOBBY, Some(&hub.welcome)).next().await {
                Ok(connection) => {
                    let lobby = Lobby::start(connection, hub.config.silence_timeout);
                    match call(lobby.clone()).await {
                        Err(error) if lobby.is_closed() => error,
                        answer => return answer,
                    }
                }
                Err(error) => error,
            };
            if error.kind() != ErrorKind::Unavailable || Instant::now() >= deadline {
                return Err(error);
            }
            sleep(PAUSE).await;
        }
    }
}
