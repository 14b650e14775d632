//! Keeps the pages of other origins from using a visitor's browser to reach this server.
//!
//! A browser names such a page in `Origin` or owns up to it in `Sec-Fetch-Site`. The exception is
//! a page whose own name has been pointed at this server, and that one shows in `Host`.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use strandlog_model::{Error, Result};

use crate::Settings;
use crate::problem::Problem;

/// What monitors have always reached by the machine's name.
const WATCHED: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

/// The names that an operator has vouched for, each perhaps with a port.
#[derive(Clone, Debug, Default)]
pub struct Hosts(Vec<Authority>);

impl Hosts {
    /// Checks that each of `names` is like `logs.example.com` or `localhost:8080`.
    pub fn new(names: &[String]) -> Result<Self> {
        let read = |name: &String| {
            authority(name.trim().as_bytes()).filter(|_| !name.contains('*')).ok_or_else(|| {
                Error::bad_input(format!(
                    "{name:?} is no host; write each like logs.example.com or localhost:8080"
                ))
            })
        };
        names.iter().map(read).collect::<Result<_>>().map(Self)
    }
}

pub(crate) struct Guard {
    named: Vec<Authority>,
    scheme: &'static str,
    is_loopback: bool,
    /// A name that is pointed here gains nothing, since it has no token or no certificate.
    takes_any_name: bool,
}

impl Guard {
    /// The guard of a port that listens on `address`.
    pub fn new(address: IpAddr, settings: &Settings) -> Self {
        let (named, has_tls) = (settings.hosts.0.clone(), settings.tls.is_some());
        let is_loopback = address.to_canonical().is_loopback();
        let takes_any_name = !is_loopback && named.is_empty() && (settings.auth || has_tls);
        Self { named, scheme: if has_tls { "https" } else { "http" }, is_loopback, takes_any_name }
    }

    pub fn check(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<(), Problem> {
        let each = |name| headers.get_all(name).into_iter().map(|value| value.as_bytes());
        let hosts = || each(header::HOST).chain(uri.authority().map(|it| it.as_str().as_bytes()));
        let is_watched = !self.is_loopback && WATCHED.contains(&uri.path());
        if let Some(host) = hosts().find(|host| !is_watched && !self.is_own_host(host)) {
            return Err(foreign("Host", host));
        }
        let host = hosts().next().and_then(authority);
        if let Some(origin) = each(header::ORIGIN).find(|it| !self.is_own_origin(it, host.as_ref()))
        {
            return Err(foreign("Origin", origin));
        }
        let fetch = |name| headers.get(name).map(|value| value.as_bytes());
        // Such a link opens the console in a window of its own, which the other page cannot read.
        let is_link = method == Method::GET
            && uri.path() == "/"
            && fetch("sec-fetch-dest") == Some(b"document");
        match fetch("sec-fetch-site") {
            None | Some(b"same-origin" | b"none") => Ok(()),
            Some(_) if is_link => Ok(()),
            Some(_) => Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the request comes from a page of another origin, which may not use this server",
            )),
        }
    }

    fn is_own_host(&self, host: &[u8]) -> bool {
        let Some(host) = authority(host) else { return false };
        let name = host.host();
        if self.named.iter().any(|named| named.host().eq_ignore_ascii_case(name)) {
            return true;
        }
        // The port is not looked at, since a tunnel or a container may have changed it.
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => !self.is_loopback || address.to_canonical().is_loopback(),
            Err(_) => self.takes_any_name || name.eq_ignore_ascii_case("localhost"),
        }
    }

    fn is_own_origin(&self, origin: &[u8], host: Option<&Authority>) -> bool {
        let parts = str::from_utf8(origin).ok().and_then(|origin| origin.split_once("://"));
        let Some((scheme, rest)) = parts else { return false };
        let Some(origin) = authority(rest.as_bytes()) else { return false };
        // A proxy may have ended TLS, and put its own `Host`.
        let is_named = self.named.contains(&origin);
        (scheme == self.scheme && (is_named || host == Some(&origin)))
            || (scheme == "https" && is_named)
    }
}

/// A host and perhaps a port, with no user in front.
fn authority(text: &[u8]) -> Option<Authority> {
    let found = Authority::try_from(text).ok().filter(|_| !text.contains(&b'@'))?;
    let is_whole = found.port_u16().is_some() || found.as_str() == found.host();
    (is_whole && !found.host().is_empty()).then_some(found)
}

fn foreign(header: &str, value: &[u8]) -> Problem {
    let value = String::from_utf8_lossy(&value[..value.len().min(255)]);
    let cause = format!(
        "the {header} {value:?} is not this server's own; \
         if it is reached by that name, as through a proxy, add the name to --http-hosts"
    );
    Problem::new(StatusCode::FORBIDDEN, cause)
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    /// `setup` is the address and then `auth` or named hosts. `request` is the path, the host and
    /// perhaps the origin.
    fn passes(setup: &str, request: &str) -> bool {
        let (address, more) = setup.split_once(' ').unwrap_or((setup, ""));
        let names: Vec<_> = more.split_whitespace().map(str::to_owned).collect();
        let hosts = Hosts::new(if more == "auth" { &[] } else { &names }).unwrap();
        let settings = Settings { hosts, auth: more == "auth", ..Settings::default() };
        let mut words = request.split(' ');
        let uri = words.next().unwrap().parse().unwrap();
        let headers = ["host", "origin"].map(HeaderName::from_static).into_iter().zip(words);
        let headers = headers.map(|(name, value)| (name, value.parse().unwrap())).collect();
        Guard::new(address.parse().unwrap(), &settings).check(&Method::GET, &uri, &headers).is_ok()
    }

    #[test]
    fn only_the_servers_own_names_pass() {
        for (setup, request, expected) in [
            ("127.0.0.1", "/v1 LocalHost:1 http://localhost:1", true),
            ("127.0.0.1", "/v1 [::1]:9", true),
            ("127.0.0.1", "/v1", true),
            ("127.0.0.1", "/v1 localhost:1 https://localhost:1", false),
            ("127.0.0.1", "/v1 localhost:1 http://127.0.0.1:1", false),
            ("127.0.0.1", "/v1 localhost.other.test", false),
            ("127.0.0.1", "/v1 other.test@localhost", false),
            ("127.0.0.1", "/v1 localhost:other.test", false),
            ("127.0.0.1", "/v1 0.0.0.0:1", false),
            ("127.0.0.1", "http://other.test/v1 localhost", false),
            ("127.0.0.1 auth", "/metrics other.test", false),
            ("127.0.0.1 logs.test", "/v1 127.0.0.1:1 https://logs.test", true),
            ("127.0.0.1 logs.test", "/v1 logs.test https://logs.test:8443", false),
            ("0.0.0.0", "/v1 192.0.2.1:1 http://192.0.2.1:1", true),
            ("0.0.0.0", "/v1 192.0.2.1:1 http://192.0.2.2:1", false),
            ("0.0.0.0", "/v1 db.test", false),
            ("0.0.0.0", "/metrics db.test", true),
            ("0.0.0.0", "/metrics db.test http://other.test", false),
            ("0.0.0.0 auth", "/v1 db.test http://db.test", true),
            ("0.0.0.0 auth", "/v1 db.test http://other.test", false),
            ("0.0.0.0 db.test", "/v1 db.test:1 http://db.test:1", true),
        ] {
            assert_eq!(passes(setup, request), expected, "{setup}: {request}");
        }
    }

    #[test]
    fn a_named_host_is_no_url_and_no_wildcard() {
        for name in ["https://logs.test", "*.test", "", "logs.test/", "logs.test:http"] {
            assert!(Hosts::new(&[name.to_owned()]).is_err(), "{name}");
        }
    }
}
