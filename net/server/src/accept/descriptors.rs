//! How the process's file descriptors are divided, so that sockets never take those of the shards.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use strandlog_model::{Error, Result, TenantId};
use strandlog_wire::tls::Tunnel;

use crate::Settings;

/// Sockets beyond the limit on connections, which are open only to be told so.
const REFUSALS: usize = 16;
/// Sockets that may be waiting for their preamble at once.
const GREETINGS: usize = 8192;
/// The same where each may be in a handshake of TLS, and a shard's that have shown no token yet.
const STRANGERS: usize = 1024;
/// In a cluster, the other nodes' connections to this one, which clients must not crowd out.
/// As many again are set aside for its own to them.
const PEERS: usize = 64;
/// What the process has open apart from its cores and shards.
const PER_PROCESS: usize = 24;
/// A core's rings, events and pipe.
const PER_CORE: usize = 12;
/// A shard's directory, and the files that it is writing.
const PER_SHARD: usize = 12;
/// With an object store, also its requests under way and the files that those read and write.
const PER_TIERED_SHARD: usize = 80;
/// Files that a shard keeps open for reading.
const READ_FILES: std::ops::RangeInclusive<usize> = 4..=strandlog_engine::host::READ_FILES;

pub(crate) struct Descriptors {
    limit: usize,
    /// The files that each shard may keep open for reading.
    pub read_files: usize,
    /// The connections that each shard may have which have not said hello.
    pub strangers: usize,
    most_greetings: usize,
    most_connections: usize,
    /// Beyond that, for peers.
    reserve: usize,
    connections: Arc<AtomicUsize>,
}

/// A socket that counts as a connection, for as long as its permit lasts.
pub(crate) struct Admitted(pub OwnedFd, pub Origin, pub Permit);

/// Where a socket comes from.
pub(crate) enum Origin {
    /// The port, with or without TLS.
    Port(Option<Box<Tunnel>>),
    /// This process, which vouches for a tenant or leaves that to a token.
    Process(Option<TenantId>),
}

/// So many of the descriptors for connections.
pub(crate) struct Permit(Arc<AtomicUsize>, usize);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Descriptors {
    /// A node of a cluster has `max_shards` at most, and a single server has them all.
    pub fn divide(settings: &Settings, max_shards: Option<u16>) -> Self {
        let shards = max_shards.map_or(settings.shards.len(), usize::from).max(1);
        let (cores, reserve) = (settings.cores.len(), max_shards.map_or(0, |_| PEERS));
        let per_shard = PER_SHARD + settings.remote.as_ref().map_or(0, |_| PER_TIERED_SHARD);
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let fixed = REFUSALS + PER_PROCESS + 2 * reserve + settings.other_files;
        let free = limit.saturating_sub(fixed + PER_CORE * cores + per_shard * shards);
        let read_files = (free / 2 / shards).clamp(*READ_FILES.start(), *READ_FILES.end());
        // One client must get in, however low the limit.
        let most_connections = free.saturating_sub(read_files * shards).max(shards);
        let strangers = match settings.auth {
            true => (most_connections / 4 / shards).clamp(1, STRANGERS),
            false => usize::MAX,
        };
        let most_greetings = if settings.tls.is_some() { STRANGERS } else { GREETINGS };
        let connections = Arc::default();
        Self {
            limit,
            read_files,
            strangers,
            most_greetings,
            most_connections,
            reserve,
            connections,
        }
    }

    /// How many sockets may be open that are not yet connections.
    pub(super) fn greetings(&self) -> usize {
        let free = self.most_connections.saturating_sub(self.connections.load(Relaxed));
        free.min(self.most_greetings) + REFUSALS
    }

    /// Counts one more connection, of which this process has so many `ends`.
    pub fn permit(&self, ends: usize) -> Result<Permit> {
        self.permit_within(ends, self.most_connections)
    }

    /// The same for one that may turn out to be a peer's.
    pub fn permit_for_lobby(&self) -> Result<Permit> {
        self.permit_within(1, self.most_connections.saturating_add(self.reserve))
    }

    /// Fails if connections have taken some of what is reserved for peers.
    pub fn check_unreserved(&self) -> Result<()> {
        self.permit(0).map(drop)
    }

    fn permit_within(&self, ends: usize, most: usize) -> Result<Permit> {
        let Self { limit, most_connections, .. } = *self;
        let more = |taken: usize| Some(taken + ends).filter(|&taken| taken <= most);
        if self.connections.fetch_update(Relaxed, Relaxed, more).is_err() {
            let message = format!(
                "the server has {most_connections} connections, all that its limit of {limit} open \
                 files allows; close some, or raise that with `ulimit -n` or systemd's LimitNOFILE"
            );
            return Err(Error::passing_limit(message));
        }
        Ok(Permit(self.connections.clone(), ends))
    }
}
