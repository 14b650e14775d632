//! The calls on tenants and tokens. A listing has only what its caller may see.

use std::sync::Arc;

use serde_json::Value;
use strandlog_engine::catalog::Wish;
use strandlog_model::{
    Error, ErrorKind, NewToken, Result, Role, TenantId, TenantInfo, TenantUsage, TokenId, TokenInfo,
};
use strandlog_wire::call::{PAGE, Request};

use super::Connection;
use crate::{access, json};

impl Connection {
    pub(super) fn show_tenant(&self, name: &str) -> Result<Value> {
        json(self.shard().catalog().tenants.get(name)?)
    }

    pub(super) fn tenants_after(&self, name: &str) -> Result<Vec<Arc<TenantInfo>>> {
        let (pass, tenants) = (self.pass()?, &self.shard().catalog().tenants);
        let own = tenants.by_id(pass.tenant)?;
        Ok(match pass.role.is_server_wide() {
            true => tenants.after(name).take(PAGE).cloned().collect(),
            false => (*own.name > *name).then(|| own.clone()).into_iter().collect(),
        })
    }

    pub(super) async fn usage_of(&self, name: &str) -> Result<TenantUsage> {
        let id = self.shard().catalog().tenants.get(name)?.id;
        let gone = || Error::new(ErrorKind::NotFound, format!("the tenant {name:?} was deleted"));
        self.tally(vec![id]).await?.pop().ok_or_else(gone)
    }

    pub(super) async fn usage_after(&self, name: &str) -> Result<Vec<TenantUsage>> {
        loop {
            let ids: Vec<_> = self.tenants_after(name)?.iter().map(|tenant| tenant.id).collect();
            let (asked, page) = (ids.len(), self.tally(ids).await?);
            // A page that a deletion has left short would pass for the last.
            if page.len() == asked {
                return Ok(page);
            }
        }
    }

    async fn tally(&self, tenants: Vec<TenantId>) -> Result<Vec<TenantUsage>> {
        let _turn = self.account().tallies.enter().await;
        self.seat.post.usage(tenants).await
    }

    /// Gives the tenant's usage as it was when its last connection had closed.
    pub(super) async fn delete_tenant(&self, request: &Request, name: &str) -> Result<TenantUsage> {
        self.wish(request, name, Wish::CloseTenant).await?;
        let last = self.usage_of(name).await?;
        self.wish(request, name, Wish::DeleteTenant).await?;
        // Its usage cannot be had again, so an outage of the store must not keep that back.
        if let Err(error) = self.store_revocation().await {
            tracing::warn!(tenant = name, "{error}");
        }
        Ok(last)
    }

    pub(super) async fn revoke_token(&self, request: &Request, id: TokenId) -> Result<()> {
        self.wish(request, "", Wish::RevokeToken { id }).await?;
        self.store_revocation().await
    }

    /// Waits until no restore can bring back a token that has just gone.
    async fn store_revocation(&self) -> Result<()> {
        let Some(remote) = &self.seat.post.settings.remote else { return Ok(()) };
        remote.store_catalog().await.map_err(|error| {
            let message = format!(
                "the token no longer works, but until `strandlog flush` succeeds a restore would \
                 bring it back: {error}"
            );
            Error::new(ErrorKind::Failed, message)
        })
    }

    pub(super) async fn create_token(
        &self,
        request: &Request,
        tenant: &str,
        role: Role,
    ) -> Result<NewToken> {
        let new = access::mint()?;
        let wish = Wish::CreateToken { id: new.id, hash: access::hash(&new.token), role };
        self.wish(request, tenant, wish).await.map(|()| new)
    }

    pub(super) fn tokens_after(
        &self,
        tenant: Option<&str>,
        after: Option<TokenId>,
    ) -> Result<Vec<TokenInfo>> {
        let (pass, catalog) = (self.pass()?, self.shard().catalog());
        let named = tenant.map(|name| catalog.tenants.get(name).map(|it| it.id)).transpose()?;
        let tenant = named.or((pass.role != Role::Admin).then_some(pass.tenant));
        let seen = catalog.tokens.after(tenant, after).filter(|token| pass.sees_token(token));
        Ok(seen.take(PAGE).map(|token| token.info.clone()).collect())
    }
}
