//! What a node of a cluster asks the others, and what it answers them.
//!
//! All of it runs on cores, and none on the catalog's writer. Every question may be asked again,
//! except that [`traffic`] is told at most once.

mod census;
mod directions;
mod herald;
mod quotas;
mod traffic;
mod wishes;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strandlog_engine::signal::Gate;
use strandlog_model::{Error, ErrorKind, Position, Result, ShardId, TenantId, TokenId};

pub(crate) use self::census::{Subject, usage};
use self::herald::Herald;
pub(crate) use self::wishes::wish;
use crate::core::Core;
use crate::courier::Address;
use crate::mail::Post;
use crate::{Cluster, alone, json};

/// How the names of the server's own services begin.
pub(crate) const OWN_SERVICES: &str = "server.";
/// The wait before a node is asked again.
pub(crate) const RETRY: Duration = Duration::from_millis(50);

/// The first core's part in the cluster.
pub(crate) struct Envoy {
    herald: Herald,
    /// Held while a topic is, and while usage is added up, which a topic's end would upset.
    counting: Gate,
    /// Held while traffic is on its way to the lead.
    reporting: Gate,
}

impl Default for Envoy {
    fn default() -> Self {
        Self { herald: Herald::default(), counting: Gate::new(1), reporting: Gate::new(1) }
    }
}

/// Nodes of two releases serve side by side, so a question may gain fields but never change one.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Question {
    /// Gives `null` once all shards of the node have that revision of the catalog.
    CatchUp { revision: u64 },
    /// Has the lead make a topic if need be. Gives the revision that has it.
    UseTopic { tenant: TenantId, name: String },
    /// The same for an admin's token.
    MakeAdmin { id: TokenId, hash: String },
    /// Gives the [`census::Count`] of those of `shards` that it serves, as of `revision` or later.
    Count { revision: u64, shards: Vec<ShardId>, subject: Subject },
    /// Gives the lead the traffic in the file.
    Traffic {},
    /// The file says what tenants with quotas have passed on the asking node.
    Spent {},
    /// Gives `null` once the dead letter in the file is stored.
    Letter { to: Address },
    /// Tells a shard how far a table has committed it.
    Copied { table: u32, shard: ShardId, position: Position },
}

impl Question {
    /// Each has a service of its own, so that a flood of one kind keeps out no other.
    fn service(&self) -> &'static str {
        match self {
            Self::CatchUp { .. } => "server.catch_up",
            Self::UseTopic { .. } | Self::MakeAdmin { .. } => "server.wish",
            Self::Count { .. } => "server.count",
            Self::Traffic {} => "server.traffic",
            Self::Spent {} => "server.spent",
            Self::Letter { .. } => "server.letter",
            Self::Copied { .. } => "server.copied",
        }
    }
}

pub(crate) fn start_chores(core: &Rc<Core>) {
    if let Some(cluster) = &core.post.cluster {
        core.tasks.spawn(herald::keep_spreading(core.clone(), cluster.clone()));
        core.tasks.spawn(traffic::keep_reporting(core.clone()));
        core.tasks.spawn(quotas::keep_telling(core.clone(), cluster.clone()));
    }
}

/// Whether the same may well succeed a little later.
pub(crate) fn is_passing(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable || error.is_passing()
}

fn parse<T: DeserializeOwned>(parsed: serde_json::Result<T>) -> Result<T> {
    parsed.map_err(|error| {
        let message =
            format!("two nodes do not understand each other ({error}); upgrade the older");
        Error::new(ErrorKind::Unsupported, message)
    })
}

fn file_of(contents: &impl Serialize) -> Arc<[u8]> {
    serde_json::to_vec(contents).expect("figures are what JSON can hold").into()
}

impl Post {
    pub fn cluster(&self) -> Result<&Arc<dyn Cluster>> {
        self.cluster.as_ref().ok_or_else(alone)
    }

    /// Long enough for a dead node's shards to be open elsewhere.
    pub fn patience(&self) -> Duration {
        let lease = self.cluster.as_ref().and_then(|cluster| cluster.status().lease);
        2 * lease.unwrap_or_default() + Duration::from_secs(2)
    }

    /// The address of the other node that has `shard`.
    pub fn owner_of(&self, shard: ShardId) -> Result<String> {
        let status = self.cluster()?.status();
        let owner = status.owner(shard).filter(|owner| owner.address != status.node);
        let absent = || Error::unavailable(self.elsewhere(shard).message());
        owner.map(|owner| owner.address.clone()).ok_or_else(absent)
    }

    /// The answer of `node`. It is `Unavailable` also if none has come.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        node: &str,
        question: Question,
        file: Arc<[u8]>,
    ) -> Result<T> {
        self.exchange(node, question, file).await?
    }

    /// The same, with the failure to get an answer apart from an answer that is a failure.
    async fn exchange<T: DeserializeOwned>(
        &self,
        node: &str,
        question: Question,
        file: Arc<[u8]>,
    ) -> Result<Result<T>> {
        let call = self.cluster()?.call(node, question.service(), json(question)?, file);
        let reply = call
            .await
            .map_err(|error| Error::unavailable(format!("cannot ask {node}: {error}")))?;
        parse(serde_json::from_value(reply))
    }
}

/// The reply to another node's [`Question`].
pub(crate) fn reply(
    core: Rc<Core>,
    question: Value,
    file: Arc<[u8]>,
) -> LocalBoxFuture<'static, Result<Value>> {
    Box::pin(async move { json(answer(&core, question, file).await) })
}

async fn answer(core: &Rc<Core>, question: Value, file: Arc<[u8]>) -> Result<Value> {
    let post = &core.post;
    match parse(serde_json::from_value(question))? {
        Question::CatchUp { revision } => json(post.catch_up_to(revision).await?),
        Question::UseTopic { tenant, name } => json(wishes::use_topic(core, tenant, name).await?),
        Question::MakeAdmin { id, hash } => json(wishes::make_admin(core, id, hash).await?),
        Question::Count { revision, shards, subject } => {
            json(census::answer(core, revision, shards, subject).await?)
        }
        Question::Traffic {} => json(traffic::receive(post, &file)?),
        Question::Spent {} => json(quotas::hear(post, &file)?),
        Question::Letter { to } => json(post.take_letter(to, file).await?),
        Question::Copied { table, shard, position } => {
            json(post.note_copied_here(table, shard, position).await?)
        }
    }
}
