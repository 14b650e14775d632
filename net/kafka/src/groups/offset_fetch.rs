//! OffsetFetch: where a group goes on, which is never beyond a record that it has not had.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use strandlog_model::{Error, ErrorKind};

use super::budget::Budget;
use super::ledger::Kept;
use super::{Subject, number};
use crate::call::Call;
use crate::topics::Topic;

type Asked = Vec<(TopicName, Vec<i32>)>;
type Found = BTreeMap<String, BTreeMap<i32, OffsetFetchResponsePartitions>>;

pub(crate) async fn offset_fetch(call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let (answer, mut budget) = (OffsetFetchResponse::default(), Budget::new(call));
    if call.version >= 8 {
        let (mut groups, mut seen) = (Vec::new(), HashSet::new());
        for group in request.groups {
            if !seen.insert(group.group_id.clone()) {
                continue;
            }
            let asked: Option<Asked> = group
                .topics
                .map(|it| it.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let outcome = fetch(call, &group.group_id, asked.as_ref(), &mut budget).await;
            let group = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
            groups.push(
                group.with_error_code(number(&outcome)).with_topics(outcome.unwrap_or_default()),
            );
        }
        return answer.with_groups(groups);
    }

    let asked: Option<Asked> =
        request.topics.map(|it| it.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let outcome = fetch(call, &request.group_id, asked.as_ref(), &mut budget).await;
    let code = number(&outcome);
    // Version 1 has no code of its own, and some clients look only at those of the partitions.
    let refused = |(name, partitions): (TopicName, Vec<i32>)| {
        let partitions = partitions.into_iter().map(|it| absent(it).with_error_code(code));
        OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions.collect())
    };
    let topics = outcome.unwrap_or_else(|_| asked.into_iter().flatten().map(refused).collect());
    answer.with_error_code(code).with_topics(topics.into_iter().map(in_older_form).collect())
}

/// The commits of `group` in the partitions `asked`, or else in all that the token may read.
async fn fetch(
    call: &Call,
    group: &str,
    asked: Option<&Asked>,
    budget: &mut Budget<'_>,
) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
    // Every broker has the same answer, and librdkafka 2.0 takes NOT_COORDINATOR here for final.
    let subject = Subject::any(call, group)?;
    let found = find(&subject, asked, budget).await.map_err(|error| subject.code(&error))?;
    let topic = |name, partitions| {
        OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions)
    };
    let Some(asked) = asked else {
        let each = found
            .into_iter()
            .map(|(name, it)| topic(TopicName(name.into()), it.into_values().collect()));
        return Ok(each.collect());
    };
    let mut topics = Vec::new();
    for (name, partitions) in asked {
        let (commits, may_read) = (found.get(name.as_str()), subject.reach.has(name));
        let answer = |&partition: &i32| match commits.and_then(|it| it.get(&partition)) {
            Some(commit) => commit.clone(),
            None if may_read => absent(partition),
            None => {
                absent(partition).with_error_code(ResponseError::TopicAuthorizationFailed.code())
            }
        };
        let partitions: Vec<_> = partitions.iter().map(answer).collect();
        // A partition that is asked for many times has its metadata sent as often.
        let metadata = partitions.iter().flat_map(|it| &it.metadata).map(|it| it.len());
        let bytes = size_of_val(&*partitions) + metadata.sum::<usize>();
        budget.spend(bytes).map_err(|error| subject.code(&error))?;
        topics.push(topic(name.clone(), partitions));
    }
    Ok(topics)
}

async fn find(
    subject: &Subject<'_>,
    asked: Option<&Asked>,
    budget: &mut Budget<'_>,
) -> Result<Found, Error> {
    let names: Option<HashSet<&str>> = asked.map(|it| it.iter().map(|it| it.0.as_str()).collect());
    let (client, ledger) = (&subject.call.client, super::ledger_of(subject.call).await?);
    let (mut scan, mut found) = (ledger.scan(Some(&subject.name.group)).await?, Found::new());
    while let Some(Kept { slot, commit, topic, .. }) = scan.next().await? {
        let is_wanted = names.as_ref().is_none_or(|names| names.contains(&*topic.name));
        let shard = Topic::new((*topic).clone(), client.shards()).shard(slot.partition);
        let (Ok(shard), true) = (shard, is_wanted && subject.reach.has(&topic.name)) else {
            continue;
        };
        budget.spend(commit.topic.len() + commit.metadata.len())?;
        // Beyond where its epoch ended, the offsets have since been given to other records.
        let offset = match client.end_of_epoch(&topic, shard, commit.epoch).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            end => commit.offset.min(end?.0.try_into().unwrap_or(i64::MAX)),
        };
        // As in Kafka, an offset that was set ahead of the log stays, and belongs to no epoch.
        let is_ahead = offset < commit.offset && client.epoch(shard).await? == commit.epoch;
        let epoch = commit.epoch.0.try_into().ok().filter(|_| !is_ahead && offset >= 0);
        let partition = absent(slot.partition)
            .with_committed_offset(if is_ahead { commit.offset } else { offset })
            .with_committed_leader_epoch(epoch.unwrap_or(-1))
            .with_metadata(Some(commit.metadata.into()));
        found.entry(commit.topic).or_default().insert(slot.partition, partition);
    }
    Ok(found)
}

fn absent(partition: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(partition)
        .with_committed_offset(-1)
}

fn in_older_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
