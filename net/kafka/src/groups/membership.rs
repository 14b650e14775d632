//! The requests of a member beside its join: finding the coordinator, syncing, heartbeats and leaving.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::coordinator::{Answer, Group, Plan, Present, Sender};
use super::ledger::{Ledger, RENEWAL};
use super::{LIMITS, Subject, number};
use crate::call::Call;
use crate::codes::Refusal;

pub(crate) async fn find_coordinator(
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let roster = match request.key_type {
        0 => call
            .roster()
            .map_err(|error| Refusal::new(ResponseError::CoordinatorNotAvailable, error.message())),
        1 => Err(crate::unsupported::transactions()),
        _ => Err(Refusal::new(
            ResponseError::InvalidRequest,
            "only consumer groups have a coordinator",
        )),
    };
    let find = |group: &str| match roster.as_ref().map(|it| it.coordinator(call.tenant, group)) {
        Ok(broker) => Coordinator::default()
            .with_error_message(None)
            .with_node_id(broker.id)
            .with_host(broker.host.clone())
            .with_port(broker.port),
        Err(it) => Coordinator::default()
            .with_error_code(it.code())
            .with_error_message(it.text())
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    };
    let answer = FindCoordinatorResponse::default();
    if call.version >= 4 {
        call.reserve_for(request.coordinator_keys.len(), 512).await;
        let each = request.coordinator_keys.into_iter().map(|key| find(&key).with_key(key));
        return answer.with_coordinators(each.collect());
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } = find(&request.key);
    answer
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}

pub(crate) async fn sync_group(call: &Call, request: SyncGroupRequest) -> SyncGroupResponse {
    let answer = SyncGroupResponse::default();
    match sync(call, &request).await.unwrap_or_else(Answer::Refused) {
        Answer::Assigned { protocol_type, protocol, assignment } => answer
            .with_protocol_type(Some(protocol_type.into()))
            .with_protocol_name(Some(protocol.into()))
            .with_assignment(assignment),
        other => answer.with_error_code(refusal(call, &other)),
    }
}

async fn sync(call: &Call, request: &SyncGroupRequest) -> Result<Answer, ResponseError> {
    let subject = Subject::new(call, &request.group_id)?;
    let sender =
        subject.sender(&request.member_id, &request.group_instance_id, request.generation_id);
    let parts = request.assignments.iter();
    let plan = Plan {
        topics: subject.topics_to_assign(sender.member).await?,
        protocol_type: request.protocol_type.as_ref().map(StrBytes::to_string),
        protocol: request.protocol_name.as_ref().map(StrBytes::to_string),
        assignments: parts
            .map(|it| (it.member_id.to_string(), Bytes::copy_from_slice(&it.assignment)))
            .collect(),
    };
    let answer = subject
        .groups()
        .ask(|it, ticket, now| it.sync(&subject.name, sender, plan, ticket, now))
        .await;
    if matches!(answer, Answer::Assigned { .. }) {
        subject.keep_commits();
    }
    Ok(answer)
}

/// The code of an answer that is not the one that was hoped for.
pub(super) fn refusal(call: &Call, answer: &Answer) -> i16 {
    let &Answer::Refused(error) = answer else { return ResponseError::UnknownServerError.code() };
    if error == ResponseError::GroupMaxSizeReached {
        call.shared.groups.warn(call.tenant, format_args!("it would pass one of these {LIMITS:?}"));
    }
    error.code()
}

pub(crate) async fn heartbeat(call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
    let outcome = Subject::new(call, &request.group_id).and_then(|subject| {
        let sender =
            subject.sender(&request.member_id, &request.group_instance_id, request.generation_id);
        let heard = subject.groups().with(|it, now| it.heartbeat(&subject.name, sender, now));
        heard.map(|()| subject.keep_commits())
    });
    HeartbeatResponse::default().with_error_code(number(&outcome))
}

pub(crate) async fn leave_group(call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let several =
        request.members.iter().map(|it| (&*it.member_id, it.group_instance_id.as_deref()));
    let members: Vec<_> =
        several.chain((call.version < 3).then_some((&*request.member_id, None))).collect();
    let outcome =
        Subject::new(call, &request.group_id).and_then(|Subject { name, reach, .. }| {
            if members.len() > LIMITS.group_members {
                return Err(ResponseError::InvalidRequest);
            }
            call.shared.groups.with(|it, now| it.leave(&name, &reach, &members, now))
        });
    let answer = LeaveGroupResponse::default();
    match outcome {
        Err(error) => answer.with_error_code(error.code()),
        Ok(results) if call.version < 3 => {
            answer.with_error_code(results.first().map_or(0, number))
        }
        Ok(results) => {
            let each = request.members.into_iter().zip(results).map(|(member, result)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(number(&result))
            });
            answer.with_members(each.collect())
        }
    }
}

impl Subject<'_> {
    pub(super) fn sender<'a>(
        &'a self,
        member: &'a str,
        instance: &'a Option<StrBytes>,
        generation: i32,
    ) -> Sender<'a> {
        Sender { member, instance: instance.as_deref(), generation, reach: &self.reach }
    }

    /// The topics that `member` has to assign now.
    async fn topics_to_assign(&self, member: &str) -> Result<Present, ResponseError> {
        let of_group = |group: &Group| group.topics_to_assign(member);
        let names = self.groups().with(|it, _| it.group(&self.name).map(of_group));
        let mut present = Present::new();
        for name in names.into_iter().flatten() {
            let id = match self.topic(&name).await {
                Ok(topic) => Some(topic.info.id),
                Err(error @ ResponseError::CoordinatorNotAvailable) => return Err(error),
                Err(_) => None,
            };
            present.insert(name, id);
        }
        Ok(present)
    }

    /// Sees to it, in the background, that the commits of a group in use do not expire.
    fn keep_commits(&self) {
        let is_due = self.groups().with(|it, now| {
            it.renew_at(&self.name).filter(|at| **at <= now).map(|at| *at = now + RENEWAL).is_some()
        });
        if !is_due {
            return;
        }
        let (shared, name) = (self.call.shared.clone(), self.name.clone());
        tokio::spawn(async move {
            let renewed = async {
                Ledger(shared.clients.for_tenant(name.tenant).await?).renew(&name.group).await
            };
            let pause = renewed.await.inspect_err(|error| shared.groups.warn(name.tenant, error));
            let pause = pause.unwrap_or(RENEWAL / 60);
            shared.groups.with(|it, now| it.renew_at(&name).map(|at| *at = now + pause));
        });
    }
}
