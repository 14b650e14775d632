//! Refusals of what Strandlog does not have, each with a code that no client retries.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::call::Call;
use crate::codes::Refusal;

/// Clients give up at once on no other code. On most, they look for a coordinator until they time out.
const NO_TRANSACTIONS: ResponseError = ResponseError::TransactionalIdAuthorizationFailed;
const NO_ACLS: ResponseError = ResponseError::SecurityDisabled;

/// The refusal of a transactional id, wherever it comes.
pub(crate) fn transactions() -> Refusal {
    Refusal::new(NO_TRANSACTIONS, "Strandlog has no transactions; leave transactional.id unset")
}

fn text(message: &'static str) -> Option<StrBytes> {
    Some(message.into())
}

fn no_acls() -> Option<StrBytes> {
    text("Strandlog has no ACLs; make a token with `strandlog token create --allow`")
}

pub(crate) async fn add_partitions_to_transaction(
    _: &Call,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let refuse = |index| {
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(NO_TRANSACTIONS.code())
    };
    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name)
            .with_results_by_partition(topic.partitions.into_iter().map(refuse).collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

pub(crate) async fn add_offsets_to_transaction(
    _: &Call,
    _: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    AddOffsetsToTxnResponse::default().with_error_code(NO_TRANSACTIONS.code())
}

pub(crate) async fn end_transaction(_: &Call, _: EndTxnRequest) -> EndTxnResponse {
    EndTxnResponse::default().with_error_code(NO_TRANSACTIONS.code())
}

pub(crate) async fn commit_in_transaction(
    _: &Call,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(NO_TRANSACTIONS.code())
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

pub(crate) async fn describe_acls(_: &Call, _: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default().with_error_code(NO_ACLS.code()).with_error_message(no_acls())
}

pub(crate) async fn create_acls(_: &Call, request: CreateAclsRequest) -> CreateAclsResponse {
    let refused =
        AclCreationResult::default().with_error_code(NO_ACLS.code()).with_error_message(no_acls());
    CreateAclsResponse::default().with_results(vec![refused; request.creations.len()])
}

pub(crate) async fn delete_acls(_: &Call, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let refused = DeleteAclsFilterResult::default()
        .with_error_code(NO_ACLS.code())
        .with_error_message(no_acls());
    DeleteAclsResponse::default().with_filter_results(vec![refused; request.filters.len()])
}

pub(crate) async fn create_partitions(
    _: &Call,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let results = request.topics.into_iter().map(|topic| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(ResponseError::InvalidPartitions.code())
            .with_error_message(text("a partition is a shard, and their number is fixed"))
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub(crate) async fn delete_records(
    _: &Call,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_low_watermark(-1)
                .with_error_code(ResponseError::PolicyViolation.code())
        });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

pub(crate) async fn consumer_group_heartbeat(
    _: &Call,
    _: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_error_message(text("Strandlog has only classic groups; set group.protocol=classic"))
}
