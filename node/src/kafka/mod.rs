//! The Kafka gateway's port, from the check of its flags until it serves.

mod cluster;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use strandlog_gateway::Clients;
use strandlog_kafka::{Advertised, Cluster, Kafka, Settings};
use strandlog_model::{Error, Result};
use strandlog_server::Handle;

use crate::Config;

/// The gateway that a configuration asks for.
pub(crate) struct Wanted {
    address: SocketAddr,
    advertised: Option<Advertised>,
    auth: bool,
}

/// Its port, in whose backlog clients wait while the shards recover.
pub(crate) struct Bound {
    listener: TcpListener,
    address: SocketAddr,
    settings: Settings,
}

/// Dropping it stops the gateway.
pub(crate) struct Running {
    gateway: Kafka,
    address: SocketAddr,
}

impl Wanted {
    pub fn by(config: &Config) -> Result<Option<Self>> {
        let advertised = config.kafka_advertise.as_deref().map(str::parse::<Advertised>);
        let advertised = advertised.transpose().map_err(|error| error.at("--kafka-advertise"))?;
        match (&config.kafka, advertised) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(Error::bad_input("--kafka-advertise needs --kafka")),
            (Some(text), advertised) => {
                let address = config.address("--kafka", text)?;
                Ok(Some(Self { address, advertised, auth: config.auth }))
            }
        }
    }

    pub fn bind(self, tls: Option<Arc<ServerConfig>>) -> Result<Bound> {
        let (listener, address) = crate::bind("--kafka", self.address)?;
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
        let mut settings = Settings::within(files);
        (settings.auth, settings.tls, settings.advertised) = (self.auth, tls, self.advertised);
        #[cfg(feature = "schemas")]
        settings.schemas.replace(crate::extensions::schemas::hook);
        Ok(Bound { listener, address, settings })
    }
}

impl Bound {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn open_files(&self) -> usize {
        self.settings.open_files()
    }

    pub fn start(self, server: Handle) -> Result<Running> {
        let Self { listener, address, mut settings } = self;
        let brokers = cluster::Brokers::of(&server);
        let door = move |shard, tenant| server.connect(shard, tenant);
        let clients = match brokers {
            Some(brokers) => {
                settings.cluster = Some(Arc::new(brokers.clone()));
                Clients::in_cluster(door, brokers.peering(), move || brokers.status())
            }
            None => Clients::new(door),
        };
        let gateway = Kafka::start(listener, clients, settings)?;
        let url = format!("kafka://{address}");
        tracing::info!(%url, "serving Kafka clients");
        Ok(Running { gateway, address })
    }
}

impl Running {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the port, and answers what is under way.
    pub fn stop(self) {
        drop(self.gateway);
    }
}
