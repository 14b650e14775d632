//! Metadata and DescribeCluster: the brokers, and which of them leads each partition.

use std::collections::HashSet;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse, TopicName,
};

use super::{COMMITS, Topic, check_name};
use crate::call::Call;
use crate::codes::Refusal;

/// The lookups that one request has under way.
const LOOKUPS: usize = 16;
/// What a partition takes in an answer, before and after that is encoded. A topic takes as four.
const PARTITION_BYTES: usize = 200;
/// The version from which partitions have a leader epoch.
const EPOCHS: i16 = 7;
/// The `endpoint_type` of brokers, as against controllers.
const BROKERS: i8 = 1;

pub(crate) async fn metadata(call: &Call, request: MetadataRequest) -> MetadataResponse {
    let epochs = &epochs(call).await;
    // Version 0 has no null, and means all topics by none.
    let topics = match request.topics.filter(|topics| call.version > 0 || !topics.is_empty()) {
        None => all(call, epochs).await,
        Some(topics) => {
            let mut seen = HashSet::new();
            let names = topics.into_iter().map(|topic| topic.name.unwrap_or_default());
            let names: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
            named(call, &names, request.allow_auto_topic_creation, epochs).await
        }
    };
    let brokers = call.brokers().iter().map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id)
            .with_host(broker.host.clone())
            .with_port(broker.port)
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(call.client.identity().to_owned().into()))
        .with_controller_id(call.broker().id)
        .with_topics(topics)
}

/// Each shard's epoch. A consumer that sees a new one asks whether a crash has taken what it read.
async fn epochs(call: &Call) -> Vec<i32> {
    let shards = if call.version < EPOCHS { 0 } else { call.client.shards() };
    let epochs = join_all((0..shards).map(|shard| call.client.epoch(shard.into()))).await;
    epochs.into_iter().map(|epoch| epoch.map_or(-1, |epoch| epoch.0.cast_signed())).collect()
}

async fn reserve(call: &Call, topics: usize) {
    call.reserve_for(topics, (4 + usize::from(call.client.shards())) * PARTITION_BYTES).await;
}

/// These versions have no code for a listing that fails, so one that is denied is empty.
async fn all(call: &Call, epochs: &[i32]) -> Vec<MetadataResponseTopic> {
    let mut topics = call.client.topics().await.unwrap_or_default();
    topics.retain(|topic| check_name(&topic.name).is_ok());
    reserve(call, topics.len()).await;
    topics
        .into_iter()
        .map(|info| describe(call, Topic::new(info, call.client.shards()), epochs))
        .collect()
}

async fn named(
    call: &Call,
    names: &[TopicName],
    may_create: bool,
    epochs: &[i32],
) -> Vec<MetadataResponseTopic> {
    reserve(call, names.len()).await;
    let mut topics = Vec::with_capacity(names.len());
    for names in names.chunks(LOOKUPS) {
        let lookups: Vec<_> = names.iter().map(|name| find(call, name, may_create)).collect();
        topics.extend(join_all(lookups).await.into_iter().zip(names).map(|(found, name)| {
            found.map(|topic| describe(call, topic, epochs)).unwrap_or_else(|refusal| {
                let failed = MetadataResponseTopic::default().with_name(Some(name.clone()));
                failed.with_error_code(refusal.code())
            })
        }));
    }
    topics
}

/// A producer asks for its topic before it sends anything, so this is the topic's first use.
async fn find(call: &Call, name: &str, may_create: bool) -> Result<Topic, Refusal> {
    match call.topic(name).await {
        Err(unknown) if unknown.code == ResponseError::UnknownTopicOrPartition && may_create => {
            call.use_topic(name).await.map_err(|refusal| match refusal.code {
                // A consumer that may not make the topic waits for it.
                ResponseError::TopicAuthorizationFailed | ResponseError::InvalidTopicException => {
                    unknown
                }
                _ => refusal,
            })
        }
        found => found,
    }
}

fn describe(call: &Call, topic: Topic, epochs: &[i32]) -> MetadataResponseTopic {
    let leader = call.broker().id;
    let partitions = (0..topic.partitions()).map(|index| {
        let epoch = topic.shard(index).ok().and_then(|shard| epochs.get(usize::from(shard.0)));
        MetadataResponsePartition::default()
            .with_leader_epoch(*epoch.unwrap_or(&-1))
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_replica_nodes(vec![leader])
            .with_isr_nodes(vec![leader])
    });
    MetadataResponseTopic::default()
        .with_partitions(partitions.collect())
        .with_is_internal(topic.info.name == COMMITS)
        .with_name(Some(TopicName(topic.info.name.into())))
}

pub(crate) async fn describe_cluster(
    call: &Call,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        return response
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some("this is a broker, and there are no controllers".into()));
    }
    let brokers = call.brokers().iter().map(|broker| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id)
            .with_host(broker.host.clone())
            .with_port(broker.port)
    });
    response
        .with_brokers(brokers.collect())
        .with_cluster_id(call.client.identity().to_owned().into())
        .with_controller_id(call.broker().id)
}
