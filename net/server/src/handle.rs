//! A running server as other threads of its process see it.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

use strandlog_engine::catalog::Wish;
use strandlog_model::report::{GroupStatus, Stats};
use strandlog_model::{
    DEFAULT_TENANT, Error, GroupId, NewToken, Result, Role, ShardId, TenantId, TenantUsage, Token,
};

use crate::accept::{Admitted, Origin};
use crate::access::{self, Pass};
use crate::mail::{Mail, Post, Wished};
use crate::seat::Seat;

/// Asks a server about itself. Once that has stopped, each call fails with `Unavailable`.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Post>);

/// All that a server can tell without reading its disk.
pub struct Survey {
    /// Each shard's figures.
    pub shards: Vec<Stats>,
    /// Each tenant's usage.
    pub tenants: Vec<TenantUsage>,
    /// Each group's.
    pub groups: Vec<GroupSurvey>,
}

/// A group, over all shards.
pub struct GroupSurvey {
    /// Its tenant's name.
    pub tenant: String,
    /// Its own.
    pub name: String,
    /// What [`strandlog_engine::Group::glance`] gives.
    pub status: GroupStatus,
}

impl Handle {
    /// Gives the handle for as long as the server is there. It is for what the server itself holds.
    pub fn weak(&self) -> impl Fn() -> Option<Self> + Send + Sync + use<> {
        let post = Arc::downgrade(&self.0);
        move || post.upgrade().map(Self)
    }

    /// Whether it has yet to stop.
    pub async fn is_running(&self) -> bool {
        self.0.visit(ShardId(0), |_| async {}).await.is_ok()
    }

    /// The name of its data directory, as clients are told it.
    pub fn identity(&self) -> &str {
        &self.0.settings.identity
    }

    /// A connection to `shard` that needs no port and no TLS. It starts at the hello.
    ///
    /// With `tenant`, it may do anything within that tenant. Without, its hello needs a token
    /// as any other does. If the server has stopped, the other end is closed.
    pub fn connect(&self, shard: ShardId, tenant: Option<TenantId>) -> Result<UnixStream> {
        let permit = self.0.descriptors.permit(2)?;
        let pair = UnixStream::pair().and_then(|pair| pair.1.set_nonblocking(true).map(|()| pair));
        let (near, far) = pair.map_err(|error| Error::io("make a pair of sockets", &error))?;
        let admitted = Admitted(far.into(), Origin::Process(tenant), permit);
        self.0.send(self.0.core_of(shard), Mail::Socket(shard, admitted));
        Ok(near)
    }

    /// The role of a client that shows `token`, or `Denied`.
    pub async fn role_of(&self, token: Option<Token>) -> Result<Role> {
        let check = |seat: Rc<Seat>| async move {
            Pass::for_token(&seat.shard.catalog(), token.as_ref(), seat.post.settings.auth)
        };
        Ok(self.0.visit(ShardId(0), check).await??.role)
    }

    /// Makes an admin token. It works only once `keep` has put it somewhere safe.
    pub async fn make_admin(&self, keep: impl FnOnce(&Token) -> Result<()>) -> Result<()> {
        let NewToken { id, token } = access::mint()?;
        keep(&token)?;
        let wish = Wish::CreateToken { id, hash: access::hash(&token), role: Role::Admin };
        let (tenant, name) = (TenantId::DEFAULT, DEFAULT_TENANT.to_owned());
        self.0.wish(Wished { tenant, name, wish, asker: None }).await
    }

    /// The shards that refuse appends because a write has failed. Every core has to answer.
    pub async fn failed_shards(&self) -> Result<Vec<ShardId>> {
        let failed = self.0.visit_all(|seat| async move { seat.shard.has_failed() }).await?;
        Ok((0..).zip(failed).filter(|it| it.1).map(|it| ShardId(it.0)).collect())
    }

    /// Asks every shard for its figures.
    pub async fn survey(&self) -> Result<Survey> {
        let names = self.0.visit(ShardId(0), |seat| async move {
            let (tenants, mut groups) = (seat.tenant_ids(), HashMap::<GroupId, _>::new());
            for &id in &tenants {
                groups.extend(seat.groups_of(id));
                seat.shard.runtime().pause().await;
            }
            (tenants, groups)
        });
        let (tenants, mut groups) = names.await?;
        let parts = self
            .0
            .visit_all(|seat| async move { (seat.stats(), seat.shard.glance_at_groups().await) });
        let (shards, glances): (Vec<_>, Vec<_>) = parts.await?.into_iter().unzip();
        for (id, part) in glances.iter().flatten() {
            groups.get_mut(id).into_iter().for_each(|group| group.status.add(part));
        }
        let tenants = self.0.tally(tenants, false).await?;
        Ok(Survey { shards, tenants, groups: groups.into_values().collect() })
    }
}

impl Seat {
    fn tenant_ids(&self) -> Vec<TenantId> {
        self.shard.catalog().tenants.after("").map(|tenant| tenant.id).collect()
    }

    fn groups_of(&self, id: TenantId) -> Vec<(GroupId, GroupSurvey)> {
        let catalog = self.shard.catalog();
        let Ok(tenant) = catalog.tenants.by_id(id) else { return Vec::new() };
        let each = catalog.groups.after(id, "").map(|group| {
            let (tenant, name) = (tenant.name.clone(), group.name.clone());
            (group.id, GroupSurvey { tenant, name, status: GroupStatus::default() })
        });
        each.collect()
    }
}
