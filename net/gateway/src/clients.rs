//! One client for each token, which all of a gateway's connections with that token share.
//!
//! A client for each connection would cost two descriptors a shard, and batch nothing.

use std::collections::HashMap;
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::cluster::{ClusterStatus, Peering};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result, ShardId, TenantId, Token};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

/// The tokens and tenants that may be in use at once.
const CLIENTS: usize = 4096;
/// How long a client that nobody holds stays. Meanwhile it counts as a connection of its tenant.
const IDLE: Duration = Duration::from_secs(10);
/// How long the server's word that a token is valid is taken.
const TRUST: Duration = Duration::from_millis(500);
/// How long a new client waits for a shard that is moving, as an old one would, and between tries.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

type Door = dyn Fn(ShardId, Option<TenantId>) -> Result<UnixStream> + Send + Sync;
type View = dyn Fn() -> Result<Arc<ClusterStatus>> + Send + Sync;

/// A gateway's clients. Clones share them. They run on the runtime that first asks for each.
#[derive(Clone)]
pub struct Clients(Arc<Pool>);

struct Pool {
    door: Arc<Door>,
    cluster: Option<(Peering, Arc<View>)>,
    slots: Mutex<HashMap<Caller, Arc<Slot>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Caller {
    Anybody,
    Token(String),
    Tenant(TenantId),
}

struct Slot {
    client: OnceCell<Client>,
    used: Mutex<Instant>,
    confirmed: Mutex<Instant>,
}

/// A client, which stays the one of its token for as long as a lease on it is held.
#[derive(Clone)]
pub struct Lease {
    client: Client,
    slot: Arc<Slot>,
}

/// A caller's interest in a slot. If the last one ends with no client there, the slot goes.
struct Claim<'a> {
    pool: &'a Pool,
    caller: Caller,
    slot: Arc<Slot>,
}

impl Clients {
    /// `door` gives a socket to a shard, as `strandlog_server::Handle::connect` does.
    pub fn new(
        door: impl Fn(ShardId, Option<TenantId>) -> Result<UnixStream> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Pool { door: Arc::new(door), cluster: None, slots: Mutex::default() }))
    }

    /// The same on a node of a cluster, whose `door` redirects to the shards of other nodes.
    ///
    /// `view` fails while this node has no lease, and so does each request for a client.
    pub fn in_cluster(
        door: impl Fn(ShardId, Option<TenantId>) -> Result<UnixStream> + Send + Sync + 'static,
        peering: Peering,
        view: impl Fn() -> Result<Arc<ClusterStatus>> + Send + Sync + 'static,
    ) -> Self {
        let cluster = Some((peering, Arc::new(view) as Arc<View>));
        Self(Arc::new(Pool { door: Arc::new(door), cluster, slots: Mutex::default() }))
    }

    /// The client of whoever shows `token`, or `Denied`.
    pub async fn for_token(&self, token: Option<Token>) -> Result<Lease> {
        let caller = token.map_or(Caller::Anybody, |it| Caller::Token(it.reveal().to_owned()));
        let lease = self.lease(caller).await?;
        lease.confirm().await.map(|()| lease)
    }

    /// A client that may do anything within `tenant`. It is for what the gateway itself keeps
    /// there, once the caller's own client has shown that it may ask for that.
    pub async fn for_tenant(&self, tenant: TenantId) -> Result<Lease> {
        self.lease(Caller::Tenant(tenant)).await
    }

    async fn lease(&self, caller: Caller) -> Result<Lease> {
        self.0.check_lease()?;
        let (claim, deadline) = (self.0.claim(caller)?, Instant::now() + PATIENCE);
        let connect = async || {
            let client = self.0.connect(&claim.caller, deadline).await?;
            tokio::spawn(retire(Arc::downgrade(&self.0), claim.caller.clone()));
            Ok::<_, Error>(client)
        };
        let client = claim.slot.client.get_or_try_init(connect).await?.clone();
        Ok(Lease { client, slot: claim.slot.clone() })
    }
}

impl Pool {
    fn claim(&self, caller: Caller) -> Result<Claim<'_>> {
        let mut slots = lock(&self.slots);
        if slots.len() >= CLIENTS && !slots.contains_key(&caller) {
            let message = format!("the gateway serves {CLIENTS} tokens already; try again later");
            return Err(Error::passing_limit(message));
        }
        let slot = slots.entry(caller.clone()).or_insert_with(|| {
            let now = Instant::now();
            Arc::new(Slot { client: OnceCell::new(), used: now.into(), confirmed: now.into() })
        });
        Ok(Claim { pool: self, slot: slot.clone(), caller })
    }

    fn check_lease(&self) -> Result<()> {
        self.cluster.as_ref().map_or(Ok(()), |(_, view)| view().map(drop))
    }

    async fn connect(&self, caller: &Caller, deadline: Instant) -> Result<Client> {
        loop {
            let outcome = self.try_connect(caller).await;
            let is_moving = self.cluster.is_some()
                && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
            if !is_moving || Instant::now() >= deadline {
                return outcome;
            }
            self.check_lease()?;
            sleep(PAUSE).await;
        }
    }

    async fn try_connect(&self, caller: &Caller) -> Result<Client> {
        let (mut builder, tenant) = match caller {
            Caller::Anybody => (Client::builder(), None),
            Caller::Token(token) => (Client::builder().token(token), None),
            Caller::Tenant(tenant) => (Client::builder(), Some(*tenant)),
        };
        if let Some((Peering { secret, tls_ca }, view)) = self.cluster.clone() {
            builder = builder.near(move || view().map_or(ShardId(0), |it| nearest(&it)));
            if let Some(pem) = tls_ca {
                builder = builder.tls_ca(pem);
            }
            // A caller's own client shows its token to other nodes, and never the secret.
            if tenant.is_some() {
                builder = builder.peer(secret, tenant);
            }
        }
        let door = self.door.clone();
        builder.connect_through(move |shard| door(shard, tenant)).await
    }
}

/// The shard to ask what every shard knows. One of this node's waits for no other's failover.
fn nearest(status: &ClusterStatus) -> ShardId {
    let own = status.nodes.iter().filter(|node| node.address == status.node);
    own.chain(&status.nodes).find_map(|node| node.shards.first().copied()).unwrap_or(ShardId(0))
}

/// Takes `caller`'s client out of the pool once it has been idle.
async fn retire(pool: Weak<Pool>, caller: Caller) {
    loop {
        sleep(IDLE / 2).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut slots = lock(&pool.slots);
        let is_idle =
            |slot: &Arc<Slot>| Arc::strong_count(slot) == 1 && lock(&slot.used).elapsed() >= IDLE;
        if slots.get(&caller).is_none_or(is_idle) {
            slots.remove(&caller);
            return;
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.slot.client.initialized() {
            return;
        }
        // Others who wait keep their own claim, and at worst connect a client that is not shared.
        let mut slots = lock(&self.pool.slots);
        if slots.get(&self.caller).is_some_and(|slot| Arc::ptr_eq(slot, &self.slot)) {
            slots.remove(&self.caller);
        }
    }
}

impl Lease {
    /// Fails with `Denied` once its token is revoked, at most half a second late. A request that
    /// reaches a shard needs no such check; one that the gateway answers by itself does.
    pub async fn confirm(&self) -> Result<()> {
        let asked = Instant::now();
        if asked.saturating_duration_since(*lock(&self.slot.confirmed)) >= TRUST {
            self.client.ping().await?;
            *lock(&self.slot.confirmed) = asked;
        }
        Ok(())
    }
}

impl Deref for Lease {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *lock(&self.slot.used) = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn tokens_that_never_connect_take_no_place() {
        let clients = Clients::new(|_, _| Err(Error::new(ErrorKind::Denied, "shut")));
        for guess in 0..=CLIENTS {
            let refusal = clients.for_token(Some(Token::new(&guess.to_string()))).await.err();
            assert_ne!(refusal.unwrap().kind(), ErrorKind::Limit);
        }
        assert!(lock(&clients.0.slots).is_empty());
    }
}
