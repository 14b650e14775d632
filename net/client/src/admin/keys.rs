//! Calls on one key.

use strandlog_model::report::{Deletion, KeyStart};
use strandlog_model::{Key, KeyHash, Result, ShardId};
use strandlog_wire::call::Request;

use crate::Client;

impl Client {
    /// Removes all records of `key` and its snapshot, for readers and for groups.
    ///
    /// The key's next version follows its last, until its topic's `forget_after` has passed.
    /// A key without records is no error.
    pub async fn delete(&self, key: impl AsRef<str>) -> Result<Deletion> {
        let key = Key::new(key.as_ref())?;
        self.hub().call(self.shard_of(&key).await?, Request::DeleteKey { key }).await
    }

    /// Says which of the first versions of `key` are gone, and whether a delete took them.
    pub async fn key_start(&self, key: impl AsRef<str>) -> Result<KeyStart> {
        let key = Key::new(key.as_ref())?;
        self.hub().call(self.shard_of(&key).await?, Request::KeyStart { key }).await
    }

    pub(super) async fn shard_of(&self, key: &Key) -> Result<ShardId> {
        let (hash, shards) = (KeyHash::of(key.as_str().as_bytes()), self.shards());
        let topic = if shards > 1 { self.find_topic(key.topic()).await? } else { None };
        Ok(topic.map_or(hash.shard(shards), |topic| topic.shard_of(hash, shards)))
    }
}
