//! Administration. The catalog is asked through one shard, and reports are added up over all.

mod cluster;
mod extensions;
mod extents;
mod groups;
mod keys;
mod schemas;
mod stuck;
mod tables;
mod tenants;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use strandlog_model::report::Stats;
use strandlog_model::{Error, Result, check_name};
use strandlog_wire::call::{PAGE, Request};

pub use stuck::StuckKeys;

use crate::Client;

impl Client {
    /// The server's counters and gauges. A tenant's token gets only figures of its own.
    ///
    /// Those of a cluster are added up over the nodes that have a shard.
    pub async fn stats(&self) -> Result<Stats> {
        let (parts, mut sum) = (self.shard_stats().await?, Stats::default());
        parts.iter().for_each(|part| sum.add(part));
        let nodes: BTreeMap<_, _> = parts.iter().map(|part| (&part.node, &part.process)).collect();
        sum.process.clear();
        for (name, figure) in nodes.into_values().flatten() {
            let all = sum.process.entry(name.clone()).or_default();
            *all = all.saturating_add(*figure);
        }
        Ok(sum)
    }

    /// Each shard's own counters and gauges.
    pub async fn shard_stats(&self) -> Result<Vec<Stats>> {
        self.hub().call_each(Request::Stats {}).await
    }

    /// Returns once all that the server has acknowledged so far is in its object store:
    /// records, acks, topics and groups. It does not wait for this client's unanswered appends.
    pub async fn flush_to_store(&self) -> Result<()> {
        self.hub().call_each::<()>(Request::Flush {}).await.map(drop)
    }

    async fn ask_catalog<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.hub().ask_catalog(request).await
    }

    async fn add_up<T: DeserializeOwned + Default>(
        &self,
        request: Request,
        add: fn(&mut T, &T),
    ) -> Result<T> {
        let mut sum = T::default();
        self.hub().call_each(request).await?.iter().for_each(|part| add(&mut sum, part));
        Ok(sum)
    }

    /// Gathers the pages of a listing that is sorted by `name`.
    async fn list<T: DeserializeOwned>(
        &self,
        page_after: fn(String) -> Request,
        name: fn(&T) -> &str,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let after = all.last().map_or("", name).to_owned();
            let page: Vec<T> = self.ask_catalog(page_after(after)).await?;
            let last = page.len() < PAGE;
            all.extend(page);
            if last {
                return Ok(all);
            }
        }
    }
}

/// Checks a name here, since a long one would not fit a call's frame.
pub(crate) fn checked(what: &str, name: &str) -> Result<String> {
    check_name(what, name).map(|()| name.to_owned())
}

/// The same for the name that a page follows, which is empty for the first.
fn checked_start(what: &str, after: &str) -> Result<String> {
    if after.is_empty() { Ok(String::new()) } else { checked(what, after) }
}

/// Checks the size of a file here, for the same reason.
fn checked_file(what: &str, file: &[u8], limit: usize) -> Result<Arc<[u8]>> {
    match file.len() {
        len if len > limit => {
            Err(Error::bad_input(format!("the {what} is {len} bytes; the limit is {limit} bytes")))
        }
        _ => Ok(file.into()),
    }
}
