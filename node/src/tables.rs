//! Keeps the server's tables up to date, through its sinks.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use strandlog_model::sink::Sink;
use strandlog_model::{Error, Result, TableInfo, TableSettings, TableStatus, TenantId};
use strandlog_server::{Handle, Tables};

/// The sinks that this build comes with.
pub(crate) fn sinks() -> BTreeMap<String, Arc<dyn Sink>> {
    BTreeMap::new()
}

#[derive(Debug)]
pub(crate) struct Keeper;

impl Keeper {
    pub fn new(_sinks: BTreeMap<String, Arc<dyn Sink>>) -> Self {
        Self
    }

    /// Returns once no table is being written. The server still answers.
    pub fn stop(&self) {}
}

impl Tables for Keeper {
    fn check(&self, _: &str, _: TenantId, _: &TableSettings) -> BoxFuture<'static, Result<()>> {
        Box::pin(async { Err(Error::bad_input("this build has no sinks")) })
    }

    fn follow(&self, _: &Handle, _: Vec<Arc<TableInfo>>) {}

    fn status(&self, _: u32) -> TableStatus {
        TableStatus::default()
    }

    fn sync(&self, _: u32) -> BoxFuture<'static, Result<TableStatus>> {
        Box::pin(async { Err(Error::bad_input("this build has no sinks")) })
    }
}
