//! Where a connection's consumer stands in each partition, between its Fetches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandlog_model::sync::lock;
use strandlog_model::{Offset, ShardId, TopicId};
use tokio::time::{Instant, sleep};

use super::Place;
use super::cursor::Cursor;

/// How long a read stays open with no Fetch, and a wide one with few records.
const IDLE: Duration = Duration::from_secs(10);
/// How long a place is known with no Fetch.
const MEMORY: Duration = Duration::from_secs(600);
/// The places that a connection keeps.
const PLACES: usize = 4096;

struct Entry {
    topic: TopicId,
    next: Offset,
    cursor: Option<Cursor>,
    used: Instant,
}

type Entries = Mutex<HashMap<(String, ShardId), Entry>>;

#[derive(Default)]
pub(crate) struct Shelf(OnceLock<Arc<Entries>>);

impl Shelf {
    fn entries(&self) -> &Entries {
        self.0.get_or_init(|| {
            let entries = Arc::default();
            tokio::spawn(tidy(Arc::downgrade(&entries)));
            entries
        })
    }

    /// The open read that stands at `next`, if there is one. It fails, once, if the consumer has
    /// that offset from a former topic of the same name.
    pub(super) fn take(
        &self,
        place: &Place<'_>,
        next: Offset,
    ) -> Result<Option<Cursor>, ResponseError> {
        let entry = lock(self.entries()).remove(&(place.topic.info.name.clone(), place.shard));
        match entry.filter(|entry| entry.next == next) {
            Some(entry) if entry.topic == place.extent.topic => Ok(entry.cursor.filter(|cursor| {
                cursor.epoch == place.extent.epoch
                    && cursor.idle_since().is_none_or(|since| since.elapsed() < IDLE)
            })),
            Some(_) if next > Offset(0) => Err(ResponseError::OffsetOutOfRange),
            _ => Ok(None),
        }
    }

    pub(super) fn put(&self, place: &Place<'_>, next: Offset, cursor: Option<Cursor>) {
        let mut entries = lock(self.entries());
        if entries.len() < PLACES || cursor.is_some() {
            let entry = Entry { topic: place.extent.topic, next, cursor, used: Instant::now() };
            entries.insert((place.topic.info.name.clone(), place.shard), entry);
        }
    }
}

/// Gives back what a consumer that has stopped fetching would hold until its connection closes.
async fn tidy(entries: Weak<Entries>) {
    loop {
        sleep(IDLE / 2).await;
        let Some(entries) = entries.upgrade() else { return };
        let mut room = 0..PLACES;
        lock(&entries).retain(|_, entry| {
            entry.cursor.take_if(|_| entry.used.elapsed() >= IDLE);
            entry.cursor.is_some() || (entry.used.elapsed() < MEMORY && room.next().is_some())
        });
    }
}
