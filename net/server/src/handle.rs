//! A running server as other threads of its process see it.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::future::BoxFuture;
use serde_json::Value;
use strandlog_engine::catalog::Wish;
use strandlog_model::{DEFAULT_TENANT, Error, NewToken, Result, Role, ShardId, TenantId, Token};

use crate::accept::{Admitted, Origin};
use crate::access::{self, Pass};
use crate::berth::begin_stay;
use crate::catalog::{LEAD, Office, Wished};
use crate::mail::{Mail, Post};
use crate::{Cluster, Health, Parting, stopping};

/// Asks a server about itself. Once that has stopped, each call fails with `Unavailable`.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Post>);

impl Handle {
    /// Gives the handle for as long as the server is there. It is for what the server itself holds.
    pub fn weak(&self) -> impl Fn() -> Option<Self> + Send + Sync + use<> {
        let post = Arc::downgrade(&self.0);
        move || post.upgrade().map(Self)
    }

    /// Whether it has yet to stop.
    pub async fn is_running(&self) -> bool {
        self.check_running().await.is_ok()
    }

    async fn check_running(&self) -> Result<()> {
        self.0.errand(|_| async { Ok(()) }).await
    }

    /// The name of its data directory, as clients are told it.
    pub fn identity(&self) -> &str {
        &self.0.settings.identity
    }

    /// A connection to `shard`, or to the lobby, that needs no port and no TLS. It starts at the hello.
    ///
    /// With `tenant`, it may do anything within that tenant. Without, its hello needs a token
    /// as any other does. If the server has stopped, the other end is closed. A node that does not
    /// serve the shard fails with a redirect.
    pub fn connect(&self, shard: ShardId, tenant: Option<TenantId>) -> Result<UnixStream> {
        let (core, permit) = (self.0.route(shard)?, self.0.descriptors.permit(2)?);
        let pair = UnixStream::pair().and_then(|pair| pair.1.set_nonblocking(true).map(|()| pair));
        let (near, far) = pair.map_err(|error| Error::io("make a pair of sockets", &error))?;
        let admitted = Admitted(far.into(), Origin::Process(tenant), permit);
        self.0.send(core, Mail::Socket(shard, admitted));
        Ok(near)
    }

    /// The role of a client that shows `token`, or `Denied`.
    pub async fn role_of(&self, token: Option<Token>) -> Result<Role> {
        self.check_running().await?;
        Ok(Pass::for_token(&self.0.catalog.read(), token.as_ref(), self.0.settings.auth)?.role)
    }

    /// Makes an admin token. It works only once `keep` has put it somewhere safe.
    pub async fn make_admin(&self, keep: impl FnOnce(&Token) -> Result<()>) -> Result<()> {
        let NewToken { id, token } = access::mint()?;
        keep(&token)?;
        let wish = Wish::CreateToken { id, hash: access::hash(&token), role: Role::Admin };
        let (tenant, name) = (TenantId::DEFAULT, DEFAULT_TENANT.to_owned());
        self.0.wish(Wished { tenant, name, wish, asker: None }).await
    }

    /// The shards that refuse appends because a write has failed. Every shard here has to answer.
    pub async fn failed_shards(&self) -> Result<Vec<ShardId>> {
        self.check_running().await?;
        let failed = self.0.visit_all(|seat| async move { seat.shard.has_failed() }).await?;
        Ok(failed.into_iter().filter(|it| it.1).map(|it| it.0).collect())
    }

    /// The cluster that it is a node of.
    pub fn cluster(&self) -> Option<&Arc<dyn Cluster>> {
        self.0.cluster.as_ref()
    }

    /// Has `handler` answer what other nodes ask `service` through [`Cluster::call`].
    ///
    /// A core calls it and polls its future, so neither may block. Names that start with
    /// `server.` are taken.
    pub fn offer(
        &self,
        service: &'static str,
        handler: impl Fn(Value, Arc<[u8]>) -> BoxFuture<'static, Result<Value>> + Send + Sync + 'static,
    ) {
        self.0.services.offer(service, Arc::new(handler));
    }

    /// Returns once this node has every change of the catalog that was committed before.
    pub async fn catch_up(&self) -> Result<()> {
        self.0.catch_up().await
    }

    /// Takes `shard` over from its former owner, and serves it. With shard 0 it takes the lead.
    ///
    /// It goes on if this future is dropped. After a failure, nothing of the shard is running.
    pub async fn open_shard(&self, shard: ShardId) -> Result<()> {
        let (post, (opened, outcome)) = (&self.0, oneshot::channel());
        post.cluster().and_then(|_| post.check_shard(shard))?;
        let begin = |core| post.tell(core, move |core| begin_stay(core, shard, opened));
        match post.places.take(shard, begin)? {
            true => outcome.await.map_err(|_| stopping())?,
            false => Ok(()),
        }
    }

    /// Returns once `shard` is gone from this node, and could be opened again. Abandoning also cuts
    /// short an open or a handover. It goes on if this future is dropped.
    ///
    /// It fails if a handover could not put all in the store. The shard is gone all the same.
    pub async fn close_shard(&self, shard: ShardId, parting: Parting) -> Result<()> {
        let (post, (done, outcome)) = (&self.0, oneshot::channel());
        post.cluster()?;
        // While it cannot come anew, so that this mail reaches no later stay.
        post.places.with(shard, |place| match place {
            Some(place) => post.tell(place.core, move |core| match core.berth(shard) {
                Some(berth) => berth.part(parting, done),
                None => _ = done.send(Ok(())),
            }),
            None => _ = done.send(Ok(())),
        });
        outcome.await.map_err(|_| stopping())?
    }

    /// Returns once the store has all that `shard` has acknowledged so far. It needs no lease.
    pub async fn flush_shard(&self, shard: ShardId) -> Result<()> {
        self.0.visit(shard, |seat| async move { seat.shard.flush().await }).await?
    }

    /// How each shard that it serves is doing.
    pub async fn health(&self) -> Result<Vec<Health>> {
        self.check_running().await?;
        let each = self.0.visit_all(|seat| async move {
            let deposed = match seat.post.catalog.office() {
                Office::Deposed(why) if seat.id() == LEAD => Some(why),
                _ => None,
            };
            let (failure, is_stalled) = (seat.shard.failure(), seat.shard.is_upload_stalled());
            Health { shard: seat.id(), failure: failure.or(deposed), is_stalled }
        });
        Ok(each.await?.into_iter().map(|(_, health)| health).collect())
    }
}
