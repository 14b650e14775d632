//! The lobby's calls.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use serde_json::Value;
use strandlog_model::cluster::{ClusterStatus, LOBBY, NodeInfo};
use strandlog_model::{Error, Result, ShardId, Token};
use strandlog_wire::call::{Request, Welcome};

use super::guest::Guest;
use super::{GUESTS, services};
use crate::access::{self, Pass};
use crate::connection::{check_quota, not_hello, second_hello};
use crate::core::Core;
use crate::json;
use crate::mail::Post;
use crate::tasks::within;

/// How long etcd has to answer, before a client gets what the node has last heard.
const LOOK: Duration = Duration::from_secs(2);

/// How long the store has to show that a token still holds.
const CHECK: Duration = Duration::from_secs(3);

/// Who a guest has proved to be.
pub(super) enum Standing {
    Client(Pass),
    /// Another node.
    Peer,
}

impl Guest {
    /// An error ends the connection.
    pub fn call(self: &Rc<Self>, id: u64, request: Result<Request>) -> Result<()> {
        let request = match (self.standing.get(), request) {
            (None, Ok(Request::Hello { token, .. })) => {
                return self.welcome(id, self.admit(token.as_ref()).map(Standing::Client));
            }
            (None, Ok(Request::PeerHello { secret, .. })) => {
                let proved = access::check_peer(self.core.post.cluster.as_deref(), &secret);
                return self.welcome(id, proved.map(|()| Standing::Peer));
            }
            (None, _) => return Err(not_hello()),
            (_, Ok(Request::Hello { .. } | Request::PeerHello { .. })) => {
                return Err(second_hello());
            }
            (Some(Standing::Client(pass)), Ok(request)) => {
                pass.check(&self.core.post.catalog.read(), &request).map(|()| request)
            }
            (_, request) => request,
        };
        let guest = self.clone();
        self.calls.set(self.calls.get() + 1);
        self.core.tasks.spawn(async move {
            let answered = async {
                match async { answer(&guest.core, request?).await }.await {
                    Ok(reply) => guest.reply(id, &reply),
                    Err(error) => guest.fail(id, &error),
                }
                Ok(())
            };
            // A client's calls end with its connection, so that coming again and again adds none.
            _ = if guest.is_peer() {
                answered.await
            } else {
                or(guest.until_closed(), answered).await
            };
            guest.calls.set(guest.calls.get() - 1);
        });
        Ok(())
    }

    fn pass(&self) -> Option<&Pass> {
        match self.standing.get()? {
            Standing::Client(pass) => Some(pass),
            Standing::Peer => None,
        }
    }

    fn admit(&self, token: Option<&Token>) -> Result<Pass> {
        let (post, catalog) = (&self.core.post, self.core.post.catalog.read());
        let pass = match self.socket.vouched_for {
            Some(tenant) => Pass::for_tenant(tenant),
            None => Pass::for_token(&catalog, token, post.settings.auth)?,
        };
        let quotas = catalog.tenants.by_id(pass.tenant)?.quotas;
        post.descriptors.check_unreserved()?;
        let guests = self.core.lobby.guests();
        let clients = || guests.iter().filter_map(|guest| guest.pass());
        // No tenant may keep an admin out.
        let rivals = clients().filter(|it| it.role.is_server_wide() == pass.role.is_server_wide());
        if rivals.count() >= GUESTS {
            let message = format!("the node's lobby has {GUESTS} clients, its limit; close some");
            return Err(Error::passing_limit(message));
        }
        if !pass.role.is_server_wide() && self.socket.vouched_for.is_none() {
            check_quota(quotas, clients().filter(|it| it.tenant == pass.tenant).count() as u64)?;
        }
        Ok(pass)
    }

    fn welcome(&self, id: u64, standing: Result<Standing>) -> Result<()> {
        let (post, lobby) = (&self.core.post, &self.core.lobby);
        let standing = standing.inspect_err(|error| lobby.denials.note(&self.socket, error))?;
        self.standing.get_or_init(|| standing);
        lobby.strangers.borrow_mut().remove(&self.number);
        let welcome = Welcome {
            server: env!("CARGO_PKG_VERSION").to_owned(),
            identity: post.settings.identity.clone(),
            shards: post.shards(),
            shard: LOBBY,
            credit: 0,
            window: 0,
            batch_bytes: None,
            tenant: self.pass().map(|pass| pass.tenant),
            role: self.pass().map(|pass| pass.role.clone()),
            cluster: post.membership(),
        };
        self.reply(id, &welcome);
        Ok(())
    }

    pub fn close_if_revoked(&self) {
        let valid = self.pass().map(|pass| pass.check_valid(&self.core.post.catalog.read()));
        if let Some(Err(error)) = valid {
            self.close(Some(error));
        }
    }
}

async fn answer(core: &Rc<Core>, request: Request) -> Result<Value> {
    match request {
        Request::Ping {} => json(()),
        Request::Nodes {} => json(core.post.membership()),
        Request::ClusterStatus {} => json(status(core).await),
        Request::DrainNode { node, drain } => json(drain_node(&core.post, &node, drain).await?),
        Request::Peer { service, question, file } => {
            services::serve(core, &service, question, file).await
        }
        _ => Err(Error::bad_input("a node's lobby does not take this call; ask a shard")),
    }
}

async fn drain_node(post: &Post, node: &str, drain: bool) -> Result<()> {
    let cluster = post.cluster()?;
    // No change waits for a node without shards. If the token was revoked, this ends the call.
    if post.settings.auth && !matches!(within(CHECK, post.catch_up()).await, Some(Ok(()))) {
        return Err(Error::unavailable(
            "this node cannot check the token in the store; ask another node",
        ));
    }
    cluster.drain(node, drain).await
}

async fn status(core: &Core) -> Arc<ClusterStatus> {
    let (lobby, asked) = (&core.lobby, Instant::now());
    let Some(cluster) = &core.post.cluster else { return Arc::new(on_its_own(&core.post)) };
    let _turn = lobby.looking.enter().await;
    if let Some((_, status)) = lobby.seen.borrow().clone().filter(|(began, _)| *began > asked) {
        return status;
    }
    let began = Instant::now();
    let status = match within(LOOK, cluster.fresh_status()).await {
        Some(Ok(status)) => status,
        failed => {
            let mut status = ClusterStatus::clone(&cluster.status());
            let cause = failed.and_then(Result::err).map(|error| error.to_string());
            let silent = || "etcd does not answer".to_owned();
            status.trouble = Some(status.trouble.or(cause).unwrap_or_else(silent));
            Arc::new(status)
        }
    };
    lobby.seen.replace(Some((began, status.clone())));
    status
}

/// A single server, as a cluster of one.
fn on_its_own(post: &Post) -> ClusterStatus {
    let (address, shards) = (post.address.clone(), post.shards());
    let node = NodeInfo {
        address: address.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        shards: (0..shards).map(ShardId).collect(),
        max_shards: shards,
        ..NodeInfo::default()
    };
    ClusterStatus { node: address, shards, lease: None, nodes: vec![node], trouble: None }
}
