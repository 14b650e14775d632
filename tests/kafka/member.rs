//! A consumer of a group, request by request.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::peer::{Peer, text, topic};

pub type Outcome<T = ()> = Result<T, ResponseError>;

pub fn outcome(code: i16) -> Outcome {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn group(name: &str) -> GroupId {
    GroupId(text(name))
}

/// Until it joins, it commits as a consumer that assigns its own partitions.
pub struct Member {
    pub peer: Peer,
    /// What it joins with. The group, its id and its instance also count for its other requests.
    pub terms: JoinGroupRequest,
    pub generation: i32,
    /// Each request has this version, or the nearest that is served.
    pub version: i16,
}

impl Member {
    pub fn new(peer: Peer, name: &str, topics: &[&str]) -> Self {
        let terms = JoinGroupRequest::default()
            .with_group_id(group(name))
            .with_session_timeout_ms(600_000)
            .with_rebalance_timeout_ms(600_000)
            .with_protocol_type(text("consumer"));
        Self { peer, terms, generation: -1, version: 9 }.knowing(&["range"], topics)
    }

    pub fn knowing(mut self, protocols: &[&str], topics: &[&str]) -> Self {
        let (mut metadata, topics) = (vec![0, 1], topics.iter().map(|it| text(it)).collect());
        ConsumerProtocolSubscription::default()
            .with_topics(topics)
            .encode(&mut metadata, 1)
            .unwrap();
        let protocol = JoinGroupRequestProtocol::default().with_metadata(metadata.into());
        self.terms.protocols =
            protocols.iter().map(|it| protocol.clone().with_name(text(it))).collect();
        self
    }

    pub fn id(&self) -> StrBytes {
        self.terms.member_id.clone()
    }

    /// Gets an id if it needs one, and sends its join.
    pub fn knock(&mut self) -> Outcome {
        if self.version >= 4 && self.id().is_empty() && self.terms.group_instance_id.is_none() {
            let answer = self.peer.call(self.version, &self.terms);
            match outcome(answer.error_code).expect_err("a new member is first given an id") {
                ResponseError::MemberIdRequired => self.terms.member_id = answer.member_id,
                other => return Err(other),
            }
        }
        self.peer.send(self.version, &self.terms);
        Ok(())
    }

    /// Waits for the answer to its join.
    pub fn enter(&mut self) -> Outcome<JoinGroupResponse> {
        let answer = self.peer.receive::<JoinGroupRequest>(self.version);
        outcome(answer.error_code)?;
        (self.terms.member_id, self.generation) = (answer.member_id.clone(), answer.generation_id);
        Ok(answer)
    }

    pub fn join(&mut self) -> Outcome<JoinGroupResponse> {
        self.knock().and_then(|()| self.enter())
    }

    /// Gives each of `members` its own id as its assignment, and waits for its own.
    pub fn sync(&mut self, members: &[StrBytes]) -> Outcome<Vec<u8>> {
        let part = |id: &StrBytes| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(id.clone().into_bytes())
        };
        let request = SyncGroupRequest::default()
            .with_group_id(self.terms.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.terms.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(members.iter().map(part).collect());
        let answer = self.peer.call(self.version.min(5), &request);
        outcome(answer.error_code).map(|()| answer.assignment.into())
    }

    /// Becomes the only member.
    #[track_caller]
    pub fn settled(mut self) -> Self {
        assert_eq!(self.join().unwrap().members.len(), 1);
        assert_eq!(self.sync(&[self.id()]).unwrap(), self.id().as_bytes());
        self
    }

    pub fn heartbeat(&mut self) -> Outcome {
        let request = HeartbeatRequest::default()
            .with_group_id(self.terms.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.terms.group_instance_id.clone())
            .with_generation_id(self.generation);
        outcome(self.peer.call(self.version.min(4), &request).error_code)
    }

    pub fn leave(&mut self) -> Outcome {
        let request = LeaveGroupRequest::default().with_group_id(self.terms.group_id.clone());
        let request = match self.version {
            ..3 => request.with_member_id(self.id()),
            _ => request.with_members(vec![
                leave_group_request::MemberIdentity::default().with_member_id(self.id()),
            ]),
        };
        let answer = self.peer.call(self.version.min(5), &request);
        outcome(answer.error_code)
            .and(answer.members.iter().try_for_each(|it| outcome(it.error_code)))
    }

    /// Commits `offset` in partition 0.
    pub fn commit(&mut self, name: &str, offset: i64) -> Outcome {
        self.commit_as(name, OffsetCommitRequestPartition::default().with_committed_offset(offset))
    }

    pub fn commit_as(&mut self, name: &str, partition: OffsetCommitRequestPartition) -> Outcome {
        let request = self.commit_request(name, partition);
        outcome(self.peer.call(self.version.max(2), &request).topics[0].partitions[0].error_code)
    }

    pub fn commit_request(
        &self,
        name: &str,
        partition: OffsetCommitRequestPartition,
    ) -> OffsetCommitRequest {
        let topic = OffsetCommitRequestTopic::default().with_name(topic(name));
        OffsetCommitRequest::default()
            .with_group_id(self.terms.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.terms.group_instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    /// The offset that is committed in partition 0.
    pub fn committed(&mut self, name: &str) -> Outcome<i64> {
        self.fetch(name).map(|(offset, _, _)| offset)
    }

    /// The same with its epoch and its metadata.
    pub fn fetch(&mut self, name: &str) -> Outcome<(i64, i32, String)> {
        let (request, id) = (OffsetFetchRequest::default(), self.terms.group_id.clone());
        let (code, offset, epoch, metadata) = if self.version >= 8 {
            let asked = OffsetFetchRequestTopics::default()
                .with_name(topic(name))
                .with_partition_indexes(vec![0]);
            let group =
                OffsetFetchRequestGroup::default().with_group_id(id).with_topics(Some(vec![asked]));
            let mut group =
                self.peer.call(self.version, &request.with_groups(vec![group])).groups.remove(0);
            outcome(group.error_code)?;
            let it = group.topics[0].partitions.remove(0);
            (it.error_code, it.committed_offset, it.committed_leader_epoch, it.metadata)
        } else {
            let asked = OffsetFetchRequestTopic::default()
                .with_name(topic(name))
                .with_partition_indexes(vec![0]);
            let request = request.with_group_id(id).with_topics(Some(vec![asked]));
            let it = self.peer.call(self.version.max(1), &request).topics[0].partitions.remove(0);
            (it.error_code, it.committed_offset, it.committed_leader_epoch, it.metadata)
        };
        outcome(code).map(|()| (offset, epoch, metadata.unwrap().to_string()))
    }

    pub fn describe(&mut self) -> Outcome<describe_groups_response::DescribedGroup> {
        let request =
            DescribeGroupsRequest::default().with_groups(vec![self.terms.group_id.clone()]);
        let group = self.peer.call(self.version.min(6), &request).groups.remove(0);
        outcome(group.error_code).map(|()| group)
    }

    /// The names of all groups that it is shown.
    pub fn list(&mut self) -> Vec<String> {
        let answer = self.peer.call(self.version.min(5), &ListGroupsRequest::default());
        outcome(answer.error_code).unwrap();
        answer.groups.iter().map(|it| it.group_id.to_string()).collect()
    }

    pub fn delete_group(&mut self) -> Outcome {
        let request =
            DeleteGroupsRequest::default().with_groups_names(vec![self.terms.group_id.clone()]);
        outcome(self.peer.call(self.version.min(2), &request).results[0].error_code)
    }

    /// Deletes the commit of partition 0.
    pub fn delete_commit(&mut self, name: &str) -> Outcome {
        let asked =
            offset_delete_request::OffsetDeleteRequestTopic::default().with_name(topic(name));
        let request = OffsetDeleteRequest::default()
            .with_group_id(self.terms.group_id.clone())
            .with_topics(vec![asked.with_partitions(vec![Default::default()])]);
        let answer = self.peer.call(0, &request);
        outcome(answer.error_code).and_then(|()| outcome(answer.topics[0].partitions[0].error_code))
    }
}
