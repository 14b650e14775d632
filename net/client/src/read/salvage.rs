//! Finds where a read can go on whose cursor is lost.

use std::sync::Arc;

use strandlog_model::{ErrorKind, Offset, Pattern, Position, Result, Selection, ShardId};
use tokio::sync::Notify;

use super::Cursor;
use super::feed::{Feed, Source};
use crate::Client;

/// Why a cursor had to go back on one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setback {
    /// Its topic was deleted. It now stands at the start of any new topic of that name.
    TopicDeleted,
    /// A crash or a restore has taken records that it had passed. It now stands before
    /// those that were appended in their place.
    TailLost {
        /// Their shard.
        shard: ShardId,
        /// How many they were, whether or not they matched the pattern.
        records: u64,
    },
}

impl Client {
    /// Moves a `cursor` of `pattern` that fails with `CursorLost` back, just so far that a read
    /// gives every record that it has not passed, and none that it has.
    ///
    /// It gives the reasons, which are none if the cursor was good.
    pub async fn salvage(&self, pattern: &str, cursor: &mut Cursor) -> Result<Vec<Setback>> {
        let pattern = Pattern::new(pattern)?;
        cursor.check(&Cursor::start(self.identity(), pattern.topic(), self.shards()))?;
        let (mut positions, mut setbacks) = (cursor.positions.clone(), Vec::new());
        for (shard, place) in self.hub().shards().zip(&mut positions) {
            let Some(position) = *place else { continue };
            let holds = |next| self.resumes(&pattern, shard, Position { next, ..position });
            if holds(position.next).await? {
                continue;
            }
            // A shard takes every position of an epoch up to its end, and none beyond.
            let (mut good, mut bad) = (0, position.next.0);
            while bad - good > 1 {
                let middle = good.midpoint(bad);
                *if holds(Offset(middle)).await? { &mut good } else { &mut bad } = middle;
            }
            // Asked last, since the topic may be deleted during the search.
            if holds(Offset(good)).await? {
                *place = Some(Position { next: Offset(good), ..position });
                setbacks.push(Setback::TailLost { shard, records: position.next.0 - good });
            } else {
                *place = None;
                if !setbacks.contains(&Setback::TopicDeleted) {
                    setbacks.push(Setback::TopicDeleted);
                }
            }
        }
        cursor.positions = positions;
        Ok(setbacks)
    }

    async fn resumes(&self, pattern: &Pattern, shard: ShardId, position: Position) -> Result<bool> {
        let source = Source::Records(Selection::new(pattern.clone()));
        let bell = Arc::new(Notify::new());
        let mut feed = Feed::open(self, shard, source, Some(position), 1, &bell);
        loop {
            match feed.has_begun() {
                Ok(true) => return Ok(true),
                Ok(false) => bell.notified().await,
                Err(error) if error.kind() == ErrorKind::CursorLost => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }
}
