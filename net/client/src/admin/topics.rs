//! Creating, changing, showing and deleting topics.

use strandlog_model::report::TopicUsage;
use strandlog_model::{ErrorKind, Result, TopicChange, TopicInfo};
use strandlog_wire::call::Request;

use super::{checked, checked_start};
use crate::Client;

impl Client {
    /// Creates a topic. If it exists, it must have the settings that are named.
    ///
    /// A topic with default settings needs no creating: it appears on first use.
    pub async fn create_topic(&self, name: &str, settings: TopicChange) -> Result<TopicInfo> {
        self.ask_catalog(Request::CreateTopic { name: checked("topic", name)?, settings }).await
    }

    /// A topic as a first append finds it: made with the default settings, if it was missing.
    ///
    /// Unlike [`Client::create_topic`], it needs only the right to append to some of its keys.
    pub async fn use_topic(&self, name: &str) -> Result<TopicInfo> {
        self.ask_catalog(Request::UseTopic { name: checked("topic", name)? }).await
    }

    /// Changes the settings that are named. The order cannot change once there are records.
    pub async fn set_topic(&self, name: &str, settings: TopicChange) -> Result<TopicInfo> {
        self.ask_catalog(Request::SetTopic { name: checked("topic", name)?, settings }).await
    }

    /// A topic's settings, or `NotFound`.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo> {
        self.ask_catalog(Request::GetTopic { name: checked("topic", name)? }).await
    }

    /// All topics, sorted by name.
    pub async fn topics(&self) -> Result<Vec<TopicInfo>> {
        self.list(|after| Request::ListTopics { after }, |topic: &TopicInfo| &topic.name).await
    }

    /// The next 500 topics whose names sort after `after`, or fewer if they are the last.
    pub async fn topics_after(&self, after: &str) -> Result<Vec<TopicInfo>> {
        self.ask_catalog(Request::ListTopics { after: checked_start("topic", after)? }).await
    }

    /// How much a topic holds.
    pub async fn topic_usage(&self, name: &str) -> Result<TopicUsage> {
        self.add_up(Request::TopicUsage { name: checked("topic", name)? }, TopicUsage::add).await
    }

    /// Deletes a topic and its records. Its groups stay, and start afresh.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.ask_catalog(Request::DeleteTopic { name: checked("topic", name)? }).await
    }

    /// The topic if it exists, with a home that is safe to route by.
    pub(crate) async fn find_topic(&self, name: &str) -> Result<Option<TopicInfo>> {
        match self.topic(name).await {
            Ok(topic) => self.hub().check_shard(topic.home).map(|_| Some(topic)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
