//! All figures of this process at once, for whoever watches it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use strandlog_engine::host::Runtime;
use strandlog_model::report::{GroupStatus, Stats};
use strandlog_model::{GroupId, Result, ShardId, TenantId, TenantUsage};

use crate::Handle;
use crate::catalog::describe;
use crate::core::Core;
use crate::mail::Post;

/// All that a server can tell without reading its disk. A node tells of its own shards alone.
#[derive(Default)]
pub struct Survey {
    /// The shards that it serves, in order.
    pub ids: Vec<ShardId>,
    /// The figures of each.
    pub shards: Vec<Stats>,
    /// Those of its process, which each shard has too.
    pub process: BTreeMap<String, u64>,
    /// Each tenant's usage. A node gives the traffic that it has served since it started.
    pub tenants: Vec<TenantUsage>,
    /// Each group's.
    pub groups: Vec<GroupSurvey>,
}

/// A group, over the shards of one process.
pub struct GroupSurvey {
    /// Its tenant's name.
    pub tenant: String,
    /// Its own.
    pub name: String,
    /// What [`strandlog_engine::Group::glance`] gives.
    pub status: GroupStatus,
}

impl Handle {
    /// Asks every shard of this process for its figures.
    pub async fn survey(&self) -> Result<Survey> {
        let post = &self.0;
        let (tenants, mut groups) = post.errand(names).await?;
        let parts = post
            .visit_all(|seat| async move { (seat.stats(), seat.shard.glance_at_groups().await) });
        let (mut ids, mut shards) = (Vec::new(), Vec::new());
        for (id, (stats, glances)) in parts.await? {
            ids.push(id);
            shards.push(stats);
            for (id, part) in &glances {
                groups.get_mut(id).into_iter().for_each(|group| group.status.add(part));
            }
        }
        let tenants = match post.cluster {
            Some(_) => post.served_here(&tenants).await?,
            None => post.with_writer(move |writer| writer.tally(&tenants, false)).await?,
        };
        let (process, groups) = (post.process_figures(), groups.into_values().collect());
        Ok(Survey { ids, shards, process, tenants, groups })
    }
}

async fn names(core: Rc<Core>) -> Result<(Vec<TenantId>, HashMap<GroupId, GroupSurvey>)> {
    let (post, mut groups) = (&core.post, HashMap::new());
    let tenants: Vec<_> = post.catalog.read().tenants.after("").cloned().collect();
    for tenant in &tenants {
        groups.extend(post.catalog.read().groups.after(tenant.id, "").map(|group| {
            let (tenant, name) = (tenant.name.clone(), group.name.clone());
            (group.id, GroupSurvey { tenant, name, status: GroupStatus::default() })
        }));
        core.runtime.pause().await;
    }
    Ok((tenants.iter().map(|tenant| tenant.id).collect(), groups))
}

impl Post {
    /// This node's part of each tenant's usage. A move changes no node's traffic.
    async fn served_here(&self, tenants: &[TenantId]) -> Result<Vec<TenantUsage>> {
        let parts = self.tally_here(tenants).await?;
        let each = tenants.iter().zip(parts).filter_map(|(&id, mut usage)| {
            usage.traffic = self.served.of(id);
            describe(&self.catalog.read(), id, usage)
        });
        Ok(each.collect())
    }
}
