//! Where a topic's offsets begin and end on this shard, for readers who keep offsets themselves.

use strandlog_model::report::Extent;
use strandlog_model::{Epoch, Error, ErrorKind, Offset, Result, TenantId};

use crate::Shard;

impl Shard {
    /// Its present epoch.
    pub fn epoch(&self) -> Epoch {
        self.log.epoch.get()
    }

    /// The offsets of the topic `name`. With an `epoch`, they end where that did.
    pub async fn extent(
        &self,
        tenant: TenantId,
        name: &str,
        epoch: Option<Epoch>,
    ) -> Result<Extent> {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no topic {name:?}"));
        let topic = self.topic(tenant, name).ok_or_else(missing)?;
        let next = match epoch.filter(|&epoch| epoch != self.epoch()) {
            Some(epoch) => topic.unless_deleted(self.end_of_epoch(topic.id, epoch).await)?,
            None => topic.visible(),
        };
        let first = self.remains.set(topic.id, |it| &it.retained).first_from(Offset(0));
        Ok(Extent::new(topic.id, self.epoch(), first.min(next)..next))
    }
}
