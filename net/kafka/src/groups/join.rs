//! JoinGroup: what a member says of itself is checked and copied, and then it waits for a generation.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{ConsumerProtocolSubscription, JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::coordinator::{Answer, Join, MemberView, Profile, Protocol};
use super::membership::refusal;
use super::reach::Topics;
use super::{NAME_BYTES, Subject};
use crate::call::Call;

const SESSION_MILLIS: RangeInclusive<i32> = 100..=30 * 60_000;
const REBALANCE_MILLIS: RangeInclusive<i32> = 100..=24 * 3_600_000;
const PROTOCOLS: usize = 16;
/// The most metadata of one member, over all its protocols.
const METADATA_BYTES: usize = 1 << 20;
/// How much of a client's id is kept, and begins its member's id.
const CLIENT_ID_BYTES: usize = 128;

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
    subject.take_over().await?;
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
    let protocol = |it: &JoinGroupRequestProtocol| Protocol {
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
