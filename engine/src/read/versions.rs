//! Finding a place in one key's history, in a number of lookups that is logarithmic in its length.

use strandlog_index::Head;
use strandlog_model::{Error, Offset, Result, TopicId, Version};

use crate::shard::Parts;

impl Parts {
    /// The offset of a version that the key is known to have had; `None` if it has been removed.
    async fn offset_of(
        &self,
        topic: TopicId,
        key: &[u8],
        version: Version,
    ) -> Result<Option<Offset>> {
        match self.index.history(topic, key, version, 1).await?.first() {
            Some(&(found, offset)) if found == version => Ok(Some(offset)),
            _ if !self.remains.kept(topic).is_whole() => Ok(None),
            _ => {
                let key = String::from_utf8_lossy(key);
                Err(Error::damaged(format!("the index lacks version {version} of {key}")))
            }
        }
    }

    /// The first record of a key that is not lost, from a version that it is known to have had.
    /// It may be one that has been removed, if the index still has that.
    pub(crate) async fn survivor_from(
        &self,
        topic: TopicId,
        key: &[u8],
        mut from: Version,
    ) -> Result<Option<(Version, Offset)>> {
        let holes = self.gaps.of(topic);
        loop {
            match self.index.history(topic, key, from, 1).await?.first() {
                Some(&(version, offset)) if holes.at(offset).is_some() => from = version.next(),
                found => return Ok(found.copied()),
            }
        }
    }

    /// The first version from `low` on whose offset has `reached`, which must
    /// then hold for all later ones too. It is past the head if there is none.
    /// A lost version counts as the next that survives, and as reached if none does. So does
    /// one that the index has dropped. The search starts at the head, near which the answer mostly lies.
    pub(crate) async fn first_version(
        &self,
        topic: TopicId,
        key: &[u8],
        (mut low, head): (Version, Head),
        reached: impl Fn(Offset) -> bool,
    ) -> Result<Version> {
        if !reached(head.offset) && self.gaps.of(topic).at(head.offset).is_none() {
            return Ok(head.version.next());
        }
        let (mut high, mut stride) = (head.version, 1_u64);
        while low < high {
            let middle = Version(low.0.midpoint(high.0).max(high.0.saturating_sub(stride)));
            stride = stride.saturating_mul(8);
            // A record that was appended since `head` was read says nothing of those before it.
            let survivor = self.survivor_from(topic, key, middle).await?;
            if survivor.is_none_or(|(version, at)| version > head.version || reached(at)) {
                high = middle;
            } else {
                low = middle.next();
            }
        }
        Ok(high)
    }

    /// The key's newest surviving record below `end`, which may have been removed. The index
    /// also knows those that are not visible yet.
    pub(crate) async fn newest_below(
        &self,
        topic: TopicId,
        key: &[u8],
        head: Head,
        end: Offset,
    ) -> Result<Option<(Version, Offset)>> {
        let holes = self.gaps.of(topic);
        if head.offset < end && holes.at(head.offset).is_none() {
            return Ok(Some((head.version, head.offset)));
        }
        // No more versions than offsets lie between the end and the head.
        let between = if holes.is_empty() { head.offset.0 - end.0 } else { u64::MAX };
        let low = Version(head.version.0.saturating_sub(between).max(1));
        match self.first_version(topic, key, (low, head), |offset| offset >= end).await?.0 - 1 {
            0 => Ok(None),
            version => {
                let offset = self.offset_of(topic, key, Version(version)).await?;
                Ok(offset.map(|offset| (Version(version), offset)))
            }
        }
    }
}
