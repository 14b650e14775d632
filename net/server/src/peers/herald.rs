//! Bringing the lead's commits to the other nodes.
//!
//! A node that takes a shard catches up afterwards. So once all owners in a view from after a
//! commit have it, no shard is served without it, save by a node whose lease has ended.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use glommio::timer::sleep;
use strandlog_engine::signal::Gate;
use strandlog_model::cluster::NodeInfo;
use strandlog_model::{Error, Result};

use super::{Question, RETRY};
use crate::Cluster;
use crate::core::Core;
use crate::mail::Post;
use crate::tasks::within;

/// How long a node has to catch up before the lead looks again whether it still matters.
const ROUND: Duration = Duration::from_secs(2);
/// How long a change waits for a node without shards, which only checks tokens.
const COURTESY: Duration = Duration::from_millis(500);
/// How often the lead looks for nodes that are behind, with nobody waiting.
const LOOK: Duration = Duration::from_millis(250);

pub(super) struct Herald {
    /// The revision that each node is known to have. One that starts again reads a newer one.
    known: RefCell<HashMap<String, u64>>,
    /// The one that all owners have.
    everywhere: Cell<u64>,
    /// One round serves all who wait.
    turn: Gate,
    /// Why the last round fell short.
    trouble: RefCell<String>,
}

impl Default for Herald {
    fn default() -> Self {
        let (known, everywhere, trouble) = Default::default();
        Self { known, everywhere, turn: Gate::new(1), trouble }
    }
}

impl Herald {
    /// Returns once every shard that is served has all that this node has, and gives that revision.
    pub async fn spread(&self, post: &Post) -> Result<u64> {
        let revision = post.catalog.revision();
        if self.everywhere.get() >= revision {
            return Ok(revision);
        }
        let spread = async {
            let _turn = self.turn.enter().await;
            while self.everywhere.get() < revision {
                if let Err(error) = self.round(post).await {
                    self.trouble.replace(format!(": {error}"));
                    sleep(RETRY).await;
                }
            }
            self.trouble.take();
            revision
        };
        within(post.patience(), spread).await.ok_or_else(|| {
            Error::unavailable(format!(
                "not every node has the newest catalog{}",
                self.trouble.borrow()
            ))
        })
    }

    async fn round(&self, post: &Post) -> Result<()> {
        let revision = post.catalog.revision();
        let status = post.cluster()?.fresh_status().await?;
        let tell = async |node: &NodeInfo| match node.shards.is_empty() {
            true => self.tell(post, node, revision, COURTESY).await.or(Ok(())),
            false => self.tell(post, node, revision, ROUND).await,
        };
        let others = status.nodes.iter().filter(|node| node.address != status.node);
        join_all(others.map(&tell)).await.into_iter().collect::<Result<()>>()?;
        self.everywhere.set(revision);
        Ok(())
    }

    async fn tell(
        &self,
        post: &Post,
        node: &NodeInfo,
        revision: u64,
        span: Duration,
    ) -> Result<()> {
        let address = &node.address;
        if self.known.borrow().get(address).is_some_and(|&known| known >= revision) {
            return Ok(());
        }
        let asked = post.ask::<()>(address, Question::CatchUp { revision }, Arc::default());
        let silent = || Err(Error::unavailable(format!("{address} does not answer")));
        within(span, asked).await.unwrap_or_else(silent)?;
        let mut all = self.known.borrow_mut();
        let known = all.entry(address.clone()).or_default();
        *known = revision.max(*known);
        Ok(())
    }
}

/// Brings the catalog to the nodes that a wish gave up on, or that a former lead left behind.
pub(super) async fn keep_spreading(core: Rc<Core>, cluster: Arc<dyn Cluster>) {
    let (post, herald) = (&core.post, &core.envoy.herald);
    loop {
        sleep(LOOK).await;
        if post.catalog.is_lead() {
            let (status, revision) = (cluster.status(), post.catalog.revision());
            let is_there = |address: &str| status.nodes.iter().any(|node| node.address == address);
            herald.known.borrow_mut().retain(|address, _| is_there(address));
            let others = status.nodes.iter().filter(|node| node.address != status.node);
            join_all(others.map(|node| herald.tell(post, node, revision, ROUND))).await;
        }
    }
}

impl Post {
    /// Returns once all shards here have `revision` of the catalog.
    pub(super) async fn catch_up_to(&self, revision: u64) -> Result<()> {
        if self.catalog.revision() >= revision {
            return Ok(());
        }
        let cause = match within(ROUND, self.catch_up()).await {
            _ if self.catalog.revision() >= revision => return Ok(()),
            Some(Err(error)) => error.to_string(),
            Some(Ok(())) => "the store does not show its newest change".to_owned(),
            None => "the store is slow".to_owned(),
        };
        let node = &self.cluster()?.status().node;
        Err(Error::unavailable(format!("{node} cannot read the catalog: {cause}")))
    }
}
