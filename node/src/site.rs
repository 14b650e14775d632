//! What a server is started with, whether it runs alone or in a cluster.

use std::sync::Arc;

use rustls::ServerConfig;
use strandlog_engine::catalog::Catalog;
use strandlog_model::Result;
use strandlog_server::{Remote, Server, Settings};

use crate::directory::{Directory, Identity};
use crate::{Config, tables};

/// A checked configuration, and what has been set up for it so far.
#[derive(Clone)]
pub(crate) struct Site<'a> {
    pub config: &'a Config,
    pub directory: &'a Directory,
    pub cores: Vec<usize>,
    pub segment_bytes: u32,
    pub tables: Arc<tables::Keeper>,
    pub auth: bool,
    pub tls: Option<Arc<ServerConfig>>,
    /// The files and sockets that the gateways may have open.
    pub other_files: usize,
}

/// A running server, and what its log says of it.
pub(crate) struct Started {
    pub server: Server,
    pub shards: u16,
    pub cores: Vec<usize>,
}

impl Site<'_> {
    /// The settings of a server that has up to `open` of the shards of `identity` at a time.
    pub fn settings(
        &self,
        identity: &Identity,
        open: u16,
        remote: Option<Arc<dyn Remote>>,
    ) -> Result<Settings> {
        Ok(Settings {
            identity: identity.name.clone(),
            shards: (0..identity.shards).map(|shard| self.directory.shard(shard)).collect(),
            cores: self.cores.iter().copied().take(open.into()).collect(),
            spin: self.config.spin.filter(|spin| !spin.is_zero()),
            budget: self.config.budget(open)?,
            segment_bytes: self.segment_bytes,
            coding: self.directory.coding.clone(),
            remote,
            loader: Arc::new(self.config.extensions.clone()),
            tables: self.tables.clone(),
            auth: self.auth,
            tls: self.tls.clone(),
            other_files: self.other_files,
        })
    }

    pub fn warn_of_idle_tokens(&self, catalog: &Catalog) {
        if !self.auth && catalog.tokens.after(None, None).next().is_some() {
            tracing::warn!(
                "there are tokens, and without --auth a client needs none to be an admin"
            );
        }
    }
}
