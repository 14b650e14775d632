//! Topics, groups or the like, by tenant and name.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use strandlog_model::{Error, ErrorKind, Result, TenantId, check_name, limits};

/// Entries by tenant and name.
#[derive(Clone, Debug)]
pub struct Names<T> {
    what: &'static str,
    tenants: BTreeMap<TenantId, BTreeMap<String, Arc<T>>>,
    len: usize,
}

impl<T> Names<T> {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, tenants: BTreeMap::new(), len: 0 }
    }

    /// The entry called `name`, if there is one.
    pub fn find(&self, tenant: TenantId, name: &str) -> Option<&Arc<T>> {
        self.tenants.get(&tenant)?.get(name)
    }

    /// The entry called `name`, or an error that says there is none.
    pub fn get(&self, tenant: TenantId, name: &str) -> Result<&Arc<T>> {
        let what = self.what;
        check_name(what, name)?;
        self.find(tenant, name).ok_or_else(|| {
            let message =
                format!("there is no {what} {name:?}; `strandlog {what} list` shows them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// A tenant's entries whose names sort after `name`.
    pub fn after(&self, tenant: TenantId, name: &str) -> impl Iterator<Item = &Arc<T>> {
        let range = (Bound::Excluded(name), Bound::Unbounded);
        let names = self.tenants.get(&tenant).map(|names| names.range::<str, _>(range));
        names.into_iter().flatten().map(|(_, entry)| entry)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (TenantId, Arc<T>)> {
        self.tenants
            .iter()
            .flat_map(|(&tenant, names)| names.values().map(move |e| (tenant, e.clone())))
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (TenantId, &str, &Arc<T>)> {
        self.tenants.iter().flat_map(|(&tenant, names)| {
            names.iter().map(move |(name, entry)| (tenant, name.as_str(), entry))
        })
    }

    pub(super) fn put(&mut self, tenant: TenantId, name: &str, entry: &Arc<T>) {
        let former = self.tenants.entry(tenant).or_default().insert(name.to_owned(), entry.clone());
        self.len += usize::from(former.is_none());
    }

    pub(super) fn delete(&mut self, tenant: TenantId, name: &str) {
        let Some(names) = self.tenants.get_mut(&tenant) else { return };
        self.len -= usize::from(names.remove(name).is_some());
        if names.is_empty() {
            self.tenants.remove(&tenant);
        }
    }

    /// How many entries a tenant has.
    pub fn count(&self, tenant: TenantId) -> u64 {
        self.tenants.get(&tenant).map_or(0, |names| names.len() as u64)
    }

    /// Checks that `tenant` has room for a schema or a module called `name`.
    pub(super) fn check_new_source(&self, tenant: TenantId, name: &str) -> Result<()> {
        let (what, limit) = (self.what, limits::TENANT_SOURCES);
        check_name(what, name)?;
        if name == "none" {
            let message =
                format!("no {what} can be called \"none\", since flags take that for none");
            return Err(Error::bad_input(message));
        }
        if self.count(tenant) < limit as u64 {
            return Ok(());
        }
        let message = format!("the tenant has {limit} {what}s, its limit; delete some");
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// Checks that `tenant`, with its `quota`, and the server, with its `limit`, have room for `name`.
    pub(super) fn check_new(
        &self,
        (tenant, quota): (TenantId, Option<u64>),
        name: &str,
        limit: usize,
    ) -> Result<()> {
        check_name(self.what, name)?;
        if let Some(quota) = quota.filter(|&quota| self.count(tenant) >= quota) {
            let what = self.what;
            let message = format!(
                "cannot make the {what} {name:?}: the tenant's quota max-{what}s is {quota}; \
                 delete some, or have the quota raised"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if self.len < limit {
            return Ok(());
        }
        let message = format!("the server has {limit} {}s, its limit; delete some", self.what);
        Err(Error::new(ErrorKind::Limit, message))
    }
}
