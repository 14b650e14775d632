//! What a shard takes in while it is on this node.
//!
//! Its topics count all that they have ever had, and the append path counts nothing else. So the
//! node's own part is the growth of those counts since the shard came.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use strandlog_engine::Shard;
use strandlog_engine::catalog::Change;
use strandlog_model::{TenantId, Traffic};

use crate::catalog::Meters;

/// Each tenant's counts as far as they have been booked, unless they are 0.
#[derive(Default)]
pub(crate) struct Intake(RefCell<HashMap<TenantId, Traffic>>);

impl Intake {
    pub fn of(shard: &Shard) -> Self {
        let intake = Self::default();
        intake.book_all(shard, &Meters::default());
        intake
    }

    /// Adds to `served` what the counts of `tenant` have grown by. They are at `now`.
    pub fn book(&self, tenant: TenantId, now: Traffic, served: &Meters) {
        let (mut booked, mut growth) = (self.0.borrow_mut(), Traffic::default());
        let before =
            if now == growth { booked.remove(&tenant) } else { booked.insert(tenant, now) };
        let before = before.unwrap_or_default();
        growth.bytes_in = now.bytes_in.saturating_sub(before.bytes_in);
        growth.records_in = now.records_in.saturating_sub(before.records_in);
        served.add(tenant, &growth);
    }

    pub fn book_all(&self, shard: &Shard, served: &Meters) {
        for tenant in shard.catalog().tenants.after("") {
            self.book(tenant.id, shard.tenant_usage(tenant.id).traffic, served);
        }
    }

    /// Has `shard` follow `changes`. A topic that goes takes its counts with it.
    pub fn apply(&self, shard: &Shard, changes: &[Change], served: &Meters) {
        let losers = changes.iter().filter_map(|change| match change {
            Change::DeleteTopic { tenant, .. } => Some(*tenant),
            _ => None,
        });
        let losers: BTreeSet<_> = losers.collect();
        let book =
            |&tenant: &TenantId| self.book(tenant, shard.tenant_usage(tenant).traffic, served);
        losers.iter().for_each(book);
        shard.apply(changes);
        losers.iter().for_each(book);
    }
}
