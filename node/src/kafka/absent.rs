//! What stands for the Kafka gateway in a build without it.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::Handle;

use crate::Config;

/// No configuration gets past the first step, so there is never one of these.
pub(crate) enum Wanted {}
pub(crate) type Bound = Wanted;
pub(crate) type Running = Wanted;

impl Wanted {
    pub fn by(config: &Config) -> Result<Option<Self>> {
        if config.kafka.is_none() && config.kafka_advertise.is_none() {
            return Ok(None);
        }
        let message = "this build has no Kafka gateway; use one with the feature kafka";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn bind(self, _: Option<Arc<ServerConfig>>) -> Result<Bound> {
        match self {}
    }

    pub fn open_files(&self) -> usize {
        match *self {}
    }

    pub fn start(self, _: Handle) -> Result<Running> {
        match self {}
    }

    pub fn stop(self) {
        match self {}
    }

    pub fn address(&self) -> SocketAddr {
        match *self {}
    }
}
