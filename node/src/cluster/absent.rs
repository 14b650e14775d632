//! What stands for the cluster in a build without it.

use std::net::{SocketAddr, TcpListener};

use strandlog_model::{Error, ErrorKind, Result};

use crate::Config;
use crate::coding::Keys;
use crate::site::{Site, Started};

/// No configuration gets past the first step, so there is never one of these.
pub(crate) enum Wanted {}
pub(crate) type Joined = Wanted;

impl Wanted {
    pub fn by(config: &Config, _: SocketAddr) -> Result<Option<Self>> {
        if config.cluster.etcd.is_none() {
            return Ok(None);
        }
        let message = "this build cannot be a node of a cluster; use one with the feature cluster";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn start(
        self,
        _: &Site,
        _: TcpListener,
        _: (SocketAddr, Option<SocketAddr>, Option<SocketAddr>),
        _: Option<Keys>,
    ) -> Result<(Started, Joined)> {
        match self {}
    }

    pub fn hand_over(&self) {
        match *self {}
    }

    pub fn leave(self) -> Result<()> {
        match self {}
    }
}
