//! Which shard owns a key. The hash and the ranges are part of the format.

use crate::ShardId;

/// XXH3-64 of a key's bytes, with seed 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// Hashes a whole key, topic included.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// The owner among `shards` equal ranges of hashes.
    #[inline]
    pub fn shard(self, shards: u16) -> ShardId {
        ShardId(((u128::from(self.0) * u128::from(shards)) >> 64) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_xxh3_and_the_ranges_are_contiguous() {
        assert_eq!(KeyHash::of(b"").0, 0x2d06_8005_38d3_94c2);
        let owners = [0, u64::MAX / 3 - 1, u64::MAX / 2, u64::MAX].map(|h| KeyHash(h).shard(3).0);
        assert_eq!(owners, [0, 0, 1, 2]);
    }
}
