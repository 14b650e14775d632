//! A commit as it is stored: the key `__consumer_offsets/GROUP/TOPIC-ID/PARTITION`, and JSON.
//!
//! The key has the topic's id, so a topic that is deleted and made again starts with no commits.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use strandlog_model::{Epoch, Error, ErrorKind, Result, TopicId};

use crate::topics::COMMITS;

/// The newest layout of a value that this build reads, and the one that it writes.
const FORMAT: u32 = 1;

/// What a commit is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub group: String,
    pub topic: TopicId,
    pub partition: i32,
}

impl Slot {
    pub fn key(&self) -> String {
        format!("{COMMITS}/{}/{}/{}", escape(&self.group), self.topic.0, self.partition)
    }

    /// `None` for a key that no commit has.
    pub fn parse(key: &str) -> Option<Self> {
        let mut levels = key.split('/').skip(1);
        let group = unescape(levels.next()?)?;
        let topic = TopicId(levels.next()?.parse().ok()?);
        Some(Self { group, topic, partition: levels.next()?.parse().ok()? })
            .filter(|it| it.key() == key)
    }

    /// The pattern of the keys of `group`, or of all groups.
    pub fn pattern(group: Option<&str>) -> String {
        group.map_or(format!("{COMMITS}/**"), |group| format!("{COMMITS}/{}/**", escape(group)))
    }
}

/// Where a group goes on in a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub topic: String,
    pub offset: i64,
    /// The shard's epoch at the time. The offset counts only as far as that got.
    pub epoch: Epoch,
    pub metadata: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    fields: T,
}

impl Commit {
    pub fn encode(&self) -> Vec<u8> {
        // Numbers and text cannot fail to be JSON.
        serde_json::to_vec(&Versioned { format: FORMAT, fields: self }).unwrap_or_default()
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let foreign = |error| Error::damaged(format!("its value is no commit: {error}"));
        let Versioned { format, fields: () } = serde_json::from_slice(value).map_err(foreign)?;
        if format != FORMAT {
            let message = format!("its value has format {format}; this build knows {FORMAT}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        serde_json::from_slice(value).map_err(foreign)
    }
}

/// Makes one level of `name`, with `%XX` for each byte that a level cannot hold.
fn escape(name: &str) -> String {
    let mut level = String::with_capacity(name.len());
    for letter in name.chars() {
        if letter.is_control() || matches!(letter, '%' | '/' | '*') {
            letter.encode_utf8(&mut [0; 4]).bytes().for_each(|it| _ = write!(level, "%{it:02X}"));
        } else {
            level.push(letter);
        }
    }
    level
}

fn unescape(level: &str) -> Option<String> {
    let mut parts = level.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use strandlog_model::{Key, Pattern};

    use super::*;
    use crate::groups::NAME_BYTES;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let slot = Slot { group: "a/b%".into(), topic: TopicId(7), partition: 1 };
        assert_eq!(slot.key(), "__consumer_offsets/a%2Fb%25/7/1");
        let stored = r#"{"format":1,"topic":"t","offset":42,"epoch":3,"metadata":"m"}"#;
        let commit =
            Commit { topic: "t".into(), offset: 42, epoch: Epoch(3), metadata: "m".into() };
        assert_eq!(commit.encode(), stored.as_bytes());
        assert_eq!(Commit::decode(stored.as_bytes()), Ok(commit));
        let kind = |value: &str| Commit::decode(value.as_bytes()).unwrap_err().kind();
        assert_eq!(kind(r#"{"format":2,"place":[]}"#), ErrorKind::Unsupported);
        assert_eq!(kind("42"), ErrorKind::Damaged);
    }

    #[test]
    fn the_longest_name_makes_a_key() {
        let slot =
            Slot { group: "\0".repeat(NAME_BYTES), topic: TopicId(u32::MAX), partition: 1023 };
        assert_eq!(Slot::parse(Key::new(slot.key()).unwrap().as_str()), Some(slot));
    }

    proptest! {
        #[test]
        fn each_name_has_keys_of_its_own(
            names in prop::array::uniform2("[a2F%/*.\\x00\\n\u{85}é]{1,4}"),
        ) {
            let slot = Slot { group: names[0].clone(), topic: TopicId(1), partition: 0 };
            let key = Key::new(slot.key()).unwrap();
            prop_assert_eq!(Slot::parse(key.as_str()), Some(slot));
            for name in &names {
                let pattern = Pattern::new(Slot::pattern(Some(name))).unwrap();
                prop_assert_eq!(pattern.matches(key.as_str()), *name == names[0]);
            }
        }
    }
}
