//! What the server is, and what it has counted.

use serde_json::json;
use strandlog_model::{Histogram, Role};
use strandlog_text::notation::time::now;
use strandlog_text::output::{Facts, report, time};

use crate::call::{self, Call};
use crate::route::{Answer, JSON, Route};
use crate::shape::{self, count, list, map, object, text, words};

pub(super) fn routes() -> [Route; 2] {
    let about = object([
        ("version", text()),
        ("shards", count()),
        ("role", words(["admin", "monitor", "tenant", "scoped"])),
        ("allows", list(text())),
        ("node?", text()),
    ]);
    let mut figures = object([
        ("time", shape::time()),
        ("bounds_micros", list(count())),
        ("latencies", map(object([("counts", list(count())), ("nanos", count())]))),
    ]);
    figures["additionalProperties"] = count();
    [
        Route::get("/v1/server", "showServer", server)
            .summary("The server's release, and what the caller's token may do")
            .about("In a cluster, `node` is the one that answers.")
            .gives(JSON, about),
        Route::get("/v1/stats", "showStats", stats)
            .summary("Counters and gauges, and histograms of latency")
            .about(
                "Counters and histograms start at 0 with the server. A histogram has a count for \
                 each of `bounds_micros`, and one for all that took longer. A tenant's token gets \
                 only figures of its own, and no histogram.",
            )
            .gives(JSON, figures),
    ]
}

async fn server(call: Call) -> Answer {
    let client = call.client().await?;
    let role = client.role().unwrap_or(&Role::Admin);
    let allows = if let Role::Scoped(allows) = role { &allows[..] } else { &[] };
    let about = Facts::default().with("version", client.server_version());
    let about = about.with("shards", client.shards()).with("role", role.name());
    let about = about.with("allows", json!(allows));
    match call.shared.cluster.get() {
        Some(cluster) => call::json(&about.with("node", cluster.status().node.as_str())),
        None => call::json(&about),
    }
}

async fn stats(call: Call) -> Answer {
    let client = call.client().await?;
    let stats = client.stats().await?;
    let latencies = json!(stats.latencies);
    let figures = report::stats(stats, client.shards()).with("time", time::text(now()));
    let figures = figures.with("bounds_micros", &Histogram::BOUNDS_MICROS[..]);
    call::json(&figures.with("latencies", latencies))
}
