//! What each path answers.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use strandlog_model::{ErrorKind, Token};
use strandlog_server::Handle;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::problem::Problem;
use crate::{Phase, metrics};

/// A core that takes longer to answer is as good as stuck.
const PROBE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Shared {
    phase: watch::Receiver<Phase>,
    /// One survey at a time, so that scrapes cannot crowd the cores.
    surveying: Arc<Mutex<()>>,
}

impl Shared {
    fn server(&self) -> Result<Handle, Problem> {
        match &*self.phase.borrow() {
            Phase::Starting => Err(Problem::unavailable("the server is starting")),
            Phase::Serving(server) => Ok(server.clone()),
            Phase::Stopping => Err(Problem::unavailable("the server is stopping")),
        }
    }
}

pub(crate) fn all(phase: watch::Receiver<Phase>) -> Router {
    let unknown = "there are /metrics, /healthz and /readyz";
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .method_not_allowed_fallback(async || {
            Problem(StatusCode::METHOD_NOT_ALLOWED, "use GET".into())
        })
        .fallback(async || Problem(StatusCode::NOT_FOUND, unknown.into()))
        .with_state(Shared { phase, surveying: Arc::default() })
}

async fn ready(State(shared): State<Shared>) -> Result<&'static str, Problem> {
    let failed = timeout(PROBE, shared.server()?.failed_shards()).await;
    match failed.map_err(|_| Problem::unavailable("a core does not answer"))??.first() {
        None => Ok("ready\n"),
        Some(shard) => Err(Problem::unavailable(format!(
            "a write has failed on shard {shard}, which refuses appends until a restart"
        ))),
    }
}

async fn scrape(
    State(shared): State<Shared>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let (server, token) = (shared.server()?, bearer(&headers));
    let role = server.role_of(token.clone()).await.map_err(|error| match error.kind() {
        ErrorKind::Denied if token.is_none() => {
            error.with_message("this server needs a token in the header Authorization: Bearer")
        }
        _ => error,
    })?;
    if !role.is_server_wide() {
        let cause = "the metrics are of all tenants; make a token with `strandlog token create default --monitor`";
        return Err(Problem(StatusCode::FORBIDDEN, cause.into()));
    }
    let _turn = shared.surveying.lock().await;
    let page = metrics::render(server.survey().await?);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}

fn bearer(headers: &HeaderMap) -> Option<Token> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Token::new(token))
}
