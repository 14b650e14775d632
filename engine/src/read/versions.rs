//! Finding a place in one key's history, in a number of lookups that is logarithmic in its length.

use strandlog_index::Head;
use strandlog_model::{Error, Offset, Result, TopicId, Version};

use crate::shard::Parts;

impl Parts {
    /// The offset of a version that the key is known to have.
    pub(crate) async fn offset_of(
        &self,
        topic: TopicId,
        key: &[u8],
        version: Version,
    ) -> Result<Offset> {
        match self.index.history(topic, key, version, 1).await?.first() {
            Some(&(found, offset)) if found == version => Ok(offset),
            _ => {
                let key = String::from_utf8_lossy(key);
                Err(Error::damaged(format!("the index lacks version {version} of {key}")))
            }
        }
    }

    /// The first version from `low` on whose offset has `reached`, which must
    /// then hold for all later ones too. It is past the head if there is none.
    pub(crate) async fn first_version(
        &self,
        topic: TopicId,
        key: &[u8],
        (mut low, head): (Version, Head),
        reached: impl Fn(Offset) -> bool,
    ) -> Result<Version> {
        if !reached(head.offset) {
            return Ok(head.version.next());
        }
        let mut high = head.version;
        while low < high {
            let middle = Version(low.0.midpoint(high.0));
            if reached(self.offset_of(topic, key, middle).await?) {
                high = middle;
            } else {
                low = middle.next();
            }
        }
        Ok(high)
    }

    /// The key's newest record below `end`. The index also knows those that are not visible yet.
    pub(crate) async fn newest_below(
        &self,
        topic: TopicId,
        key: &[u8],
        head: Head,
        end: Offset,
    ) -> Result<Option<(Version, Offset)>> {
        if head.offset < end {
            return Ok(Some((head.version, head.offset)));
        }
        // No more versions than offsets lie between the end and the head.
        let low = Version(head.version.0.saturating_sub(head.offset.0 - end.0).max(1));
        match self.first_version(topic, key, (low, head), |offset| offset >= end).await?.0 - 1 {
            0 => Ok(None),
            version => {
                Ok(Some((Version(version), self.offset_of(topic, key, Version(version)).await?)))
            }
        }
    }
}
