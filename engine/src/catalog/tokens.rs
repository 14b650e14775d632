//! The catalog's tokens. It has their hashes, and never their secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strandlog_model::{
    DEFAULT_TENANT, Error, ErrorKind, Result, Role, TenantId, TokenId, TokenInfo, limits,
};

/// A token as it is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredToken {
    /// Its tenant.
    pub tenant: TenantId,
    /// What may be shown of it.
    pub info: TokenInfo,
    /// The SHA-256 of its text, in hex.
    pub hash: String,
}

/// Tokens by id.
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    by_id: BTreeMap<TokenId, Arc<StoredToken>>,
    by_tenant: BTreeSet<(TenantId, TokenId)>,
}

impl Tokens {
    /// The token `id`, if there is one.
    pub fn find(&self, id: TokenId) -> Option<&Arc<StoredToken>> {
        self.by_id.get(&id)
    }

    /// The token `id`. One that is not `visible` gets the error of one that does not exist.
    pub fn get(
        &self,
        id: TokenId,
        visible: impl FnOnce(&StoredToken) -> bool,
    ) -> Result<&Arc<StoredToken>> {
        self.find(id).filter(|token| visible(token)).ok_or_else(|| {
            let message = format!("there is no token {id}; `strandlog token list` shows them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// The tokens of `tenant`, or of all, whose ids are above `id`.
    pub fn after(
        &self,
        tenant: Option<TenantId>,
        id: Option<TokenId>,
    ) -> Box<dyn Iterator<Item = &Arc<StoredToken>> + '_> {
        let Some(tenant) = tenant else {
            let start = id.map_or(Bound::Unbounded, Bound::Excluded);
            return Box::new(self.by_id.range((start, Bound::Unbounded)).map(|(_, token)| token));
        };
        let start = match id {
            Some(id) => Bound::Excluded((tenant, id)),
            None => Bound::Included((tenant, TokenId(0))),
        };
        let own = self.by_tenant.range((start, Bound::Included((tenant, TokenId(u64::MAX)))));
        Box::new(own.filter_map(|&(_, id)| self.find(id)))
    }

    pub(super) fn put(&mut self, token: &Arc<StoredToken>) {
        self.by_id.insert(token.info.id, token.clone());
        self.by_tenant.insert((token.tenant, token.info.id));
    }

    pub(super) fn delete(&mut self, id: TokenId) {
        self.by_id.remove(&id).inspect(|token| _ = self.by_tenant.remove(&(token.tenant, id)));
    }

    pub(super) fn check_new(&self, tenant: TenantId, id: TokenId, role: &Role) -> Result<()> {
        role.check()?;
        let full = |whose: &str, limit: usize| {
            let message = format!("the {whose} has {limit} tokens, its limit; revoke some");
            Err(Error::new(ErrorKind::Limit, message))
        };
        match role {
            _ if role.is_server_wide() && tenant != TenantId::DEFAULT => {
                Err(Error::bad_input(format!(
                    "a token with the role {} is for the whole server, so its tenant is {DEFAULT_TENANT}",
                    role.name()
                )))
            }
            _ if self.by_id.contains_key(&id) => {
                Err(Error::new(ErrorKind::Failed, "the new token's id is taken; try again"))
            }
            // So that no tenant can keep the server from making a new one at its start.
            Role::Admin => Ok(()),
            _ if self.by_id.len() >= limits::TOKENS => full("server", limits::TOKENS),
            _ if self.after(Some(tenant), None).count() >= limits::TENANT_TOKENS => {
                full("tenant", limits::TENANT_TOKENS)
            }
            _ => Ok(()),
        }
    }
}
