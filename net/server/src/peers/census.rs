//! Adding something up over all shards, wherever they are.
//!
//! Each node is asked for certain shards, and says which of them it has counted. The rest are
//! asked for again, so a shard that moves meanwhile is counted exactly once.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use glommio::timer::sleep;
use serde::{Deserialize, Serialize};
use strandlog_engine::signal::Turn;
use strandlog_model::cluster::NodeInfo;
use strandlog_model::{Error, Result, ShardId, TenantId, TenantUsage, TopicId};

use super::{Question, RETRY, traffic};
use crate::core::Core;
use crate::mail::Post;
use crate::seat::Seat;
use crate::tasks::within;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Topic(TopicId),
    /// What one tenant stores, or is about to.
    Stored(TenantId),
    /// The usage of each. Their traffic goes to the lead first.
    Tenants(Vec<TenantId>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Count {
    /// Those that are in it.
    shards: Vec<ShardId>,
    /// One for each thing that was asked about.
    pub usage: Vec<TenantUsage>,
    /// The longest that it has kept a core busy.
    pub effort: Duration,
}

impl Count {
    fn add(&mut self, other: Self) {
        self.shards.extend(other.shards);
        self.usage.resize(self.usage.len().max(other.usage.len()), TenantUsage::default());
        self.usage.iter_mut().zip(&other.usage).for_each(|(sum, part)| sum.add(part));
        self.effort = self.effort.max(other.effort);
    }
}

impl Seat {
    async fn count(&self, subject: Subject) -> Count {
        let mut start = Instant::now();
        let usage = match subject {
            Subject::Topic(topic) => vec![self.shard.usage_of([topic])],
            Subject::Stored(tenant) => {
                self.shard.measure(&[tenant]).await;
                start = Instant::now();
                let mut usage = self.shard.tenant_usage(tenant);
                let coming = self.accounts.borrow().get(&tenant).map_or(0, |it| it.coming.get());
                usage.bytes_stored = usage.bytes_stored.saturating_add(coming);
                vec![usage]
            }
            Subject::Tenants(tenants) => {
                self.shard.measure(&tenants).await;
                self.tally(&tenants).await
            }
        };
        match self.check_serving() {
            Ok(()) => Count { shards: vec![self.id()], usage, effort: start.elapsed() },
            // The next owner may have more.
            Err(_) => Count::default(),
        }
    }
}

impl Post {
    /// Counts on every shard, once that has `revision` of the catalog. It must run on a core.
    pub async fn count(&self, revision: u64, subject: Subject) -> Result<Count> {
        let Some(cluster) = &self.cluster else {
            return self.count_here(self.places.shards(), subject).await;
        };
        let mut missing: BTreeSet<_> = (0..self.shards()).map(ShardId).collect();
        let (mut sum, mut trouble) = (Count::default(), None);
        let counting = async {
            loop {
                let status = cluster.status();
                let ask = async |node: &NodeInfo| {
                    let shards = node.shards.iter().copied().filter(|it| missing.contains(it));
                    let (shards, subject) = (shards.collect::<Vec<_>>(), subject.clone());
                    if shards.is_empty() {
                        return Ok(Count::default());
                    }
                    if node.address == status.node {
                        return self.count_here(shards, subject).await;
                    }
                    let question = Question::Count { revision, shards, subject };
                    self.ask(&node.address, question, Arc::default()).await
                };
                let parts = join_all(status.nodes.iter().map(&ask)).await;
                trouble = parts.iter().find_map(|part| part.as_ref().err().cloned());
                for part in parts.into_iter().flatten() {
                    part.shards.iter().for_each(|shard| _ = missing.remove(shard));
                    sum.add(part);
                }
                if missing.is_empty() {
                    return;
                }
                sleep(RETRY).await;
            }
        };
        within(self.patience(), counting).await;
        let Some(&shard) = missing.first() else { return Ok(sum) };
        let cause = trouble.unwrap_or_else(|| self.elsewhere(shard));
        Err(Error::unavailable(format!(
            "this needs every shard, and {shard} does not answer: {cause}"
        )))
    }

    async fn count_here(&self, shards: Vec<ShardId>, subject: Subject) -> Result<Count> {
        let parts = self.visit_each(shards, |seat| async move { seat.count(subject).await });
        let mut sum = Count::default();
        parts.await?.into_iter().for_each(|(_, part)| sum.add(part));
        Ok(sum)
    }
}

/// This node's part of another's count.
pub(super) async fn answer(
    core: &Core,
    revision: u64,
    shards: Vec<ShardId>,
    subject: Subject,
) -> Result<Count> {
    core.post.catch_up_to(revision).await?;
    let has_traffic = matches!(subject, Subject::Tenants(_));
    let count = core.post.count_here(shards, subject).await?;
    if has_traffic {
        traffic::report(core).await?;
    }
    Ok(count)
}

pub(super) async fn turn_to_count(core: &Core) -> Result<Turn<'_>> {
    let turn = within(core.post.patience(), core.envoy.counting.enter()).await;
    turn.ok_or_else(|| Error::unavailable("this needs every shard, and others are waiting for one"))
}

/// On the lead: the usage of those of `tenants` that exist.
pub(crate) async fn usage(core: Rc<Core>, tenants: Vec<TenantId>) -> Result<Vec<TenantUsage>> {
    let (post, _turn) = (&core.post, turn_to_count(&core).await?);
    let count = post.count(post.catalog.revision(), Subject::Tenants(tenants.clone())).await?;
    post.with_writer(move |writer| {
        writer.check_lead()?;
        Ok(writer.books(&tenants, count.usage, true))
    })
    .await
}
