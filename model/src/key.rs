//! Keys: UTF-8 levels joined by `/`, of which the first is the topic.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, limits};

/// A valid key, such as `orders/bid/42`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Key(String);

impl Key {
    /// Checks `text` against the rules for keys.
    pub fn new(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        check_key(text.as_bytes())?;
        Ok(Self(text))
    }

    /// The whole key.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its first level.
    pub fn topic(&self) -> &str {
        topic_of(&self.0)
    }
}

/// The first level of a key or a pattern.
#[inline]
pub fn topic_of(path: &str) -> &str {
    // A topic's name is too short for a search by `memchr` to pay.
    &path[..path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())]
}

/// Checks that `key` is a valid key, without copying it.
#[inline]
pub fn check_key(key: &[u8]) -> Result<()> {
    if is_short_plain_ascii(key) { Ok(()) } else { check_path("key", key, check_literal) }
}

/// Checks the name of a topic or a group: one level of a key. `what` says which.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let fault = if name.len() > limits::NAME_BYTES {
        Err(format!("is {} bytes long; the limit is {}", name.len(), limits::NAME_BYTES))
    } else if name.is_empty() {
        Err("is empty".to_owned())
    } else if name.contains('/') {
        Err("holds a '/'; a name is a single level".to_owned())
    } else {
        check_literal(name, false)
    };
    fault.map_err(|why| Error::bad_input(format!("the {what} name {} {why}", quote(name))))
}

/// The common case, eight bytes at a time. A key this short cannot break a length limit.
#[inline]
fn is_short_plain_ascii(key: &[u8]) -> bool {
    if key.len() > 2 * limits::KEY_LEVELS || matches!(key, [] | [b'/', ..] | [.., b'/']) {
        return false;
    }
    let Some(&last) = key.last_chunk() else {
        let word = key.iter().fold(each(b'a'), |word, &byte| word << 8 | u64::from(byte));
        return flaws(word) == 0;
    };
    // The words overlap, so that every two neighbours share one.
    let (mut found, mut rest) = (flaws(u64::from_le_bytes(last)), key);
    while let Some(&word) = rest.first_chunk().filter(|_| rest.len() > 8) {
        (found, rest) = (found | flaws(u64::from_le_bytes(word)), &rest[7..]);
    }
    found == 0
}

/// A word with `byte` in each place.
const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Not 0 if `word` has a byte that is not printable ASCII, a star, or two slashes side by side.
#[inline]
fn flaws(word: u64) -> u64 {
    // Each of these answers in a byte's top bit. Only a byte beyond ASCII can carry into another.
    let at_least = |byte: u8| word.wrapping_add(each(0x80 - byte));
    let is = |byte: u8| !(word ^ each(byte)).wrapping_add(each(0x7f));
    (word | !at_least(b' ') | at_least(0x7f) | is(b'*') | is(b'/') & is(b'/') >> 8) & each(0x80)
}

/// The rules that keys and patterns share. `check_level` is told whether its level is the last.
pub(crate) fn check_path(
    what: &str,
    path: &[u8],
    check_level: impl Fn(&str, bool) -> Result<(), String>,
) -> Result<()> {
    let refuse = |why: String| {
        let start = String::from_utf8_lossy(&path[..path.len().min(limits::KEY_BYTES)]);
        Error::bad_input(format!("the {what} {} {why}", quote(&start)))
    };
    if path.len() > limits::KEY_BYTES {
        return Err(refuse(format!(
            "is {} bytes long; the limit is {}",
            path.len(),
            limits::KEY_BYTES
        )));
    }
    let text = str::from_utf8(path).map_err(|_| refuse("is not UTF-8".to_owned()))?;
    if text.is_empty() {
        return Err(refuse("is empty; write one like orders/bid/42".to_owned()));
    }
    let levels = text.split('/').count();
    if levels > limits::KEY_LEVELS {
        return Err(refuse(format!("has {levels} levels; the limit is {}", limits::KEY_LEVELS)));
    }
    if topic_of(text).len() > limits::NAME_BYTES {
        return Err(refuse(format!("has a topic of over {} bytes", limits::NAME_BYTES)));
    }
    for (index, level) in text.split('/').enumerate() {
        if level.is_empty() {
            return Err(refuse(format!("has an empty level {}; remove the extra '/'", index + 1)));
        }
        check_level(level, index + 1 == levels).map_err(refuse)?;
    }
    Ok(())
}

pub(crate) fn check_literal(level: &str, _last: bool) -> Result<(), String> {
    match level.chars().find(|&c| c == '*' || c.is_control()) {
        None => Ok(()),
        Some('*') => Err("holds a '*', which only a pattern may".to_owned()),
        Some(control) => Err(format!("holds the control character U+{:04X}", u32::from(control))),
    }
}

/// The start of a user's text, safe to print.
fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The conversions of a type that wraps checked text and has `new` and `as_str`.
macro_rules! checked_text {
    ($name:ident) => {
        impl FromStr for $name {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(text: String) -> Result<Self> {
                Self::new(text)
            }
        }

        impl TryFrom<&str> for $name {
            type Error = Error;
            fn try_from(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                self.as_str()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(Key);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_bad_key_is_refused_with_its_cause() {
        let long = format!("t/{}", "x".repeat(1023));
        let deep = ["a"; 33].join("/");
        let cases: [(&[u8], &str); 10] = [
            (b"", "is empty"),
            (b"/a", "empty level 1"),
            (b"a//b", "empty level 2"),
            (b"a/", "empty level 2"),
            (b"a/b*", "'*'"),
            (b"a/\x1b[0m", "U+001B"),
            ("a/\u{85}".as_bytes(), "U+0085"),
            (b"a/\xff", "not UTF-8"),
            (long.as_bytes(), "1025 bytes"),
            (deep.as_bytes(), "33 levels"),
        ];
        for (key, cause) in cases {
            let message = check_key(key).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
            assert!(!message.contains(char::is_control), "{message}");
        }
    }

    #[test]
    fn keys_at_the_limits_are_valid() {
        for key in [format!("t/{}", "x".repeat(1022)), ["a"; 32].join("/"), "büro/注文 1".into()]
        {
            assert_eq!(Key::new(key.clone()).unwrap().as_str(), key);
        }
    }

    #[test]
    fn the_quick_check_finds_any_flaw_in_any_place() {
        let flaws = (0..=u8::MAX).map(|byte| vec![byte]).chain([b"//".to_vec()]);
        for (flaw, len) in
            flaws.flat_map(|flaw| [1, 7, 8, 9, 15, 16, 23].map(|len| (flaw.clone(), len)))
        {
            for at in 0..(len + 1_usize).saturating_sub(flaw.len()) {
                let mut key = vec![b'k'; len];
                key[at..][..flaw.len()].copy_from_slice(&flaw);
                let full = check_path("key", &key, check_literal);
                assert_eq!(is_short_plain_ascii(&key), full.is_ok(), "{}", key.escape_ascii());
            }
        }
    }

    proptest! {
        #[test]
        fn the_quick_check_agrees_with_the_full_one(key in "[a/*\u{7f}\u{1f} ~é]{0,8}|(a/){28,34}a") {
            let full = check_path("key", key.as_bytes(), check_literal);
            prop_assert_eq!(check_key(key.as_bytes()), full);
        }
    }
}
