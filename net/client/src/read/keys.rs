//! Listing and counting keys.

use std::sync::Arc;

use futures_util::Stream;
use futures_util::future::try_join_all;
use strandlog_model::{Error, Gap, Offset, Pattern, Result, Timestamp, Version};
use strandlog_wire::call::{PAGE, Request};
use tokio::sync::Notify;

use super::feed::{self, Feed, Source};
use super::reader::with_rest;
use crate::{Client, Record};

/// A key, with the version and time of its newest record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The whole key.
    pub key: String,
    /// Its newest version.
    pub version: Version,
    /// That record's broker time.
    pub time: Timestamp,
}

/// The keys that match a pattern, sorted by their bytes.
///
/// Each gap in their topic comes first, as an error of the kind `Gap`; the next call goes on.
#[derive(Debug)]
pub struct Keys {
    feeds: Vec<Feed>,
    bell: Arc<Notify>,
    failure: Option<Error>,
}

impl Client {
    /// Lists the keys that match `pattern`. They are streamed, however many there are.
    pub async fn keys(&self, pattern: impl AsRef<str>) -> Result<Keys> {
        let pattern = Pattern::new(pattern.as_ref())?;
        self.keys_after(pattern, "", feed::window(self.shards().into())).await
    }

    pub(super) async fn keys_after(
        &self,
        pattern: Pattern,
        after: &str,
        window: u32,
    ) -> Result<Keys> {
        let bell = Arc::new(Notify::new());
        let open = |shard| {
            let source = Source::Keys { pattern: pattern.clone(), after: after.to_owned() };
            Feed::open(self, shard, source, None, window, &bell)
        };
        let mut keys = Keys { feeds: self.hub().shards().map(open).collect(), bell, failure: None };
        keys.fill().await?;
        Ok(keys)
    }

    /// Counts the keys that match `pattern`. Those that have only lost records do not count; see [`Client::gaps`].
    pub async fn count_keys(&self, pattern: impl AsRef<str>) -> Result<u64> {
        let pattern = Pattern::new(pattern.as_ref())?;
        let counts: Vec<u64> = self.hub().call_each(Request::CountKeys { pattern }).await?;
        Ok(counts.into_iter().fold(0, u64::saturating_add))
    }

    /// The gaps that repairs have left in `topic`, by shard and then by offset.
    pub async fn gaps(&self, topic: &str) -> Result<Vec<Gap>> {
        strandlog_model::check_name("topic", topic)?;
        let of_shard = async |shard| {
            let (mut gaps, mut from) = (Vec::new(), Offset(0));
            loop {
                let request = Request::ListGaps { topic: topic.to_owned(), from };
                let page: Vec<Gap> = self.hub().call(shard, request).await?;
                let next =
                    page.get(PAGE - 1).map(|last| last.offsets.end).filter(|&next| next > from);
                gaps.extend(page);
                let Some(next) = next else { return Ok::<_, Error>(gaps) };
                from = next;
            }
        };
        Ok(try_join_all(self.hub().shards().map(of_shard)).await?.concat())
    }
}

impl Keys {
    /// The next key, or `None` after the last. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<KeyInfo>> {
        self.fill().await?;
        if let Some(gap) = self.feeds.iter_mut().find_map(Feed::take_gap) {
            return Err(gap.into());
        }
        let first = (self.feeds.iter_mut().filter(|feed| feed.head().is_some()))
            .min_by(|a, b| a.head().map(Record::key_bytes).cmp(&b.head().map(Record::key_bytes)));
        Ok(first.and_then(Feed::take).map(|record| KeyInfo {
            key: record.key().to_owned(),
            version: record.version(),
            time: record.time(),
        }))
    }

    /// All the remaining keys; it fails at a gap.
    pub async fn collect(mut self) -> Result<Vec<KeyInfo>> {
        let mut keys = Vec::new();
        while let Some(key) = self.next().await? {
            keys.push(key);
        }
        Ok(keys)
    }

    /// The remaining keys as a stream, which ends after an error other than a gap.
    pub fn into_stream(self) -> impl Stream<Item = Result<KeyInfo>> + Send + Unpin {
        Box::pin(futures_util::stream::unfold(Some(self), |keys| async {
            let mut keys = keys?;
            Some(with_rest(keys.next().await.transpose()?, keys))
        }))
    }

    /// Leaves out the keys up to `last`.
    pub(super) fn jump(&mut self, last: &str) -> Result<()> {
        let jumped = self.feeds.iter_mut().try_for_each(|feed| feed.jump(last));
        jumped.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Waits until every shard's next key or gap is known.
    async fn fill(&mut self) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        for feed in &mut self.feeds {
            while feed.peek(true).inspect_err(|error| self.failure = Some(error.clone()))?.is_none()
                && !feed.ended
                && !feed.is_at_gap()
            {
                self.bell.notified().await;
            }
        }
        Ok(())
    }
}
