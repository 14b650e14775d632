//! Kafka's configs of a topic, and the settings that they come to.
//!
//! A config is mapped where it means the same, and passed over where it only tunes Kafka's files
//! and replicas. One that would promise what Strandlog does not keep is refused.

use std::time::Duration;

use kafka_protocol::ResponseError;
use strandlog_model::{TopicChange, TopicSettings};

use crate::codes::Refusal;

pub(super) const POLICY: &str = "cleanup.policy";
pub(super) const MILLIS: &str = "retention.ms";
pub(super) const BYTES: &str = "retention.bytes";
/// Those that can have only one value.
pub(super) const FIXED: [(&str, &str); 2] =
    [("message.timestamp.type", "CreateTime"), ("min.compaction.lag.ms", "0")];
/// How the names of those start that are passed over.
const IGNORED: [&str; 21] = [
    "compression.",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.",
    "follower.replication.",
    "index.interval.bytes",
    "leader.replication.",
    "local.retention.",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "message.timestamp.difference.max.ms",
    "min.cleanable.dirty.ratio",
    "min.insync.replicas",
    "preallocate",
    "remote.",
    "segment.",
    "unclean.leader.election.enable",
];

/// What a topic keeps, in Kafka's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Retention {
    compacts: bool,
    /// Without this, the two limits do not apply.
    deletes: bool,
    pub millis: Option<u64>,
    /// For each partition.
    pub bytes: Option<u64>,
}

/// What a request does to a config, in the order of Kafka's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Set,
    Reset,
    Append,
    Subtract,
}

pub(super) struct Edit<'a> {
    pub operation: Operation,
    pub name: &'a str,
    pub value: Option<&'a str>,
}

impl<'a> Edit<'a> {
    pub fn set(name: &'a str, value: Option<&'a str>) -> Self {
        Self { operation: Operation::Set, name, value }
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, message)
}

impl Retention {
    pub const DEFAULT: Self = Self { compacts: false, deletes: true, millis: None, bytes: None };

    pub fn of(settings: &TopicSettings, partitions: i32) -> Self {
        let millis = settings.retain_for.map(|span| span.as_millis() as u64);
        let bytes = settings.retain_bytes.map(|all| all.div_ceil(partitions as u64));
        let compacts = settings.keep_last.is_some();
        Self { compacts, deletes: !compacts || millis.or(bytes).is_some(), millis, bytes }
    }

    pub fn policy(self) -> &'static str {
        match (self.compacts, self.deletes) {
            (true, true) => "compact,delete",
            (true, false) => "compact",
            (false, _) => "delete",
        }
    }

    pub fn edited(mut self, edits: &[Edit<'_>]) -> Result<Self, Refusal> {
        edits.iter().try_for_each(|edit| self.edit(edit))?;
        if !self.deletes {
            // A limit that does not apply cannot be stored, so it must not seem to be.
            if self.millis.or(self.bytes).is_some() && edits.iter().all(|it| it.name != POLICY) {
                return Err(invalid("on a compacted topic, add cleanup.policy=compact,delete"));
            }
            (self.millis, self.bytes) = (None, None);
        }
        Ok(self)
    }

    fn edit(&mut self, &Edit { operation, name, value }: &Edit<'_>) -> Result<(), Refusal> {
        let fixed = FIXED.iter().find(|(fixed, _)| *fixed == name);
        match (name, operation, value.map(str::trim)) {
            _ if IGNORED.iter().any(|start| name.starts_with(start)) => {}
            _ if fixed.is_none() && ![POLICY, MILLIS, BYTES].contains(&name) => {
                return Err(invalid(format!("there is no config {name:?}")));
            }
            (POLICY, Operation::Reset, _) => (self.compacts, self.deletes) = (false, true),
            (MILLIS, Operation::Reset, _) => self.millis = None,
            (BYTES, Operation::Reset, _) => self.bytes = None,
            (_, Operation::Reset, _) => {}
            (_, _, None) => return Err(invalid(format!("{name} needs a value"))),
            (POLICY, _, Some(words)) => self.edit_policy(operation, words)?,
            (_, Operation::Append | Operation::Subtract, _) => {
                return Err(invalid(format!("{name} is no list")));
            }
            (MILLIS, _, Some(number)) => self.millis = limit(name, number)?,
            (BYTES, _, Some(number)) => self.bytes = limit(name, number)?,
            (_, _, Some(value)) => {
                if let Some((_, only)) = fixed.filter(|(_, only)| *only != value) {
                    return Err(invalid(format!("{name} can only be {only}")));
                }
            }
        }
        Ok(())
    }

    fn edit_policy(&mut self, operation: Operation, words: &str) -> Result<(), Refusal> {
        if operation == Operation::Set {
            (self.compacts, self.deletes) = (false, false);
        }
        for word in words.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            *match word {
                "compact" => &mut self.compacts,
                "delete" => &mut self.deletes,
                _ => return Err(invalid(format!("{POLICY} takes compact and delete"))),
            } = operation != Operation::Subtract;
        }
        Ok(())
    }

    /// What takes a topic with `settings` here. It names only what differs in Kafka's terms, so a
    /// setting that those cannot express, such as keeping three versions, stays.
    pub fn change(self, settings: &TopicSettings, partitions: i32) -> Result<TopicChange, Refusal> {
        let (before, mut change) = (Self::of(settings, partitions), TopicChange::new());
        if self.compacts != before.compacts {
            change = change.keep_last(self.compacts.then_some(1));
        }
        if self.millis != before.millis {
            let span = self.millis.map(Duration::from_millis);
            // The largest number is a common way to say for ever.
            change = change.retain_for(span.filter(|&it| it <= strandlog_model::limits::DURATION));
        }
        if self.bytes != before.bytes {
            let all = self.bytes.and_then(|each| each.checked_mul(partitions as u64));
            change = change.retain_bytes(all);
        }
        settings.with(&change).map(|_| change).map_err(|error| invalid(error.message()))
    }
}

fn limit(name: &str, text: &str) -> Result<Option<u64>, Refusal> {
    match text.parse::<i64>() {
        Ok(number @ -1..) => Ok(number.try_into().ok()),
        _ => Err(invalid(format!("{name} takes a number, or -1 for no limit"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds, bytes and versions that a topic keeps.
    type Kept = (Option<u64>, Option<u64>, Option<u64>);

    /// Makes the edits of each line in turn, on a topic of 4 partitions.
    fn after(script: &str) -> Result<Kept, String> {
        let mut settings = TopicSettings::default();
        for line in script.split(';') {
            let edits = line.split_whitespace().map(|edit| {
                let (name, value) = edit.split_once('=').unwrap_or((edit, ""));
                let operation = match name.chars().last() {
                    Some('+') => Operation::Append,
                    Some('-') => Operation::Subtract,
                    _ if value.is_empty() => Operation::Reset,
                    _ => Operation::Set,
                };
                Edit { operation, name: name.trim_end_matches(['+', '-']), value: Some(value) }
            });
            let retention = Retention::of(&settings, 4).edited(&edits.collect::<Vec<_>>());
            let change = retention.and_then(|it| it.change(&settings, 4));
            settings = settings.with(&change.map_err(|refusal| refusal.message)?).unwrap();
        }
        Ok((settings.retain_for.map(|it| it.as_secs()), settings.retain_bytes, settings.keep_last))
    }

    #[test]
    fn no_config_removes_a_record_that_kafka_would_keep() {
        for (script, kept) in [
            ("retention.ms=5000 retention.bytes=100 segment.ms=1", (Some(5), Some(400), None)),
            ("retention.ms=5000; retention.ms=-1", (None, None, None)),
            ("retention.ms=5000 retention.bytes=1; retention.ms", (None, Some(4), None)),
            ("retention.ms=9223372036854775807", (None, None, None)),
            ("retention.bytes=9223372036854775807", (None, None, None)),
            ("cleanup.policy=compact retention.ms=5000", (None, None, Some(1))),
            ("cleanup.policy=delete,compact retention.ms=5000", (Some(5), None, Some(1))),
            ("retention.ms=5000; cleanup.policy=compact", (None, None, Some(1))),
            ("retention.ms=5000; cleanup.policy+=compact", (Some(5), None, Some(1))),
            ("retention.ms=5000; cleanup.policy-=delete", (None, None, None)),
            ("cleanup.policy=compact; cleanup.policy", (None, None, None)),
            ("message.timestamp.type=CreateTime", (None, None, None)),
        ] {
            assert_eq!(after(script), Ok(kept), "{script}");
        }
    }

    #[test]
    fn a_config_that_would_not_hold_is_refused() {
        for (script, cause) in [
            ("retention.millis=1", "no config"),
            ("retention.ms=soon", "takes a number"),
            ("retention.ms=10", "must be from 1s"),
            ("retention.bytes=0", "would keep nothing"),
            ("retention.ms+=1", "is no list"),
            ("cleanup.policy=shred", "takes compact and delete"),
            ("cleanup.policy=compact; retention.ms=5000", "compact,delete"),
            ("min.compaction.lag.ms=60000", "can only be 0"),
            ("message.timestamp.type=LogAppendTime", "can only be CreateTime"),
        ] {
            let refusal = after(script).unwrap_err();
            assert!(refusal.contains(cause), "{script}: {refusal}");
        }
    }
}
