//! Metadata and DescribeCluster: the brokers, and which of them leads each partition.

use std::collections::HashSet;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
    TopicName,
};
use strandlog_model::ErrorKind;

use super::{COMMITS, Topic, check_name, epochs};
use crate::call::Call;
use crate::cluster::Roster;
use crate::codes::Refusal;

/// The lookups that one request has under way.
const LOOKUPS: usize = 16;
/// What a partition takes in an answer, before and after that is encoded. A topic takes as four.
const PARTITION_BYTES: usize = 200;
/// The version from which partitions have a leader epoch.
const EPOCHS: i16 = 7;
/// The `endpoint_type` of brokers, as against controllers.
const BROKERS: i8 = 1;

type Found = Result<Topic, (TopicName, ResponseError)>;

pub(crate) async fn metadata(call: &Call, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null, and means all topics by none.
    let topics = match request.topics.filter(|topics| call.version > 0 || !topics.is_empty()) {
        None => all(call).await,
        Some(topics) => {
            let mut seen = HashSet::new();
            let names = topics.into_iter().map(|topic| topic.name.unwrap_or_default());
            let names: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
            named(call, &names, request.allow_auto_topic_creation).await
        }
    };
    let epochs =
        if call.version < EPOCHS { Vec::new() } else { call.shared.epochs.ask(call).await };
    // Last, since the lookups may have waited for a move.
    let roster = match call.roster() {
        Ok(roster) => roster,
        Err(error) => return call.hang_up(error),
    };
    let topics = topics.into_iter().map(|found| match found {
        Ok(topic) => describe(topic, &roster, &epochs),
        Err((name, code)) => {
            MetadataResponseTopic::default().with_name(Some(name)).with_error_code(code.code())
        }
    });
    let brokers = roster.brokers.iter().map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id)
            .with_host(broker.host.clone())
            .with_port(broker.port)
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(call.client.identity().to_owned().into()))
        .with_controller_id(roster.controller().id)
        .with_topics(topics.collect())
}

async fn reserve(call: &Call, topics: usize) {
    call.reserve_for(topics, (4 + usize::from(call.client.shards())) * PARTITION_BYTES).await;
}

/// These versions have no code for a listing that fails, so one that is denied is empty.
async fn all(call: &Call) -> Vec<Found> {
    let mut topics = match call.client.topics().await {
        Ok(topics) => topics,
        Err(error) if error.kind() == ErrorKind::Denied => Vec::new(),
        Err(error) => call.hang_up(error),
    };
    topics.retain(|topic| check_name(&topic.name).is_ok());
    reserve(call, topics.len()).await;
    topics.into_iter().map(|info| Ok(Topic::new(info, call.client.shards()))).collect()
}

async fn named(call: &Call, names: &[TopicName], may_create: bool) -> Vec<Found> {
    reserve(call, names.len()).await;
    let mut topics = Vec::with_capacity(names.len());
    for names in names.chunks(LOOKUPS) {
        let lookups: Vec<_> = names.iter().map(|name| find(call, name, may_create)).collect();
        topics.extend(join_all(lookups).await.into_iter().zip(names).map(|(found, name)| {
            found.map_err(|refusal| match refusal.code {
                // The one code of a whole topic that all clients take for a passing one.
                ResponseError::NotLeaderOrFollower | ResponseError::RequestTimedOut => {
                    (name.clone(), ResponseError::LeaderNotAvailable)
                }
                code => (name.clone(), code),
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

fn describe(topic: Topic, roster: &Roster, epochs: &[Option<i32>]) -> MetadataResponseTopic {
    let shards = (0..topic.partitions()).flat_map(|index| topic.shard(index));
    let partitions = (0..).zip(shards).map(|(index, shard)| {
        let leader = roster.leader(shard).id;
        let partition = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_replica_nodes(vec![leader]);
        match epochs.get(usize::from(shard.0)).copied().unwrap_or(Some(epochs::NONE)) {
            Some(epoch) => partition
                .with_leader_epoch(epoch)
                .with_leader_id(leader)
                .with_isr_nodes(vec![leader]),
            None => partition
                .with_error_code(ResponseError::LeaderNotAvailable.code())
                .with_leader_epoch(epochs::NONE)
                .with_leader_id(BrokerId(-1)),
        }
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
    let roster = match call.roster() {
        Ok(roster) => roster,
        Err(error) => return call.hang_up(error),
    };
    let brokers = roster.brokers.iter().map(|broker| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id)
            .with_host(broker.host.clone())
            .with_port(broker.port)
    });
    response
        .with_brokers(brokers.collect())
        .with_cluster_id(call.client.identity().to_owned().into())
        .with_controller_id(roster.controller().id)
}
