//! Patterns: keys in which a level may be `*`, `prefix*` or a final `**`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::key::{check_literal, check_path, checked_text};
use crate::{Error, Key, Result, topic_of};

/// A valid pattern, such as `orders/*/42` or `orders/**`. Its topic is literal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// Where the first `*` is, or the length if there is none.
    literal: usize,
}

/// One level of a [`Pattern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level<'a> {
    /// Exactly this text.
    Literal(&'a str),
    /// One level that starts with this text; `*` has the empty prefix.
    Prefix(&'a str),
    /// `**`: zero or more levels.
    Rest,
}

impl Pattern {
    /// Checks `text` against the rules for patterns.
    pub fn new(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        check_path("pattern", text.as_bytes(), check_level)?;
        if topic_of(&text).contains('*') {
            return Err(Error::bad_input(format!(
                "the pattern {text:?} has a '*' in its topic; name one topic, as in orders/**"
            )));
        }
        Ok(Self { literal: text.find('*').unwrap_or(text.len()), text })
    }

    /// The whole pattern.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Its first level.
    pub fn topic(&self) -> &str {
        topic_of(&self.text)
    }

    /// Whether it has no wildcard, and so matches one key.
    pub fn is_key(&self) -> bool {
        self.literal == self.text.len()
    }

    /// Whether it matches every key of its topic.
    pub fn is_whole_topic(&self) -> bool {
        &self.text[self.topic().len()..] == "/**"
    }

    /// The bytes with which every matching key starts.
    pub fn literal_prefix(&self) -> &str {
        // `a/**` also matches `a`, which lacks the slash.
        let slash = usize::from(&self.text[self.literal..] == "**");
        &self.text[..self.literal - slash]
    }

    /// Its levels, the topic first.
    pub fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        self.text.split('/').map(|level| match level.strip_suffix('*') {
            Some("*") => Level::Rest,
            Some(prefix) => Level::Prefix(prefix),
            None => Level::Literal(level),
        })
    }

    /// Whether it matches every key that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let (mut own, mut others) = (self.levels(), other.levels());
        loop {
            match (own.next(), others.next()) {
                (Some(Level::Rest), _) | (None, None) => return true,
                (Some(Level::Literal(wide)), Some(Level::Literal(text))) if wide == text => {}
                (Some(Level::Prefix(wide)), Some(Level::Literal(text) | Level::Prefix(text)))
                    if text.starts_with(wide) => {}
                _ => return false,
            }
        }
    }

    /// Whether the valid key `key` matches.
    #[inline]
    pub fn matches(&self, key: impl AsRef<[u8]>) -> bool {
        let prefix = self.literal_prefix().len();
        let (literal, mut pattern) = self.text.as_bytes().split_at(prefix);
        let Some(mut key) = key.as_ref().strip_prefix(literal) else { return false };
        loop {
            (pattern, key) = match (pattern, key) {
                (b"/**", _) => return key.first().is_none_or(|&byte| byte == b'/'),
                ([b'*', pattern @ ..], _) => {
                    (pattern, &key[key.iter().position(|&b| b == b'/').unwrap_or(key.len())..])
                }
                ([wanted, pattern @ ..], [byte, key @ ..]) if wanted == byte => (pattern, key),
                _ => return pattern.is_empty() && key.is_empty(),
            };
        }
    }
}

fn check_level(level: &str, last: bool) -> Result<(), String> {
    let literal = level.strip_suffix('*').unwrap_or(level);
    match level {
        "**" if last => Ok(()),
        "**" => Err("has '**' before its last level; use '*' for one level".to_owned()),
        _ if literal.contains('*') => {
            Err("has a '*' inside a level; a level may be '*', 'prefix*' or a final '**'"
                .to_owned())
        }
        _ => check_literal(literal, last),
    }
}

checked_text!(Pattern);

impl From<Key> for Pattern {
    fn from(key: Key) -> Self {
        Self { literal: key.as_str().len(), text: key.as_str().to_owned() }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_levels(pattern: &[Level<'_>], key: &[&str]) -> bool {
        match (pattern, key) {
            ([Level::Rest], _) | ([], []) => true,
            ([Level::Literal(text), p @ ..], [level, k @ ..]) => text == level && by_levels(p, k),
            ([Level::Prefix(text), p @ ..], [level, k @ ..]) => {
                level.starts_with(text) && by_levels(p, k)
            }
            _ => false,
        }
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_cause() {
        for (pattern, cause) in [
            ("*", "in its topic"),
            ("**", "in its topic"),
            ("ord*/a", "in its topic"),
            ("a/**/b", "before its last level"),
            ("a/*b", "inside a level"),
            ("a/b**", "inside a level"),
            ("a//*", "empty level"),
        ] {
            let message = Pattern::new(pattern).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4096))]
        #[test]
        fn matching_agrees_with_a_walk_of_the_levels(
            pattern in r"a(/([ab]{1,2}|[ab]?\*)){0,3}(/\*\*)?",
            key in "ab?(/[ab]{1,2}){0,4}",
        ) {
            let pattern = Pattern::new(pattern).unwrap();
            let levels: Vec<_> = pattern.levels().collect();
            let expected = by_levels(&levels, &key.split('/').collect::<Vec<_>>());
            prop_assert_eq!(pattern.matches(&key), expected);
            prop_assert!(!expected || key.starts_with(pattern.literal_prefix()));
        }

        #[test]
        fn a_pattern_covers_another_exactly_if_it_matches_all_of_its_keys(
            wide in r"a(/([ab]|a?\*)){0,2}(/\*\*)?",
            narrow in r"a(/([ab]|a?\*)){0,2}(/\*\*)?",
        ) {
            let (wide, narrow) = (Pattern::new(wide).unwrap(), Pattern::new(narrow).unwrap());
            let mut keys = vec!["a".to_owned()];
            for at in 0..21 {
                keys.extend(["a", "b", "aa", "c"].map(|level| format!("{}/{level}", keys[at])));
            }
            let expected = keys.iter().all(|key| !narrow.matches(key) || wide.matches(key));
            prop_assert_eq!(wide.covers(&narrow), expected);
        }
    }
}
