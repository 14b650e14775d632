//! One level of the key hierarchy, at a cost that follows its children and not the keys beneath them.

use strandlog_model::{Error, Key, Pattern, Result, limits};

use super::{KeyInfo, Keys};
use crate::Client;

/// The credit for each shard. It is small, since a jump throws away what was sent ahead.
const WINDOW: u32 = 2 << 10;

/// What lies one level beneath a key. A name that is a key and also has keys beneath it comes twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Child {
    /// A key, such as `orders/bid`.
    Key(KeyInfo),
    /// The start that deeper keys share, such as `orders/bid/`.
    Prefix(String),
}

impl Child {
    /// The key or the prefix. Children are sorted by its bytes.
    pub fn path(&self) -> &str {
        match self {
            Self::Key(info) => &info.key,
            Self::Prefix(prefix) => prefix,
        }
    }
}

/// The children of a key. Gaps come first, as they do for [`Keys`].
#[derive(Debug)]
pub struct Children {
    /// `None` once it has passed the last.
    keys: Option<Keys>,
    /// What the path of each starts with.
    start: String,
    /// The prefix that was given last, whose keys are yet to be jumped over.
    entered: Option<String>,
}

impl Client {
    /// Lists the children of `parent` whose names start with `starts_with`, and whose
    /// [paths](Child::path) sort after `after`. Both may be empty, and `parent` needs no records.
    pub async fn children(&self, parent: &str, starts_with: &str, after: &str) -> Result<Children> {
        let start = format!("{}/{starts_with}", Key::new(parent)?);
        if starts_with.contains('/') {
            return Err(Error::bad_input("the start of a name cannot hold a '/'"));
        } else if !starts_with.is_empty() {
            Key::new(&*start)?;
        }
        if after.len() > limits::KEY_BYTES {
            return Err(Error::bad_input("what a listing goes on after is longer than any key"));
        }
        let after = if after.ends_with('/') { beyond(after) } else { after.to_owned() };
        let keys = self.keys_after(covering(&start)?, &after, WINDOW).await?;
        Ok(Children { keys: Some(keys), start, entered: None })
    }
}

impl Children {
    /// The next child, or `None` after the last. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Child>> {
        let Some(keys) = &mut self.keys else { return Ok(None) };
        if let Some(prefix) = self.entered.take() {
            keys.jump(&beyond(&prefix))?;
        }
        while let Some(info) = keys.next().await? {
            match info.key.strip_prefix(&self.start).map(|rest| rest.find('/')) {
                Some(None) => return Ok(Some(Child::Key(info))),
                Some(Some(slash)) => {
                    self.entered = Some(info.key[..=self.start.len() + slash].to_owned());
                    return Ok(self.entered.clone().map(Child::Prefix));
                }
                None if info.key < self.start => {}
                None => break,
            }
        }
        self.keys = None;
        Ok(None)
    }
}

/// A pattern for all keys that begin with `start`. It has others too only if `start` is so long
/// or deep that the wildcards do not fit. `parent/**` would have the shards pass over `parent2`.
fn covering(start: &str) -> Result<Pattern> {
    const REST: &str = "*/**";
    let deepest = start.match_indices('/').nth(limits::KEY_LEVELS - 2);
    let end = deepest.map_or(start.len(), |(slash, _)| slash).min(limits::KEY_BYTES - REST.len());
    Pattern::new([&start[..start.floor_char_boundary(end)], REST].concat())
}

/// Sorts after every key that begins with `prefix`, and before every later one.
fn beyond(prefix: &str) -> String {
    let longer_than_any = limits::KEY_BYTES.saturating_sub(prefix.len()) / char::MAX.len_utf8() + 1;
    prefix.chars().chain(std::iter::repeat_n(char::MAX, longer_than_any)).collect()
}
