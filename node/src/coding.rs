//! The codec that a server's files and objects pass through.

use strandlog_model::Result;
use strandlog_model::codec::Coding;

use crate::Config;

impl Config {
    pub(crate) fn coding(&self) -> Result<Coding> {
        Ok(self.codec.clone())
    }
}
