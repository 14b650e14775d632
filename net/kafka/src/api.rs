//! The APIs: which versions of each are served, and by what.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::messages::{ProduceRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Decodable;
use strandlog_model::Result;

use crate::call::Call;
use crate::codec::{Frame, Head, broken};
use crate::session::Line;
use crate::{fetch, groups, produce, topics, unsupported};

/// How an API's requests are dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    /// Its handler runs to its end.
    Runs,
    /// Its handler may wait for long, and is dropped if the peer goes.
    Parks,
    /// It is not advertised. A client that sends it all the same gets an error code.
    Refuses,
}

pub(crate) struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub manner: Manner,
}

/// Those that the connection has a part in, and that have no line in the table below.
const OWN: &[Api] = &[
    Api { key: ApiKey::Produce, versions: 0..=11, manner: Manner::Runs },
    Api { key: ApiKey::SaslHandshake, versions: 0..=1, manner: Manner::Runs },
    Api { key: ApiKey::ApiVersions, versions: 0..=4, manner: Manner::Runs },
    Api { key: ApiKey::SaslAuthenticate, versions: 0..=2, manner: Manner::Runs },
];

macro_rules! apis {
    (@runs) => { Manner::Runs };
    (@parks) => { Manner::Parks };
    (@refuses) => { Manner::Refuses };
    ($($key:ident $first:literal ..= $last:literal $manner:ident => $handler:path,)*) => {
        const TABLE: &[Api] =
            &[$(Api { key: ApiKey::$key, versions: $first..=$last, manner: apis!(@$manner) },)*];

        /// Runs the handler of `frame`, and gives its answer.
        pub(crate) async fn answer(call: &Call, frame: &Frame) -> Result<Vec<u8>> {
            match frame.head.key {
                // Boxed, or every connection would take the memory of the largest.
                $(ApiKey::$key => Box::pin(async {
                    let request = call.admit(|| frame.request()).await?;
                    frame.head.answer(&$handler(call, request).await)
                }).await,)*
                key => Err(broken(format!("{key:?} comes out of turn"))),
            }
        }

        /// Has `visitor` visit the type of `key`'s requests.
        pub(crate) fn visit<V: Visitor>(key: ApiKey, visitor: V) -> V::Outcome {
            match key {
                $(ApiKey::$key => visit_request_of($handler, visitor),)*
                ApiKey::Produce => visitor.visit::<ProduceRequest>(),
                ApiKey::SaslHandshake => visitor.visit::<SaslHandshakeRequest>(),
                ApiKey::SaslAuthenticate => visitor.visit::<SaslAuthenticateRequest>(),
                _ => visitor.visit::<ApiVersionsRequest>(),
            }
        }
    };
}

// No version here names topics by id. librdkafka turns a feature on only if the oldest version
// that had it is listed: LZ4 needs FindCoordinator 0, and SASL needs JoinGroup 0.
apis! {
    Metadata 0..=9 runs => topics::metadata,
    DescribeCluster 0..=2 runs => topics::describe_cluster,
    CreateTopics 2..=6 runs => topics::create,
    DeleteTopics 1..=5 runs => topics::delete,
    DescribeConfigs 1..=4 runs => topics::describe_configs,
    AlterConfigs 0..=2 runs => topics::replace_configs,
    IncrementalAlterConfigs 0..=1 runs => topics::alter_configs,
    InitProducerId 0..=5 runs => produce::init_producer_id,
    Fetch 4..=12 parks => fetch::fetch,
    ListOffsets 1..=6 parks => fetch::list_offsets,
    OffsetForLeaderEpoch 2..=4 runs => fetch::offset_for_leader_epoch,

    FindCoordinator 0..=6 runs => groups::find_coordinator,
    JoinGroup 0..=9 parks => groups::join_group,
    SyncGroup 0..=5 parks => groups::sync_group,
    Heartbeat 0..=4 runs => groups::heartbeat,
    LeaveGroup 0..=5 runs => groups::leave_group,
    OffsetCommit 2..=9 runs => groups::offset_commit,
    OffsetFetch 1..=9 runs => groups::offset_fetch,
    DescribeGroups 0..=6 runs => groups::describe_groups,
    ListGroups 0..=5 runs => groups::list_groups,
    DeleteGroups 0..=2 runs => groups::delete_groups,
    OffsetDelete 0..=0 runs => groups::offset_delete,

    AddPartitionsToTxn 0..=3 refuses => unsupported::add_partitions_to_transaction,
    AddOffsetsToTxn 0..=4 refuses => unsupported::add_offsets_to_transaction,
    EndTxn 0..=5 refuses => unsupported::end_transaction,
    TxnOffsetCommit 0..=5 refuses => unsupported::commit_in_transaction,
    DescribeAcls 1..=3 refuses => unsupported::describe_acls,
    CreateAcls 1..=3 refuses => unsupported::create_acls,
    DeleteAcls 1..=3 refuses => unsupported::delete_acls,
    CreatePartitions 0..=3 refuses => unsupported::create_partitions,
    DeleteRecords 0..=2 refuses => unsupported::delete_records,
    ConsumerGroupHeartbeat 0..=1 refuses => unsupported::consumer_group_heartbeat,
}

/// Work on a type of request. It lets the fuzzer and the tests cover whatever the table has.
pub(crate) trait Visitor {
    type Outcome;

    fn visit<T: Decodable + PartialEq>(self) -> Self::Outcome;
}

fn visit_request_of<T: Decodable + PartialEq, F, V: Visitor>(
    _handler: impl Fn(&'static Call, T) -> F,
    visitor: V,
) -> V::Outcome {
    visitor.visit::<T>()
}

pub(crate) fn all() -> impl Iterator<Item = &'static Api> {
    OWN.iter().chain(TABLE)
}

/// How to deal with the request that starts with `head`. An error ends the connection, as it does
/// with a broker: no answer can be encoded in a version that is not known.
pub(crate) fn manner(head: Head) -> Result<Manner> {
    let Head { key, version, .. } = head;
    match all().find(|api| api.key == key) {
        Some(api) if api.versions.contains(&version) || key == ApiKey::ApiVersions => {
            Ok(api.manner)
        }
        _ => Err(broken(format!("{key:?} v{version} is not served; ApiVersions lists what is"))),
    }
}

/// Answers ApiVersions. A client of a newer version is told in version 0 which to ask in.
pub(crate) fn versions(frame: &Frame, line: &Line) -> Result<Vec<u8>> {
    let mut head = frame.head;
    let mut response = ApiVersionsResponse::default();
    if all().any(|api| api.key == head.key && api.versions.contains(&head.version)) {
        let request = frame.request::<ApiVersionsRequest>()?.value;
        line.introduce(&request.client_software_name, &request.client_software_version);
    } else {
        (head.version, response.error_code) = (0, ResponseError::UnsupportedVersion.code());
    }
    // librdkafka waits in silence for a broker that has the newer protocol of groups. It gives up
    // only once that is refused.
    let is_listed = |api: &&Api| {
        api.manner != Manner::Refuses
            || api.key == ApiKey::ConsumerGroupHeartbeat && line.is_librdkafka()
    };
    response.api_keys.extend(all().filter(is_listed).map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    }));
    response.api_keys.sort_by_key(|api| api.api_key);
    head.answer(&response)
}
