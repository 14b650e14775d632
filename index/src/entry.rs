//! How key states and histories are spelt as sorted keys and values.
//!
//! Both trees start a key with the topic id, big-endian, and the key's bytes.
//! History goes on with a 0, which no key holds, and a run's last version. So
//! all the runs of `a` sort before those of `ab`.

use smallvec::SmallVec;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, ErrorKind, KeyHash, Offset, Result, Timestamp, TopicId, Version};

use crate::Tree;

/// The bytes of a topic id at the front of a stored key.
pub(crate) const TOPIC_BYTES: usize = 4;
/// The most versions in one history entry.
pub(crate) const RUN_VERSIONS: usize = 256;

/// A stored key, on the stack if it is of a usual length.
pub(crate) type StoredKey = SmallVec<[u8; 64]>;

/// The last record of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Its place in the key.
    pub version: Version,
    /// Its place in the topic's share of the shard.
    pub offset: Offset,
    /// The broker's time for it.
    pub time: Timestamp,
}

impl Head {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        // Flags, each of which will announce a field after the time.
        out.put_u8(0);
        out.put_varint(self.version.0);
        out.put_varint(self.offset.0);
        out.put_i64(self.time.0);
    }

    pub(crate) fn decode(value: &[u8]) -> Result<Self> {
        let mut fields = Reader::new(value);
        check_flags(fields.u8()?.into())?;
        Ok(Self {
            version: Version(fields.varint()?),
            offset: Offset(fields.varint()?),
            time: Timestamp(fields.i64()?),
        })
    }
}

/// Refuses flags, since this build knows none.
pub(crate) fn check_flags(flags: u64) -> Result<()> {
    if flags == 0 {
        return Ok(());
    }
    let message = format!("it has flags {flags:#x}, which this build lacks; use a newer strandlog");
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The hash by which memtables and filters know a key. It is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digest(pub u64);

impl Digest {
    /// Mixes again, because the keys of a shard share the top bits of their hashes.
    #[inline]
    pub fn new(topic: TopicId, hash: KeyHash) -> Self {
        let seeded = hash.0 ^ u64::from(topic.0).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let product = u128::from(seeded) * 0x9e37_79b9_7f4a_7c15;
        Self(product as u64 ^ (product >> 64) as u64)
    }

    pub fn of_plain(key: &[u8]) -> Self {
        Self::new(TopicId(0), KeyHash::of(key))
    }

    /// The digest of a key as `tree` stores it. All runs of one key share theirs.
    pub fn of_stored(tree: Tree, stored: &[u8]) -> Result<Self> {
        let (topic, key) = match tree {
            Tree::KEY_STATE => split_topic(stored)?,
            Tree::HISTORY => split_topic(split_version(stored)?.0)?,
            _ => return Ok(Self::of_plain(stored)),
        };
        Ok(Self::new(topic, KeyHash::of(key)))
    }
}

/// The key of a key's state, which is also the start of the keys of its history.
pub(crate) fn state_key(topic: TopicId, key: &[u8]) -> StoredKey {
    let mut stored = StoredKey::from_slice(&topic.0.to_be_bytes());
    stored.extend_from_slice(key);
    stored
}

pub(crate) fn split_topic(stored: &[u8]) -> Result<(TopicId, &[u8])> {
    let mut fields = Reader::new(stored);
    Ok((TopicId(u32::from_be_bytes(fields.array()?)), fields.rest()))
}

/// Turns a state key into the history key of the run that ends at `last`.
#[inline]
pub(crate) fn put_version(stored: &mut Vec<u8>, last: Version) {
    // The length comes first, so that longer numbers sort later.
    let len = 8 - last.0.leading_zeros() / 8;
    stored.put(&[0, len as u8]);
    stored.extend((0..len).rev().map(|byte| (last.0 >> (8 * byte)) as u8));
}

/// Splits a history key into its state key and its last version.
pub(crate) fn split_version(stored: &[u8]) -> Result<(&[u8], Version)> {
    let key_len = split_topic(stored)?.1.iter().position(|&byte| byte == 0);
    match key_len.map(|len| stored.split_at(TOPIC_BYTES + len)) {
        Some((state, [_, len @ 0..=8, digits @ ..])) if digits.len() == usize::from(*len) => {
            Ok((state, Version(digits.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))))
        }
        _ => Err(Error::damaged("a history key does not end in a version")),
    }
}

/// The value of a history entry: the offsets of consecutive versions.
///
/// It gives both ends, so that two runs can be joined without reading their steps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VersionRun<Steps> {
    pub len: usize,
    pub first: Offset,
    pub last: Offset,
    /// A varint for each version but the first: its distance from the offset before.
    pub steps: Steps,
}

impl<'a> VersionRun<&'a [u8]> {
    pub fn decode(value: &'a [u8]) -> Result<Self> {
        let mut fields = Reader::new(value);
        let len = usize::from(fields.u8()?) + 1;
        let first = Offset(fields.varint()?);
        let span = if len > 1 { fields.varint()? } else { 0 };
        Ok(Self { len, first, last: Offset(first.0.wrapping_add(span)), steps: fields.rest() })
    }

    /// Replaces `out` with the offsets of the versions from `from` on, and gives the first's.
    pub fn unpack(&self, last: Version, from: Version, out: &mut Vec<Offset>) -> Result<Version> {
        let first = last.0.checked_sub(self.len as u64 - 1);
        let first = first.ok_or_else(|| Error::damaged("a run starts before the first version"))?;
        let (mut steps, mut offset) = (Reader::new(self.steps), self.first);
        out.clear();
        for version in first..=last.0 {
            if version > first {
                offset.0 = offset.0.wrapping_add(steps.varint()?);
            }
            if version >= from.0 {
                out.push(offset);
            }
        }
        Ok(from.max(Version(first)))
    }
}

impl VersionRun<Vec<u8>> {
    pub fn assign(&mut self, run: VersionRun<&[u8]>) {
        (self.len, self.first, self.last) = (run.len, run.first, run.last);
        self.steps.clear();
        self.steps.put(run.steps);
    }

    /// Adds `next`, whose versions follow these.
    pub fn join(&mut self, next: VersionRun<&[u8]>) {
        self.steps.put_varint(next.first.0.wrapping_sub(self.last.0));
        self.steps.put(next.steps);
        self.len += next.len;
        self.last = next.last;
    }
}

impl<Steps: AsRef<[u8]>> VersionRun<Steps> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        debug_assert!((1..=RUN_VERSIONS).contains(&self.len));
        out.put_u8((self.len - 1) as u8);
        out.put_varint(self.first.0);
        if self.len > 1 {
            out.put_varint(self.last.0.wrapping_sub(self.first.0));
            out.put(self.steps.as_ref());
        }
    }
}

/// How many bytes `a` and `b` share at their start.
#[inline]
pub(crate) fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return len + difference.trailing_zeros() as usize / 8;
        }
        len += 8;
    }
    len + a[len..].iter().zip(&b[len..]).take_while(|(a, b)| a == b).count()
}

/// Sixteen bytes of `key` from `start` on, padded with 0.
#[inline]
pub(crate) fn lead(key: &[u8], start: usize) -> u128 {
    let rest = key.get(start..).unwrap_or_default();
    match (rest.first_chunk(), key.last_chunk()) {
        (Some(bytes), _) => u128::from_be_bytes(*bytes),
        (_, Some(bytes)) => u128::from_be_bytes(*bytes).unbounded_shl(128 - 8 * rest.len() as u32),
        _ => (0..16).rev().zip(rest).map(|(place, &byte)| u128::from(byte) << (8 * place)).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_keys_sort_by_key_and_then_by_version() {
        let mut before = Vec::new();
        for key in ["a", "a/b", "ab"] {
            for version in [0, 1, 255, 256, 1 << 32, u64::MAX].map(Version) {
                let state = state_key(TopicId(256), key.as_bytes());
                let mut stored = state.to_vec();
                put_version(&mut stored, version);
                assert!(before < stored);
                assert_eq!(split_version(&stored), Ok((&state[..], version)));
                before = stored;
            }
        }
    }
}
