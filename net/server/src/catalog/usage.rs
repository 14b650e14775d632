//! The tenants' books.
//!
//! What a tenant has appended is what its topics say, which a recovery finds again exactly.
//! The rest of its traffic is in no log, so it is saved in the catalog: now and then, before
//! anybody is told of it, and at a stop. A crash can only leave it too low.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_lite::future::block_on;
use strandlog_engine::catalog::Change;
use strandlog_model::{Result, TenantId, TenantUsage, Traffic};

use super::Writer;

pub(super) const SAVE_EVERY: Duration = Duration::from_secs(10);

/// The traffic that shards have reported, and that the catalog lacks.
#[derive(Default)]
pub(crate) struct Unsaved(Mutex<BTreeMap<TenantId, Traffic>>);

impl Unsaved {
    pub fn add(&self, tenant: TenantId, traffic: &Traffic) {
        if *traffic != Traffic::default() {
            self.lock().entry(tenant).or_default().add(traffic);
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<TenantId, Traffic>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    pub(super) fn tally(&mut self, tenants: Vec<TenantId>, save: bool) -> Result<Vec<TenantUsage>> {
        let tenants: Arc<[TenantId]> = tenants.into();
        let asked = tenants.clone();
        let shards = block_on(self.post.visit_all(|seat| async move { seat.tally(&asked).await }))?;
        // What is reported during the save would be shown, and might then be lost.
        let is_saved = save && self.save_traffic();
        let catalog = &self.catalog;
        let each = tenants.iter().enumerate().filter_map(|(place, &id)| {
            let mut usage = TenantUsage::default();
            usage.name = catalog.tenants.by_id(id).ok()?.name.clone();
            (usage.topics, usage.groups) = (catalog.topics.count(id), catalog.groups.count(id));
            usage.traffic = catalog.tenants.traffic(id);
            let unsaved = self.post.unsaved.lock().get(&id).copied().filter(|_| !is_saved);
            usage.traffic.add(&unsaved.unwrap_or_default());
            shards.iter().for_each(|parts| usage.add(&parts[place]));
            Some(usage)
        });
        Ok(each.collect())
    }

    /// Says whether it could. If the disk is full, the traffic stays in memory for the next time.
    pub(super) fn save_traffic(&mut self) -> bool {
        let unsaved = std::mem::take(&mut *self.post.unsaved.lock());
        let tenants = &self.catalog.tenants;
        let changes = unsaved.iter().filter(|(id, _)| tenants.by_id(**id).is_ok());
        let changes = changes.map(|(&tenant, more)| {
            let mut traffic = tenants.traffic(tenant);
            traffic.add(more);
            Change::PutTraffic { tenant, traffic }
        });
        let changes: Vec<_> = changes.collect();
        if changes.is_empty() {
            return true;
        }
        let noted = self.store.note(&self.catalog, &changes);
        match &noted {
            Ok(()) => {
                changes.iter().for_each(|change| self.catalog.apply(change));
                self.has_noted = true;
            }
            Err(error) => {
                tracing::warn!("the tenants' usage is not saved for now: {error}");
                unsaved.iter().for_each(|(&tenant, more)| self.post.unsaved.add(tenant, more));
            }
        }
        noted.is_ok()
    }

    /// Ends all connections, and saves what they have used where the last upload will find it.
    pub(super) fn close_books(&mut self) {
        block_on(self.post.visit_all(|seat| async move { seat.close() })).ok();
        self.save_traffic();
        if self.has_noted {
            self.store.commit(&self.catalog, &[]).ok();
        }
    }
}
