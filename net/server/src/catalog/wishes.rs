//! From a client's wish to a commit.

use std::sync::Arc;
use std::time::SystemTime;

use futures_lite::future::block_on;
use strandlog_engine::catalog::{Change, Wish};
use strandlog_model::{Durability, Error, Result, TenantId, TenantUsage, TokenId, TopicId};
use strandlog_wire::call::Request;

use super::{Keeping, Writer};
use crate::access::Pass;
use crate::mail::Post;
use crate::peers;

pub(crate) struct Wished {
    pub tenant: TenantId,
    pub name: String,
    pub wish: Wish,
    /// Who asks, and in what words, unless it is the server itself. The catalog may have changed
    /// since that was checked.
    pub asker: Option<(Arc<Pass>, Request)>,
}

impl Post {
    /// Returns once the wish is durable in the catalog, and every shard has it.
    pub async fn wish(&self, wished: Wished) -> Result<()> {
        match self.cluster {
            Some(_) => self.errand(|core| peers::wish(core, wished)).await,
            None => self.with_writer(move |writer| writer.grant(&wished, None)).await.map(drop),
        }
    }
}

impl Writer {
    /// In a cluster it may instead give a topic that has to be held first. The caller then comes
    /// back with what all shards have of that.
    pub fn grant(
        &mut self,
        wished: &Wished,
        counted: Option<(TopicId, TenantUsage)>,
    ) -> Result<Option<TopicId>> {
        self.check_lead()?;
        let (mut changes, to_hold) = self.decide(wished)?;
        match (to_hold, &mut self.keeping) {
            _ if changes.is_empty() => return Ok(None),
            (None, _) => self.commit(changes)?,
            (Some(topic), Keeping::Own { .. }) => self.holding(topic, |writer, usage| {
                changes.extend(writer.judge(wished, usage)?);
                writer.commit(changes)
            })?,
            (Some(topic), Keeping::Shared(shared)) => {
                // A hold from before this node's present lead may have lapsed meanwhile.
                let counted = counted.filter(|it| it.0 == topic && shared.hold == Some(topic));
                let Some((_, usage)) = counted else { return Ok(Some(topic)) };
                shared.hold = None;
                changes.extend(self.judge(wished, usage)?);
                changes.push(Change::HoldTopic { topic, held: false });
                self.commit(changes)?;
            }
        }
        audit(&wished.name, &wished.wish, wished.asker.as_ref().and_then(|it| it.0.token));
        Ok(None)
    }

    /// The changes for a wish, and the topic into which no record may slip meanwhile.
    fn decide(&self, wished: &Wished) -> Result<(Vec<Change>, Option<TopicId>)> {
        let (Wished { tenant, name, wish, asker }, catalog) = (wished, self.post.catalog.read());
        if let Some((pass, request)) = asker {
            pass.check_valid(&catalog).and_then(|()| pass.check(&catalog, request))?;
        }
        let (shards, now) = (self.post.shards(), SystemTime::now().into());
        let changes = match self.keeping {
            Keeping::Own { .. } => catalog.decide(*tenant, name, wish, shards, now)?,
            Keeping::Shared(_) => catalog.decide_in_cluster(*tenant, name, wish, shards, now)?,
        };
        if !changes.is_empty() {
            self.post.library.check(&catalog, *tenant, wish)?;
        }
        let to_hold = match (&changes[..], catalog.topics.find(*tenant, name)) {
            ([Change::PutTopic { topic, .. }], _)
                if topic.settings.durability == Durability::Store
                    && self.post.settings.remote.is_none() =>
            {
                let message = "the durability store needs a server that was started with --store";
                return Err(Error::bad_input(message));
            }
            // Its order says which shard owns each key.
            ([Change::PutTopic { topic, .. }], Some(old)) => {
                (topic.settings.order != old.settings.order).then_some(old.id)
            }
            (_, old) => old.filter(|_| matches!(wish, Wish::DeleteTopic)).map(|old| old.id),
        };
        Ok((changes, to_hold))
    }

    /// What follows for a wish from the `usage` of the topic that is held for it.
    fn judge(&self, wished: &Wished, mut usage: TenantUsage) -> Result<Option<Change>> {
        let Wished { tenant, name, wish, .. } = wished;
        match wish {
            // What it took in stays on its tenant's bill.
            Wish::DeleteTopic => {
                usage.traffic.add(&self.post.catalog.read().tenants.traffic(*tenant));
                Ok(Some(Change::PutTraffic { tenant: *tenant, traffic: usage.traffic }))
            }
            _ if usage.traffic.records_in == 0 => Ok(None),
            _ => Err(Error::bad_input(format!(
                "the order of {name:?} cannot change, because it has records; make another topic"
            ))),
        }
    }

    /// Has appends to `topic` wait on every shard of a single server while it does `work`, which is
    /// told what that holds.
    fn holding(
        &mut self,
        topic: TopicId,
        work: impl FnOnce(&mut Self, TenantUsage) -> Result<()>,
    ) -> Result<()> {
        let post = self.post.clone();
        let hold = |held| {
            block_on(post.visit_all(move |seat| async move {
                seat.shard.hold(topic, held);
                seat.shard.usage_of([topic])
            }))
        };
        let mut usage = TenantUsage::default();
        hold(true)?.iter().for_each(|(_, part)| usage.add(part));
        let outcome = work(self, usage);
        hold(false).ok();
        outcome
    }
}

/// Logs who has changed who may do what.
fn audit(tenant: &str, wish: &Wish, by: Option<TokenId>) {
    let by = by.map(tracing::field::display);
    match wish {
        Wish::CreateTenant { .. } => tracing::info!(tenant, by, "made a tenant"),
        Wish::SetTenant { .. } => tracing::info!(tenant, by, "changed a tenant's quotas"),
        Wish::DeleteTenant => tracing::info!(tenant, by, "deleted a tenant"),
        Wish::CreateToken { id, role, .. } => {
            tracing::info!(tenant, %id, role = role.name(), by, "made a token");
        }
        Wish::CreateTable { .. } => tracing::info!(table = tenant, by, "made a table"),
        Wish::DeleteTable => tracing::info!(table = tenant, by, "deleted a table"),
        Wish::RevokeToken { id } => tracing::info!(%id, by, "revoked a token"),
        _ => {}
    }
}
