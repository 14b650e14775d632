//! Metadata, and making, changing and deleting topics.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::peer::{Peer, text, topic};
use crate::scene::Scene;

type Outcome<T> = Result<T, ResponseError>;

fn outcome<T>(code: i16, value: T) -> Outcome<T> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

/// The number of `name`'s partitions.
fn look_up(peer: &mut Peer, name: &str, may_create: bool) -> Outcome<usize> {
    let wanted = MetadataRequestTopic::default().with_name(Some(topic(name)));
    let request = MetadataRequest::default().with_topics(Some(vec![wanted; 2]));
    let answer = peer.call(9, &request.with_allow_auto_topic_creation(may_create));
    let [found] = &answer.topics[..] else { panic!("{answer:?}") };
    assert!(found.partitions.iter().all(|it| it.leader_id == answer.brokers[0].node_id));
    outcome(found.error_code, found.partitions.len())
}

fn listed(peer: &mut Peer) -> Vec<String> {
    let topics = peer.call(9, &MetadataRequest::default().with_topics(None)).topics;
    topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
}

fn creation(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreateTopicsRequest {
    let configs = configs.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let wanted = CreatableTopic::default().with_name(topic(name)).with_configs(configs.collect());
    let wanted = wanted.with_num_partitions(partitions).with_replication_factor(3);
    CreateTopicsRequest::default().with_topics(vec![wanted])
}

/// The partitions and replicas that it is said to have.
fn create(peer: &mut Peer, request: &CreateTopicsRequest) -> Outcome<(i32, i16)> {
    let made = peer.call(6, request).topics.remove(0);
    outcome(made.error_code, (made.num_partitions, made.replication_factor))
}

fn delete(peer: &mut Peer, name: &str) -> Outcome<()> {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![topic(name)]);
    outcome(peer.call(5, &request).responses[0].error_code, ())
}

fn configs(peer: &mut Peer, name: &str) -> Vec<String> {
    let keys = ["cleanup.policy", "retention.ms", "retention.bytes"].map(text).into();
    let resource = DescribeConfigsResource::default().with_resource_type(2);
    let resource = resource.with_resource_name(text(name)).with_configuration_keys(Some(keys));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let configs = peer.call(4, &request).results.remove(0).configs;
    configs.into_iter().map(|config| config.value.unwrap().to_string()).collect()
}

#[test]
fn a_topic_has_the_partitions_that_it_is_said_to_have() {
    let scene = Scene::start(&["--shards", "3"]);
    let peer = &mut scene.peer();
    for (name, asked, got, order) in
        [("one", 1, 1, "total"), ("many", 12, 3, "key"), ("any", -1, 3, "key")]
    {
        let request = creation(name, asked, &[]);
        assert_eq!(create(peer, &request.clone().with_validate_only(true)), Ok((got, 1)));
        assert_eq!(look_up(peer, name, false), Err(UnknownTopicOrPartition));
        assert_eq!(create(peer, &request), Ok((got, 1)));
        assert_eq!(create(peer, &request), Err(TopicAlreadyExists));
        assert_eq!(look_up(peer, name, false), Ok(got as usize));
        assert_eq!(scene.json(&["topic", "show", name])[0]["order"], order);
    }
    assert_eq!(create(peer, &creation("none", 0, &[])), Err(InvalidPartitions));
    assert_eq!(look_up(peer, "new", true), Ok(3));
    assert_eq!((delete(peer, "any"), delete(peer, "any")), (Ok(()), Err(UnknownTopicOrPartition)));
    assert_eq!(listed(peer), ["many", "new", "one"]);
    // In version 0, no topics means all.
    assert_eq!(peer.call(0, &MetadataRequest::default()).topics.len(), 3);
    assert_eq!(peer.call(1, &MetadataRequest::default()).topics.len(), 0);
}

#[test]
fn names_that_kafka_cannot_have_or_keeps_for_itself_are_refused() {
    let scene = Scene::start(&[]);
    let peer = &mut scene.peer();
    scene.run(&["append", "büro/k", "v"]).ok();
    for name in ["büro", "a/b", "", "..", &"t".repeat(250)] {
        assert_eq!(look_up(peer, name, true), Err(InvalidTopicException), "{name}");
        assert_eq!(create(peer, &creation(name, 1, &[])), Err(InvalidTopicException));
    }
    let commits = "__consumer_offsets";
    assert_eq!(look_up(peer, commits, true), Err(UnknownTopicOrPartition));
    assert_eq!(create(peer, &creation(commits, 1, &[])), Err(InvalidTopicException));
    assert!(listed(peer).is_empty());

    scene.run(&["topic", "create", commits]).ok();
    assert_eq!(delete(peer, commits), Err(InvalidTopicException));
    assert!(peer.call(9, &MetadataRequest::default().with_topics(None)).topics[0].is_internal);
}

#[test]
fn configs_are_the_topics_own_settings() {
    let scene = Scene::start(&[]);
    let peer = &mut scene.peer();
    assert_eq!(create(peer, &creation("t", 2, &[("retention.s", "1")])), Err(InvalidConfig));
    let asked = [("retention.ms", "60000"), ("retention.bytes", "1000"), ("segment.ms", "5")];
    create(peer, &creation("t", 2, &asked)).unwrap();
    assert_eq!(scene.json(&["topic", "show", "t"])[0]["retain_bytes"], 2000);
    scene.run(&["topic", "set", "t", "--keep-last", "3"]).ok();
    assert_eq!(configs(peer, "t"), ["compact,delete", "60000", "1000"]);

    let config = incremental_alter_configs_request::AlterableConfig::default()
        .with_name(text("retention.ms"))
        .with_value(Some(text("5000")));
    let resource = incremental_alter_configs_request::AlterConfigsResource::default();
    let resource = resource.with_resource_type(2).with_resource_name(text("t"));
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(vec![config])]);
    for (validate_only, millis) in [(true, "60000"), (false, "5000")] {
        let request = request.clone().with_validate_only(validate_only);
        assert_eq!(peer.call(1, &request).responses[0].error_code, 0);
        assert_eq!(configs(peer, "t"), ["compact,delete", millis, "1000"]);
    }
    assert_eq!(scene.json(&["topic", "show", "t"])[0]["keep_last"], 3);

    let resource = alter_configs_request::AlterConfigsResource::default();
    let resource = resource.with_resource_type(2).with_resource_name(text("t"));
    let request = AlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(peer.call(2, &request).responses[0].error_code, 0);
    assert_eq!(configs(peer, "t"), ["delete", "-1", "-1"]);
}

#[test]
fn a_token_sees_and_makes_only_what_its_tenant_scope_and_quota_allow() {
    let scene = Scene::start(&["--auth"]);
    scene.run(&["append", "admins/k", "v"]).ok();
    scene.run(&["tenant", "create", "acme", "--max-topics", "2"]).ok();
    let owner = &mut scene.peer_with(&scene.token(&["acme"]).1);
    let scope = ["acme", "--allow", "append:out/eu/**", "--allow", "read:in/**"];
    let scoped = &mut scene.peer_with(&scene.token(&scope).1);

    create(owner, &creation("secret", 1, &[])).unwrap();
    for name in ["secret", "missing"] {
        assert_eq!(look_up(scoped, name, true), Err(TopicAuthorizationFailed));
    }
    assert_eq!(look_up(scoped, "in", true), Err(UnknownTopicOrPartition));
    let trial = creation("out", 1, &[]).with_validate_only(true);
    assert_eq!(create(scoped, &trial), Err(TopicAuthorizationFailed));
    assert_eq!(look_up(scoped, "out", true), Ok(2));
    assert_eq!(delete(scoped, "out"), Err(TopicAuthorizationFailed));
    assert_eq!(listed(scoped), ["out"]);
    assert_eq!(listed(owner), ["out", "secret"]);
    assert_eq!(create(owner, &creation("third", 1, &[])), Err(PolicyViolation));
}
