//! Makes a server a node of a cluster: etcd says which shards it has, and the store has all else.
//!
//! A start finds the cluster or [founds](founding) it, settles its [`keys`], and joins.
//! All that can refuse it comes before it writes to its directory or takes anything from another.

mod address;
mod catalog;
mod conversion;
mod founding;
mod keys;
mod pen;
mod roll;
mod room;
mod store;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use strandlog_cluster::{Etcd, EtcdTls, LEASES, Member, Settings};
use strandlog_model::cluster::Peering;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::{Handle, Server};
use strandlog_wire::tls;

use self::address::Advertised;
use self::catalog::ChainCatalog;
use self::founding::Applicant;
use self::store::SharedStore;
use crate::certificate::{private_key, read_pem};
use crate::coding::Keys;
use crate::site::{Site, Started};
use crate::{Config, admin_token};

const LEASE: Duration = Duration::from_secs(10);
/// The wait before another node is asked again.
const RETRY: Duration = Duration::from_millis(200);

/// The cluster that a configuration asks for.
pub(crate) struct Wanted {
    etcd: Etcd,
    store: String,
    advertised: Advertised,
    lease: Duration,
    tls_ca: Option<Vec<u8>>,
}

/// Dropping it leaves the cluster.
pub(crate) struct Joined(Member);

impl Wanted {
    /// `listen` is where the node is going to listen, perhaps with port 0.
    pub fn by(config: &Config, listen: SocketAddr) -> Result<Option<Self>> {
        let cluster = &config.cluster;
        let (Some(urls), Some(store)) = (&cluster.etcd, config.store.clone()) else {
            return Ok(None);
        };
        let advertised = Advertised::new(cluster.advertise.as_deref(), listen)?;
        let lease = cluster.lease.unwrap_or(LEASE);
        if !LEASES.contains(&lease) || lease.subsec_nanos() > 0 {
            let (least, most) = (LEASES.start(), LEASES.end());
            return Err(Error::bad_input(format!(
                "--lease is {lease:?}; it must be whole seconds from {least:?} to {most:?}"
            )));
        }
        room::check(config)?;
        let tls_ca = match (&config.tls_cert, &cluster.tls_ca) {
            // The variable may well be set for the commands that run beside it.
            (None, _) => None,
            (Some(_), Some(path)) => Some(certificates("--tls-ca", path)?),
            (Some(path), None) => Some(certificates("--tls-cert", path)?),
        };
        let ca = cluster.etcd_ca.as_ref().map(|it| certificates("--etcd-ca", it)).transpose()?;
        let identity = etcd_identity(cluster.etcd_cert.as_ref(), cluster.etcd_key.as_ref())?;
        let etcd = Etcd::connect(urls, &EtcdTls { ca, identity })?;
        Ok(Some(Self { etcd, store, advertised, lease, tls_ca }))
    }

    /// Serves `listener`, and returns once the node has joined.
    /// It is told the addresses of that, of the HTTP gateway and of the Kafka gateway.
    pub fn start(
        self,
        site: &Site,
        listener: TcpListener,
        (own, http, kafka): (SocketAddr, Option<SocketAddr>, Option<SocketAddr>),
        keys: Option<Keys>,
    ) -> Result<(Started, Joined)> {
        let (config, patience) = (site.config, 3 * self.lease);
        let address = self.advertised.node(own);
        let applicant = Applicant::new(site, &self.store, &address, self.tls_ca.clone())?;
        let (charter, founding, stored) = applicant.find_or_found(&self.etcd)?;
        let bucket = applicant.bucket.clone();
        store::check_conditional_puts(&bucket)?;

        let (era, max_shards) = (founding.era, room::max_shards(config, charter.shards)?);
        let kafka = kafka.map(|gateway| self.advertised.gateway(own, gateway));
        let settings = Settings {
            address: address.clone(),
            http: http.map(|gateway| self.advertised.gateway(own, gateway)),
            kafka: config.kafka_advertise.clone().or(kafka),
            lease: self.lease,
            max_shards,
            auth: config.auth,
            peering: Peering { secret: founding.secret.clone(), tls_ca: self.tls_ca },
            probe: store::probe(bucket.clone(), era),
        };
        let member = Member::new(self.etcd, charter, settings)?;
        let cluster = member.cluster();
        let peers = keys::Peers { cluster: &*cluster, own: &address, patience };
        let coding = keys::settle(&peers, &bucket, &site.directory.coding, keys.as_ref())?;
        applicant.enrol(&stored.identity, era)?;

        let bucket = bucket.with_coding(coding.clone());
        let remote = SharedStore::new(config, bucket.clone(), era, max_shards);
        let mut settings = site.settings(&stored.identity, max_shards, Some(Arc::new(remote)))?;
        settings.coding = coding.clone();
        site.warn_of_idle_tokens(&stored.catalog);
        let (shards, cores) = (stored.identity.shards, settings.cores.clone());
        if max_shards < shards && config.cluster.max_shards.is_none() {
            tracing::warn!(
                "--memory and --local-disk let this node take {max_shards} of the {shards} shards"
            );
        }
        let shared =
            Box::new(ChainCatalog::new(bucket.clone(), &stored, founding, coding.recodes()));
        let server = Server::start_in_cluster(
            settings,
            listener,
            stored.catalog,
            shared,
            cluster.clone(),
            max_shards,
        )?;
        keys::offer(&server.handle(), coding);
        // So that after a failure it leaves while the server still runs.
        let mut joined = Joined(member);
        joined.0.join(server.handle())?;
        tracing::info!(node = address, era, max_shards, "joined the cluster");
        if let Err(error) = roll::write(&bucket, &*cluster) {
            tracing::warn!("the store's list of nodes lacks this one: {error}");
        }
        if config.auth {
            ensure_token(site, &server.handle(), patience)?;
        }
        Ok((Started { server, shards, cores }, joined))
    }
}

impl Joined {
    /// Gives its shards to the other nodes, if there are any.
    pub fn hand_over(&self) {
        if let Err(error) = self.0.hand_over() {
            // It still uploads them when it leaves, and that decides how the stop ends.
            tracing::warn!("stopping before other nodes have this one's shards: {error}");
        }
    }

    /// Puts the shards that it still has in the store, and gives up its lease.
    pub fn leave(self) -> Result<()> {
        self.0.leave()
    }
}

/// A new token needs the lead, which may be moving, or dead with its lease still running.
fn ensure_token(site: &Site, server: &Handle, patience: Duration) -> Result<()> {
    use ErrorKind::{Fenced, OutcomeUnknown, TimedOut, Unavailable};
    let deadline = Instant::now() + patience;
    let passes = |kind| matches!(kind, Fenced | OutcomeUnknown | TimedOut | Unavailable);
    loop {
        match admin_token::ensure(site.directory, server) {
            Err(error) if passes(error.kind()) && Instant::now() < deadline => {
                std::thread::sleep(RETRY)
            }
            outcome => return outcome.map_err(|error| error.at("cannot make admin.token")),
        }
    }
}

/// The PEM file at `path`, which `flag` has named, if it has certificates.
fn certificates(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let (file, at) = (read_pem(flag, path)?, format!("{flag} {}", path.display()));
    tls::certificates(&file).map_err(|error| error.at(at))?;
    tls::plain_pem(&file)
}

fn etcd_identity(chain: Option<&PathBuf>, key: Option<&PathBuf>) -> Result<Option<Vec<u8>>> {
    let (chain, path) = match (chain, key) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (certificates("--etcd-cert", chain)?, key),
        _ => return Err(Error::bad_input("give both --etcd-cert and --etcd-key, or neither")),
    };
    let key = read_pem("--etcd-key", path)?;
    private_key(&key).map_err(|error| error.at(format_args!("--etcd-key {}", path.display())))?;
    Ok(Some([&chain[..], b"\n", &tls::plain_pem(&key)?].concat()))
}
