//! One request, as its handler has it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Token};
use strandlog_server::{Cluster, Handle};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Phase;
use crate::listener::Link;
use crate::problem::Problem;
use crate::query::{Query, decode};
use crate::route::{Answer, JSON, LINES, Route};

/// How often a request that waits looks at its node's lease.
const LEASE_LOOKS: Duration = Duration::from_secs(1);

/// What all of a port's calls have in common.
pub(crate) struct Shared {
    pub phase: watch::Sender<Phase>,
    /// There from when it serves, if it is a node of one.
    pub cluster: OnceLock<Arc<dyn Cluster>>,
    /// One survey at a time, so that scrapes cannot crowd the cores.
    pub surveying: tokio::sync::Mutex<()>,
    #[cfg(feature = "api")]
    pub gateway: crate::api::Gateway,
}

impl Shared {
    pub fn server(&self) -> Result<Handle, Problem> {
        match &*self.phase.borrow() {
            Phase::Starting => Err(Problem::unavailable("the server is starting")),
            Phase::Serving(server) => Ok(server.clone()),
            Phase::Stopping => Err(stopping().into()),
        }
    }

    /// Waits until the server begins to stop or has lost its lease, and gives the error that says so.
    pub async fn stopping(&self) -> Error {
        let mut phase = self.phase.subscribe();
        let stopped = async { _ = phase.wait_for(|it| matches!(it, Phase::Stopping)).await };
        tokio::select! {
            biased;
            () = stopped => stopping(),
            error = self.lapsed() => error,
        }
    }

    async fn lapsed(&self) -> Error {
        let Some(cluster) = self.cluster.get() else { return std::future::pending().await };
        loop {
            match cluster.check_lease() {
                Ok(()) => sleep(LEASE_LOOKS).await,
                Err(error) => return error,
            }
        }
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}

/// A request. Once it has a client, it counts as under way for as long as this lives.
pub(crate) struct Call {
    pub shared: Arc<Shared>,
    pub headers: HeaderMap,
    pub query: Query,
    pub link: Option<Arc<Link>>,
    #[cfg(feature = "api")]
    pub seat: OnceLock<crate::api::Seat>,
    path: Vec<(&'static str, String)>,
    body: Mutex<Body>,
}

impl Call {
    pub fn new(shared: Arc<Shared>, route: &Route, request: Request) -> Result<Self, Problem> {
        let (mut parts, body) = request.into_parts();
        Ok(Self {
            shared,
            path: path_parameters(route.template, parts.uri.path())?,
            query: Query::new(route, parts.uri.query().unwrap_or_default())?,
            link: parts.extensions.remove(),
            headers: parts.headers,
            #[cfg(feature = "api")]
            seat: OnceLock::new(),
            body: Mutex::new(body),
        })
    }

    /// The decoded text that stands for `{name}` in its route.
    pub fn path(&self, name: &str) -> &str {
        self.path.iter().find(|part| part.0 == name).map_or("", |part| &part.1)
    }

    /// The text of a header that may be given once.
    pub fn header(&self, name: &str) -> Result<Option<&str>, Problem> {
        let mut values = self.headers.get_all(name).into_iter();
        let fault = match (values.next().map(|it| str::from_utf8(it.as_bytes())), values.next()) {
            (None, _) => return Ok(None),
            (Some(Ok(text)), None) => return Ok(Some(text)),
            (Some(Err(_)), None) => "is not UTF-8",
            (Some(_), Some(_)) => "is given twice",
        };
        Err(Problem::bad_input(format!("the header {name} {fault}")))
    }

    /// Its bearer token. Another scheme is a proxy's business.
    pub fn token(&self) -> Option<Token> {
        let credentials = self.headers.get(header::AUTHORIZATION)?.as_bytes();
        let credentials = String::from_utf8_lossy(credentials);
        let (scheme, token) = credentials.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Token::new(token))
    }

    /// The problem for an `error` that came of showing its token.
    pub fn refusal(&self, error: Error) -> Problem {
        let is_denied = error.kind() == ErrorKind::Denied;
        let mut problem = Problem::from(error);
        if is_denied {
            problem.status = StatusCode::UNAUTHORIZED;
            if self.token().is_none() {
                problem.detail =
                    "this server needs a token in the header Authorization: Bearer".to_owned();
            }
        }
        problem
    }

    pub fn server(&self) -> Result<Handle, Problem> {
        self.shared.server()
    }

    /// See [`Shared::stopping`].
    pub async fn stopping(&self) -> Error {
        self.shared.stopping().await
    }

    /// Its body, the first time.
    pub fn take_body(&self) -> Body {
        std::mem::take(&mut *lock(&self.body))
    }
}

/// The parts of `path` that stand for the parameters of the `template` that it has matched.
fn path_parameters(
    template: &'static str,
    mut path: &str,
) -> Result<Vec<(&'static str, String)>, Problem> {
    let mut found = Vec::new();
    for part in template.split('/') {
        let split = path.split_once('/').filter(|_| !part.starts_with("{*"));
        let (text, rest) = split.unwrap_or((path, ""));
        if part.starts_with('{') {
            let text = decode(text).map_err(|error| error.at("the path"))?;
            // Browsers and curl drop a segment of dots however it is encoded, but not with a `%2F`.
            let text = match text.trim_matches('/') {
                dots @ ("." | "..") => dots.to_owned(),
                _ => text,
            };
            found.push((part.trim_matches(['{', '*', '}']), text));
        }
        path = rest;
    }
    Ok(found)
}

/// Answers with one value of JSON.
pub(crate) fn json(value: &impl Serialize) -> Answer {
    written(JSON, [value])
}

/// Answers with a line of JSON for each of `values`.
pub(crate) fn lines(values: impl IntoIterator<Item = impl Serialize>) -> Answer {
    written(LINES, values)
}

fn written(media: &'static str, values: impl IntoIterator<Item = impl Serialize>) -> Answer {
    let mut body = Vec::new();
    values.into_iter().for_each(|value| put_line(&mut body, &value));
    Ok(([(header::CONTENT_TYPE, media)], body).into_response())
}

/// Appends `value` as a line of JSON.
pub(crate) fn put_line(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *out, value).expect("answers hold only what JSON can");
    out.push(b'\n');
}
