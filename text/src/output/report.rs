//! What is told of topics, of groups and their keys, and of the server.

use strandlog_model::report::{GroupStatus, KeyStatus, Stats, TopicUsage};
use strandlog_model::{GroupInfo, Start, Timestamp, TopicInfo, Version};

use super::{Facts, time};
use crate::notation::{duration, time::now};

/// A topic's settings, each written as its flag takes it.
pub fn topic(topic: &TopicInfo) -> Facts {
    Facts::default()
        .with("name", &*topic.name)
        .with("order", topic.settings.order.to_string())
        .with("durability", topic.settings.durability.to_string())
        .with("accept_loss", topic.settings.accept_loss)
        .with("dedupe_window", duration::exact(topic.settings.dedupe_window))
        .with("retain_for", topic.settings.retain_for.map(duration::exact))
        .with("retain_bytes", topic.settings.retain_bytes)
        .with("keep_last", topic.settings.keep_last)
        .with("drop_unacked", topic.settings.drop_unacked)
        .with("forget_after", topic.settings.forget_after.map_or("never".into(), duration::exact))
        .with("commit_group", topic.settings.commit_group.clone())
        .with("schema", topic.settings.schema.clone())
        .with("on_append", topic.settings.on_append.clone())
        .with("fold", topic.settings.fold.clone())
        .with("fold_after", topic.settings.fold_after)
}

/// A topic's settings, and its size if that is known.
pub fn topic_with_usage(info: &TopicInfo, usage: Option<&TopicUsage>) -> Facts {
    let unstored = usage.and_then(|it| it.unstored);
    let waited = unstored.filter(|it| it.records > 0).map(|it| it.age.as_millis() as u64);
    topic(info)
        .with("records", usage.map(|it| it.records))
        .with("bytes", usage.map(|it| it.bytes))
        .with("records_not_in_store", unstored.map(|it| it.records))
        .with("bytes_not_in_store", unstored.map(|it| it.bytes))
        .with("upload_lag_millis", waited)
        .with("kept_for_groups", usage.map(|it| it.owed))
        .with("fold_error", usage.and_then(|it| it.fold_error.clone()))
}

/// A topic or a group that was deleted.
pub fn deleted(name: &str) -> Facts {
    Facts::default().with("name", name).with("deleted", true)
}

/// A group's settings, each written as its flag takes it.
pub fn group(group: &GroupInfo) -> Facts {
    let settings = &group.settings;
    Facts::default()
        .with("name", &*group.name)
        .with("pattern", group.pattern.as_str())
        .with("from", start(settings.from))
        .with("ack_wait", duration::exact(settings.ack_wait))
        .with("backoff", duration::exact(settings.backoff))
        .with("max_attempts", Some(settings.max_attempts).filter(|&limit| limit > 0))
        .with("on_exhausted", settings.on_exhausted.to_string())
        .with("exclusive", settings.exclusive)
        .with("where", Some(settings.tests.clone()).filter(|tests| !tests.is_empty()))
        .with("filter", settings.filter.clone())
        .with("created", time::text(group.created))
}

/// A group's settings, and how far it has come.
pub fn group_with_status(info: &GroupInfo, status: &GroupStatus, json: bool) -> Facts {
    let facts = group(info)
        .with("unacked", status.unacked)
        .with("unread", status.unread)
        .with("in_flight", status.in_flight)
        .with("waiting_keys", status.waiting_keys)
        .with("blocked_keys", status.blocked_keys)
        .with("dropped", status.dropped)
        .with("lost", status.lost)
        .with("gaps", status.gaps)
        .with("dead_lettered", status.dead_lettered)
        .with("consumers", status.consumers)
        .with("state_bytes", status.state_bytes)
        .with("oldest", status.oldest.map(time::text));
    with_age(facts, "oldest_age", status.oldest, json)
}

/// Where a key stands in a group.
pub fn key(key: &KeyStatus, json: bool) -> Facts {
    let facts = Facts::default()
        .with("key", &*key.key)
        .with("state", serde_json::to_value(key.state).unwrap_or_default())
        .with("version", key.version.map(|version| version.0))
        .with("attempts", key.attempts)
        .with("reason", key.reason.as_deref())
        .with("behind", key.behind)
        .with("retry_at", key.retry_at.map(time::text))
        .with("time", key.time.map(time::text));
    with_age(facts, "age", key.time, json)
}

/// How many keys a retry has made ready.
pub fn retried(keys: u64) -> Facts {
    Facts::default().with("retried", keys)
}

/// The record that a group has given up.
pub fn skipped(key: &str, version: Version) -> Facts {
    Facts::default().with("key", key).with("version", version.0)
}

/// Where a group starts over, and for which keys.
pub fn reset(name: &str, pattern: Option<&str>, from: Start) -> Facts {
    Facts::default().with("name", name).with("pattern", pattern).with("from", start(from))
}

/// The counters and gauges of a server with so many `shards`, sorted by name.
pub fn stats(mut stats: Stats, shards: u16) -> Facts {
    stats.process.insert("shards".to_owned(), shards.into());
    stats.process.append(&mut stats.shard);
    stats.process.into_iter().fold(Facts::default(), |facts, (name, it)| facts.with(&name, it))
}

/// `from` as `--from` takes it.
pub fn start(from: Start) -> String {
    match from {
        Start::At(at) => time::text(at),
        Start::Now => "now".to_owned(),
        _ => "earliest".to_owned(),
    }
}

/// A number for programs to compare, or units for people.
fn with_age(facts: Facts, name: &str, time: Option<Timestamp>, json: bool) -> Facts {
    let age = time.map(|time| now().since(time));
    if json {
        facts.with(&format!("{name}_seconds"), age.map(|age| age.as_millis() as f64 / 1000.0))
    } else {
        facts.with(name, age.map(duration::rough))
    }
}
