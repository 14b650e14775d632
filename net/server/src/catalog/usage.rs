//! The tenants' books.
//!
//! What a tenant has appended is what its topics say, which a recovery finds again exactly.
//! The rest of its traffic is in no log, so it is saved in the catalog: now and then, before
//! anybody is told of it, and at a stop. A crash can only leave it too low.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_lite::future::block_on;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::sync::lock;
use strandlog_model::{ErrorKind, Result, TenantId, TenantUsage, Traffic};

use super::{Keeping, Writer};
use crate::mail::Post;
use crate::{peers, stopping};

pub(super) const SAVE_EVERY: Duration = Duration::from_secs(10);

/// Traffic by tenant.
#[derive(Default)]
pub(crate) struct Meters(Mutex<BTreeMap<TenantId, Traffic>>);

impl Meters {
    pub fn add(&self, tenant: TenantId, traffic: &Traffic) {
        if *traffic != Traffic::default() {
            self.lock().entry(tenant).or_default().add(traffic);
        }
    }

    pub fn add_all(&self, traffic: &[(TenantId, Traffic)]) {
        traffic.iter().for_each(|(tenant, more)| self.add(*tenant, more));
    }

    pub fn of(&self, tenant: TenantId) -> Traffic {
        self.lock().get(&tenant).copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// Takes out that of at `most` so many tenants.
    pub fn take(&self, most: usize) -> Vec<(TenantId, Traffic)> {
        let mut all = self.lock();
        std::iter::from_fn(|| all.pop_first()).take(most).collect()
    }

    pub fn remove(&self, tenant: TenantId) {
        self.lock().remove(&tenant);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<TenantId, Traffic>> {
        lock(&self.0)
    }
}

/// Adds what `catalog` knows of a tenant to the `usage` of its shards, unless it has been deleted.
pub(crate) fn describe(
    catalog: &Catalog,
    id: TenantId,
    mut usage: TenantUsage,
) -> Option<TenantUsage> {
    usage.name = catalog.tenants.by_id(id).ok()?.name.clone();
    (usage.topics, usage.groups) = (catalog.topics.count(id), catalog.groups.count(id));
    Some(usage)
}

impl Post {
    /// The usage of those of `tenants` that exist, over all shards. It is made durable first.
    pub async fn usage(&self, tenants: Vec<TenantId>) -> Result<Vec<TenantUsage>> {
        if self.cluster.is_some() {
            return self.errand(|core| peers::usage(core, tenants)).await;
        }
        let asked = Arc::<[TenantId]>::from(&*tenants);
        self.visit_all(|seat| async move { seat.shard.measure(&asked).await }).await?;
        self.with_writer(move |writer| writer.tally(&tenants, true)).await
    }

    /// What the shards of this process have of each of `tenants`.
    pub async fn tally_here(&self, tenants: &[TenantId]) -> Result<Vec<TenantUsage>> {
        let (asked, mut sums) = (Arc::<[TenantId]>::from(tenants), Vec::new());
        sums.resize(tenants.len(), TenantUsage::default());
        for (_, parts) in self.visit_all(|seat| async move { seat.tally(&asked).await }).await? {
            sums.iter_mut().zip(&parts).for_each(|(sum, part)| sum.add(part));
        }
        Ok(sums)
    }
}

impl Writer {
    /// A single server's books. No topic can go between the two halves of the sum.
    pub fn tally(&mut self, tenants: &[TenantId], save: bool) -> Result<Vec<TenantUsage>> {
        let parts = block_on(self.post.tally_here(tenants))?;
        Ok(self.books(tenants, parts, save))
    }

    /// Completes the `parts` that all shards have of `tenants`. With `save`, traffic is saved first.
    pub fn books(
        &mut self,
        tenants: &[TenantId],
        parts: Vec<TenantUsage>,
        save: bool,
    ) -> Vec<TenantUsage> {
        // What is reported during the save would be shown, and might then be lost.
        let is_saved = save && self.save_traffic();
        let catalog = self.post.catalog.read();
        let each = tenants.iter().zip(parts).filter_map(|(&id, mut usage)| {
            usage.traffic.add(&catalog.tenants.traffic(id));
            if !is_saved {
                usage.traffic.add(&self.post.unsaved.of(id));
            }
            describe(&catalog, id, usage)
        });
        each.collect()
    }

    /// Says whether it could. If the disk is full, the traffic stays in memory for the next time.
    pub(super) fn save_traffic(&mut self) -> bool {
        if self.check_lead().is_err() {
            return false;
        }
        let (post, mut entries, mut changes) = (self.post.clone(), Vec::new(), Vec::new());
        for (tenant, more) in post.unsaved.take(usize::MAX) {
            let tenants = &post.catalog.read().tenants;
            if tenants.by_id(tenant).is_ok() {
                let mut traffic = tenants.traffic(tenant);
                entries.push((tenant, traffic, more));
                traffic.add(&more);
                changes.push(Change::PutTraffic { tenant, traffic });
            }
        }
        let saved = match &mut self.keeping {
            _ if changes.is_empty() => return true,
            Keeping::Own { store, has_noted } => {
                store.note(&post.catalog.read(), &changes).inspect(|()| *has_noted = true)
            }
            // A node keeps no catalog of its own, where it could note them.
            Keeping::Shared(_) => self.commit_as_lead(&changes),
        };
        let Err(error) = saved else {
            post.catalog.change(|catalog| changes.iter().for_each(|change| catalog.apply(change)));
            return true;
        };
        tracing::warn!("the tenants' usage is not saved for now: {error}");
        match &mut self.keeping {
            Keeping::Shared(shared) if error.kind() == ErrorKind::OutcomeUnknown => {
                shared.doubted = entries
            }
            _ => entries.iter().for_each(|(tenant, _, more)| post.unsaved.add(*tenant, more)),
        }
        false
    }

    /// Ends all connections, and saves what they have used where the last upload will find it.
    pub(super) fn close_books(&mut self) {
        block_on(self.post.visit_all(|seat| async move { seat.close(stopping()) })).ok();
        self.save_traffic();
        if let Keeping::Own { store, has_noted: true } = &mut self.keeping {
            store.commit(&self.post.catalog.read(), &[]).ok();
        }
    }
}
