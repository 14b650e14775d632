//! ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use strandlog_model::Epoch;

use super::{LOOKUPS, code_of, locate, look_up};
use crate::call::Call;
use crate::codes::Refusal;
use crate::topics::Topic;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// The version of ListOffsets from which an answer has an epoch.
const EPOCHS: i16 = 4;

pub(crate) async fn list_offsets(call: &Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut response = ListOffsetsResponse::default();
    for asked in request.topics {
        let topic = call.topic(&asked.name).await;
        let mut answer = ListOffsetsTopicResponse::default().with_name(asked.name);
        for asked in asked.partitions.chunks(LOOKUPS) {
            let found = look_up(asked.iter().map(|it| offset(call, &topic, it)).collect()).await;
            answer.partitions.extend(found.into_iter().zip(asked).map(|(found, asked)| {
                let failed = |code: ResponseError| {
                    ListOffsetsPartitionResponse::default().with_error_code(code.code())
                };
                found.unwrap_or_else(failed).with_partition_index(asked.partition_index)
            }));
        }
        response.topics.push(answer);
    }
    response
}

async fn offset(
    call: &Call,
    topic: &Result<Topic, Refusal>,
    asked: &ListOffsetsPartition,
) -> Result<ListOffsetsPartitionResponse, ResponseError> {
    // The answer holds whatever epoch the client knows of. librdkafka's admin client keeps an old
    // one after a restart, and does not try again.
    let place = locate(call, topic, asked.partition_index, -1).await?;
    let found = match asked.timestamp {
        LATEST => Some((place.extent.next, -1)),
        EARLIEST => Some((place.extent.first, -1)),
        millis @ 0.. => call.shared.times.find(call, &place, millis).await?,
        _ => return Err(ResponseError::UnsupportedVersion),
    };
    let mut answer = ListOffsetsPartitionResponse::default();
    if let Some((offset, millis)) = found {
        (answer.offset, answer.timestamp) = (offset.0.cast_signed(), millis);
        if call.version >= EPOCHS {
            answer.leader_epoch = place.extent.epoch.0.cast_signed();
        }
    }
    Ok(answer)
}

/// Tells a consumer how much of what it read in some epoch is still there.
pub(crate) async fn offset_for_leader_epoch(
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for asked in request.topics {
        let topic = call.topic(&asked.topic).await;
        let mut answer = OffsetForLeaderTopicResult::default().with_topic(asked.topic);
        for asked in asked.partitions.chunks(LOOKUPS) {
            let found = look_up(asked.iter().map(|it| end(call, &topic, it)).collect()).await;
            answer.partitions.extend(found.into_iter().zip(asked).map(|(found, asked)| {
                let failed =
                    |code: ResponseError| EpochEndOffset::default().with_error_code(code.code());
                found.unwrap_or_else(failed).with_partition(asked.partition)
            }));
        }
        response.topics.push(answer);
    }
    response
}

async fn end(
    call: &Call,
    topic: &Result<Topic, Refusal>,
    asked: &OffsetForLeaderPartition,
) -> Result<EpochEndOffset, ResponseError> {
    let place = locate(call, topic, asked.partition, asked.current_leader_epoch).await?;
    let epoch = u32::try_from(asked.leader_epoch).ok().map(Epoch);
    let Some(epoch) = epoch.filter(|&epoch| epoch <= place.extent.epoch) else {
        return Ok(EpochEndOffset::default());
    };
    let end = call.client.end_of_epoch(&place.topic.info, place.shard, epoch).await;
    let end = end.map_err(code_of)?.0.cast_signed();
    Ok(EpochEndOffset::default().with_leader_epoch(asked.leader_epoch).with_end_offset(end))
}
