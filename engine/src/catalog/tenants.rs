//! The catalog's tenants, and the traffic that has been saved for each.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use strandlog_model::{
    DEFAULT_TENANT, Error, ErrorKind, Quotas, Result, TenantId, TenantInfo, Traffic, check_name,
    limits,
};

use super::Change;

/// Tenants by name and by id. `default` is always among them.
#[derive(Clone, Debug)]
pub struct Tenants {
    by_name: BTreeMap<String, Arc<TenantInfo>>,
    by_id: BTreeMap<TenantId, Arc<TenantInfo>>,
    /// Only the writer's copy is kept up to date.
    traffic: BTreeMap<TenantId, Traffic>,
}

fn first() -> TenantInfo {
    TenantInfo::new(TenantId::DEFAULT, DEFAULT_TENANT.to_owned(), Quotas::default())
}

impl Default for Tenants {
    fn default() -> Self {
        let (by_name, by_id, traffic) = Default::default();
        let mut tenants = Self { by_name, by_id, traffic };
        tenants.put(&Arc::new(first()));
        tenants
    }
}

impl Tenants {
    /// The tenant called `name`, if there is one.
    pub fn find(&self, name: &str) -> Option<&Arc<TenantInfo>> {
        self.by_name.get(name)
    }

    /// The tenant called `name`, or an error that says there is none.
    pub fn get(&self, name: &str) -> Result<&Arc<TenantInfo>> {
        check_name("tenant", name)?;
        self.find(name).ok_or_else(|| {
            let message =
                format!("there is no tenant {name:?}; `strandlog tenant list` shows them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// The tenant `id`, or the error for its clients once it has gone.
    pub fn by_id(&self, id: TenantId) -> Result<&Arc<TenantInfo>> {
        self.by_id.get(&id).ok_or_else(|| Error::new(ErrorKind::Denied, "the tenant was deleted"))
    }

    /// The tenants whose names sort after `name`.
    pub fn after(&self, name: &str) -> impl Iterator<Item = &Arc<TenantInfo>> + use<'_> {
        self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, it)| it)
    }

    /// What has been saved of a tenant's traffic. Of appends, that is those to deleted topics.
    pub fn traffic(&self, id: TenantId) -> Traffic {
        self.traffic.get(&id).copied().unwrap_or_default()
    }

    pub(super) fn put(&mut self, tenant: &Arc<TenantInfo>) {
        self.by_name.insert(tenant.name.clone(), tenant.clone());
        self.by_id.insert(tenant.id, tenant.clone());
    }

    pub(super) fn put_traffic(&mut self, id: TenantId, traffic: Traffic) {
        self.traffic.insert(id, traffic);
    }

    pub(super) fn delete(&mut self, id: TenantId) {
        self.by_id.remove(&id).and_then(|tenant| self.by_name.remove(&tenant.name));
        self.traffic.remove(&id);
    }

    pub(super) fn check_new(&self, name: &str) -> Result<()> {
        check_name("tenant", name)?;
        if self.by_id.len() < limits::TENANTS {
            return Ok(());
        }
        let message = format!("the server has {} tenants, its limit; delete some", limits::TENANTS);
        Err(Error::new(ErrorKind::Limit, message))
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let first = first();
        let tenants = self.by_id.values().filter(move |tenant| ***tenant != first);
        let traffic = self.traffic.iter();
        (tenants.map(|tenant| Change::PutTenant { tenant: tenant.clone() }))
            .chain(traffic.map(|(&tenant, &traffic)| Change::PutTraffic { tenant, traffic }))
    }
}
