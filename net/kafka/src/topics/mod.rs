//! Topics as Kafka clients see them: their names, their partitions, and their administration.

mod configs;
mod epochs;
mod lifecycle;
mod metadata;
mod retention;

use kafka_protocol::ResponseError;
use strandlog_model::{Order, Role, ShardId, TopicInfo};

pub(crate) use self::configs::{alter_configs, describe_configs, replace_configs};
pub(crate) use self::epochs::Epochs;
pub(crate) use self::lifecycle::{create, delete};
pub(crate) use self::metadata::{describe_cluster, metadata};
use crate::codes::Refusal;
use crate::session::Session;

/// The topic in which the gateway keeps a tenant's committed offsets.
pub(crate) const COMMITS: &str = "__consumer_offsets";
const NAME_BYTES: usize = 249;

/// A topic and its partitions: one for each shard or, if its order is total, one for its home.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub info: TopicInfo,
    shards: u16,
}

impl Topic {
    pub fn new(info: TopicInfo, shards: u16) -> Self {
        Self { info, shards }
    }

    pub fn partitions(&self) -> i32 {
        partitions(self.info.settings.order, self.shards)
    }

    pub fn shard(&self, partition: i32) -> Result<ShardId, Refusal> {
        match self.info.settings.order {
            _ if !(0..self.partitions()).contains(&partition) => Err(Refusal::new(
                ResponseError::UnknownTopicOrPartition,
                format!("the topic {:?} has no partition {partition}", self.info.name),
            )),
            Order::Key => Ok(ShardId(partition as u16)),
            Order::Total => Ok(self.info.home),
        }
    }
}

fn partitions(order: Order, shards: u16) -> i32 {
    match order {
        Order::Key => shards.into(),
        Order::Total => 1,
    }
}

/// Checks that Kafka could have a topic called `name`. Clients count on that.
pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() <= NAME_BYTES && name.bytes().all(is_legal) && !matches!(name, "" | "." | "..") {
        return Ok(());
    }
    let message = "a topic's name has 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'";
    Err(Refusal::new(ResponseError::InvalidTopicException, message))
}

/// Checks that a Kafka client may make, change or produce to a topic called `name`.
pub(crate) fn check_writable(name: &str) -> Result<(), Refusal> {
    if name == COMMITS {
        let message = format!("only the gateway itself writes {COMMITS}");
        return Err(Refusal::new(ResponseError::InvalidTopicException, message));
    }
    check_name(name)
}

impl Session {
    /// Asks the catalog for the topic `name`.
    pub async fn topic(&self, name: &str) -> Result<Topic, Refusal> {
        check_name(name)?;
        Ok(Topic::new(self.client.topic(name).await?, self.client.shards()))
    }

    /// The topic `name` for a producer. It is made if it is missing, and every shard knows it.
    pub async fn use_topic(&self, name: &str) -> Result<Topic, Refusal> {
        check_writable(name)?;
        Ok(Topic::new(self.client.use_topic(name).await?, self.client.shards()))
    }

    /// Checks what the catalog would, for a request that only validates and so never gets there.
    fn check_administers(&self, name: &str) -> Result<(), Refusal> {
        match self.client.role() {
            Some(Role::Admin | Role::Tenant) => check_writable(name),
            _ => Err(Refusal::new(
                ResponseError::TopicAuthorizationFailed,
                "this needs a tenant's token that was made without --allow",
            )),
        }
    }
}
