//! One shard's part of a read, a frame at a time, for callers who pass records on as bytes.

use std::sync::Arc;

use strandlog_model::{Gap, Position, Result, Selection, ShardId};
use tokio::sync::Notify;

use super::feed::{Feed, Source};
use crate::Client;

/// Gives one shard's records in offset order, and goes on across lost connections.
#[derive(Debug)]
pub struct ShardReader {
    feed: Feed,
    bell: Arc<Notify>,
}

/// The next part of a [`ShardReader`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Records end to end, for [`Stored::each`](crate::Stored::each). There may be none.
    pub records: Arc<[u8]>,
    /// In place of records: those that the read had to pass over.
    pub gap: Option<Gap>,
    /// Where the read stands after this.
    pub position: Position,
    /// No page follows.
    pub is_last: bool,
}

impl Client {
    /// Begins to read what `shard` has of `selection`, from the start or `from` a position.
    ///
    /// It fetches `window` bytes ahead of the pages that were taken, and at most one page more.
    pub fn read_shard(
        &self,
        shard: ShardId,
        selection: Selection,
        from: Option<Position>,
        window: u32,
    ) -> Result<ShardReader> {
        selection.check()?;
        let (shard, bell) = (self.known_shard(shard)?, Arc::new(Notify::new()));
        let feed = Feed::open(self, shard, Source::Records(selection), from, window.max(1), &bell);
        Ok(ShardReader { feed, bell })
    }
}

impl ShardReader {
    /// The next page, if it has come. After an error or the last page, none does.
    pub fn try_next(&mut self) -> Result<Option<Page>> {
        Ok(self.feed.take_part()?.map(|part| Page {
            records: part.records,
            gap: part.gap.map(|gap| *gap),
            position: part.position,
            is_last: part.end,
        }))
    }

    /// Waits until [`ShardReader::try_next`], which has given `None`, is worth another call.
    pub async fn changed(&self) {
        self.bell.notified().await;
    }

    /// Waits for the next page. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Page>> {
        while !self.feed.ended {
            if let Some(page) = self.try_next()? {
                return Ok(Some(page));
            }
            self.changed().await;
        }
        Ok(None)
    }

    /// Fetches `bytes` further ahead from now on.
    pub fn widen(&mut self, bytes: u32) {
        self.feed.widen(bytes);
    }
}
