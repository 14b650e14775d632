//! Where a topic's offsets begin and end on one shard, and what a crash has done to them.

use strandlog_model::report::Extent;
use strandlog_model::{Epoch, Error, ErrorKind, Offset, Result, ShardId, TopicInfo};
use strandlog_wire::call::Request;

use super::checked;
use crate::Client;

impl Client {
    /// The present epoch of `shard`. Within one, no offset is given out twice.
    pub async fn epoch(&self, shard: ShardId) -> Result<Epoch> {
        self.hub().call(self.known_shard(shard)?, Request::Epoch {}).await
    }

    /// The offsets that `shard` has of `topic`, or `NotFound`.
    pub async fn extent(&self, topic: &str, shard: ShardId) -> Result<Extent> {
        let request = Request::Extent { topic: checked("topic", topic)?, epoch: None };
        self.hub().call(self.known_shard(shard)?, request).await
    }

    /// The offset below which a reader in `epoch` saw the records that `shard` has now. What it
    /// saw from there on, a crash has taken. It is `NotFound` if `topic` was deleted since.
    pub async fn end_of_epoch(
        &self,
        topic: &TopicInfo,
        shard: ShardId,
        epoch: Epoch,
    ) -> Result<Offset> {
        let request = Request::Extent { topic: topic.name.clone(), epoch: Some(epoch) };
        let extent: Extent = self.hub().call(self.known_shard(shard)?, request).await?;
        if extent.topic != topic.id {
            let message = format!("the topic {:?} was deleted", topic.name);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(extent.next)
    }

    /// Checks a shard that the user has named.
    pub(crate) fn known_shard(&self, shard: ShardId) -> Result<ShardId> {
        let shards = self.shards();
        (shard.0 < shards).then_some(shard).ok_or_else(|| {
            Error::bad_input(format!("there is no shard {shard}; the server has {shards}"))
        })
    }
}
