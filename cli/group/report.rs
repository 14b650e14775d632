//! What is printed of groups and their keys.

use strandlog_model::report::{GroupStatus, KeyStatus};
use strandlog_model::{GroupInfo, Start, Timestamp};

use crate::notation::{duration, time::now};
use crate::output::{Facts, time};

/// A group's settings, each written as its flag takes it.
pub fn settings(group: &GroupInfo) -> Facts {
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
pub fn status(group: &GroupInfo, status: &GroupStatus, json: bool) -> Facts {
    let facts = settings(group)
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
