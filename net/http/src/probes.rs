//! The routes that monitors use, which every build has.

use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use strandlog_model::cluster::NodeState;
use tokio::time::timeout;

use crate::call::Call;
use crate::metrics::Standing;
use crate::problem::Problem;
use crate::route::{Answer, Route, TEXT};
use crate::{metrics, shape};

/// A core that takes longer to answer is as good as stuck.
const PROBE: Duration = Duration::from_secs(2);
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::get("/healthz", "checkHealth", |_| async { Ok("ok\n".into_response()) })
            .summary("Whether the process runs")
            .open()
            .gives(TEXT, shape::text()),
        Route::get("/readyz", "checkReadiness", ready)
            .summary("Whether the server takes clients")
            .open()
            .gives(TEXT, shape::text())
            .fails(503, "It is starting, stopping, drained, stuck or without a lease, or a write has failed"),
        Route::get("/metrics", "scrapeMetrics", scrape)
            .summary("The server's metrics, for Prometheus")
            .about("With `--auth`, it needs a monitor's or an admin's token.")
            .gives(PROMETHEUS, shape::text()),
    ]
}

async fn ready(call: Call) -> Answer {
    let (server, mut mended_by) = (call.server()?, "a restart");
    if let Some(cluster) = server.cluster() {
        cluster.check_lease()?;
        let status = cluster.status();
        if status
            .nodes
            .iter()
            .any(|it| it.address == status.node && it.state == NodeState::Draining)
        {
            return Err(Problem::unavailable("this node is drained; bring requests to another"));
        }
        mended_by = "it is opened again";
    }
    let failed = timeout(PROBE, server.failed_shards()).await;
    match failed.map_err(|_| Problem::unavailable("a core does not answer"))??.first() {
        None => Ok("ready\n".into_response()),
        Some(shard) => Err(Problem::unavailable(format!(
            "a write has failed on shard {shard}, which refuses appends until {mended_by}"
        ))),
    }
}

async fn scrape(call: Call) -> Answer {
    let server = call.server()?;
    let role = server.role_of(call.token()).await.map_err(|error| call.refusal(error))?;
    if !role.is_server_wide() {
        let cause = "the metrics are of all tenants; make a token with `strandlog token create default --monitor`";
        return Err(Problem::new(StatusCode::FORBIDDEN, cause));
    }
    let _turn = call.shared.surveying.lock().await;
    let survey = server.survey().await?;
    let standing = server
        .cluster()
        .map(|it| Standing { status: it.status(), has_lease: it.check_lease().is_ok() });
    let page = metrics::render(survey, standing);
    Ok(([(header::CONTENT_TYPE, PROMETHEUS)], page).into_response())
}
