//! The part of a tenant's quotas that all cores share.
//!
//! An even split among shards would starve a tenant whose keys lie on one. So each batch of a
//! tenant with a quota costs an atomic operation, and that of any other costs none.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use strandlog_model::sync::lock;
use strandlog_model::{Quotas, TenantId};

use super::rate::Rate;
use super::room::Room;
use crate::Loader;

#[derive(Default)]
pub(crate) struct Allowances {
    /// Each tenant's that has connected. It outlasts the connections, or a new one would owe nothing.
    all: Mutex<HashMap<TenantId, Arc<Allowance>>>,
    /// In a cluster, the tenants that have spent what the other nodes have not been told.
    busy: Mutex<Vec<TenantId>>,
    /// The other nodes that have shards.
    rivals: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Allowance {
    pub(super) appends: Rate,
    pub(super) reads: Rate,
    pub(super) room: Room,
    /// How much of the room it had taken when the other nodes were last told.
    told: AtomicI64,
    is_busy: AtomicBool,
}

/// The bytes that a tenant has passed on one node, for each quota that it has.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spent {
    tenant: TenantId,
    appends: u64,
    reads: u64,
    room: u64,
}

impl Allowances {
    pub fn of(&self, tenant: TenantId) -> Arc<Allowance> {
        lock(&self.all).entry(tenant).or_default().clone()
    }

    fn find(&self, tenant: TenantId) -> Option<Arc<Allowance>> {
        lock(&self.all).get(&tenant).cloned()
    }

    /// Forgets what was worked out under quotas that no longer hold.
    pub fn change(&self, loader: &dyn Loader, tenant: TenantId, old: &Quotas, new: &Quotas) {
        let allowance = self.of(tenant);
        if old.append_rate != new.append_rate {
            allowance.appends.set(loader, new.append_rate);
        }
        if old.read_rate != new.read_rate {
            allowance.reads.set(loader, new.read_rate);
        }
        // Without that quota, nothing was taken for what came in.
        if old.max_bytes.is_none() {
            allowance.room.forget();
        }
    }

    pub fn remove(&self, tenant: TenantId) {
        lock(&self.all).remove(&tenant);
    }

    pub fn rivals(&self) -> u64 {
        self.rivals.load(Relaxed)
    }

    pub fn set_rivals(&self, nodes: usize) {
        self.rivals.store(nodes as u64, Relaxed);
    }

    /// Notes that `tenant` has just spent some of its `allowance`.
    pub(super) fn note_busy(&self, tenant: TenantId, allowance: &Allowance) {
        if !allowance.is_busy.swap(true, SeqCst) {
            lock(&self.busy).push(tenant);
        }
    }

    /// What has been spent since the last call.
    pub fn take_spent(&self) -> Vec<Spent> {
        let busy = std::mem::take(&mut *lock(&self.busy));
        let each = busy.into_iter().filter_map(|tenant| {
            let it = self.find(tenant)?;
            it.is_busy.swap(false, SeqCst);
            let taken = it.room.taken();
            let room = (taken - it.told.swap(taken, Relaxed)) as u64;
            Some(Spent {
                tenant,
                appends: it.appends.take_untold(),
                reads: it.reads.take_untold(),
                room,
            })
        });
        each.collect()
    }

    /// Takes in what another node has `spent`. A tenant that has never been here starts afresh.
    pub fn hear(&self, spent: &Spent) {
        if let Some(allowance) = self.find(spent.tenant) {
            allowance.appends.charge(spent.appends);
            allowance.reads.charge(spent.reads);
            allowance.room.hear(spent.room);
        }
    }
}
