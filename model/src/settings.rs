//! The settings of topics and groups, and changes to them.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize};

use crate::selection::check_filters;
use crate::{Error, GroupId, KeyHash, Pattern, Result, ShardId, Timestamp, TopicId};
use crate::{TableSettings, check_name, limits};

/// How far a topic's order reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Each key is ordered, and the keys spread over all shards.
    #[default]
    Key,
    /// One shard holds the topic, in one order for all readers.
    Total,
}

/// When an append is acknowledged and becomes visible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Durability {
    /// Once it is in the shard's write buffer. A crash may lose the tail.
    Buffered,
    /// Once it is on the device, past its cache.
    #[default]
    Disk,
    /// Once it is in the object store too, and so outlives the machine.
    Store,
}

/// A topic's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicSettings {
    /// How far its order reaches.
    pub order: Order,
    /// When its appends are acknowledged.
    pub durability: Durability,
    /// Whether a cluster may keep it below `store`, and so lose its newest records in a failover.
    pub accept_loss: bool,
    /// How long it remembers an append id.
    pub dedupe_window: Duration,
    /// How long it keeps a record, by broker time; `None` for ever.
    pub retain_for: Option<Duration>,
    /// About how many bytes of its newest records it keeps. Each of its shards has an even share.
    pub retain_bytes: Option<u64>,
    /// How many versions of each key it keeps.
    pub keep_last: Option<u64>,
    /// Whether those limits also take the records that a group is owed.
    pub drop_unacked: bool,
    /// How long a key with no record left keeps its last version; `None` for ever.
    pub forget_after: Option<Duration>,
    /// The group whose ack its appends wait for.
    pub commit_group: Option<String>,
    /// The schema that new records must fit.
    pub schema: Option<String>,
    /// The extension that sees each new record, before the schema does.
    pub on_append: Option<String>,
    /// The extension that turns a key's history into a snapshot.
    pub fold: Option<String>,
    /// By how many records a key grows until it is folded again.
    pub fold_after: u64,
}

impl Default for TopicSettings {
    fn default() -> Self {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        Self {
            order: Order::Key,
            durability: Durability::Disk,
            accept_loss: false,
            dedupe_window: DAY,
            retain_for: None,
            retain_bytes: None,
            keep_last: None,
            drop_unacked: false,
            forget_after: Some(7 * DAY),
            commit_group: None,
            schema: None,
            on_append: None,
            fold: None,
            fold_after: 100,
        }
    }
}

/// Reads a setting that is named, also one that is named as `null`.
pub(crate) fn named<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// Defines a set of optional settings, with a method to name each.
macro_rules! change {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$field_doc])*
                #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "named")]
                pub $field: Option<$type>,
            )*
        }

        impl $name {
            /// Names no setting.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$field_doc])*
                #[must_use]
                pub fn $field(mut self, $field: $type) -> Self {
                    self.$field = Some($field);
                    self
                }
            )*
        }
    };
}
pub(crate) use change;

change! {
    /// Some of a topic's settings. The others keep their default or present value.
    TopicChange {
        /// How far its order reaches.
        order: Order,
        /// When its appends are acknowledged.
        durability: Durability,
        /// Whether a cluster may keep it below `store`, and so lose its newest records in a failover.
        accept_loss: bool,
        /// How long it remembers an append id.
        dedupe_window: Duration,
        /// How long it keeps a record, by broker time; `None` for ever.
        retain_for: Option<Duration>,
        /// About how many bytes of its newest records it keeps; `None` for all.
        retain_bytes: Option<u64>,
        /// How many versions of each key it keeps; `None` for all.
        keep_last: Option<u64>,
        /// Whether those limits also take the records that a group is owed.
        drop_unacked: bool,
        /// How long a key with no record left keeps its last version; `None` for ever.
        forget_after: Option<Duration>,
        /// The group whose ack its appends wait for; `None` for none.
        commit_group: Option<String>,
        /// The schema that new records must fit; `None` for none.
        schema: Option<String>,
        /// The extension that sees each new record; `None` for none.
        on_append: Option<String>,
        /// The extension that turns a key's history into a snapshot; `None` for none.
        fold: Option<String>,
        /// By how many records a key grows until it is folded again.
        fold_after: u64,
    }
}

impl TopicSettings {
    /// These settings with `change` applied, if the result is valid.
    pub fn with(&self, change: &TopicChange) -> Result<Self> {
        let settings = Self {
            order: change.order.unwrap_or(self.order),
            durability: change.durability.unwrap_or(self.durability),
            accept_loss: change.accept_loss.unwrap_or(self.accept_loss),
            dedupe_window: change.dedupe_window.unwrap_or(self.dedupe_window),
            retain_for: change.retain_for.unwrap_or(self.retain_for),
            retain_bytes: change.retain_bytes.unwrap_or(self.retain_bytes),
            keep_last: change.keep_last.unwrap_or(self.keep_last),
            drop_unacked: change.drop_unacked.unwrap_or(self.drop_unacked),
            forget_after: change.forget_after.unwrap_or(self.forget_after),
            commit_group: change.commit_group.as_ref().unwrap_or(&self.commit_group).clone(),
            schema: change.schema.as_ref().unwrap_or(&self.schema).clone(),
            on_append: change.on_append.as_ref().unwrap_or(&self.on_append).clone(),
            fold: change.fold.as_ref().unwrap_or(&self.fold).clone(),
            fold_after: change.fold_after.unwrap_or(self.fold_after),
        };
        for (name, span) in [
            ("dedupe-window", Some(settings.dedupe_window)),
            ("retain-for", settings.retain_for),
            ("forget-after", settings.forget_after),
        ] {
            span.map_or(Ok(()), |span| check_span(name, span, Duration::from_secs(1)))?;
        }
        for (name, most) in
            [("retain-bytes", settings.retain_bytes), ("keep-last", settings.keep_last)]
        {
            if most == Some(0) {
                return Err(Error::bad_input(format!(
                    "a {name} of 0 would keep nothing; raise it, or say none to lift the limit"
                )));
            }
        }
        settings.commit_group.iter().try_for_each(|name| check_name("group", name))?;
        if settings.fold_after < 2 {
            return Err(Error::bad_input("fold-after must be 2 or more"));
        }
        Ok(settings)
    }

    /// Whether records leave it by themselves.
    pub fn has_retention(&self) -> bool {
        self.retain_for.is_some() || self.retain_bytes.is_some() || self.keep_last.is_some()
    }
}

/// A topic as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its id.
    pub id: TopicId,
    /// Its name: the first level of its keys.
    pub name: String,
    /// The shard that holds it if its order is total.
    pub home: ShardId,
    /// Its settings.
    pub settings: TopicSettings,
}

impl TopicInfo {
    /// Describes a topic.
    pub fn new(id: TopicId, name: String, home: ShardId, settings: TopicSettings) -> Self {
        Self { id, name, home, settings }
    }

    /// Which of `shards` shards owns this topic's key with `hash`.
    #[inline]
    pub fn shard_of(&self, hash: KeyHash, shards: u16) -> ShardId {
        match self.settings.order {
            Order::Key => hash.shard(shards),
            Order::Total => self.home,
        }
    }
}

/// Where a group starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Start {
    /// At the first record there is.
    #[default]
    Earliest,
    /// At the next record to be appended.
    Now,
    /// At the first record with this broker time or a later one.
    At(Timestamp),
}

/// What happens to a record that has run out of attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnExhausted {
    /// Its key waits until somebody retries or skips it.
    #[default]
    Block,
    /// It is given up, and counted as dropped.
    Skip,
    /// It is appended to this topic, and then acknowledged.
    DeadLetter(String),
}

/// A group's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupSettings {
    /// Where it started.
    pub from: Start,
    /// How long a consumer may hold a delivery without a word.
    pub ack_wait: Duration,
    /// The wait after a first failure. It doubles with each further one.
    pub backoff: Duration,
    /// The failures after which a record is exhausted; 0 for no limit.
    pub max_attempts: u32,
    /// What happens then.
    pub on_exhausted: OnExhausted,
    /// Whether one consumer gets everything while the others stand by.
    pub exclusive: bool,
    /// Tests of fields, such as `price >= 78000`. A record that fails one is acknowledged unseen.
    pub tests: Vec<String>,
    /// The extension that picks among the records that pass them.
    pub filter: Option<String>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            from: Start::Earliest,
            ack_wait: Duration::from_secs(30),
            backoff: Duration::from_secs(1),
            max_attempts: 0,
            on_exhausted: OnExhausted::Block,
            exclusive: false,
            tests: Vec::new(),
            filter: None,
        }
    }
}

change! {
    /// Some of a group's settings. The others keep their default or present value.
    GroupChange {
        /// Where it starts. Only a reset changes this later.
        from: Start,
        /// How long a consumer may hold a delivery without a word.
        ack_wait: Duration,
        /// The wait after a first failure. It doubles with each further one.
        backoff: Duration,
        /// The failures after which a record is exhausted; 0 for no limit.
        max_attempts: u32,
        /// What happens then.
        on_exhausted: OnExhausted,
        /// Whether one consumer gets everything while the others stand by.
        exclusive: bool,
        /// Tests of fields, such as `price >= 78000`, in place of the present ones.
        tests: Vec<String>,
        /// The extension that picks its records; `None` for none.
        filter: Option<String>,
    }
}

impl GroupSettings {
    /// These settings with `change` applied, if the result is valid.
    pub fn with(&self, change: &GroupChange) -> Result<Self> {
        let settings = Self {
            from: change.from.unwrap_or(self.from),
            ack_wait: change.ack_wait.unwrap_or(self.ack_wait),
            backoff: change.backoff.unwrap_or(self.backoff),
            max_attempts: change.max_attempts.unwrap_or(self.max_attempts),
            on_exhausted: change.on_exhausted.as_ref().unwrap_or(&self.on_exhausted).clone(),
            exclusive: change.exclusive.unwrap_or(self.exclusive),
            tests: change.tests.as_ref().unwrap_or(&self.tests).clone(),
            filter: change.filter.as_ref().unwrap_or(&self.filter).clone(),
        };
        check_filters(&settings.tests, settings.filter.as_deref())?;
        check_span("ack-wait", settings.ack_wait, Duration::from_millis(10))?;
        check_span("backoff", settings.backoff, Duration::ZERO)?;
        if let OnExhausted::DeadLetter(topic) = &settings.on_exhausted {
            check_name("dead-letter topic", topic)?;
        }
        Ok(settings)
    }

    /// The wait after a record's `attempts`-th failure.
    pub fn backoff_after(&self, attempts: u32) -> Duration {
        let doubled = self.backoff.saturating_mul(1 << attempts.saturating_sub(1).min(31));
        doubled.min(limits::BACKOFF.max(self.backoff))
    }
}

/// A group as the catalog has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its id.
    pub id: GroupId,
    /// Its name.
    pub name: String,
    /// The keys that it is owed.
    pub pattern: Pattern,
    /// When it was made.
    pub created: Timestamp,
    /// The shard that picks its consumer if it is exclusive.
    pub home: ShardId,
    /// Its settings.
    pub settings: GroupSettings,
}

impl GroupInfo {
    /// Describes a group.
    pub fn new(
        id: GroupId,
        name: String,
        pattern: Pattern,
        created: Timestamp,
        home: ShardId,
        settings: GroupSettings,
    ) -> Self {
        Self { id, name, pattern, created, home, settings }
    }
}

/// Checks the sizes of a table's settings. What they mean is its sink's business.
pub fn check_table(settings: &TableSettings) -> Result<()> {
    let bytes: usize = settings.options.iter().map(|(name, it)| 8 + name.len() + it.len()).sum();
    let limit = limits::TABLE_OPTION_BYTES;
    if bytes > limit {
        return Err(Error::bad_input(format!(
            "the table's options are {bytes} bytes; the limit is {limit} bytes"
        )));
    }
    check_name("sink", &settings.sink)
}

fn check_span(name: &str, span: Duration, least: Duration) -> Result<()> {
    if (least..=limits::DURATION).contains(&span) {
        return Ok(());
    }
    Err(Error::bad_input(format!("{name} is {span:?}; it must be from {least:?} to 100 years")))
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Key => "key",
            Self::Total => "total",
        })
    }
}

impl FromStr for Order {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "key" => Ok(Self::Key),
            "total" => Ok(Self::Total),
            _ => Err(Error::bad_input(format!("{text:?} is no order; use key or total"))),
        }
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Buffered => "buffered",
            Self::Disk => "disk",
            Self::Store => "store",
        })
    }
}

impl FromStr for Durability {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "buffered" => Ok(Self::Buffered),
            "disk" => Ok(Self::Disk),
            "store" => Ok(Self::Store),
            _ => Err(Error::bad_input(format!(
                "{text:?} is no durability; use buffered, disk or store"
            ))),
        }
    }
}

impl fmt::Display for OnExhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Block => f.pad("block"),
            Self::Skip => f.pad("skip"),
            Self::DeadLetter(topic) => f.pad(&format!("dead-letter:{topic}")),
        }
    }
}

impl FromStr for OnExhausted {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("dead-letter:")) {
            ("block", _) => Ok(Self::Block),
            ("skip", _) => Ok(Self::Skip),
            (_, Some(topic)) => {
                check_name("dead-letter topic", topic).map(|()| Self::DeadLetter(topic.to_owned()))
            }
            _ => Err(Error::bad_input(format!(
                "{text:?} is no policy; use block, skip or dead-letter:TOPIC"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_tells_a_lifted_limit_from_one_that_it_does_not_name() {
        let limited = TopicChange::new().keep_last(Some(3)).retain_bytes(Some(9));
        let sent = serde_json::to_string(&TopicChange::new().keep_last(None)).unwrap();
        let settings = TopicSettings::default().with(&limited).unwrap();
        let settings = settings.with(&serde_json::from_str(&sent).unwrap()).unwrap();
        assert_eq!((settings.keep_last, settings.retain_bytes), (None, Some(9)));
    }

    #[test]
    fn backoff_doubles_up_to_five_minutes() {
        let settings = GroupSettings::default();
        let waits = [1, 2, 3, 9, 10, u32::MAX].map(|n| settings.backoff_after(n).as_secs());
        assert_eq!(waits, [1, 2, 4, 256, 300, 300]);
        let hourly = settings.with(&GroupChange::new().backoff(Duration::from_secs(3600))).unwrap();
        assert_eq!(hourly.backoff_after(5).as_secs(), 3600);
    }
}
