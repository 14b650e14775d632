//! How a connection stops being a stranger, and how it loses its standing again.

use std::rc::Rc;
use std::sync::Arc;

use strandlog_model::{Error, Quotas, Result, TenantId, Token};
use strandlog_wire::Kind;
use strandlog_wire::call::{self, Welcome};

use super::credit::{FIRST_CREDIT, FULL_CREDIT};
use super::{Connection, broken};
use crate::access::{self, Pass};
use crate::tenant::Account;

/// The largest frame that a stranger may send.
const HELLO_BYTES: usize = 2 << 10;

/// Who a connection has proved to be.
pub(super) struct Standing {
    pass: Arc<Pass>,
    account: Rc<Account>,
}

pub(crate) fn no_hello() -> Error {
    broken("no hello came within 10 seconds")
}

pub(crate) fn second_hello() -> Error {
    broken("a connection says hello only once")
}

pub(crate) fn not_hello() -> Error {
    broken("the first frame must be the call hello")
}

/// Checks a stranger's frame as soon as its header has come.
pub(crate) fn check_first(kind: Kind, size: usize) -> Result<()> {
    if kind == Kind::Call && size <= HELLO_BYTES { Ok(()) } else { Err(not_hello()) }
}

/// Checks that a tenant with so many `connections` may have another.
pub(crate) fn check_quota(quotas: Quotas, connections: u64) -> Result<()> {
    let Some(most) = quotas.max_connections.filter(|&most| connections >= most) else {
        return Ok(());
    };
    Err(Error::passing_limit(format!(
        "the tenant's quota max-connections is {most}, and it has that many; close some, \
         or have the quota raised"
    )))
}

impl Connection {
    pub(super) fn is_greeted(&self) -> bool {
        self.standing.get().is_some()
    }

    pub(super) fn pass(&self) -> Result<&Arc<Pass>> {
        self.standing.get().map(|standing| &standing.pass).ok_or_else(not_hello)
    }

    #[inline]
    pub(super) fn account(&self) -> &Rc<Account> {
        self.standing.get().map_or(&self.seat.nobody, |standing| &standing.account)
    }

    #[inline]
    pub(super) fn tenant(&self) -> TenantId {
        self.account().tenant
    }

    /// Lists it as a stranger. Where there are too many, the oldest makes way.
    pub(super) fn arrive(self: &Rc<Self>) {
        let mut strangers = self.seat.strangers.borrow_mut();
        strangers.insert(self.number, Rc::downgrade(self));
        let is_crowded = strangers.len() > self.seat.post.descriptors.strangers;
        let oldest = is_crowded.then(|| strangers.pop_first()?.1.upgrade()).flatten();
        drop(strangers);
        let message = "the client was slow to say hello while others waited";
        oldest.inspect(|it| it.close(Some(Error::unavailable(message))));
    }

    /// An error ends the connection.
    pub(super) fn hello(&self, id: u64, token: Option<&Token>) -> Result<()> {
        let (auth, vouched_for) = (self.seat.post.settings.auth, self.socket.vouched_for);
        let pass = match vouched_for {
            Some(tenant) => Ok(Pass::for_tenant(tenant)),
            None => Pass::for_token(&self.shard().catalog(), token, auth),
        };
        self.welcome(id, pass, vouched_for.is_some())
    }

    /// The same for another node, which vouches for `tenant`.
    pub(super) fn peer_hello(
        &self,
        id: u64,
        secret: &Token,
        tenant: Option<TenantId>,
    ) -> Result<()> {
        let pass = access::check_peer(self.seat.post.cluster.as_deref(), secret).and_then(|()| {
            let nameless = || Error::bad_input("a node's hello to a shard has to name a tenant");
            tenant.map(Pass::for_tenant).ok_or_else(nameless)
        });
        self.welcome(id, pass, true)
    }

    fn welcome(&self, id: u64, pass: Result<Pass>, is_servers_own: bool) -> Result<()> {
        if self.is_greeted() {
            return Err(second_hello());
        }
        let pass = Arc::new(pass.inspect_err(|error| self.seat.denials.note(&self.socket, error))?);
        let account = self.seat.account(pass.tenant)?;
        // An admin must get in, to raise the quota if need be, and so must the server itself.
        if !pass.role.is_server_wide() && !is_servers_own {
            check_quota(account.quotas.get(), account.connections.get())?;
        }
        account.connections.set(account.connections.get() + 1);
        self.seat.accounts.borrow_mut().insert(account.tenant, account.clone());
        self.seat.strangers.borrow_mut().remove(&self.number);
        let welcome = Welcome {
            server: env!("CARGO_PKG_VERSION").to_owned(),
            identity: self.seat.post.settings.identity.clone(),
            shards: self.seat.post.shards(),
            shard: self.shard().options().id,
            credit: FIRST_CREDIT as u32,
            window: FULL_CREDIT as u32,
            batch_bytes: account.frame_bytes(&account.appends).map(|bytes| bytes as u32),
            tenant: Some(pass.tenant),
            role: Some(pass.role.clone()),
            cluster: self.seat.post.membership(),
        };
        self.standing.get_or_init(|| Standing { pass, account });
        self.send(|out| call::put_reply(out, id, &welcome));
        Ok(())
    }

    /// Closes it if its token has gone, unless it has yet to be told that it has revoked that itself.
    pub fn close_if_revoked(&self) {
        let valid = self.pass().map_or(Ok(()), |pass| pass.check_valid(&self.shard().catalog()));
        if valid.is_err() && !self.is_resigning.get() {
            self.close(valid.err());
        }
    }

    /// Takes it off its tenant's count, as it closes.
    pub(super) fn depart(&self) {
        if let Some(Standing { account, .. }) = self.standing.get() {
            account.connections.set(account.connections.get() - 1);
        }
    }

    /// Takes it off the shard's lists, as it is dropped.
    pub(super) fn unlist(&self) {
        self.seat.strangers.borrow_mut().remove(&self.number);
        let (account, mut accounts) = (self.account(), self.seat.accounts.borrow_mut());
        let is_listed = accounts.get(&account.tenant).is_some_and(|it| Rc::ptr_eq(it, account));
        if is_listed && account.connections.get() == 0 {
            account.report();
            accounts.remove(&account.tenant);
        }
    }
}
