//! The requests of a member: finding the coordinator, joining, syncing, heartbeats and leaving.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use strandlog_model::TopicId;

use super::coordinator::{Answer, Group, Join, MemberView, Plan, Profile, Protocol, Sender};
use super::ledger::{Ledger, RENEWAL};
use super::reach::Topics;
use super::{LIMITS, NAME_BYTES, Subject, number};
use crate::call::Call;
use crate::codes::Refusal;

const SESSION_MILLIS: RangeInclusive<i32> = 100..=30 * 60_000;
const REBALANCE_MILLIS: RangeInclusive<i32> = 100..=24 * 3_600_000;
const PROTOCOLS: usize = 16;
/// The most metadata of one member, over all its protocols.
const METADATA_BYTES: usize = 1 << 20;
/// How much of a client's id is kept, and begins its member's id.
const CLIENT_ID_BYTES: usize = 128;

pub(crate) async fn find_coordinator(
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let refusal = match request.key_type {
        0 => None,
        1 => Some(crate::unsupported::transactions()),
        _ => Some(Refusal::new(
            ResponseError::InvalidRequest,
            "only consumer groups have a coordinator",
        )),
    };
    let broker = call.broker();
    let found = match refusal {
        None => Coordinator::default()
            .with_error_message(None)
            .with_node_id(broker.id)
            .with_host(broker.host.clone())
            .with_port(broker.port),
        Some(it) => Coordinator::default()
            .with_error_code(it.code())
            .with_error_message(it.text())
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    };
    let answer = FindCoordinatorResponse::default();
    if call.version >= 4 {
        call.reserve_for(request.coordinator_keys.len(), 512).await;
        let each = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return answer.with_coordinators(each.collect());
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } = found;
    answer
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}

pub(crate) async fn join_group(call: &Call, request: JoinGroupRequest) -> JoinGroupResponse {
    let answer =
        JoinGroupResponse::default().with_protocol_name((call.version < 7).then(StrBytes::new));
    match join(call, &request).await.unwrap_or_else(Answer::Refused) {
        Answer::Joined(joined) => {
            let member = |it: MemberView| {
                JoinGroupResponseMember::default()
                    .with_member_id(it.id.into())
                    .with_group_instance_id(
                        it.instance.filter(|_| call.version >= 5).map(Into::into),
                    )
                    .with_metadata(it.metadata)
            };
            answer
                .with_generation_id(joined.generation)
                .with_protocol_type(Some(joined.protocol_type.into()))
                .with_protocol_name(Some(joined.protocol.into()))
                .with_leader(joined.leader.into())
                .with_skip_assignment(joined.skip_assignment)
                .with_member_id(joined.member.into())
                .with_members(joined.members.into_iter().map(member).collect())
        }
        Answer::Invited(id) => {
            answer.with_error_code(ResponseError::MemberIdRequired.code()).with_member_id(id.into())
        }
        other => answer.with_error_code(refusal(call, &other)).with_member_id(request.member_id),
    }
}

async fn join(call: &Call, request: &JoinGroupRequest) -> Result<Answer, ResponseError> {
    let subject = Subject::new(call, &request.group_id)?;
    let profile = profile(&subject, request)?;
    subject.check_commits().await?;
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|_| ResponseError::CoordinatorNotAvailable)?;
    let prefix = profile.instance.as_ref().unwrap_or(&profile.client_id);
    let join = Join {
        member: request.member_id.to_string(),
        fresh_id: format!("{prefix}-{:032x}", u128::from_le_bytes(random)),
        takes_invitation: call.version >= 4,
        can_skip_assignment: call.version >= 9,
        profile,
    };
    Ok(subject.groups().ask(|it, ticket, now| it.join(&subject.name, join, ticket, now)).await)
}

/// What `request` says of its member, checked, and copied out of its frame.
fn profile(subject: &Subject, request: &JoinGroupRequest) -> Result<Profile, ResponseError> {
    let JoinGroupRequest { protocols, protocol_type, group_instance_id: instance, .. } = request;
    let mut names = protocols.iter().map(|it| &it.name).chain([protocol_type]).chain(instance);
    if !SESSION_MILLIS.contains(&request.session_timeout_ms) {
        return Err(ResponseError::InvalidSessionTimeout);
    } else if protocol_type.is_empty() || !(1..=PROTOCOLS).contains(&protocols.len()) {
        return Err(ResponseError::InconsistentGroupProtocol);
    } else if names.any(|name| name.len() > NAME_BYTES) {
        return Err(ResponseError::InvalidRequest);
    } else if protocols.iter().map(|it| it.metadata.len()).sum::<usize>() > METADATA_BYTES {
        return Err(ResponseError::MessageTooLarge);
    }
    // Version 0 has one timeout for both.
    let rebalance = Some(request.rebalance_timeout_ms).filter(|&millis| millis >= 0);
    let rebalance = rebalance.unwrap_or(request.session_timeout_ms);
    let span = |millis: i32| Duration::from_millis(millis.unsigned_abs().into());
    let protocol = |it: &join_group_request::JoinGroupRequestProtocol| Protocol {
        name: it.name.to_string(),
        metadata: Bytes::copy_from_slice(&it.metadata),
    };
    let client_id = &*subject.call.client_id;
    Ok(Profile {
        instance: instance.as_ref().map(StrBytes::to_string),
        client_id: client_id[..client_id.floor_char_boundary(CLIENT_ID_BYTES)].to_owned(),
        host: format!("/{}", subject.call.peer.ip()),
        reach: subject.reach.clone(),
        subscription: subscription(request).unwrap_or(Topics::All),
        protocol_type: protocol_type.to_string(),
        protocols: protocols.iter().map(protocol).collect(),
        session_timeout: span(request.session_timeout_ms),
        rebalance_timeout: span(
            rebalance.clamp(*REBALANCE_MILLIS.start(), *REBALANCE_MILLIS.end()),
        ),
    })
}

/// The topics that a consumer names in any of its protocols. Other members' metadata is opaque.
fn subscription(request: &JoinGroupRequest) -> Option<Topics> {
    let mut topics = Vec::new();
    for protocol in (&*request.protocol_type == "consumer").then_some(&request.protocols)? {
        // Each version of a subscription begins as the first does.
        let mut metadata = protocol.metadata.clone();
        metadata.try_get_i16().ok()?;
        let subscription: ConsumerProtocolSubscription =
            crate::codec::decode(&mut metadata, 0).ok()?;
        topics.extend(subscription.topics);
    }
    Some(topics.iter().map(|topic| &**topic).collect())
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
        newest_topic: subject.newest_topic(sender.member).await?,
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
fn refusal(call: &Call, answer: &Answer) -> i16 {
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

    /// The highest id among the topics that `member` has to assign now.
    async fn newest_topic(&self, member: &str) -> Result<TopicId, ResponseError> {
        let of_group = |group: &Group| group.topics_to_assign(member);
        let names = self.groups().with(|it, _| it.group(&self.name).map(of_group));
        let mut newest = TopicId(0);
        for name in names.into_iter().flatten() {
            match self.topic(&name).await {
                Ok(topic) => newest = newest.max(topic.info.id),
                Err(error @ ResponseError::CoordinatorNotAvailable) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(newest)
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
