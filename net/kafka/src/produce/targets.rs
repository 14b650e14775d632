//! What a batch needs to know of its topic: the placement, the token's scope and the schema.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use strandlog_client::Client;
use strandlog_model::extension::Extension;
use strandlog_model::sync::lock;
use strandlog_model::{Action, Pattern, Result, Role, SchemaVersion, ShardId};

use crate::call::Call;
use crate::codes::Refusal;
use crate::records::Rules;
use crate::topics::{Topic, check_writable};

/// How long a lookup serves while batches keep following each other.
const TRUST: Duration = Duration::from_secs(1);
/// The compiled schemas that a gateway keeps.
const SCHEMAS: usize = 64;

/// Makes the hook that holds records to a schema, from all its versions in order.
pub type SchemaLoader = fn(&[Arc<SchemaVersion>]) -> Result<Arc<dyn Extension>>;

pub(super) struct Target {
    pub topic: Topic,
    shards: u16,
    scope: Option<Vec<Pattern>>,
    pub schema: Option<Arc<dyn Extension>>,
    asked: Instant,
}

/// The targets of a connection's unanswered batches. A batch with none before it looks its topic
/// up anew, and so sees every change that its producer may know of.
#[derive(Default)]
pub(super) struct Targets(Mutex<HashMap<String, Weak<Target>>>);

/// Each under the id of its newest version, which no other schema of any tenant has.
#[derive(Default)]
pub(crate) struct Schemas(Mutex<HashMap<u32, Arc<dyn Extension>>>);

impl Target {
    /// Whether a shard may refuse records that have passed its [`Target::rules`].
    pub fn is_unforeseeable(&self) -> bool {
        let info = &self.topic.info;
        info.settings.commit_group.is_some() || (Rules::is_ruled(info) && self.schema.is_none())
    }

    pub fn rules(&self, picked: ShardId) -> Rules<'_> {
        let (scope, schema) = (self.scope.as_deref(), self.schema.as_deref());
        Rules { topic: &self.topic.info, shards: self.shards, picked, scope, schema }
    }
}

impl Targets {
    pub async fn find(&self, call: &Call, name: &str) -> Result<Arc<Target>, Refusal> {
        let known = lock(&self.0).get(name).and_then(Weak::upgrade);
        if let Some(target) = known.filter(|target| target.asked.elapsed() < TRUST) {
            return Ok(target);
        }
        check_writable(name)?;
        let (scope, asked) = (scope(&call.client, name)?, Instant::now());
        let topic = match call.topic(name).await {
            Err(it) if it.code == ResponseError::UnknownTopicOrPartition => {
                call.use_topic(name).await?
            }
            found => found?,
        };
        let settings = &topic.info.settings;
        let schema = match (&settings.schema, call.shared.settings.schemas) {
            // A hook sees a record first, and may yet make it fit.
            (Some(schema), Some(load)) if settings.on_append.is_none() => {
                // If that fails, the shards still hold each record to the schema.
                call.shared.schemas.find(&call.client, schema, load).await
            }
            _ => None,
        };
        let target = Arc::new(Target { topic, shards: call.client.shards(), scope, schema, asked });
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|_, target| target.strong_count() > 0);
            let len = all.len();
            all.reserve(len);
        }
        all.insert(name.to_owned(), Arc::downgrade(&target));
        Ok(target)
    }
}

/// The keys of `topic` that `client` may append to, unless that is all.
fn scope(client: &Client, topic: &str) -> Result<Option<Vec<Pattern>>, Refusal> {
    let Some(Role::Scoped(allows)) = client.role() else { return Ok(None) };
    let own = allows.iter().filter(|it| it.action == Action::Append && it.pattern.topic() == topic);
    let patterns: Vec<_> = own.map(|allow| allow.pattern.clone()).collect();
    if patterns.is_empty() {
        let message = format!("this token may not append to any key of {topic}");
        return Err(Refusal::new(ResponseError::TopicAuthorizationFailed, message));
    }
    Ok(Some(patterns).filter(|patterns| !patterns.iter().any(Pattern::is_whole_topic)))
}

impl Schemas {
    async fn find(
        &self,
        client: &Client,
        name: &str,
        load: SchemaLoader,
    ) -> Option<Arc<dyn Extension>> {
        let newest = client.schema(name, None).await.ok()?;
        let id = newest.info.id;
        if let Some(known) = lock(&self.0).get(&id) {
            return Some(known.clone());
        }
        let mut versions = Vec::new();
        for version in 1..newest.info.version {
            versions.push(Arc::new(client.schema(name, Some(version)).await.ok()?));
        }
        versions.push(Arc::new(newest));
        let schema = tokio::task::spawn_blocking(move || load(&versions)).await.ok()?.ok()?;
        let mut all = lock(&self.0);
        if let Some(any) = all.keys().next().copied().filter(|_| all.len() == SCHEMAS) {
            all.remove(&any);
        }
        all.insert(id, schema.clone());
        Some(schema)
    }
}
