//! Tenants, their usage, and their tokens.

use strandlog_model::{
    NewToken, Quotas, Result, Role, TenantChange, TenantInfo, TenantUsage, TokenId, TokenInfo,
};
use strandlog_wire::call::{PAGE, Request};

use super::checked;
use crate::Client;

impl Client {
    /// Creates a tenant. If it exists, it must have the quotas that are named.
    pub async fn create_tenant(&self, name: &str, quotas: TenantChange) -> Result<TenantInfo> {
        Quotas::default().with(&quotas)?;
        self.ask_catalog(Request::CreateTenant { name: checked("tenant", name)?, quotas }).await
    }

    /// Changes the quotas that are named. They hold at once, also for open connections.
    pub async fn set_tenant(&self, name: &str, quotas: TenantChange) -> Result<TenantInfo> {
        Quotas::default().with(&quotas)?;
        self.ask_catalog(Request::SetTenant { name: checked("tenant", name)?, quotas }).await
    }

    /// A tenant's quotas, or `NotFound`.
    pub async fn tenant(&self, name: &str) -> Result<TenantInfo> {
        self.ask_catalog(Request::GetTenant { name: checked("tenant", name)? }).await
    }

    /// All tenants that its token may see, sorted by name.
    pub async fn tenants(&self) -> Result<Vec<TenantInfo>> {
        self.list(|after| Request::ListTenants { after }, |tenant: &TenantInfo| &tenant.name).await
    }

    /// What a tenant has done since it was made, and what it has now.
    pub async fn tenant_usage(&self, name: &str) -> Result<TenantUsage> {
        self.ask_catalog(Request::TenantUsage { name: checked("tenant", name)? }).await
    }

    /// The same for all tenants that its token may see, sorted by name.
    pub async fn usage(&self) -> Result<Vec<TenantUsage>> {
        self.list(|after| Request::ListUsage { after }, |usage: &TenantUsage| &usage.name).await
    }

    /// Ends a tenant's connections, deletes it with all that it has, and gives its last usage.
    pub async fn delete_tenant(&self, name: &str) -> Result<TenantUsage> {
        self.ask_catalog(Request::DeleteTenant { name: checked("tenant", name)? }).await
    }

    /// Makes a token for `tenant`. Its secret cannot be had again.
    pub async fn create_token(&self, tenant: &str, role: Role) -> Result<NewToken> {
        role.check()?;
        self.ask_catalog(Request::CreateToken { tenant: checked("tenant", tenant)?, role }).await
    }

    /// The tokens of `tenant`, or all that its own may see, sorted by id.
    pub async fn tokens(&self, tenant: Option<&str>) -> Result<Vec<TokenInfo>> {
        let tenant = tenant.map(|name| checked("tenant", name)).transpose()?;
        let mut all: Vec<TokenInfo> = Vec::new();
        loop {
            let (tenant, after) = (tenant.clone(), all.last().map(|token| token.id));
            let page: Vec<_> = self.ask_catalog(Request::ListTokens { tenant, after }).await?;
            let last = page.len() < PAGE;
            all.extend(page);
            if last {
                return Ok(all);
            }
        }
    }

    /// Revokes a token. Its followers and consumers fail with `Denied`.
    pub async fn revoke_token(&self, id: TokenId) -> Result<()> {
        self.ask_catalog(Request::RevokeToken { id }).await
    }
}
