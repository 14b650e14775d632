//! Describing, listing and deleting groups. A group exists while it has members or commits.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_delete_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use strandlog_model::Error;

use super::budget::{Budget, ENTRY_BYTES};
use super::commit::Slot;
use super::coordinator::{Group, MemberView, Name};
use super::ledger::Kept;
use super::reach::Topics;
use super::{Subject, code_of, ledger_of, mandate, number, reach_of};
use crate::call::Call;

/// The state and the protocol type of a group that has only commits.
const AT_REST: (&str, &str) = ("Empty", "consumer");
/// Kafka's bits for reading, deleting and describing. Whoever may do one of them here may do all.
const OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8;

pub(crate) async fn describe_groups(
    call: &Call,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    call.reserve_for(request.groups.len(), ENTRY_BYTES).await;
    let (mut groups, mut budget) = (Vec::new(), Budget::new(call));
    for id in distinct(request.groups) {
        let group = match describe(call, &id, &mut budget).await {
            Ok(group) if request.include_authorized_operations => {
                group.with_authorized_operations(OPERATIONS)
            }
            Ok(group) => group,
            Err(ResponseError::GroupIdNotFound) if call.version < 6 => {
                DescribedGroup::default().with_group_state("Dead".into())
            }
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        groups.push(group.with_group_id(id));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

async fn describe(
    call: &Call,
    id: &str,
    budget: &mut Budget<'_>,
) -> Result<DescribedGroup, ResponseError> {
    let subject = Subject::new(call, id)?;
    let has_commits = subject.ledger().await?.check(id, &subject.reach).await;
    let has_commits = has_commits.map_err(|error| subject.code(&error))?;
    let member = |it: MemberView| {
        DescribedGroupMember::default()
            .with_member_id(it.id.into())
            .with_group_instance_id(it.instance.filter(|_| call.version >= 4).map(Into::into))
            .with_client_id(it.client_id.into())
            .with_client_host(it.host.into())
            .with_member_metadata(it.metadata)
            .with_member_assignment(it.assignment)
    };
    let live = subject.look(|group| {
        DescribedGroup::default()
            .with_group_state(group.state().into())
            .with_protocol_type(group.protocol_type().to_owned().into())
            .with_protocol_data(group.stable_protocol().unwrap_or_default().to_owned().into())
            .with_members(group.views(group.stable_protocol()).into_iter().map(member).collect())
    })?;
    let at_rest = DescribedGroup::default()
        .with_group_state(AT_REST.0.into())
        .with_protocol_type(AT_REST.1.into());
    let group = live.or(has_commits.then_some(at_rest)).ok_or(ResponseError::GroupIdNotFound)?;
    let bytes =
        group.members.iter().map(|it| 512 + it.member_metadata.len() + it.member_assignment.len());
    budget.spend(bytes.sum()).map_err(|error| subject.code(&error))?;
    Ok(group)
}

pub(crate) async fn list_groups(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let wanted = |filter: &[StrBytes], words: &[&'static str]| -> Vec<&'static str> {
        let passes = |word: &&str| {
            filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(word))
        };
        words.iter().copied().filter(passes).collect()
    };
    let states = wanted(&request.states_filter, &Group::STATES);
    let answer = ListGroupsResponse::default();
    let Some(reach) =
        reach_of(call).filter(|_| !wanted(&request.types_filter, &["classic"]).is_empty())
    else {
        return answer;
    };
    let listed = |(name, (state, protocol_type)): (String, (&'static str, String))| {
        let group = ListedGroup::default()
            .with_group_id(GroupId(name.into()))
            .with_protocol_type(protocol_type.into());
        states
            .contains(&state)
            .then(|| group.with_group_state(state.into()).with_group_type("classic".into()))
    };
    match list(call, &reach).await {
        Ok(groups) => answer.with_groups(groups.into_iter().filter_map(listed).collect()),
        Err(error) => answer.with_error_code(code_of(call, &error).code()),
    }
}

/// This gateway's groups within `reach`, each with its state and protocol type. Clients ask every
/// broker, and put the lists together.
async fn list(
    call: &Call,
    reach: &Topics,
) -> Result<BTreeMap<String, (&'static str, String)>, Error> {
    let (mut groups, mut hidden, mut budget) =
        (BTreeMap::new(), BTreeSet::new(), Budget::new(call));
    let ledger = ledger_of(call).await?;
    let status = call.shared.groups.mandate().map(|it| it.cluster.status()).transpose()?;
    let is_own = |group: &str| {
        let name = || Name { tenant: call.tenant, group: group.to_owned() };
        status.as_ref().is_none_or(|status| mandate::is_own(status, &name()))
    };
    let mut scan = ledger.scan(None).await?;
    while let Some(Kept { slot, topic, .. }) = scan.next().await? {
        if !is_own(&slot.group) {
            continue;
        }
        if !reach.has(&topic.name) {
            hidden.insert(slot.group.clone());
        }
        if let Entry::Vacant(place) = groups.entry(slot.group) {
            budget.spend(place.key().len())?;
            place.insert((AT_REST.0, AT_REST.1.to_owned()));
        }
    }
    call.shared.groups.with(|coordinator, _| {
        for (name, group) in coordinator.groups_of(call.tenant).filter(|it| shows(it.1, reach)) {
            hidden.extend((!group.is_within(reach)).then(|| name.to_owned()));
            groups.insert(name.to_owned(), (group.state(), group.protocol_type().to_owned()));
        }
    });
    groups.retain(|name, _| !hidden.contains(name) && is_own(name));
    Ok(groups)
}

pub(crate) async fn delete_groups(
    call: &Call,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    call.reserve_for(request.groups_names.len(), ENTRY_BYTES).await;
    let mut results = Vec::new();
    for id in distinct(request.groups_names) {
        let deleted = async {
            let subject = Subject::new(call, &id)?;
            let refuse = |group: &Group| {
                if group.is_empty() { Ok(()) } else { Err(ResponseError::NonEmptyGroup) }
            };
            subject.erase(refuse, |_| true).await?;
            subject.groups().with(|coordinator, _| coordinator.forget(&subject.name));
            Ok(())
        };
        let code = number(&deleted.await);
        results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code));
    }
    DeleteGroupsResponse::default().with_results(results)
}

pub(crate) async fn offset_delete(
    call: &Call,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let outcome = async {
        let subject = Subject::new(call, &request.group_id)?;
        let (mut topics, mut doomed) = (Vec::new(), HashSet::new());
        for asked in &request.topics {
            let topic = subject.topic(&asked.name).await;
            let is_in_use = subject.look(|group| group.subscribes_to(&asked.name))? == Some(true);
            let partitions =
                asked.partitions.iter().map(|it| it.partition_index).map(|partition| {
                    let outcome = topic.as_ref().map_err(|error| *error).and_then(|topic| {
                        topic.shard(partition).map_err(|refusal| refusal.code)?;
                        if is_in_use {
                            return Err(ResponseError::GroupSubscribedToTopic);
                        }
                        Ok(doomed.insert((topic.info.id, partition)))
                    });
                    OffsetDeleteResponsePartition::default()
                        .with_partition_index(partition)
                        .with_error_code(number(&outcome))
                });
            let topic = OffsetDeleteResponseTopic::default().with_name(asked.name.clone());
            topics.push(topic.with_partitions(partitions.collect()));
        }
        subject.erase(|_| Ok(()), |slot| doomed.contains(&(slot.topic, slot.partition))).await?;
        Ok(topics)
    };
    let outcome = outcome.await;
    OffsetDeleteResponse::default()
        .with_error_code(number(&outcome))
        .with_topics(outcome.unwrap_or_default())
}

impl Subject<'_> {
    /// What `see` makes of the group, if the coordinator has it. It fails if the token may not know.
    fn look<T>(&self, see: impl FnOnce(&Group) -> T) -> Result<Option<T>, ResponseError> {
        self.groups().with(|coordinator, _| match coordinator.group(&self.name) {
            Some(group) if !group.is_within(&self.reach) => {
                Err(ResponseError::GroupAuthorizationFailed)
            }
            group => Ok(group.filter(|group| shows(group, &self.reach)).map(see)),
        })
    }

    /// Removes the group's commits that are `doomed`, if it exists and its members pass `check`.
    async fn erase(
        &self,
        check: impl FnOnce(&Group) -> Result<(), ResponseError>,
        doomed: impl Fn(&Slot) -> bool,
    ) -> Result<(), ResponseError> {
        let ledger = self.ledger().await?;
        let _turn = self.groups().turn(self.name.tenant).await;
        let is_known = self.look(check)?.transpose()?.is_some();
        let found = async {
            let (mut scan, mut budget) =
                (ledger.scan(Some(&self.name.group)).await?, Budget::new(self.call));
            let (mut slots, mut has_commits) = (Vec::new(), false);
            while let Some(kept) = scan.next().await? {
                has_commits = kept.check(&self.reach).map(|()| true)?;
                if doomed(&kept.slot) {
                    budget.spend(kept.slot.group.len())?;
                    let version = self.call.is_in_cluster().then(|| kept.version());
                    slots.push((kept.slot, version));
                }
            }
            Ok::<_, Error>((slots, has_commits))
        };
        let (slots, has_commits) = found.await.map_err(|error| self.code(&error))?;
        // After the versions are known, so that none of them is a later coordinator's.
        self.confirm_mandate().await?;
        ledger.erase(&slots).await.map_err(|error| self.code(&error))?;
        (is_known || has_commits).then_some(()).ok_or(ResponseError::GroupIdNotFound)
    }
}

/// Without members, nothing but its commits says whose a group is.
fn shows(group: &Group, reach: &Topics) -> bool {
    !group.is_empty() || *reach == Topics::All
}

/// `ids` without repeats, each of which would cost a scan.
fn distinct(mut ids: Vec<GroupId>) -> Vec<GroupId> {
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    ids
}
