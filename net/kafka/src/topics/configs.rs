//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Config, DescribeConfigsResult,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use strandlog_model::{TopicSettings, limits};

use super::retention::{BYTES, Edit, FIXED, MILLIS, Operation, POLICY, Retention};
use crate::call::Call;
use crate::codes::{Refusal, told};

/// The most that the answer for one topic takes, with its configs or its error.
pub(super) const ENTRY_BYTES: usize = 2 << 10;

// Kafka's codes for kinds of resources, for where a value comes from, and for its type.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const BY_DEFAULT: i8 = 5;
const STRING: i8 = 2;

fn config(name: &'static str, value: impl ToString) -> Config {
    Config::default()
        .with_name(name.into())
        .with_value(Some(value.to_string().into()))
        .with_read_only(true)
        .with_config_source(BY_DEFAULT)
        .with_config_type(STRING)
}

pub(super) fn of_topic(settings: &TopicSettings, partitions: i32) -> Vec<Config> {
    let values = |retention: Retention| {
        let limit = |limit: Option<u64>| limit.map_or("-1".to_owned(), |it| it.to_string());
        [retention.policy().to_owned(), limit(retention.millis), limit(retention.bytes)]
    };
    let (own, defaults) = (values(Retention::of(settings, partitions)), values(Retention::DEFAULT));
    let each = [POLICY, MILLIS, BYTES].into_iter().zip(own).zip(defaults);
    let mapped = each.map(|((name, value), default)| {
        let source = if value == default { BY_DEFAULT } else { SET_ON_TOPIC };
        config(name, value).with_read_only(false).with_config_source(source)
    });
    let facts =
        [config("max.message.bytes", limits::VALUE_BYTES), config("min.insync.replicas", 1)];
    mapped.chain(FIXED.map(|(name, value)| config(name, value))).chain(facts).collect()
}

fn of_broker(call: &Call) -> Vec<Config> {
    vec![
        config("auto.create.topics.enable", true),
        config("default.replication.factor", 1),
        config("log.retention.ms", -1),
        config("message.max.bytes", limits::VALUE_BYTES),
        config("num.partitions", call.client.shards()),
    ]
}

pub(crate) async fn describe_configs(
    call: &Call,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    call.reserve_for(request.resources.len(), ENTRY_BYTES).await;
    let mut results = Vec::new();
    for resource in request.resources {
        let found = describe(call, &resource).await;
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name);
        (result.error_code, result.error_message) = told(&found);
        results.push(result.with_configs(found.unwrap_or_default()));
    }
    DescribeConfigsResponse::default().with_results(results)
}

async fn describe(call: &Call, resource: &DescribeConfigsResource) -> Result<Vec<Config>, Refusal> {
    let mut configs = match resource.resource_type {
        TOPIC => {
            let topic = call.topic(&resource.resource_name).await?;
            of_topic(&topic.info.settings, topic.partitions())
        }
        BROKER => of_broker(call),
        _ => {
            let message = "only topics and brokers have configs";
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
    };
    if let Some(wanted) = resource.configuration_keys.as_ref().filter(|it| !it.is_empty()) {
        configs.retain(|config| wanted.contains(&config.name));
    }
    Ok(configs)
}

/// AlterConfigs, in which what is not named goes back to its default.
pub(crate) async fn replace_configs(
    call: &Call,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    call.reserve_for(request.resources.len(), ENTRY_BYTES).await;
    let mut results = Vec::new();
    for resource in request.resources {
        let edits: Vec<_> =
            resource.configs.iter().map(|it| Edit::set(&it.name, it.value.as_deref())).collect();
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let edit = |_| Retention::DEFAULT.edited(&edits);
        let mut result = alter_configs_response::AlterConfigsResourceResponse::default();
        (result.error_code, result.error_message) =
            told(&alter(call, kind, &name, edit, request.validate_only).await);
        results.push(result.with_resource_type(kind).with_resource_name(name));
    }
    AlterConfigsResponse::default().with_responses(results)
}

pub(crate) async fn alter_configs(
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    const OPERATIONS: [Operation; 4] =
        [Operation::Set, Operation::Reset, Operation::Append, Operation::Subtract];
    call.reserve_for(request.resources.len(), ENTRY_BYTES).await;
    let mut results = Vec::new();
    for resource in request.resources {
        let edit = |retention: Retention| {
            let edits = resource.configs.iter().map(|it| {
                let operation = *OPERATIONS.get(usize::try_from(it.config_operation).ok()?)?;
                Some(Edit { operation, name: &it.name, value: it.value.as_deref() })
            });
            let unknown = || Refusal::new(ResponseError::InvalidRequest, "no such operation");
            retention.edited(&edits.collect::<Option<Vec<_>>>().ok_or_else(unknown)?)
        };
        let (kind, name) = (resource.resource_type, resource.resource_name.clone());
        let mut result =
            incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        (result.error_code, result.error_message) =
            told(&alter(call, kind, &name, edit, request.validate_only).await);
        results.push(result.with_resource_type(kind).with_resource_name(name));
    }
    IncrementalAlterConfigsResponse::default().with_responses(results)
}

async fn alter(
    call: &Call,
    kind: i8,
    name: &str,
    edit: impl FnOnce(Retention) -> Result<Retention, Refusal>,
    validate_only: bool,
) -> Result<(), Refusal> {
    if kind != TOPIC {
        return Err(Refusal::new(ResponseError::InvalidRequest, "only a topic's configs change"));
    }
    call.check_administers(name)?;
    let topic = call.topic(name).await?;
    let (settings, partitions) = (&topic.info.settings, topic.partitions());
    let change = edit(Retention::of(settings, partitions))?.change(settings, partitions)?;
    if !validate_only {
        call.client.set_topic(name, change).await?;
    }
    Ok(())
}
