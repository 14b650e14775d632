//! Puts a Strandlog server together, for the command line and for programs that embed one.
//!
//! ```no_run
//! let mut config = strandlog_node::Config::default();
//! config.listen = "127.0.0.1:0".to_owned();
//! let node = strandlog_node::Node::start(config)?;
//! println!("serving on {}", node.address());
//! node.stop()?;
//! # Ok::<(), strandlog_model::Error>(())
//! ```

mod admin_token;
mod blocking;
mod catalog;
mod certificate;
#[cfg_attr(not(feature = "cluster"), path = "cluster/absent.rs")]
mod cluster;
pub mod coding;
mod config;
pub mod direct;
mod directory;
mod extensions;
mod formats;
#[doc(hidden)]
pub mod fuzzing;
mod inspection;
#[cfg_attr(not(feature = "kafka"), path = "kafka/absent.rs")]
mod kafka;
mod single;
mod site;
mod store;
mod tables;
mod twin;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::ServerConfig;
pub use strandlog_engine::verify::{Finding, Remedy, Report};
use strandlog_http::{Hosts, Http, Phase};
use strandlog_model::{Error, ErrorKind, Result};
pub use strandlog_model::{codec, extension, record, sink};
use strandlog_server::Server;
pub use strandlog_server::check_io_uring;

use self::certificate::Certificate;
pub use self::config::{ClusterConfig, Config};
use self::directory::Directory;
use self::site::{Site, Started};
pub use self::{extensions::Extensions, inspection::Inspection};

/// The kernel lets go of a killed server's port and lock a moment after the process is gone.
const HANDOVER: Duration = Duration::from_secs(1);

/// A running server. Dropping it stops it.
pub struct Node {
    /// Before the server, which still has to answer what the gateway has begun.
    kafka: Option<kafka::Running>,
    tables: Arc<tables::Keeper>,
    /// Before the server too, whose shards it gives up.
    member: Option<cluster::Joined>,
    server: Server,
    address: SocketAddr,
    http: Option<(Http, SocketAddr)>,
    _certificate: Option<Certificate>,
    /// After the server, so that the lock outlasts it.
    _directory: Directory,
}

impl Node {
    /// Checks `config`, recovers the data directory, and returns once clients can connect.
    /// With etcd, it has then joined its cluster, or founded it.
    pub fn start(config: Config) -> Result<Self> {
        Self::open(config).map_err(Error::with_advice)
    }

    fn open(config: Config) -> Result<Self> {
        let (certificate, cores) = (config.certificate()?, config.cores()?);
        let tls = certificate.as_ref().map(|certificate| certificate.config.clone());
        let address = config.address("--listen", &config.listen)?;
        let http = config.http.as_ref().map(|text| config.address("--http", text)).transpose()?;
        let hosts = Hosts::new(&config.http_hosts).map_err(|error| error.at("--http-hosts"))?;
        let segment_bytes = config.segment_bytes()?;
        config.check_cluster()?;
        config.check_store()?;
        let kafka = kafka::Wanted::by(&config)?;
        let cluster = cluster::Wanted::by(&config, address)?;
        if cluster.is_none() {
            config.new_shards(cores.len())?;
        }
        check_io_uring()?;
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        // With the lower limit it serves fewer connections, and says so when it gets there.
        setrlimit(Resource::Nofile, files).ok();

        let (coding, keys) = config.coding()?;
        let directory = Directory::lock(&config.data, coding)?;
        let (listener, address) = bind("--listen", address)?;
        let http = http.map(|address| serve_http(address, tls.clone(), hosts, config.auth));
        let http = http.transpose()?;
        let lenient = certificate.as_ref().map(|certificate| certificate.lenient.clone());
        let kafka = kafka.map(|wanted| wanted.bind(lenient)).transpose()?;
        let tables = Arc::new(tables::Keeper::new(config.extensions.sinks.clone()));
        let site = Site {
            config: &config,
            directory: &directory,
            cores,
            segment_bytes,
            tables: tables.clone(),
            auth: config.auth,
            tls,
            other_files: http.as_ref().map_or(0, |(http, _)| http.open_files())
                + kafka.as_ref().map_or(0, kafka::Bound::open_files),
        };
        let (Started { server, shards, cores }, member) = match cluster {
            None => (single::start(&site, listener)?.0, None),
            Some(cluster) => {
                let http = http.as_ref().map(|&(_, address)| address);
                let ports = (address, http, kafka.as_ref().map(kafka::Bound::address));
                let (started, member) = cluster.start(&site, listener, ports, keys)?;
                (started, Some(member))
            }
        };
        http.iter().for_each(|(http, _)| http.enter(Phase::Serving(server.handle())));
        let kafka = kafka.map(|bound| bound.start(server.handle())).transpose()?;
        let (data, auth, tls) = (config.data.display(), config.auth, certificate.is_some());
        tracing::info!(%data, %address, shards, ?cores, auth, tls, "serving");
        Ok(Self {
            kafka,
            tables,
            member,
            server,
            address,
            http,
            _certificate: certificate,
            _directory: directory,
        })
    }

    /// Where it serves HTTP, if it does.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|&(_, address)| address)
    }

    /// Where it serves Kafka clients, if it does.
    pub fn kafka_address(&self) -> Option<SocketAddr> {
        self.kafka.as_ref().map(kafka::Running::address)
    }

    /// Where it listens, with the real port if it was given port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers what it has accepted, makes all of it durable, flushes to its store, and stops.
    ///
    /// A node of a cluster first hands its shards to the others, so that no request fails.
    pub fn stop(self) -> Result<()> {
        self.member.iter().for_each(cluster::Joined::hand_over);
        self.http.iter().for_each(|(http, _)| http.drain());
        self.kafka.into_iter().for_each(kafka::Running::stop);
        self.tables.stop();
        let left = self.member.map_or(Ok(()), cluster::Joined::leave);
        left.and(self.server.stop())
    }
}

fn serve_http(
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
    hosts: Hosts,
    auth: bool,
) -> Result<(Http, SocketAddr)> {
    let (listener, address) = bind("--http", address)?;
    let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
    let mut settings = strandlog_http::Settings::default();
    (settings.tls, settings.hosts, settings.auth) = (tls, hosts, auth);
    settings.translator = Extensions::translator();
    let http = Http::start_with(listener, settings)?;
    tracing::info!(%url, "serving HTTP");
    Ok((http, address))
}

/// Listens on the address that `flag` has given, and says which port that has come to.
fn bind(flag: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let listener =
        patiently(|| TcpListener::bind(address), |error| error.kind() == io::ErrorKind::AddrInUse);
    let listener = listener.map_err(|error| {
        let why = match error.kind() {
            io::ErrorKind::AddrInUse => {
                format!("the port is in use; stop what has it, or pick another with {flag}")
            }
            _ => format!("{error}; pick another address with {flag}"),
        };
        Error::new(ErrorKind::Failed, format!("cannot listen on {address}: {why}"))
    })?;
    // The standard backlog of 128 drops connections when many clients come back at once.
    rustix::net::listen(&listener, 4096).map_err(|error| Error::io("listen", &error.into()))?;
    let address = listener.local_addr().map_err(|error| Error::io("listen", &error))?;
    Ok((listener, address))
}

/// Tries `attempt` for a moment, while it fails because something `is_taken`.
fn patiently<T, E>(
    mut attempt: impl FnMut() -> Result<T, E>,
    is_taken: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + HANDOVER;
    loop {
        match attempt() {
            Err(error) if is_taken(&error) && Instant::now() < deadline => {
                std::thread::sleep(HANDOVER / 100)
            }
            result => return result,
        }
    }
}
