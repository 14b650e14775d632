//! CreateTopics and DeleteTopics.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use strandlog_model::{ErrorKind, Order, TopicSettings};

use super::configs::{ENTRY_BYTES, of_topic};
use super::retention::{Edit, Retention};
use super::{check_writable, partitions};
use crate::call::Call;
use crate::codes::{Refusal, told};

/// The count of partitions or replicas by which a client leaves the choice to the broker.
const DEFAULT: i32 = -1;

pub(crate) async fn create(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    call.reserve_for(request.topics.len(), ENTRY_BYTES).await;
    let mut mentions = HashMap::<_, usize>::new();
    request.topics.iter().for_each(|topic| *mentions.entry(&topic.name).or_default() += 1);
    let mut results = Vec::new();
    for topic in &request.topics {
        let made = match mentions.remove(&topic.name) {
            None => continue,
            Some(1) => create_one(call, topic, request.validate_only).await,
            Some(_) => Err(Refusal::new(ResponseError::InvalidRequest, "the topic is named twice")),
        };
        let (code, message) = told(&made);
        let mut result = CreatableTopicResult::default().with_name(topic.name.clone());
        (result.error_code, result.error_message) = (code, message);
        if let Ok(settings) = made {
            let partitions = partitions(settings.order, call.client.shards());
            let configs = of_topic(&settings, partitions).into_iter().map(|config| {
                CreatableTopicConfigs::default()
                    .with_name(config.name)
                    .with_value(config.value)
                    .with_read_only(config.read_only)
                    .with_config_source(config.config_source)
            });
            (result.num_partitions, result.replication_factor) = (partitions, 1);
            result.configs = Some(configs.collect());
        }
        results.push(result);
    }
    CreateTopicsResponse::default().with_topics(results)
}

async fn create_one(
    call: &Call,
    topic: &CreatableTopic,
    validate_only: bool,
) -> Result<TopicSettings, Refusal> {
    let name = topic.name.as_str();
    call.check_administers(name)?;
    let exists =
        || Refusal::new(ResponseError::TopicAlreadyExists, format!("the topic {name:?} exists"));
    match call.topic(name).await {
        Ok(_) => return Err(exists()),
        Err(refusal) if refusal.code != ResponseError::UnknownTopicOrPartition => {
            return Err(refusal);
        }
        Err(_) => {}
    }
    let (order, defaults) = (order(call, topic)?, TopicSettings::default());
    let edits: Vec<_> =
        topic.configs.iter().map(|it| Edit::set(&it.name, it.value.as_deref())).collect();
    let partitions = partitions(order, call.client.shards());
    let change = Retention::DEFAULT.edited(&edits)?.change(&defaults, partitions)?.order(order);
    if validate_only {
        return Ok(defaults.with(&change)?);
    }
    match call.client.create_topic(name, change).await {
        Ok(made) => Ok(made.settings),
        // The name and the settings are valid, so somebody else has just made it with others.
        Err(error) if error.kind() == ErrorKind::BadInput => Err(exists()),
        Err(error) => Err(error.into()),
    }
}

/// Any number of replicas is taken, so that a program that asks for three runs unchanged.
fn order(call: &Call, topic: &CreatableTopic) -> Result<Order, Refusal> {
    let (count, replicas) = (topic.num_partitions, i32::from(topic.replication_factor));
    let brokers = call.roster()?.brokers;
    let is_broker = |id| brokers.iter().any(|broker| broker.id == id);
    let mut assigned = topic.assignments.iter().flat_map(|it| &it.broker_ids);
    let (code, message) = match topic.assignments.len() {
        0 if count < 1 && count != DEFAULT => {
            (ResponseError::InvalidPartitions, "a topic needs a partition")
        }
        0 if replicas < 1 && replicas != DEFAULT => {
            (ResponseError::InvalidReplicationFactor, "a topic needs a replica")
        }
        0 => return Ok(if count == 1 { Order::Total } else { Order::Key }),
        _ if (count, replicas) != (DEFAULT, DEFAULT) => {
            (ResponseError::InvalidRequest, "give either assignments or counts")
        }
        _ if !assigned.all(|&id| is_broker(id)) => {
            (ResponseError::InvalidReplicaAssignment, "there is no such broker")
        }
        count => return Ok(if count == 1 { Order::Total } else { Order::Key }),
    };
    Err(Refusal::new(code, message))
}

pub(crate) async fn delete(call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    call.reserve_for(request.topic_names.len(), ENTRY_BYTES).await;
    let mut results = Vec::new();
    for name in request.topic_names {
        let deleted = match check_writable(&name) {
            Ok(()) => call.client.delete_topic(&name).await.map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        };
        let mut result = DeletableTopicResult::default().with_name(Some(name));
        (result.error_code, result.error_message) = told(&deleted);
        results.push(result);
    }
    DeleteTopicsResponse::default().with_responses(results)
}
