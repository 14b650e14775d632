//! The nodes of a cluster, and their shards.

use axum::http::StatusCode;
use serde_json::json;
use strandlog_model::cluster::NodeInfo;
use strandlog_model::{Error, ErrorKind, Role};
use strandlog_text::notation::duration;

use crate::call::{self, Call};
use crate::problem::Problem;
use crate::route::{Answer, JSON, Route};
use crate::shape::{self, count, list, map, named, nullable, object, text, words};

pub(super) fn route() -> Route {
    let node = object([
        ("address", text()),
        ("version", text()),
        ("state", words(["serving", "draining", "no_store"])),
        ("shards", list(count())),
        ("max_shards", count()),
        ("failures", map(text())),
        ("http", nullable(text())),
        ("kafka", nullable(text())),
    ]);
    let cluster = object([
        ("node", text()),
        ("shards", count()),
        ("lease", nullable(shape::duration())),
        ("trouble", nullable(text())),
        ("unowned", list(count())),
        ("nodes", list(named("Node", node))),
    ]);
    Route::get("/v1/cluster", "showCluster", show)
        .summary("The cluster's nodes and their shards, as this node has last heard of them")
        .about(
            "It also answers without a lease, and `trouble` then says why this may be out of \
             date. `failures` has the reason for each shard that a node could not open. It needs \
             a token that was made without `--allow`.",
        )
        .gives(JSON, cluster)
        .fails(404, "The server is in no cluster")
}

/// It takes no client, since that needs a shard, and this is asked when there is none.
async fn show(call: Call) -> Answer {
    let server = call.server()?;
    let role = server.role_of(call.token()).await.map_err(|error| call.refusal(error))?;
    if let Role::Scoped(_) = role {
        let cause = "this needs a token that was made without --allow";
        return Err(Error::new(ErrorKind::Denied, cause).into());
    }
    let alone = || Problem::new(StatusCode::NOT_FOUND, "this server is in no cluster; see --etcd");
    let status = server.cluster().ok_or_else(alone)?.status();
    let node = |it: &NodeInfo| {
        json!({
            "address": it.address, "version": it.version, "state": it.state, "shards": it.shards,
            "max_shards": it.max_shards, "failures": it.failures, "http": it.http, "kafka": it.kafka,
        })
    };
    call::json(&json!({
        "node": status.node,
        "shards": status.shards,
        "lease": status.lease.map(duration::exact),
        "trouble": status.trouble,
        "unowned": status.unowned(),
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
    }))
}
