//! A group's stuck keys, merged from each shard's pages.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::Stream;
use strandlog_model::report::KeyStatus;
use strandlog_model::{Offset, Result};
use strandlog_wire::call::{Request, Stuck};

use super::checked;
use crate::Client;

/// The keys that are not flowing in a group, oldest first. It holds one page a shard.
#[derive(Debug)]
pub struct StuckKeys {
    client: Client,
    group: String,
    older_than: Option<Duration>,
    shards: Vec<Page>,
}

#[derive(Clone, Debug)]
struct Page {
    keys: VecDeque<KeyStatus>,
    next: Option<Offset>,
}

impl Client {
    /// Lists the keys of `group` that are waiting or blocked, and with
    /// `older_than` also those that have been in flight for that long.
    pub async fn stuck_keys(&self, group: &str, older_than: Option<Duration>) -> Result<StuckKeys> {
        let first = Page { keys: VecDeque::new(), next: Some(Offset(0)) };
        let mut stuck = StuckKeys {
            client: self.clone(),
            group: checked("group", group)?,
            older_than,
            shards: vec![first; self.shards().into()],
        };
        stuck.fill().await?;
        Ok(stuck)
    }
}

impl StuckKeys {
    /// The next key, or `None` after the last. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<KeyStatus>> {
        self.fill().await?;
        let pages = self.shards.iter_mut().filter(|page| !page.keys.is_empty());
        Ok(pages.min_by_key(|page| page.keys[0].time).and_then(|page| page.keys.pop_front()))
    }

    /// All the remaining keys.
    pub async fn collect(mut self) -> Result<Vec<KeyStatus>> {
        let mut keys = Vec::new();
        while let Some(key) = self.next().await? {
            keys.push(key);
        }
        Ok(keys)
    }

    /// The remaining keys as a stream, which ends after an error.
    pub fn into_stream(self) -> impl Stream<Item = Result<KeyStatus>> + Send + Unpin {
        Box::pin(futures_util::stream::try_unfold(self, |mut keys| async {
            Ok(keys.next().await?.map(|key| (key, keys)))
        }))
    }

    async fn fill(&mut self) -> Result<()> {
        let hub = self.client.hub();
        for (shard, page) in hub.shards().zip(&mut self.shards) {
            while let Some(from) = page.next.filter(|_| page.keys.is_empty()) {
                let (name, older_than) = (self.group.clone(), self.older_than);
                let Stuck { keys, next } =
                    hub.call(shard, Request::StuckKeys { name, from, older_than }).await?;
                *page = Page { keys: keys.into(), next };
            }
        }
        Ok(())
    }
}
