//! The brokers that clients are told of, and the addresses at which they are told to find them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use strandlog_model::{Error, Result};

const HOST_BYTES: usize = 253;

/// A host and a port for clients to connect to, written like `broker.example:9092` or `[::1]:9092`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    host: String,
    port: u16,
}

/// A node as Kafka clients know it.
#[derive(Clone, Debug)]
pub(crate) struct Broker {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
}

impl Broker {
    /// This node, for a client that has `reached` it, perhaps under a `name` that TLS has told.
    pub fn local(advertised: Option<&Advertised>, reached: SocketAddr, name: Option<&str>) -> Self {
        let (host, port) = match (advertised, name) {
            (Some(Advertised { host, port }), _) => (host.clone(), *port),
            (None, Some(name)) => (name.to_owned(), reached.port()),
            (None, None) => (reached.ip().to_canonical().to_string(), reached.port()),
        };
        Self { id: BrokerId(0), host: host.into(), port: port.into() }
    }

    /// A node of a cluster, whose gateway is at `address`.
    pub fn at(id: BrokerId, address: &str) -> Self {
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        let host = host.trim_matches(['[', ']']).to_owned();
        Self { id, host: host.into(), port: port.parse().unwrap_or(0) }
    }
}

impl FromStr for Advertised {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name = |host: &str| {
            (1..=HOST_BYTES).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let parts = text.rsplit_once(':').and_then(|(host, port)| {
            let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
                Some(host) => host.parse::<Ipv6Addr>().ok().map(|_| host)?,
                None => is_name(host).then_some(host)?,
            };
            let is_nowhere = host.parse().is_ok_and(|it: IpAddr| it.is_unspecified());
            Some((host, port.parse().ok().filter(|&port| port != 0 && !is_nowhere)?))
        });
        parts.map(|(host, port)| Self { host: host.to_owned(), port }).ok_or_else(|| {
            Error::bad_input(format!(
                "{text:?} is no address that a client can connect to; write one like broker:9092"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_told_the_flag_or_else_what_it_has_reached() {
        let reached = "[::ffff:127.0.0.1]:9092".parse().unwrap();
        for (flag, name, told) in [
            (None, None, ("127.0.0.1", 9092)),
            (None, Some("localhost"), ("localhost", 9092)),
            (Some("kafka_1.example:19"), Some("localhost"), ("kafka_1.example", 19)),
            (Some("[::1]:19"), None, ("::1", 19)),
        ] {
            let flag = flag.map(|flag| flag.parse().unwrap());
            let broker = Broker::local(flag.as_ref(), reached, name);
            assert_eq!((&*broker.host, broker.port), told);
        }
    }

    #[test]
    fn an_address_that_leads_nowhere_is_refused() {
        for text in ["", "a", ":1", "a:0", "a:65536", "0.0.0.0:1", "[::]:1", "::1:1", "ssl://a:1"] {
            assert!(text.parse::<Advertised>().is_err(), "{text}");
        }
    }
}
