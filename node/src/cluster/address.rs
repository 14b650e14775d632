//! The addresses that a node publishes. Its own is also its name.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use strandlog_model::{Error, Result};

/// The longest name that DNS has.
const HOST_BYTES: usize = 253;

#[derive(Debug)]
pub(super) struct Advertised {
    /// An address of IPv6 is in brackets.
    host: String,
    /// By default the one that it listens on.
    port: Option<u16>,
}

fn is_wildcard(ip: IpAddr) -> bool {
    ip.to_canonical().is_unspecified()
}

fn host_of(ip: IpAddr) -> Option<String> {
    let host = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
    (!is_wildcard(ip)).then_some(host)
}

fn parse_host(text: &str) -> Option<String> {
    if let Some(inner) = text.strip_prefix('[') {
        return host_of(inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.into());
    }
    if let Ok(ip) = text.parse() {
        return host_of(ip);
    }
    // Digits alone are a port, or a mistyped address.
    let is_name = text.len() <= HOST_BYTES
        && text.bytes().any(|byte| byte.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    is_name.then(|| text.to_ascii_lowercase())
}

impl Advertised {
    /// What `--advertise` says in `text`, or else the address `listen`.
    pub fn new(text: Option<&str>, listen: SocketAddr) -> Result<Self> {
        let Some(text) = text else {
            return host_of(listen.ip()).map(|host| Self { host, port: None }).ok_or_else(|| {
                Error::bad_input(format!(
                    "nobody can connect to {listen}; say with --advertise HOST where clients and \
                     other nodes reach this one"
                ))
            });
        };
        let with_port = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|&port| port != 0)?;
            Some(Self { host: parse_host(host)?, port: Some(port) })
        };
        parse_host(text).map(|host| Self { host, port: None }).or_else(with_port).ok_or_else(|| {
            Error::bad_input(format!(
                "--advertise {text:?} is no address that others can connect to; \
                 write one like node1:7420"
            ))
        })
    }

    /// The address of a node that listens on `own`.
    pub fn node(&self, own: SocketAddr) -> String {
        format!("{}:{}", self.host, self.port.unwrap_or(own.port()))
    }

    /// That of its gateway, which listens on `gateway`.
    pub fn gateway(&self, own: SocketAddr, gateway: SocketAddr) -> String {
        let ips = [own.ip(), gateway.ip()];
        // The host leads to the node's own interface, where such a gateway is not.
        match ips[0] != ips[1] && !ips.into_iter().any(is_wildcard) {
            true => gateway.to_string(),
            false => format!("{}:{}", self.host, gateway.port()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn published(advertise: Option<&str>, listen: &str, gateway: &str) -> Result<[String; 2]> {
        let (own, gateway) = (listen.parse().unwrap(), gateway.parse().unwrap());
        Advertised::new(advertise, own).map(|it| [it.node(own), it.gateway(own, gateway)])
    }

    #[test]
    fn a_node_and_its_gateways_share_the_advertised_host() {
        for (advertise, listen, gateway, expected) in [
            (None, "127.0.0.1:1", "0.0.0.0:2", ["127.0.0.1:1", "127.0.0.1:2"]),
            (None, "[::1]:1", "[::1]:2", ["[::1]:1", "[::1]:2"]),
            (None, "127.0.0.1:1", "127.0.0.2:2", ["127.0.0.1:1", "127.0.0.2:2"]),
            (Some("Node1"), "0.0.0.0:1", "127.0.0.1:2", ["node1:1", "node1:2"]),
            (Some("node1:9"), "0.0.0.0:1", "0.0.0.0:2", ["node1:9", "node1:2"]),
            (Some("0::1"), "[::]:1", "[::]:2", ["[::1]:1", "[::1]:2"]),
            (Some("[::1]:9"), "[::]:1", "[::]:2", ["[::1]:9", "[::1]:2"]),
        ] {
            assert_eq!(published(advertise, listen, gateway).unwrap(), expected);
        }
    }

    #[test]
    fn what_nobody_can_connect_to_is_refused() {
        let bad = ["", ":1", "7420", "0.0.0.0:1", "[::]:1", "a:0", "a:65536", "a,b", "http://a:1"];
        for advertise in bad.map(Some).into_iter().chain([None]) {
            let error = published(advertise, "0.0.0.0:1", "0.0.0.0:2").unwrap_err();
            assert!(error.message().contains("--advertise"), "{advertise:?}");
        }
    }
}
