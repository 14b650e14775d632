//! OffsetCommit: fenced by the group's generation, and answered once it is durable.

use std::collections::HashMap;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::*;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use strandlog_model::{Durability, Epoch, ShardId};

use super::commit::{Commit, Slot};
use super::ledger::Ledger;
use super::{Subject, number};
use crate::call::Call;
use crate::topics::Topic;

/// The most metadata of one commit, as in Kafka.
const METADATA_BYTES: usize = 4096;
/// The most that a commit takes on its way, beside its metadata.
const DRAFT_BYTES: usize = 768;

type Outcome<T = ()> = Result<T, ResponseError>;

pub(crate) async fn offset_commit(
    call: &Call,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let partitions = request.topics.iter().map(|topic| topic.partitions.len()).sum();
    call.reserve_for(partitions, DRAFT_BYTES).await;
    let outcomes = commit(call, &request).await;
    let mut codes = outcomes.iter().flatten().map(number);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(codes.next().unwrap_or(number(&outcomes)))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// Gives an outcome for each partition of `request`, in its order.
async fn commit(call: &Call, request: &OffsetCommitRequest) -> Outcome<Vec<Outcome>> {
    let subject = Subject::new(call, &request.group_id)?;
    let generation = request.generation_id_or_member_epoch;
    let sender = subject.sender(&request.member_id, &request.group_instance_id, generation);
    let fence = || {
        subject.check_mandate()?;
        subject.groups().with(|it, now| it.fence(&subject.name, sender, now))
    };
    fence()?;
    if generation < 0 {
        // A member's token was checked when it joined.
        subject.check_commits().await?;
    }

    let (mut drafts, mut epochs, mut least) = (Vec::new(), HashMap::new(), Durability::Disk);
    for asked in &request.topics {
        let topic = subject.topic(&asked.name).await.and_then(|topic| {
            if generation >= 0 {
                subject.groups().with(|it, now| it.fence_topic(&subject.name, &topic.info, now))?;
            }
            Ok(topic)
        });
        for partition in &asked.partitions {
            drafts.push(match &topic {
                Ok(topic) => draft(&subject, topic, partition, &mut epochs).await,
                Err(error) => Err(*error),
            });
        }
        if topic.is_ok_and(|it| it.info.settings.durability == Durability::Store) {
            least = Durability::Store;
        }
    }

    let mut stored = Vec::new();
    let ledger = subject.ledger().await?;
    let values: Vec<_> = drafts.iter().flatten().map(|(slot, it)| (slot, it)).collect();
    if !values.is_empty() {
        ledger.prepare(least).await.map_err(|error| subject.code(&error))?;
        stored = match subject.groups().mandate() {
            Some(mandate) => mandate.stamps.store(&subject, &ledger, &values, fence).await?,
            None => store(&subject, &ledger, &values, fence).await?,
        };
    }
    let mut stored = stored.into_iter();
    let mut next = || stored.next().unwrap_or(Err(ResponseError::UnknownServerError));
    Ok(drafts.into_iter().map(|draft| draft.and_then(|_| next())).collect())
}

/// Stores `values` as the only coordinator that there can be.
async fn store(
    subject: &Subject<'_>,
    ledger: &Ledger,
    values: &[(&Slot, &Commit)],
    fence: impl Fn() -> Outcome,
) -> Outcome<Vec<Outcome>> {
    let writes = values.iter().map(|&(slot, commit)| (slot, Some(commit), None)).collect();
    let turn = subject.groups().turn(subject.name.tenant).await;
    fence()?;
    let tickets = ledger.enqueue(writes).await.map_err(|error| subject.code(&error))?;
    drop(turn);
    let results = join_all(tickets).await.into_iter();
    Ok(results.map(|result| result.map(drop).map_err(|error| subject.code(&error))).collect())
}

async fn draft(
    subject: &Subject<'_>,
    topic: &Topic,
    asked: &OffsetCommitRequestPartition,
    epochs: &mut HashMap<ShardId, Epoch>,
) -> Outcome<(Slot, Commit)> {
    let shard = topic.shard(asked.partition_index).map_err(|refusal| refusal.code)?;
    let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
    if metadata.len() > METADATA_BYTES {
        return Err(ResponseError::OffsetMetadataTooLarge);
    }
    let present = match epochs.get(&shard) {
        Some(&epoch) => epoch,
        None => subject.call.client.epoch(shard).await.map_err(|error| subject.code(&error))?,
    };
    epochs.insert(shard, present);
    // A consumer that says in which epoch it read may have done so before a crash. There is no
    // epoch 0, which some clients send when they know none.
    let said = u32::try_from(asked.committed_leader_epoch).ok().filter(|&epoch| epoch > 0);
    let group = subject.name.group.clone();
    let slot = Slot { group, topic: topic.info.id, partition: asked.partition_index };
    let commit = Commit {
        topic: topic.info.name.clone(),
        offset: asked.committed_offset,
        epoch: said.map_or(present, |said| present.min(Epoch(said))),
        metadata: metadata.to_owned(),
    };
    Ok((slot, commit))
}
