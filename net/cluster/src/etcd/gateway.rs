//! Requests to etcd's JSON gateway: which member gets them, the login, and what a failure means.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use reqwest::{Certificate, Client, Identity, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::time::timeout;

use super::{Address, EtcdTls};

/// How long a member may take, until a lease calls for less.
const PATIENCE: Duration = Duration::from_secs(3);
/// Far more than the keys of the largest cluster take.
const REPLY_BYTES: usize = 64 << 20;

pub(crate) struct Gateway {
    http: Client,
    pub(super) address: Address,
    /// The member that answered last.
    preferred: AtomicUsize,
    token: Mutex<Option<String>>,
    patience_millis: AtomicU64,
}

impl Gateway {
    pub(super) fn new(address: Address, tls: &EtcdTls) -> Result<Self> {
        // It fails only if a provider has been chosen already, which will do.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far sooner"
        )]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let is_plain = address.members.iter().all(|member| member.starts_with("http:"));
        if is_plain && (tls.ca.is_some() || tls.identity.is_some()) {
            return Err(Error::bad_input("--etcd-ca and --etcd-cert need https:// in --etcd"));
        }
        if let Some(pem) = &tls.ca {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|it| !it.is_empty());
            let bad = || Error::bad_input("--etcd-ca holds no certificate in PEM");
            builder = builder.tls_certs_only(roots.ok_or_else(bad)?);
        } else if is_plain {
            // So that a machine needs no store of certificates.
            builder = builder.tls_certs_only([]);
        }
        if let Some(pem) = &tls.identity {
            builder = builder.identity(Identity::from_pem(pem).map_err(|_| {
                Error::bad_input(
                    "--etcd-cert and --etcd-key must hold a certificate and its key in PEM",
                )
            })?);
        }
        let http = builder.build().map_err(|error| {
            Error::bad_input(format!("cannot set up TLS for etcd: {}", root_cause(&error)))
        })?;
        let (preferred, token) = Default::default();
        let patience_millis = AtomicU64::new(PATIENCE.as_millis() as u64);
        Ok(Self { http, address, preferred, token, patience_millis })
    }

    /// "etcd at" and its members, for messages.
    pub fn describe(&self) -> String {
        format!("etcd at {}", self.address.members.join(","))
    }

    /// Gives up on a member soon enough to try others within `lease`.
    pub fn fit_to(&self, lease: Duration) {
        self.patience_millis.store(PATIENCE.min(lease / 3).as_millis() as u64, Relaxed);
    }

    /// Makes a request that may be made twice, and reads its reply.
    pub(super) async fn ask<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        let attempt = |member| async move { read(self.send(member, path, body).await?).await };
        self.of_any_member(attempt).await
    }

    /// Starts a request whose reply has no end.
    pub(super) async fn stream(&self, path: &str, body: &Value) -> Result<Response> {
        self.of_any_member(|member| self.send(member, path, body)).await
    }

    async fn of_any_member<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn(usize) -> F,
    ) -> Result<T> {
        let (members, first) = (self.address.members.len(), self.preferred.load(Relaxed));
        let patience = Duration::from_millis(self.patience_millis.load(Relaxed));
        let mut cause = String::new();
        for member in (first..members).chain(0..first) {
            match timeout(patience, attempt(member)).await {
                Err(_) => cause = format!("it did not answer within {patience:?}"),
                Ok(Err(error)) if error.kind() == ErrorKind::Unavailable => {
                    cause = error.to_string()
                }
                Ok(outcome) => {
                    self.preferred.store(member, Relaxed);
                    return outcome.map_err(|error| error.at(self.describe()));
                }
            }
        }
        Err(Error::unavailable(format!("cannot reach {}: {cause}", self.describe())))
    }

    async fn send(&self, member: usize, path: &str, body: &Value) -> Result<Response> {
        let Some((name, password)) = &self.address.login else {
            return self.post(member, path, body, None).await;
        };
        let token = lock(&self.token).clone();
        if let Some(token) = token {
            match self.post(member, path, body, Some(&token)).await {
                // It may have expired, or etcd's users may have changed.
                Err(error) if error.kind() != ErrorKind::Unavailable => {}
                outcome => return outcome,
            }
        }
        let login = json!({ "name": name, "password": password });
        let reply: Value =
            read(self.post(member, "auth/authenticate", &login, None).await?).await?;
        let token = reply["token"].as_str().ok_or_else(stranger)?;
        lock(&self.token).replace(token.to_owned());
        self.post(member, path, body, Some(token)).await
    }

    async fn post(
        &self,
        member: usize,
        path: &str,
        body: &Value,
        token: Option<&str>,
    ) -> Result<Response> {
        let url = format!("{}/v3/{path}", self.address.members[member]);
        // A member that is cut off from its quorum then refuses at once.
        let mut request = self.http.post(url).header("Grpc-Metadata-Hasleader", "true");
        if let Some(token) = token {
            request = request.header("Authorization", token);
        }
        let response = request.body(body.to_string()).send().await.map_err(lost)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let reply = read::<Value>(response).await.unwrap_or_default();
        let message = reply["message"].as_str().or(reply["error"]["message"].as_str());
        let kind = match status {
            _ if status.is_server_error() => ErrorKind::Unavailable,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Unavailable,
            _ if message.is_none() => return Err(stranger()),
            _ => ErrorKind::Failed,
        };
        Err(Error::new(kind, message.map_or_else(|| status.to_string(), explain)))
    }
}

fn explain(message: &str) -> String {
    let message = message.trim_start_matches("etcdserver: ");
    match message {
        "user name is empty" => "it needs a user; write --etcd as http://USER:PASSWORD@HOST".into(),
        "permission denied" => "the user may not read and write the keys under /strandlog/".into(),
        _ => message.escape_debug().to_string(),
    }
}

async fn read<T: DeserializeOwned>(mut response: Response) -> Result<T> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        if body.len() + chunk.len() > REPLY_BYTES {
            return Err(stranger());
        }
        body.extend_from_slice(&chunk);
    }
    let reply: Value = serde_json::from_slice(&body).map_err(|_| stranger())?;
    // A request that is a stream of one fails under a status of success.
    match reply["error"]["message"].as_str() {
        Some(message) => Err(Error::unavailable(explain(message))),
        None => serde_json::from_value(reply).map_err(|_| stranger()),
    }
}

fn stranger() -> Error {
    Error::new(ErrorKind::Failed, "it does not answer as etcd 3.4 or later does; check --etcd")
}

fn lost(error: reqwest::Error) -> Error {
    Error::unavailable(root_cause(&error))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
