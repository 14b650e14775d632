//! Who a connection is, and what that lets it do.

mod denials;
mod rules;
mod secret;

use strandlog_engine::catalog::{Catalog, StoredToken};
use strandlog_model::{Error, ErrorKind, Result, Role, TenantId, Token, TokenId};

pub(crate) use self::denials::Denials;
pub(crate) use self::secret::{hash, mint};
use crate::Cluster;

/// What a client has proved.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub tenant: TenantId,
    /// `None` on a server that asks for none, and for the server's own work.
    pub token: Option<TokenId>,
    pub role: Role,
}

fn denied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Denied, message)
}

/// Checks that whoever shows `secret` is another node of `cluster`.
pub(crate) fn check_peer(cluster: Option<&dyn Cluster>, secret: &Token) -> Result<()> {
    let own = cluster.map(|cluster| hash(&cluster.peering().secret));
    let refusal = || denied("this server is in no cluster that has this secret");
    secret::matches(secret, own.as_deref()).then_some(()).ok_or_else(refusal)
}

impl Pass {
    /// The pass for a client that shows `token`, on a server that may have `auth` on.
    pub fn for_token(catalog: &Catalog, token: Option<&Token>, auth: bool) -> Result<Self> {
        let Some(token) = token else {
            return match auth {
                true => Err(denied(
                    "this server needs a token; give one with --token or STRANDLOG_TOKEN",
                )),
                false => Ok(Self { tenant: TenantId::DEFAULT, token: None, role: Role::Admin }),
            };
        };
        let stored = token.id().and_then(|id| catalog.tokens.find(id));
        // An unknown id takes as long as a wrong secret.
        let matches = secret::matches(token, stored.map(|stored| &*stored.hash));
        match stored.filter(|_| matches) {
            Some(it) => {
                Ok(Self { tenant: it.tenant, token: Some(it.info.id), role: it.info.role.clone() })
            }
            None if token.id().is_none() => Err(denied(format!(
                "the token is malformed; a whole one starts with {} and has 85 characters",
                Token::PREFIX
            ))),
            // If it were let in, a tenant's records would go to `default` in silence.
            None if !auth => Err(denied(
                "this server does not know the token, and needs none; leave --token out, and unset STRANDLOG_TOKEN",
            )),
            None => Err(denied("this server does not know the token; it may have been revoked")),
        }
    }

    /// The pass for the server's own work within `tenant`.
    pub fn for_tenant(tenant: TenantId) -> Self {
        Self { tenant, token: None, role: Role::Tenant }
    }

    /// Checks that its token has not been revoked since.
    pub fn check_valid(&self, catalog: &Catalog) -> Result<()> {
        match self.token {
            Some(id) if catalog.tokens.find(id).is_none() => Err(denied("the token was revoked")),
            _ => Ok(()),
        }
    }

    /// Whether it may know of `token`, and revoke it.
    pub fn sees_token(&self, token: &StoredToken) -> bool {
        self.role == Role::Admin
            || (token.tenant == self.tenant && !token.info.role.is_server_wide())
    }
}
