//! The routes that monitors use, which every build has.

use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use tokio::time::timeout;

use crate::call::Call;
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
            .fails(503, "It is starting or stopping, a core is stuck, or a write has failed"),
        Route::get("/metrics", "scrapeMetrics", scrape)
            .summary("The server's metrics, for Prometheus")
            .about("With `--auth`, it needs a monitor's or an admin's token.")
            .gives(PROMETHEUS, shape::text()),
    ]
}

async fn ready(call: Call) -> Answer {
    let failed = timeout(PROBE, call.server()?.failed_shards()).await;
    match failed.map_err(|_| Problem::unavailable("a core does not answer"))??.first() {
        None => Ok("ready\n".into_response()),
        Some(shard) => Err(Problem::unavailable(format!(
            "a write has failed on shard {shard}, which refuses appends until a restart"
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
    let page = metrics::render(server.survey().await?);
    Ok(([(header::CONTENT_TYPE, PROMETHEUS)], page).into_response())
}
