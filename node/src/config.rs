//! A server's settings, and the checks on them.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use strandlog_engine::{Budget, Tiering};
use strandlog_model::codec::Coding;
use strandlog_model::{Error, Result, limits};

use crate::Extensions;
use crate::certificate::Certificate;

const MIB: u64 = 1 << 20;
/// What `--local-disk` keeps for the files beside the shards' directories.
const SMALL_FILES: u64 = MIB;

/// How to run a server. Start from [`Config::default`], which needs no change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The data directory, which is made if it is missing.
    pub data: PathBuf,
    /// The address to listen on. Port 0 picks a free one.
    pub listen: String,
    /// The shards of a new directory; by default one for each core that the memory allows.
    /// A new cluster gets four for each core, rounded up to a multiple of 12.
    pub shards: Option<u16>,
    /// The cores to run on; by default all that the process may use.
    pub cores: Option<Vec<usize>>,
    /// How long an idle core polls before it sleeps.
    pub spin: Option<Duration>,
    /// The bytes of memory that all shards share.
    pub memory: u64,
    /// The size at which a segment of the log ends.
    pub segment_size: u64,
    /// Has every client show a token. The first is written to `admin.token` in the data directory.
    pub auth: bool,
    /// The server's certificate and its chain, in PEM. With it, every connection has to use TLS.
    pub tls_cert: Option<PathBuf>,
    /// That certificate's key, in PEM.
    pub tls_key: Option<PathBuf>,
    /// The address for HTTP: records, the console, metrics and probes.
    pub http: Option<String>,
    /// The names that it may also be reached by, each perhaps with a port, as behind a proxy.
    pub http_hosts: Vec<String>,
    /// The address for Kafka clients.
    pub kafka: Option<String>,
    /// The `HOST:PORT` that they are told to connect to; by default, the one that each has reached.
    pub kafka_advertise: Option<String>,
    /// Allows listening beyond loopback without tokens and TLS.
    pub insecure: bool,
    /// The object store: `s3://`, `gs://`, `az://` or `file://`. Its credentials come from the environment.
    pub store: Option<String>,
    /// The bytes of the local disk that all shards share. Without it, no file is evicted.
    pub local_disk: Option<u64>,
    /// How long what has been acknowledged may wait for its upload.
    pub upload_after: Duration,
    /// Lets an empty data directory be filled from the store, which fences its former owner.
    pub restore: bool,
    /// The file with the keys that encrypt every file and object.
    pub key_file: Option<PathBuf>,
    /// A codec of the embedding program, in place of that encryption.
    pub codec: Coding,
    /// The hooks, filters, folds and sinks that topics, reads, groups and tables can name.
    pub extensions: Extensions,
    /// The cluster that it is a node of, if any.
    pub cluster: ClusterConfig,
}

/// How to be a node of a cluster. The default is not to be one.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// The cluster's etcd: `http(s)://[USER:PASSWORD@]HOST:PORT[/NAME]`, or several with commas
    /// between them. It needs [`Config::store`].
    pub etcd: Option<String>,
    /// The `HOST:PORT` at which clients and other nodes reach this one; by default where it listens.
    pub advertise: Option<String>,
    /// How long a silent node keeps its shards; by default 10 s.
    pub lease: Option<Duration>,
    /// The most shards that this node takes; by default as many as its memory and disk allow.
    pub max_shards: Option<u16>,
    /// With TLS, the certificates that vouch for the other nodes; by default [`Config::tls_cert`].
    pub tls_ca: Option<PathBuf>,
    /// The certificates that vouch for etcd, in PEM.
    pub etcd_ca: Option<PathBuf>,
    /// The certificate that this node shows etcd, in PEM.
    pub etcd_cert: Option<PathBuf>,
    /// That certificate's key, in PEM.
    pub etcd_key: Option<PathBuf>,
}

impl fmt::Debug for ClusterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The URL may hold a password.
        f.debug_struct("ClusterConfig")
            .field("etcd", &self.etcd.as_ref().map(|_| ".."))
            .field("advertise", &self.advertise)
            .field("lease", &self.lease)
            .field("max_shards", &self.max_shards)
            .finish_non_exhaustive()
    }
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
            auth: false,
            tls_cert: None,
            tls_key: None,
            http: None,
            http_hosts: Vec::new(),
            kafka: None,
            kafka_advertise: None,
            insecure: false,
            store: None,
            local_disk: None,
            upload_after: Duration::from_secs(10),
            restore: false,
            key_file: None,
            codec: Coding::PLAIN,
            extensions: Extensions::default(),
            cluster: ClusterConfig::default(),
        }
    }
}

impl Config {
    /// The address in `text`, which `flag` has given, if it is safe to listen on.
    pub(crate) fn address(&self, flag: &str, text: &str) -> Result<SocketAddr> {
        let found = text.to_socket_addrs().ok().and_then(|it| it.min_by_key(SocketAddr::is_ipv6));
        let address = found.ok_or_else(|| {
            Error::bad_input(format!(
                "{flag} {text:?} is no address; write one like 127.0.0.1:7420"
            ))
        })?;
        let (danger, cure) = match (self.auth, self.tls_cert.is_some()) {
            _ if address.ip().to_canonical().is_loopback() || self.insecure => return Ok(address),
            (true, true) => return Ok(address),
            (true, false) => ("send tokens and records unencrypted", "--tls-cert and --tls-key"),
            (false, true) => ("give anybody on the network full access", "--auth"),
            (false, false) => (
                "give anybody on the network full access, unencrypted",
                "--auth, --tls-cert and --tls-key",
            ),
        };
        Err(Error::bad_input(format!(
            "listening on {address} would {danger}; add {cure}, listen on 127.0.0.1, \
             or add --insecure if the network is trusted"
        )))
    }

    pub(crate) fn certificate(&self) -> Result<Option<Certificate>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(chain), Some(key)) => Certificate::watch(chain, key).map(Some),
            (None, None) => Ok(None),
            _ => Err(Error::bad_input("TLS needs both --tls-cert and --tls-key")),
        }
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
        let roomy = self.local_disk.map_or(u64::MAX, |it| (it / Tiering::LEAST_LOCAL_BYTES).max(1));
        let shards = self.shards.unwrap_or(affordable.min(roomy).min(cores as u64) as u16);
        check_count("--shards", shards)?;
        self.check_fits(shards).map(|()| shards)
    }

    /// Checks that it can run a directory of `shards` shards.
    pub(crate) fn check_fits(&self, shards: u16) -> Result<()> {
        if let Some(wanted) = self.shards.filter(|&wanted| wanted != shards) {
            return Err(Error::bad_input(format!(
                "{} was made with {shards} shards, and that cannot change to {wanted}; leave --shards out",
                self.data.display(),
            )));
        }
        self.check_room(shards)
    }

    /// Checks that its disk and its memory hold `shards` open shards.
    pub(crate) fn check_room(&self, shards: u16) -> Result<()> {
        let least = Tiering::LEAST_LOCAL_BYTES * u64::from(shards);
        if self.local_disk.is_some_and(|bytes| bytes < least) {
            let (each, least) = (Tiering::LEAST_LOCAL_BYTES / MIB, least / MIB);
            return Err(Error::bad_input(format!(
                "--local-disk is too small: a shard needs {each}MiB, so give at least {least}MiB for {shards}"
            )));
        }
        self.budget(shards).map(drop)
    }

    pub(crate) fn check_store(&self) -> Result<()> {
        let needy = [("--local-disk", self.local_disk.is_some()), ("--restore", self.restore)];
        if let Some((flag, _)) = needy.iter().find(|(_, is_set)| *is_set && self.store.is_none()) {
            return Err(Error::bad_input(format!("{flag} needs --store")));
        }
        match self.upload_after <= limits::DURATION {
            true => Ok(()),
            false => Err(Error::bad_input("--upload-after must be at most 100 years")),
        }
    }

    /// Checks that the flags of a cluster are given only with what they need.
    pub(crate) fn check_cluster(&self) -> Result<()> {
        let cluster = &self.cluster;
        let needy = [
            ("--advertise", cluster.advertise.is_some()),
            ("--lease", cluster.lease.is_some()),
            ("--max-shards", cluster.max_shards.is_some()),
            ("--etcd-ca", cluster.etcd_ca.is_some()),
            ("--etcd-cert", cluster.etcd_cert.is_some()),
            ("--etcd-key", cluster.etcd_key.is_some()),
        ];
        let message = match (&cluster.etcd, needy.iter().find(|(_, is_set)| *is_set)) {
            (None, None) => return Ok(()),
            (None, Some((flag, _))) => &format!("{flag} is for a cluster, and needs --etcd"),
            _ if self.store.is_none() => {
                "--etcd needs --store, since a cluster keeps its data in an object store"
            }
            _ if self.restore => {
                "--restore takes a store for a single server; a node with --etcd needs none, \
                 so leave one of them out"
            }
            _ => return Ok(()),
        };
        Err(Error::bad_input(message))
    }

    /// Each shard's part of the local disk.
    pub(crate) fn local_bytes(&self, shards: u16) -> Option<u64> {
        self.local_disk.map(|bytes| bytes.saturating_sub(SMALL_FILES) / u64::from(shards))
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

/// Checks a number of shards that `flag` has given.
pub(crate) fn check_count(flag: &str, shards: u16) -> Result<()> {
    if (1..=limits::SHARDS).contains(&shards.into()) {
        return Ok(());
    }
    Err(Error::bad_input(format!("{flag} is {shards}; it must be from 1 to {}", limits::SHARDS)))
}
