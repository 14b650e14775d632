//! What the store lacks of each topic. The log's maps tell, so appends keep no count for it.

use strandlog_model::Offset;
use strandlog_model::report::Unstored;

use crate::Shard;
use crate::topic::Topic;

impl Shard {
    /// Notes how far the store has each topic, before maps that tell it leave the memory.
    pub(crate) fn note_stored_ends(&self) {
        if self.files.tier.is_some() {
            for topic in self.topics.borrow().values() {
                self.log.stored_end(topic).into_iter().for_each(|end| topic.stored.set(end));
            }
        }
    }

    /// The visible records of `topic` that the store lacks, if there is a store. After a start,
    /// or while uploads lag behind checkpoints, it may count some that the store has.
    pub(crate) fn unstored(&self, topic: &Topic) -> Option<Unstored> {
        let tier = self.files.tier.as_ref()?;
        let stored = self.log.stored_end(topic).unwrap_or_else(|| {
            let topics = &tier.published.borrow().checkpoint.moment.topics;
            let published = topics.iter().find(|it| it.0 == topic.id).map_or(Offset(0), |it| it.1);
            published.max(topic.stored.get())
        });
        let (mut unstored, now) = (Unstored::default(), self.runtime().uptime());
        unstored.records = topic.visible().0.saturating_sub(stored.0);
        if unstored.records > 0 {
            let mean = topic.bytes.get() as f64 / topic.next.get().0 as f64;
            unstored.bytes = (mean * unstored.records as f64).round() as u64;
            unstored.age = now.saturating_sub(self.log.upload.behind_since().unwrap_or(now));
        }
        Some(unstored)
    }
}
