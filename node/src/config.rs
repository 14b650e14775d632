//! A server's settings, and the checks on them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use strandlog_engine::Budget;
use strandlog_model::{Error, Result, limits};

const MIB: u64 = 1 << 20;

/// How to run a server. Start from [`Config::default`], which needs no change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The data directory, which is made if it is missing.
    pub data: PathBuf,
    /// The address to listen on. Port 0 picks a free one.
    pub listen: String,
    /// The shards of a new directory; by default one for each core that the memory allows.
    pub shards: Option<u16>,
    /// The cores to run on; by default all that the process may use.
    pub cores: Option<Vec<usize>>,
    /// How long an idle core polls before it sleeps.
    pub spin: Option<Duration>,
    /// The bytes of memory that all shards share.
    pub memory: u64,
    /// The size at which a segment of the log ends.
    pub segment_size: u64,
    /// Allows listening beyond loopback, where anybody who can connect has full access.
    pub insecure: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "strandlog-data".into(),
            listen: "127.0.0.1:7420".to_owned(),
            shards: None,
            cores: None,
            spin: None,
            memory: 1024 * MIB,
            segment_size: 64 * MIB,
            insecure: false,
        }
    }
}

impl Config {
    pub(crate) fn address(&self) -> Result<SocketAddr> {
        let found = self
            .listen
            .to_socket_addrs()
            .ok()
            .and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        let address = found.ok_or_else(|| {
            Error::bad_input(format!(
                "--listen {:?} is no address; write one like 127.0.0.1:7420",
                self.listen
            ))
        })?;
        if !address.ip().to_canonical().is_loopback() && !self.insecure {
            return Err(Error::bad_input(format!(
                "listening on {address} would give anybody on the network full access, unencrypted; \
                 listen on 127.0.0.1, or add --insecure if the network is trusted"
            )));
        }
        Ok(address)
    }

    pub(crate) fn cores(&self) -> Result<Vec<usize>> {
        let allowed = strandlog_server::allowed_cores()?;
        let Some(cores) = &self.cores else { return Ok(allowed) };
        let is_bad =
            |(at, core): (usize, &usize)| !allowed.contains(core) || cores[..at].contains(core);
        if cores.is_empty() || cores.iter().enumerate().any(is_bad) {
            let message = format!(
                "--cores must name some of the cores {allowed:?}, each once, not {cores:?}"
            );
            return Err(Error::bad_input(message));
        }
        Ok(cores.clone())
    }

    pub(crate) fn segment_bytes(&self) -> Result<u32> {
        if !(1_000_000..=1024 * MIB).contains(&self.segment_size) {
            let message = format!(
                "--segment-size is {} bytes; it must be from 1MB to 1GiB",
                self.segment_size
            );
            return Err(Error::bad_input(message));
        }
        Ok(self.segment_size.next_multiple_of(4096) as u32)
    }

    /// The shards that a new directory gets.
    pub(crate) fn new_shards(&self, cores: usize) -> Result<u16> {
        let affordable = (self.memory / Budget::COMFORTABLE as u64).clamp(1, limits::SHARDS as u64);
        let shards = self.shards.unwrap_or(affordable.min(cores as u64) as u16);
        if !(1..=limits::SHARDS).contains(&shards.into()) {
            return Err(Error::bad_input(format!(
                "--shards is {shards}; it must be from 1 to {}",
                limits::SHARDS
            )));
        }
        self.budget(shards).map(|_| shards)
    }

    /// Each shard's part of the memory.
    pub(crate) fn budget(&self, shards: u16) -> Result<Budget> {
        let least = Budget::LEAST as u64 * u64::from(shards);
        if self.memory < least {
            let (each, least) = (Budget::LEAST as u64 / MIB, least / MIB);
            return Err(Error::bad_input(format!(
                "--memory is too small: a shard needs {each}MiB, so give at least {least}MiB for {shards}"
            )));
        }
        Ok(Budget::of(usize::try_from(self.memory / u64::from(shards)).unwrap_or(usize::MAX)))
    }
}
