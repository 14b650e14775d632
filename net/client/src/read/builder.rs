//! The terms of a read, and the choice of the shards that it needs.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use strandlog_model::{
    Clock, Error, KeyHash, Order, Pattern, Result, Selection, ShardId, Timestamp, Version,
};
use tokio::sync::Notify;

use super::feed::{self, Feed, Source};
use super::pace::Pace;
use super::{Cursor, Reader};
use crate::Client;

/// The credit of a conflating read. What was sent can no longer be left out.
const SMALL_WINDOW: u32 = 16 << 10;

/// The terms of a read. Await it to get the [`Reader`].
#[derive(Clone, Debug)]
#[must_use = "a read begins when it is awaited"]
pub struct ReadBuilder {
    client: Client,
    selection: Result<Selection>,
    after: Option<Cursor>,
    limit: Option<u64>,
    pace: Option<f64>,
    buffer: u32,
}

impl Client {
    /// Reads a key, or the keys that match a pattern such as `orders/*/42` or `orders/**`.
    ///
    /// ```no_run
    /// # async fn demo(client: strandlog_client::Client) -> strandlog_client::Result<()> {
    /// let mut prices = client.read("prices/**").last().follow().await?;
    /// while let Some(record) = prices.next().await? {
    ///     println!("{}: {:?}", record.key(), record.text());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn read(&self, pattern: impl AsRef<str>) -> ReadBuilder {
        let selection = Pattern::new(pattern.as_ref()).map(Selection::new);
        let (after, limit, pace) = (None, None, None);
        ReadBuilder { client: self.clone(), selection, after, limit, pace, buffer: u32::MAX }
    }
}

impl ReadBuilder {
    /// Leaves out each key's versions below `version`.
    pub fn from_version(self, version: impl Into<Version>) -> Self {
        self.select(|selection| selection.from_version = version.into())
    }

    /// Leaves out the records before `time`.
    pub fn since(self, time: impl Into<Timestamp>) -> Self {
        self.select(|selection| selection.since = Some(time.into()))
    }

    /// Leaves out the records at `time` and after it.
    pub fn until(self, time: impl Into<Timestamp>) -> Self {
        self.select(|selection| selection.until = Some(time.into()))
    }

    /// The clock of `since`, `until`, `pace` and the merging of shards. The default is the broker's.
    pub fn clock(self, clock: Clock) -> Self {
        self.select(|selection| selection.clock = clock)
    }

    /// Of history, gives only each key's newest record.
    pub fn last(self) -> Self {
        self.select(|selection| selection.last = true)
    }

    /// Goes on with live records, with no gap and no repeat, also across restarts
    /// of the server. The topic need not exist yet.
    pub fn follow(self) -> Self {
        self.select(|selection| selection.follow = true)
    }

    /// Lets a slow follower skip to each key's newest record. It needs `follow`.
    pub fn conflate(self) -> Self {
        self.select(|selection| selection.conflate = true)
    }

    /// Has the server leave out the records whose JSON value fails `test`, such as `price >= 78000`.
    /// If it is called again, all tests must hold.
    pub fn matching(self, test: impl Into<String>) -> Self {
        self.select(|selection| selection.tests.push(test.into()))
    }

    /// Has the server leave out the records that this extension does not keep.
    pub fn filter(self, extension: impl Into<String>) -> Self {
        self.select(|selection| selection.filter = Some(extension.into()))
    }

    /// Goes on where an earlier read with the same terms stood. `None` is the start.
    pub fn after(mut self, cursor: impl Into<Option<Cursor>>) -> Self {
        self.after = cursor.into();
        self
    }

    /// Ends after this many records.
    pub fn limit(mut self, records: u64) -> Self {
        self.limit = Some(records);
        self
    }

    /// Hands out history `factor` times as fast as it happened. Live records are not held.
    pub fn pace(mut self, factor: f64) -> Self {
        self.pace = Some(factor);
        self
    }

    /// Fetches fewer bytes ahead than the default of 4 MiB, but at least 16 KiB from each shard.
    pub fn buffer(mut self, bytes: u32) -> Self {
        self.buffer = bytes;
        self
    }

    fn select(mut self, change: impl FnOnce(&mut Selection)) -> Self {
        if let Ok(selection) = &mut self.selection {
            change(selection);
        }
        self
    }

    async fn open(self) -> Result<Reader> {
        let Self { client, selection, after, limit, pace, buffer } = self;
        let selection = selection?;
        selection.check()?;
        if let Some(factor) = pace.filter(|factor| factor.is_nan() || *factor <= 0.0) {
            return Err(Error::bad_input(format!("the pace is {factor}; it must be above 0")));
        }
        let start = Cursor::start(client.identity(), selection.pattern.topic(), client.shards());
        let cursor =
            after.map_or(Ok(start.clone()), |after| after.check(&start).map(|()| after))?;

        let only = sole_shard(&client, &selection).await?;
        // A shard that the cursor names is asked too, since only it can tell that it is lost.
        let shards: Vec<_> = (client.hub().shards().zip(cursor.positions.iter().copied()))
            .filter(|(shard, position)| {
                position.is_some() || only.is_none_or(|only| only == *shard)
            })
            .collect();
        let wanted = if selection.conflate { 0 } else { limit.unwrap_or(u64::MAX) };
        let share = (buffer / shards.len().max(1) as u32).max(SMALL_WINDOW);
        let most = feed::window(shards.len()).min(share);
        let window = wanted.saturating_mul(1024).clamp(SMALL_WINDOW.into(), most.into()) as u32;

        let bell = Arc::new(Notify::new());
        let open = |(shard, position)| {
            Feed::open(&client, shard, Source::Records(selection.clone()), position, window, &bell)
        };
        let mut feeds: Vec<_> = shards.into_iter().map(open).collect();
        // Once every shard has answered, what is appended later is not history.
        for feed in &mut feeds {
            while !feed.has_begun()? {
                bell.notified().await;
            }
        }
        Ok(Reader::new(feeds, bell, cursor, selection.clock, limit, pace.map(Pace::new)))
    }
}

/// The one shard that holds all of `selection`, if there is one.
async fn sole_shard(client: &Client, selection: &Selection) -> Result<Option<ShardId>> {
    // A followed topic may be yet to be made, or be given another order while it is empty.
    if selection.follow || client.shards() == 1 {
        return Ok(None);
    }
    let pattern = &selection.pattern;
    let topic = client.find_topic(pattern.topic()).await?;
    Ok(topic
        .filter(|topic| pattern.is_key() || topic.settings.order == Order::Total)
        .map(|topic| topic.shard_of(KeyHash::of(pattern.as_str().as_bytes()), client.shards())))
}

impl IntoFuture for ReadBuilder {
    type Output = Result<Reader>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}
