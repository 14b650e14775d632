//! What the shard keeps in the index beside its keys, so that RAM does not limit it.
//!
//! Every key starts with the id of its topic, group or tenant, and its numbers
//! are big-endian so that they sort.

use std::ops::Deref;

use smallvec::SmallVec;
use strandlog_index::{Liveness, Tree};
use strandlog_model::bytes::Reader;
use strandlog_model::{Error, GroupId, Offset, Result, Timestamp, TopicId, limits};

use crate::Shard;
use crate::retention::owner_of;

/// (topic, offset after its last in a segment) → its first offset there, and the segment.
pub(crate) const LOCATORS: Tree = Tree(16);
/// (topic, epoch) → the offset at which that epoch ended.
pub(crate) const EPOCHS: Tree = Tree(17);
/// (tenant, producer) → the time of its last batch, and its answers.
pub(crate) const PRODUCERS: Tree = Tree(18);
/// (topic, key, 0, append id) → the time and version of the first record with it.
pub(crate) const IDS: Tree = Tree::IDS;
/// (group) → its cursor and counts; (group, chunk) → the marks of that chunk.
pub(crate) const GROUPS: Tree = Tree(20);
/// (group, offset) → that record's attempts, reason and fate.
pub(crate) const RETRIES: Tree = Tree(21);
/// (group, due time, offset) → nothing.
pub(crate) const TIMERS: Tree = Tree(22);
/// (topic, first offset) → a gap.
pub(crate) const GAPS: Tree = Tree(23);
/// (topic, what, part) → a part of one of its sets of offsets, its facts, or its sizes.
pub(crate) const REMAINS: Tree = Tree(24);
/// (topic, time, a key's last offset) → that key, which has had no record since; or a floor.
pub(crate) const FADING: Tree = Tree(25);
/// (topic, key) → the last offset and version that its newest deletion took.
pub(crate) const DELETIONS: Tree = Tree(26);
pub(crate) const ALL: [Tree; 11] =
    [LOCATORS, EPOCHS, PRODUCERS, IDS, GROUPS, RETRIES, TIMERS, GAPS, REMAINS, FADING, DELETIONS];

/// A key of one of these trees.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TreeKey(SmallVec<[u8; 64]>);

impl TreeKey {
    pub fn of(owner: u32) -> Self {
        Self(SmallVec::from_slice(&owner.to_be_bytes()))
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

impl From<&[u8]> for TreeKey {
    fn from(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl Deref for TreeKey {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// The `N` numbers that follow the owner in `key`.
pub(crate) fn numbers<const N: usize>(key: &[u8]) -> Result<[u64; N]> {
    let (words, _) = key.get(4..).unwrap_or_default().as_chunks();
    let words: [[u8; 8]; N] =
        words.try_into().map_err(|_| Error::damaged("a key of the index has the wrong length"))?;
    Ok(words.map(u64::from_be_bytes))
}

impl Liveness for Shard {
    fn topic(&self, topic: TopicId) -> bool {
        self.topics.borrow().contains_key(&topic)
    }

    fn record(&self, topic: TopicId, offset: Offset) -> bool {
        self.remains.has(topic, |it| &it.needed, offset)
            && self.remains.has(topic, |it| &it.remembered, offset)
    }

    fn key(&self, topic: TopicId, last: Offset) -> bool {
        match owner_of(topic) == topic {
            true => self.remains.has(topic, |it| &it.remembered_durably, last),
            false => self.remains.has(topic, |it| &it.needed, last),
        }
    }

    fn entry(&self, tree: Tree, key: &[u8], value: &[u8]) -> bool {
        let Some(owner) = key.first_chunk().copied().map(u32::from_be_bytes) else { return true };
        let younger_than = |span| {
            Reader::new(value)
                .i64()
                .map_or(true, |time| self.time.get().since(Timestamp(time)) <= span)
        };
        match tree {
            LOCATORS
                if let (Ok([end]), Ok(first)) = (numbers(key), Reader::new(value).varint()) =>
            {
                let swept = self.remains.set(TopicId(owner), |it| &it.swept);
                Liveness::topic(self, TopicId(owner)) && swept.first_from(Offset(first)).0 < end
            }
            DELETIONS if let Ok(last) = Reader::new(value).varint() => {
                let topic = TopicId(owner);
                Liveness::topic(self, topic) && Liveness::key(self, topic, Offset(last))
            }
            EPOCHS | GAPS | REMAINS | FADING => Liveness::topic(self, TopicId(owner)),
            PRODUCERS => younger_than(limits::PRODUCER_MEMORY),
            IDS => (self.topics.borrow().get(&TopicId(owner)))
                .is_some_and(|topic| younger_than(topic.info().settings.dedupe_window)),
            GROUPS | RETRIES | TIMERS => self.groups.borrow().contains_key(&GroupId(owner)),
            _ => true,
        }
    }
}
